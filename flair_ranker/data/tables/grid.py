"""Makes a table of rows of cells: finds the header, and passes over a title."""

from collections import Counter
from statistics import median

from flair_ranker.data.columns import is_bare_text_name, is_known_name
from flair_ranker.data.source import MAX_COLUMNS
from flair_ranker.data.tables.labels import is_number
from flair_ranker.data.tables.table import Places, ReadOptions, Table, spread_out
from flair_ranker.errors import RankerValueError, listing, option

_MOST_TITLE_ROWS = 10
Row = tuple[int, list[str]]  # The line number, and the cells.


def to_table(rows: list[Row], options: ReadOptions, unit: str = "line") -> Table:
    if not rows:
        raise RankerValueError("The file has no rows.")
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (width > 1, widths[width]))
    if width > MAX_COLUMNS:
        raise RankerValueError(f"Rows have {width:,} cells; the limit is {MAX_COLUMNS:,}. Check the separator.")

    warnings: list[str] = []
    rows = [row for row in rows if _filled(row[1]) > 1 or not row[1][0].startswith("```")]
    position = None if options.header is False else find_header(rows, options)
    if position is None:
        names, detected = [str(number) for number in range(width)], ["no header"]
        # A multi-label task would take a title for a text without labels.
        start = next((i for i, (_, cells) in enumerate(rows) if _filled(cells) > 1 or len(cells) == width == 2), 0)
        if start:
            warnings.append(
                f"The {start:,} rows above {unit} {rows[start][0]} have one cell, and are taken for a title."
            )
        rows = rows[start:]
    else:
        line, header = rows[position]
        width = max(width, max(number for number, cell in enumerate(header, start=1) if cell.strip()))
        names, detected = unique_names(_padded(header, width)), [f"header in {unit} {line}"]
        if position:
            detected.append(f"title {' '.join(rows[0][1]).strip()[:60]!r} passed over")
        body = [row for row in rows[position + 1 :] if row[1] != header]  # Joined files repeat their header.
        if repeats := len(rows) - position - 1 - len(body):
            detected.append(f"{repeats:,} repeats of the header passed over")
        rows = body

    for line, cells in rows:
        if len(cells) > width and any(map(str.strip, cells[width:])):
            raise RankerValueError(
                f"{unit.capitalize()} {line} has {len(cells)} cells, and the other rows have {width}. Put quotes "
                f"around a text that holds the separator, or pass the right {option('separator')}."
            )
    columns = {
        name: [cells[number] if number < len(cells) else "" for _, cells in rows] for number, name in enumerate(names)
    }
    # A separator at the end of each line makes an empty last column, which is no loss.
    if empty := [
        name
        for name in names[:-1]
        if rows and not any(map(str.strip, columns[name])) and not name.startswith("unnamed")
    ]:
        warnings.append(f"The columns {listing(empty)} are empty.")
    places = Places(unit, [line for line, _ in rows])
    return Table(columns, named=position is not None, places=places, detected=detected, warnings=warnings)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _padded(cells: list[str], width: int) -> list[str]:
    return [cell.strip() for cell in cells[:width]] + [""] * (width - len(cells))


def unique_names(header: list[str]) -> list[str]:
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise RankerValueError(
            f"The header has {listing(twice)} more than once. Rename one, or pass {option('header', False)}."
        )
    return [name or f"unnamed {number}" for number, name in enumerate(header)]


def find_header(rows: list[Row], options: ReadOptions) -> int | None:
    """The first row with two or more cells is the header if it is unlike the rest. A later row needs known names."""
    asked = {name.casefold() for name in options.names}
    candidates = [(i, cells) for i, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS]) if _filled(cells) > 1]
    for position, cells in candidates:
        names = [cell.strip() for cell in cells]
        if asked and asked <= {name.casefold() for name in names}:
            return position
        if sum(map(is_known_name, names)) > 1 and _is_header(cells, rows[position + 1 :]):
            return position
    if candidates and (options.header or _is_header(candidates[0][1], rows[candidates[0][0] + 1 :])):
        return candidates[0][0]
    return None


def _is_header(cells: list[str], below: list[Row]) -> bool:
    names = [cell.strip() for cell in cells]
    numbered = names if names[0] else names[1:]
    if numbered == [str(number) for number in range(len(numbered))]:
        return True  # What pandas writes for columns without names.
    if any(map(is_bare_text_name, names)) and not any(map(is_number, names)):
        return True  # Even if a class has the name of its column, as in "message,spam".
    sample = [_padded(row, len(names)) for _, row in spread_out(below) if row != cells]
    heads_numbers = heads_classes = is_shorter = False
    for number, name in enumerate(names):
        values = [row[number] for row in sample if row[number]]
        if not name or not values:
            continue
        is_categorical = 2 * len(set(values)) <= len(values) + 1
        if is_number(name.replace(",", "")) or any(
            row[number : number + 1] == [name] and row != cells for _, row in below
        ):
            return False
        heads_numbers |= all(map(is_number, values))
        heads_classes |= is_categorical
        is_shorter |= not is_categorical and len(name) < median(map(len, values))
    looks_like_names = all(len(name.split()) <= 4 and not name.endswith((".", "!", "?")) for name in names)
    return looks_like_names and (heads_numbers or any(map(is_known_name, names)) or (heads_classes and is_shorter))
