"""Reads label cells: decimal commas, and several labels in one cell."""

import ast
import re
from typing import Any

from flair_ranker.data.columns import is_score_name
from flair_ranker.data.formats.table import spread_out
from flair_ranker.data.tags import marks_spans
from flair_ranker.errors import RankerValueError, option

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_ONE_COMMA = re.compile(r"[-+]?\d+,\d+")
_WHOLE = re.compile(r"(-?\d+)\.0+")
_GAPS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-"})


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def as_tagged(texts: list[Any], labels: list[Any]) -> tuple[list[Any], list[Any]] | None:
    """Words and their tags, if nearly every label cell has one tag for each word of its text."""

    def split(cell: Any) -> list[str]:
        return cell if isinstance(cell, list) else (cell or "").split()

    def split_tags(cell: Any) -> list[str]:
        if isinstance(cell, str) and cell.startswith("["):
            return as_list(cell) or []
        return cell.split(",") if isinstance(cell, str) and " " not in cell else split(cell)

    sample = [
        (len(split(text)), split_tags(cell)) for text, cell in spread_out(list(zip(texts, labels, strict=True))) if cell
    ]
    aligned = [row for words, row in sample if words == len(row)]
    # Two-word texts with two-word classes are no tagging.
    is_evidence = len(set(map(len, aligned))) > 1 or marks_spans(tag for row in aligned for tag in row if tag)
    if len(aligned) > 0.9 * len(sample) and 2 * sum(len(row) > 1 for row in aligned) > len(aligned) and is_evidence:
        return list(map(split, texts)), list(map(split_tags, labels))
    return None


def read_labels(name: str, splits: list[list[Any]], task: str | None) -> tuple[list[list[Any]], str | None]:
    """The label column of each split, all read the same way, and a description of that way."""
    if any(isinstance(cell, list) for cells in splits for cell in cells):
        return [[[cell] if isinstance(cell, str) else cell for cell in cells] for cells in splits], None
    distinct = {cell for cells in splits for cell in cells if cell is not None}
    meaning, description = _interpret(name, distinct, task or "")
    return [[meaning.get(cell, cell) for cell in cells] for cells in splits], description


def _interpret(name: str, distinct: set[str], task: str) -> tuple[dict[str, Any], str | None]:
    if distinct and all(cell.startswith("[") and cell.endswith("]") for cell in distinct):
        lists = {cell: as_list(cell) for cell in distinct}
        # "[deleted]" and "[kept]" are plain classes.
        if None not in lists.values() and any(
            len(items or ()) != 1 or "'" in cell or '"' in cell for cell, items in lists.items()
        ):
            return lists, "labels written as lists"
    values = distinct - _GAPS
    numeric = bool(values) and all(map(is_number, values))
    # Among numbers these words are gaps. Among names they may be classes.
    meaning: dict[str, Any] = dict.fromkeys(distinct & _GAPS) if numeric else {}
    if task.startswith("multi_label") or (not task and not numeric):
        for separator in ",;|":
            parts = {cell: [part.strip() for part in cell.split(separator) if part.strip()] for cell in distinct}
            if any(separator in cell for cell in distinct) and (task or _parts_are_labels(parts)):
                return parts | meaning, f"labels joined by {separator!r}"
    elif numeric and not task.endswith("classification") and (commas := sorted(filter(_ONE_COMMA.fullmatch, values))):
        if not task and not _are_decimals(name, commas, values):
            return {cell: cell.split(",") for cell in values} | meaning, "labels joined by ','"
        if all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
            raise RankerValueError(
                f"In {name!r}, the comma in {commas[0]!r} may mark decimals or thousands. Save the numbers with a "
                "decimal point and no grouping."
            )
        return {cell: cell.replace(",", ".") for cell in commas} | meaning, "decimal commas"
    if numeric and all(_WHOLE.fullmatch(cell) or "." not in cell for cell in values):
        meaning |= {cell: cell.partition(".")[0] for cell in values}
    return meaning, None


def as_list(cell: str) -> list[str] | None:
    """A list as Python, JSON or NumPy writes it into a cell, or as people type it."""
    if not re.search(r"""['"]""", cell):
        return [item.strip() for item in cell[1:-1].split("," if "," in cell else None) if item.strip()]
    if re.search(r"""['"]\s+['"]""", cell) and not re.search(r"""['"],\s*['"]""", cell):
        return [item[1:-1] for item in re.findall(r"""'[^']*'|"[^"]*\"""", cell)]
    try:
        value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return None
    return list(map(str, value)) if isinstance(value, list) else None


def _parts_are_labels(parts: dict[str, list[str]]) -> bool:
    """ "joy,anger" is two labels if such parts also stand in other cells, and "Arts, culture" is one if they do not."""
    alone = {cell[0] for cell in parts.values() if len(cell) == 1}
    joined = {part for cell in parts.values() if len(cell) > 1 for part in cell}
    return 2 * len(joined & alone) >= len(joined) or all(part.isdecimal() for part in joined)


def _are_decimals(name: str, commas: list[str], values: set[str]) -> bool:
    pairs = [cell.split(",") for cell in commas]
    alone, seconds = values - set(commas), {second for _, second in pairs}
    no_list = any(first == second or (len(second) > 1 and second[0] == "0") for first, second in pairs)
    if no_list or not alone or is_score_name(name):
        return True
    unsorted_digits = all(len(second) == 1 for second in seconds) and any(int(a) > int(b) for a, b in pairs)
    if seconds != {"5"} and not unsorted_digits and 2 * len(seconds & alone) >= len(seconds):
        return False
    raise RankerValueError(
        f"In {name!r}, {commas[0]!r} may be a decimal number or two labels. Pass {option('task', 'regression')} or "
        f"{option('task', 'multi_label_classification')}."
    )
