"""Relations between the entities of a Flair sentence."""

from typing import Any

from flair.data import Relation

from flair_ranker.data.source import Links, Skip
from flair_ranker.data.tags import OUTSIDE, Span
from flair_ranker.errors import RankerValueError


def span_of(span: Any, label: str) -> Span:
    return Span(span.tokens[0].idx - 1, span.tokens[-1].idx, label)


def entity_types(sentence: Any, label_type: str) -> list[str]:
    """The label types on the two ends of each relation, or "" for an end without a label."""
    relations = [label.data_point for label in sentence.annotation_layers.get(label_type, ())]
    ends = [end for on in relations if isinstance(on, Relation) for end in (on.first, on.second)]
    return [name for end in ends for name in end.annotation_layers or [""]]


def read_links(sentence: Any, label_type: str, entity_type: str, where: str) -> Links | Skip:
    spans = {span_of(span, span.get_label(entity_type).value) for span in sentence.get_spans(entity_type)}
    entities = tuple(sorted(spans))
    numbers = {entity[:2]: number for number, entity in enumerate(entities)}
    links: dict[tuple[int, int], str] = {}
    for label in sentence.annotation_layers.get(label_type, ()):
        on = label.data_point
        ends = [span_of(end, "")[:2] for end in (on.first, on.second)] if isinstance(on, Relation) else []
        if len(set(ends) & numbers.keys()) < 2:
            raise RankerValueError(
                f"A {label_type!r} label in {where} does not link two different entities. Give both ends of each "
                f"relation a label of one type, such as {entity_type or 'ner'!r}."
            )
        if links.setdefault((numbers[ends[0]], numbers[ends[1]]), label.value) != label.value:
            raise RankerValueError(f"Two entities in {where} have several {label_type!r} labels. Keep one.")
    if len(entities) < 2:
        return Skip.NO_ENTITY_PAIR
    return Links(entity_type, entities, tuple(sorted(link for link in links.items() if link[1] != OUTSIDE)))
