"""Lines of text as rows of cells: which separator a file uses, and where its data starts."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

Row = tuple[int, list[str]]  # the line number, and the cells

SAMPLE_ROWS = 500
_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference when they explain a file equally
_PLAIN = str.maketrans({",": ".", "\N{MINUS SIGN}": "-", "\N{DEGREE SIGN}": "", "_": "?"})
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
_MISSING = {"?", "na", "n/a", "none", "null", *_SPREADSHEET_ERRORS}
_NEARLY_A_NUMBER = re.compile(r"[^A-Za-z\d]*\d[^A-Za-z]*[NSEW]?")  # such as <0.1 or 33.5S


def number(cell: str) -> float | None:
    """With a decimal point or a decimal comma."""
    try:
        return float(cell.translate(_PLAIN))
    except ValueError:
        return None


def numbers(cells: list[str]) -> np.ndarray:
    """`number` for a whole column at once, with NaN for the cells that are none."""
    try:
        return np.array("\0".join(cells).translate(_PLAIN).split("\0"), float).reshape(len(cells))
    except ValueError:
        return np.array([number(cell) for cell in cells], float)


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "%", "```")) and cells[0].lower() not in _SPREADSHEET_ERRORS


def split(lines: list[str], separator: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that are not empty."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    # A quotation mark in a comment must not open a cell.
    plain = (line.replace('"', "") if line.startswith("#") else line for line in lines)
    reader = csv.reader(plain, delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield reader.line_num, stripped


def likeliest_separator(lines: list[str]) -> str:
    """The one that puts the most digits in cells that are numbers."""
    # A year in a title must not count.
    head = min(sum(bool(line.strip()) for line in lines[:SAMPLE_ROWS]) // 2, 5)

    def merit(separator: str) -> tuple[int, bool]:
        some = islice(split(lines[: 4 * SAMPLE_ROWS], separator, strict=False), SAMPLE_ROWS)
        kept = [row for row in some if not is_comment(row[1])]
        rows, body = [cells for _, cells in kept], [cells for line, cells in kept if line > head]
        numbers = "".join(cell for cells in body for cell in cells if number(cell) is not None)
        return sum(map(str.isdigit, numbers)), 2 * sum(len(cells) > 1 for cells in rows) > len(rows)

    tabbed = [("\t" in line.strip()) for line in lines[:SAMPLE_ROWS] if line.strip()]
    if sum(tabbed) > 0.9 * len(tabbed) and merit("\t")[0] * 2 > merit(" ")[0] >= merit(",")[0]:
        return "\t"  # spaces are then within cells
    return max(_SEPARATORS, key=merit)


def looks_like_a_value(cell: str) -> bool:
    """Whether a cell is a number, or a failed attempt at one."""
    return (
        number(cell) is not None
        or cell.lower() in _MISSING
        or bool(_NEARLY_A_NUMBER.fullmatch(cell))
    )


def could_be_header(cells: list[str], numeric: list[int]) -> bool:
    """Whether the row has text above the numeric columns."""
    names = [cell for c, cell in enumerate(cells) if c in numeric and cell]
    # A row counter may go unnamed, and a title fills just one cell.
    enough = len(names) >= max(min(2, len(numeric)), len(numeric) - 1)
    return enough and not any(map(looks_like_a_value, names))


def first_data_row(rows: list[Row], numeric: list[int], width: int) -> int:
    """Only what stands above a header, or holds nothing like a value, is passed over."""
    start = None
    for place, (_, cells) in enumerate(rows):
        values = [cell for c, cell in enumerate(cells) if c in numeric]
        if could_be_header(cells, numeric) or (place == 0 and _counts_columns(rows)):
            start = None
        elif start is None and any(map(looks_like_a_value, values)):
            start = place
        count = sum(number(cell) is not None for cell in values)
        if start is not None and len(cells) == width and 2 * count > len(values):
            break
    return start or 0


def _counts_columns(rows: list[Row]) -> bool:
    """Whether the first row is the 0, 1, 2 that a data frame with no names is saved with."""
    names = [cell for cell in rows[0][1] if cell]
    counting = names == [str(place) for place in range(len(names))]
    below = [cell for _, cells in rows[1:SAMPLE_ROWS] for cell in cells[-len(names) :]]
    return counting and bool(below) and all("." in cell for cell in below)
