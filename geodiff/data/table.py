"""A text table as people save it: any common separator, with titles, comments and empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import charset_normalizer
import numpy as np

from ..manifolds.checks import require_size
from . import delimited
from .delimited import SAMPLE_ROWS, Row, is_comment, number

_MOST_BYTES = 2**29  # each cell becomes a string, so memory is many times a file's size
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average"}


def words(name: str) -> list[str]:
    """The lower-case words of a column's name."""
    return re.findall(r"[a-z]+|°", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@dataclass
class Table:
    """The data rows of a file. None is ever dropped, so columns read apart stay aligned.

    Attributes:
        preamble: The text above the data.
        headers: The rows of it that could name the columns, nearest first.
        named: Whether one of them is surely a header, and not a comment.
        numeric: The columns that hold numbers, less a leading row counter that has no name.
    """

    path: Path
    rows: list[Row]
    preamble: str
    headers: list[list[str]]
    named: bool
    numeric: list[int]
    width: int

    @classmethod
    def read(cls, path: Path, header: bool | None = None) -> "Table":
        """`header` settles whether a first row of numbers names the columns."""
        require_size(path, _MOST_BYTES, "a text table", "; save it as .npy, or split it")
        found = charset_normalizer.from_bytes(
            path.read_bytes(), threshold=1, cp_isolation=_ENCODINGS
        )
        # Hardly anything is valid UTF-8 by chance, while nearly anything is valid Windows-1252.
        text = min(found, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
        if text is None:
            raise ValueError(f"{path} is not a text table; save it as CSV")
        lines = re.split(r"\r\n|\r|\n", str(text))
        try:
            separator = delimited.likeliest_separator(lines)
            every_row = list(delimited.split(lines, separator))
        except csv.Error as error:
            raise ValueError(f"{path} is not a well-formed table: {error}") from error
        rows = [row for row in every_row if not is_comment(row[1])]
        width, numeric = _shape_of(rows)
        if not numeric:
            raise ValueError(f"{path} is empty" + " of data: no column holds numbers" * bool(rows))

        start = delimited.first_data_row(rows, numeric, width)
        if start == 0 and header is None and _numbers_may_be_names(rows, numeric):
            raise ValueError(
                f"{path}, line {rows[0][0]}, could be a header or data; set header=True or False"
            )
        start = start if header is None else max(start, 1) if header else 0
        if start == len(rows):
            raise ValueError(f"{path} is empty of data: it has only a header")
        first_line = rows[start][0]
        body_from = rows[start - 1][0] if start else first_line
        _refuse_unclear_rows(path, [row for row in every_row if row[0] > body_from], numeric, width)

        for line, cells in rows[start:]:
            if len(cells) < width or any(cells[width:]):
                raise ValueError(
                    f"{path}, line {line}: {len(cells)} cells, where other rows have {width}"
                )

        above = [line.lstrip(' \t"#%') for line in lines[: first_line - 1]]
        headers = [
            cells[:width]
            for _, cells in delimited.split(above, separator, strict=False)
            if max(numeric) < len(cells) and not any(cells[width:])
            if header or delimited.could_be_header(cells, numeric)
        ]
        named = any(delimited.could_be_header(cells, numeric) for _, cells in rows[:start])
        if start and not rows[start - 1][1][0] and len(numeric) > 1:
            numeric = [c for c in numeric if c or any(cells[0] for cells in headers)]
        return cls(path, rows[start:], "\n".join(above), headers[::-1], named, numeric, width)

    @cached_property
    def names(self) -> list[str]:
        """Each column's name, with any unit from a row below it; empty where there is none."""
        rows = self.headers[:2][::-1]
        return [" ".join(row[c] for row in rows if c < len(row)) for c in range(self.width)]

    def describe(self, columns: Iterable[int]) -> str:
        return ", ".join(self.names[c].strip() or str(c) for c in columns)

    def find(self, column: str | int) -> int:
        """The place of a column that is given by its name, in any case, or its place from 0."""
        if not isinstance(column, str):
            if not -self.width <= column < self.width:
                raise ValueError(f"{self.path} has {self.width} columns, so no column {column}")
            return column % self.width
        for header in self.headers:
            places = [c for c, name in enumerate(header) if name.lower() == column.strip().lower()]
            if len(places) > 1:
                raise ValueError(f"{self.path} has several columns {column!r}; give its place")
            if places:
                return places[0]
        raise ValueError(
            f"{self.path} has no column {column!r}; it has {self.describe(range(self.width))}"
        )

    def cells(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows]

    def numbers(self, column: int, *, may_be_thousands: bool = True) -> np.ndarray:
        """A column of finite numbers, with decimal points or decimal commas."""
        cells = self.cells(column)
        values = delimited.numbers(cells)
        self.require(np.isfinite(values), column, "is not a finite number")
        if may_be_thousands and "," in "".join(cells):
            unclear = all(_MAYBE_THOUSANDS.fullmatch(cell) for cell in cells if "," in cell)
            if unclear or any("." in cell for cell in cells):
                self.require(
                    np.array(["," not in cell for cell in cells]),
                    column,
                    "has a comma that could mark decimals or thousands; save the file with "
                    "decimal points and no thousands separator",
                )
        return values

    def require(self, good: np.ndarray, column: int, problem: str) -> None:
        """Raise, naming the first row that is not `good`."""
        if not good.all():
            row = int(np.argmin(good))
            line, cells = self.rows[row]
            raise ValueError(
                f"{self.path}, line {line} (row {row} of the data), column "
                f"{self.describe([column])}: {cells[column]!r} {problem}"
            )


def _shape_of(rows: list[Row]) -> tuple[int, list[int]]:
    """The usual number of cells, and the columns in which at least half of them are numbers."""
    sample = [cells for _, cells in rows[:SAMPLE_ROWS] if any(number(c) is not None for c in cells)]
    if not sample:
        return 0, []
    width = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    columns = zip(*(cells for cells in sample if len(cells) == width), strict=True)
    filled = [[number(c) is not None for c in column if c] for column in columns]
    return width, [c for c, each in enumerate(filled) if each and 2 * sum(each) >= len(each)]


def _numbers_may_be_names(rows: list[Row], numeric: list[int]) -> bool:
    """Whether the first row counts up, as years or 0, 1, 2 do, above rows of another kind."""
    first, *rest = (
        [cell for c, cell in enumerate(cells) if c in numeric] for _, cells in rows[:SAMPLE_ROWS]
    )
    if len(first) < 2 or not rest or not all(cell.isdecimal() for cell in first):
        return False
    steps = set(np.diff([int(cell) for cell in first]))
    return steps == {1} and (first[0] == "0" or all("." in "".join(cells) for cells in rest))


def _refuse_unclear_rows(path: Path, rows: list[Row], numeric: list[int], width: int) -> None:
    for line, cells in rows:
        if is_comment(cells):
            others = [cell for c, cell in enumerate(cells) if c and c in numeric]
            if len(cells) == width and others and all(number(cell) is not None for cell in others):
                raise ValueError(
                    f"{path}, line {line}, could be a comment or data: it starts with "
                    f"{cells[0]!r}. Remove the line, or its first character"
                )
        elif cells[0].lower().rstrip(":") in _TOTALS:
            raise ValueError(f"{path}, line {line}, is a {cells[0]!r} row and no point; remove it")
