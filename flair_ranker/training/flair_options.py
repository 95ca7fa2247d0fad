"""`embeddings_options` and `model_options`: what the user passes on to Flair's classes, checked before any loads."""

import inspect
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from flair.embeddings import TransformerEmbeddings
from flair.nn import DefaultClassifier

from flair_ranker.errors import RankerValueError, did_you_mean, listing, not_one_of, option, whole_number
from flair_ranker.log import log
from flair_ranker.tasks.task_data import TaskData, TaskSet

BALANCED = "balanced"
# We fill these in.
_OURS = {"self", "kwargs", "classifierargs", "model", "saved_config", "tokenizer_data", "feature_extractor_data"}
_OURS |= {"is_token_embedding", "is_document_embedding", "embeddings", "document_embeddings", "tag_dictionary"}
_OURS |= {"label_dictionary", "tag_type", "label_type", "label_name", "entity_label_type", "multi_label"}
_OURS |= {"final_embedding_size", "should_embed_sentence", "init_from_state_dict"}
_VALUES = {
    "subtoken_pooling": ("first", "last", "first_last", "mean"),
    "cls_pooling": ("cls", "max", "mean"),
    "tag_format": ("BIO", "BIOES", "bio", "bioes"),
}


@dataclass(frozen=True)
class FlairOptions:
    embeddings: Mapping[str, Any] = field(default_factory=dict)
    model: Mapping[str, Any] = field(default_factory=dict)

    def for_model(self, data: TaskData) -> dict[str, Any]:
        """With several tasks, each model gets the options that its class takes."""
        options = {name: value for name, value in self.model.items() if name in _takes(data.task.model_class)}
        if options.get("loss_weights"):
            options["loss_weights"] = _loss_weights(options["loss_weights"], data)
        return options

    def as_plain_data(self) -> dict[str, Any]:
        """For the model card, and to tell one run from another."""
        options = {"embeddings_options": self.embeddings, "model_options": self.model}
        return dict(json.loads(json.dumps(options, sort_keys=True, default=_described)))


def read_flair_options(embeddings: Any, model: Any, tasks: TaskSet) -> FlairOptions:
    classes = [data.task.model_class for data in tasks]
    options = FlairOptions(
        _read("embeddings_options", embeddings, [TransformerEmbeddings]), _read("model_options", model, classes)
    )
    context = options.embeddings.get("use_context", False)
    weights = options.model.get("loss_weights")
    if not isinstance(context, bool):
        whole_number("use_context", context, minimum=0)
    for name, is_used in (("subtoken_pooling", tasks.needs_words), ("cls_pooling", tasks.needs_texts)):
        if name in options.embeddings and not is_used:
            raise RankerValueError(f"{name} has no effect on {tasks.report.task}. Leave it out.")
    if context and not any(example.place for data in tasks for example in data.splits["train"]):
        log.warning(
            f"{option('use_context')} finds no context: the texts of this corpus are not linked. Give a file in column "
            "format or CoNLL-U, a Flair corpus that was read from one, or a table with -DOCSTART- rows."
        )
    if weights and options.model.get("use_crf"):
        raise RankerValueError("Flair's CRF ignores the weights of classes. Choose one of the two.")
    if weights not in (None, BALANCED):
        known = {"O", *(name for data in tasks for name in data.classes)}
        if not isinstance(weights, Mapping) or not all(
            isinstance(weight, Real) and float(weight) >= 0 for weight in weights.values()
        ):
            raise RankerValueError(f"loss_weights must be 'balanced', or a number for some classes; got {weights!r}.")
        unknown = [name for name in weights if name not in known and re.sub("^[BIES]-", "", str(name)) not in known]
        if unknown:
            raise RankerValueError(
                f"loss_weights names {listing(unknown)}, but the classes are {listing(sorted(known))}."
            )
    return options


def _takes(kind: type[Any]) -> set[str]:
    kinds = [kind, DefaultClassifier] if issubclass(kind, DefaultClassifier) else [kind]
    return {name for one in kinds for name in inspect.signature(one.__init__).parameters} - _OURS


def _read(parameter: str, options: Any, kinds: Sequence[type[Any]]) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise RankerValueError(f"{parameter} must be a dict of keyword arguments for Flair's class; got {options!r}.")
    known = set().union(*map(_takes, kinds))
    for name, value in (options or {}).items():
        if name not in known:
            cause = (
                "is set from the corpus and the chosen model"
                if name in _OURS
                else f"is not an option of Flair's {kinds[0].__name__}"
            )
            raise RankerValueError(f"{option(name)} {cause}.{did_you_mean(name, known)} Leave it out of {parameter}.")
        if name in _VALUES and value not in _VALUES[name]:
            raise not_one_of(name, value, _VALUES[name])
    return dict(options or {})


def _loss_weights(given: Any, data: TaskData) -> dict[str, float]:
    """Balanced as in scikit-learn, so that each class weighs the same in all. A span type's weight goes to its tags."""
    if given == BALANCED:
        rows = [target for example in data.splits["train"] for target in data.task.row_targets(example)]
        counts = Counter(name for target in rows for name in (target if isinstance(target, tuple) else [target]))
        given = {name: counts.total() / len(counts) / count for name, count in counts.items()}
    prefixes = "BIES" if data.task.name == "span_tagging" else ""
    return {f"{prefix}-{name}": float(weight) for name, weight in given.items() for prefix in prefixes} | dict(given)


def _described(value: object) -> Any:
    return sorted(map(repr, value)) if isinstance(value, set) else re.sub(r" at 0x\w+", "", repr(value))
