"""Column format: a word and its tags on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, groupby
from typing import NamedTuple

from flair_ranker.data import tags
from flair_ranker.data.columns import is_known_name
from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.tables.table import Layout, ReadOptions, Row, Rows
from flair_ranker.errors import RankerValueError, option

_MARKER = "-DOCSTART-"
_COMMENT = re.compile(r"# +[^\s=][^\t]* = .*|# *new(doc|par)")
_NEW_DOCUMENT = re.compile(r"# *newdoc\b|-DOCSTART-")
_TABLE_ROW = re.compile(r"[^\t]*\S[,;|]\S[^\t]*")
_SAMPLED_SENTENCES = 500
_MOST_TAGS = 5000


class _Sentence(NamedTuple):
    line: int
    words: list[list[str]]  # The cells of each.
    starts_document: bool


def _word_lines(lines: list[str]) -> list[str]:
    """A sample of the lines that hold a word."""
    return [
        line for line in lines[:2000] if line.strip() and not line.startswith(_MARKER) and not _COMMENT.fullmatch(line)
    ]


def _splitter(sample: list[str]) -> Callable[[str], list[str]]:
    """Tabs if the file has them, since a word may then hold a space."""
    if 2 * sum("\t" in line.strip() for line in sample) > len(sample):
        return lambda line: [cell.strip(" ") for cell in line.rstrip(" \t").split("\t")]
    return lambda line: re.split(r"[ \t]+", line.strip(" \t"))


def recognises(file: File) -> bool:
    if file.suffixes & {".csv", ".conll", ".bio", ".iob"}:
        return ".csv" not in file.suffixes
    sample = _word_lines(file.head)
    if 2 * sum(bool(_TABLE_ROW.fullmatch(line)) for line in sample) > len(sample):
        return False
    split = _splitter(sample)
    rows = [split(line) for line in sample if not line.startswith("#")] or list(map(split, sample))
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    if width < 2 or count < 0.9 * len(rows):
        return False
    breaks = sum(not line.strip() for line in "\n".join(file.head).strip().split("\n"))
    has_spans = tags.marks_spans(row[-1] for row in rows)
    # Many words hold a space in Vietnamese, and most texts of a table do.
    most_spaced = (
        0.8 if has_spans and breaks and " " not in "".join(row[-1] for row in rows) else 0.3 if breaks > 2 else 0.05
    )
    if sum(" " in "".join(row) for row in rows) > most_spaced * len(rows):
        return False
    has_ids = width > 2 and "\t" in sample[0] and 2 * len(list(groupby(row[0] for row in rows if row[0]))) <= len(rows)
    return breaks > 0 or (has_spans and not has_ids)


def has_tags(file: File) -> bool:
    """For a file that may have no labels: plain sentences of equal length have the shape of column format too."""
    sample = _word_lines(file.head)
    last = [line.split()[-1] for line in sample]
    return (
        file.suffix in (".conll", ".bio", ".iob")
        or tags.marks_spans(last)
        or 2 * len(set(last)) <= len(last)
        or all("\t" in line for line in sample)
    )


def has_words_alone(file: File) -> bool:
    return "\n\n" in file.sample.strip() and all(len(line.split()) == 1 for line in _word_lines(file.head))


def _read(file: File, options: ReadOptions) -> Rows:
    widths = Counter(map(len, map(_splitter(_word_lines(file.head)), _word_lines(file.head))))
    width = max(widths, key=widths.__getitem__, default=1)
    if width < 2 and options.is_labelled:
        raise RankerValueError(
            f"Column format needs a word and its tags on each line. Add the tags, or pass {option('format')}."
        )
    sample, counts = _survey(file, width)
    header = sample[0][0] if sample else [""]
    has_header = width > 1 and all(map(is_known_name, header)) and counts[-1][header[-1]] == 1
    if has_header:
        sample = list(filter(None, [sample[0][1:], *sample[1:]]))
        counts = [column - Counter([name]) for column, name in zip(counts, header, strict=True)]
    columns = [[[cells[number] for cells in sentence] for sentence in sample] for number in range(width)]
    text, label, holds_spans = _roles(columns, list(map(set, counts)))
    names = list(map(str, range(width)))
    names[label] = "ner" if holds_spans else "tag"
    names[text] = "text"

    def rows(layout: Layout) -> Iterator[Row]:
        for number, sentence in enumerate(_sentences(file, width, layout)):
            words = sentence.words[1:] if has_header and number == 0 else sentence.words
            if words:
                cells = dict(zip(names, map(list, zip(*words, strict=True)), strict=True))
                yield Row(cells, sentence.line, sentence.starts_document)

    detected = ["1 header passed over"] if has_header else []
    return Rows(rows, named=False, text="text", label=names[label] if width > 1 else None, detected=detected)


def _survey(file: File, width: int) -> tuple[list[list[list[str]]], list[Counter[str]]]:
    """The first sentences, and the values of each column in the whole file, since its first entity may come late."""
    sample: list[list[list[str]]] = []
    counts: list[Counter[str]] = [Counter() for _ in range(width)]
    for sentence in _sentences(file, width, Layout()):
        if len(sample) < _SAMPLED_SENTENCES:
            sample.append(sentence.words)
        for column, cells in zip(counts, zip(*sentence.words, strict=True), strict=True):
            if len(column) < _MOST_TAGS:
                column.update(cells)
    return sample, counts


def _sentences(file: File, width: int, layout: Layout) -> Iterator[_Sentence]:
    split = _splitter(_word_lines(file.head))
    passed_over: Counter[str] = Counter()
    words: list[list[str]] = []
    starts_document = False
    for number, line in enumerate(chain(file.lines(), [""]), start=1):
        cells = split(line)
        if not line.strip() or line.startswith(_MARKER):
            if words:
                yield _Sentence(number - len(words), words, starts_document)
                words = []
                starts_document = False
            if line.strip():
                passed_over["-DOCSTART- lines"] += 1
                starts_document = True
        elif not words and (_COMMENT.fullmatch(line) or (line.startswith("#") and len(cells) != width)):
            passed_over["comments"] += 1
            starts_document |= bool(_NEW_DOCUMENT.match(line))
        elif len(cells) != width:
            raise RankerValueError(
                f"Line {number} has {len(cells)} columns, and the others have {width}: {line[:80]!r}. "
                "Column format needs a word and its tags on each line."
            )
        else:
            words.append(cells)
    layout.detected += [f"{count:,} {what} passed over" for what, count in sorted(passed_over.items())]


def _roles(columns: list[list[list[str]]], tag_sets: list[set[str]]) -> tuple[int, int, bool]:
    """The columns of the words and of the labels, and whether those mark spans."""
    spans = [number for number, found in enumerate(tag_sets) if tags.marks_spans(found)]
    text = next(
        (n for n, column in enumerate(columns) if n not in spans and not (n + 2 < len(columns) and _are_ids(column))), 0
    )
    spans = [number for number in spans if number != text]
    if not spans:
        # A file with predictions has them after the true tags, as conlleval wants it.
        last = tag_sets[-1]
        alike = (n for n in range(text + 1, len(columns)) if 2 * len(tag_sets[n] & last) > len(tag_sets[n] | last))
        return text, next(alike, len(columns) - 1), False
    # Chunks come before entities (CoNLL-2003), and outer entities before nested ones of the same types (GermEval).
    return text, next(n for n in spans if (tag_sets[n] & tag_sets[spans[-1]]) - {tags.OUTSIDE}), True


def _are_ids(column: list[list[str]]) -> bool:
    """The numbers of the words, or the id of their sentence."""
    numbers = [cell for row in column for cell in row]
    if all(map(str.isdecimal, numbers)) and all(int(row[-1]) - int(row[0]) == len(row) - 1 for row in column):
        return True
    return len(numbers) > 2 * len(column) and all(len(set(row) - {""}) <= 1 for row in column)


FORMATS = [Format("column", Evidence.SHAPE, recognises, _read)]
