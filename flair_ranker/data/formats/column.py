"""Column format: a word and its tags on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import groupby

from flair_ranker.data import tags
from flair_ranker.data.columns import is_known_name
from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.tables.table import Table
from flair_ranker.errors import RankerValueError, option

_MARKER = "-DOCSTART-"
COMMENT = re.compile(r"# +[^\s=][^\t]* = .*|# *new(doc|par)")
NEW_DOCUMENT = re.compile(r"# *newdoc\b|-DOCSTART-")
_TABLE_ROW = re.compile(r"[^\t]*\S[,;|]\S[^\t]*")


def word_lines(lines: list[str]) -> list[str]:
    """A sample of the lines that hold a word."""
    return [
        line for line in lines[:2000] if line.strip() and not line.startswith(_MARKER) and not COMMENT.fullmatch(line)
    ]


def splitter(sample: list[str]) -> Callable[[str], list[str]]:
    """Tabs if the file has them, since a word may then hold a space."""
    if 2 * sum("\t" in line.strip() for line in sample) > len(sample):
        return lambda line: [cell.strip(" ") for cell in line.rstrip(" \t").split("\t")]
    return lambda line: re.split(r"[ \t]+", line.strip(" \t"))


def recognises(file: File) -> bool:
    if file.suffixes & {".csv", ".conll", ".bio", ".iob"}:
        return ".csv" not in file.suffixes
    sample = word_lines(file.head)
    if 2 * sum(bool(_TABLE_ROW.fullmatch(line)) for line in sample) > len(sample):
        return False
    split = splitter(sample)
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


def read_lines(lines: list[str]) -> Table:
    sample = word_lines(lines)
    split = splitter(sample)
    widths = Counter(len(split(line)) for line in sample)
    if (width := max(widths, key=widths.__getitem__, default=0)) < 2:
        raise RankerValueError(
            f"Column format needs a word and its tags on each line. Add the tags, or pass {option('format')}."
        )
    sentences: list[list[list[str]]] = [[]]
    markers = comments = 0
    is_new = [0]  # For each sentence, whether a document starts there.
    for number, line in enumerate(lines, start=1):
        cells = split(line)
        if not line.strip() or line.startswith(_MARKER):
            markers += bool(line.strip())
            sentences.append([])
            is_new.append(bool(line.strip()) or (is_new[-1] and not sentences[-2]))
        elif not sentences[-1] and (COMMENT.fullmatch(line) or (line.startswith("#") and len(cells) != width)):
            comments += 1
            is_new[-1] |= bool(NEW_DOCUMENT.match(line))
        elif len(cells) != width:
            raise RankerValueError(
                f"Line {number} has {len(cells)} columns, and the others have {width}: {line[:80]!r}. "
                "Column format needs a word and its tags on each line."
            )
        else:
            sentences[-1].append(cells)
    is_new = [is_first for is_first, sentence in zip(is_new, sentences, strict=True) if sentence]
    sentences = list(filter(None, sentences))
    header = sentences[0][0]
    has_header = all(map(is_known_name, header)) and sum(c[-1] == header[-1] for s in sentences for c in s) == 1
    if has_header:
        sentences = list(filter(None, [sentences[0][1:], *sentences[1:]]))
    columns = [[[cells[number] for cells in sentence] for sentence in sentences] for number in range(width)]

    text, label, holds_spans = _roles(columns)
    names = [str(number) for number in range(width)]
    names[text], names[label] = "text", "ner" if holds_spans else "tag"
    detected = [
        f"{count:,} {what} passed over"
        for count, what in ((markers, "-DOCSTART- lines"), (comments, "comments"), (int(has_header), "header"))
        if count
    ]
    return Table(
        dict(zip(names, columns, strict=True)),
        named=False,
        text="text",
        label=names[label],
        detected=detected,
        document_starts={row for row, is_first in enumerate(is_new[-len(sentences) :]) if is_first},
    )


def _roles(columns: list[list[list[str]]]) -> tuple[int, int, bool]:
    """The columns of the words and of the labels, and whether those mark spans."""
    tag_sets = [{cell for row in column for cell in row} for column in columns]
    spans = [number for number, found in enumerate(tag_sets) if tags.marks_spans(found)]
    text = next(
        (n for n, column in enumerate(columns) if n not in spans and not (n + 2 < len(columns) and _are_ids(column))), 0
    )
    if not (spans := [number for number in spans if number != text]):
        return text, len(columns) - 1, False
    # Chunks come before entities (CoNLL-2003), and outer entities before nested ones of the same types (GermEval).
    return text, next(n for n in spans if (tag_sets[n] & tag_sets[spans[-1]]) - {tags.OUTSIDE}), True


def _are_ids(column: list[list[str]]) -> bool:
    """The numbers of the words, or the id of their sentence."""
    numbers = [cell for row in column for cell in row]
    if all(map(str.isdecimal, numbers)) and all(int(row[-1]) - int(row[0]) == len(row) - 1 for row in column):
        return True
    return len(numbers) > 2 * len(column) and all(len(set(row) - {""}) <= 1 for row in column)


FORMATS = [Format("column", Evidence.SHAPE, recognises, lambda file, _: read_lines(file.text.split("\n")))]
