"""A text table as people save it: any common separator, with titles, comments and empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np

_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference when they explain a file equally
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_ROWS = 500
_PLAIN = str.maketrans({",": ".", "\N{MINUS SIGN}": "-", "\N{DEGREE SIGN}": "", "_": "?"})
_MISSING = {"", "-", "?", "na", "n/a", "none", "null"}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]  # the line number, and the cells


def _number(cell: str) -> float | None:
    try:
        return float(cell.translate(_PLAIN))
    except ValueError:
        return None


def words(name: str) -> list[str]:
    """The lower-case words of a column's name."""
    return re.findall(r"[a-z]+|°", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@dataclass
class Table:
    """The data rows of a file. None is ever dropped, so columns read apart stay aligned.

    Attributes:
        headers: The rows above the data that could name its columns, nearest first.
        named: Whether one of them is surely a header, and not a comment.
        numeric: The columns that hold numbers, less a leading row counter that has no name.
    """

    path: Path
    rows: list[Row]
    headers: list[list[str]]
    named: bool
    numeric: list[int]
    width: int

    @classmethod
    def read(cls, path: Path) -> "Table":
        text = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS).best()
        if text is None:
            raise ValueError(f"{path} is not a text table; save it as CSV")
        lines = re.split(r"\r\n|\r|\n", str(text))
        try:
            separator = max(_SEPARATORS, key=lambda each: _digits_explained(lines, each))
            rows = list(_split(lines, separator))
        except csv.Error as error:
            raise ValueError(f"{path} is not a well-formed table: {error}") from error
        if not rows:
            raise ValueError(f"{path} is empty")
        sample = [cells for _, cells in rows[:_SAMPLE_ROWS] if _holds_a_number(cells)]
        if not sample:
            raise ValueError(f"{path} is empty of data: no row holds a number")
        width = Counter(map(len, reversed(sample))).most_common(1)[0][0]
        sample = [cells for cells in sample if len(cells) == width]
        numeric = [c for c in range(width) if _is_numeric(cells[c] for cells in sample)]

        start = _first_data_row(rows, numeric, width)
        above = [line.lstrip(' \t"#%') for line in lines[: rows[start][0] - 1]]
        headers = [cells for _, cells in _split(above, separator, strict=False)]
        headers = [cells for cells in headers if _could_be_header(cells, numeric, width)]
        named = any(_could_be_header(cells, numeric, width) for _, cells in rows[:start])
        if start and not rows[start - 1][1][0] and len(numeric) > 1:
            numeric = [c for c in numeric if c or any(header[0] for header in headers)]
        return cls(path, rows[start:], headers[::-1], named, numeric, width)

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
        for line, cells in self.rows:
            if len(cells) != self.width and any(cells[self.width :] or [True]):
                raise ValueError(
                    f"{self.path}, line {line}: {len(cells)} cells, where other rows have "
                    f"{self.width}"
                )
        return [cells[column] for _, cells in self.rows]

    def numbers(self, column: int, *, may_be_thousands: bool = True) -> np.ndarray:
        """A column of finite numbers, with decimal points or decimal commas."""
        cells = self.cells(column)
        values = np.array([_number(cell) for cell in cells], dtype=float)
        self.require(np.isfinite(values), column, "is not a finite number")
        commas = np.array(["," in cell for cell in cells])
        if commas.any() and may_be_thousands:
            unclear = all(_MAYBE_THOUSANDS.fullmatch(cell) for cell in cells if "," in cell)
            if unclear or any("." in cell for cell in cells):
                self.require(
                    ~commas,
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


def _split(lines: list[str], separator: str, strict: bool = True) -> Iterator[Row]:
    """The rows that are neither empty nor comments."""
    spaced = separator == " "
    kept = ("" if line.lstrip(' "').startswith(("#", "%")) else line for line in lines)
    if spaced:
        kept = (line.replace("\t", " ").strip() for line in kept)
    reader = csv.reader(kept, delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield reader.line_num, stripped


def _digits_explained(lines: list[str], separator: str) -> int:
    """How many digits end up in cells that are numbers."""
    rows = islice(_split(lines[: 4 * _SAMPLE_ROWS], separator, strict=False), _SAMPLE_ROWS)
    rows_cells = [cells for _, cells in rows]
    digits = sum(
        sum(map(str.isdigit, cell))
        for cells in rows_cells
        for cell in cells
        if _number(cell) is not None
    )
    splits = sum(len(cells) > 1 for cells in rows_cells) * 2 > len(rows_cells)
    return 2 * digits + splits


def _holds_a_number(cells: list[str]) -> bool:
    return any(_number(cell) is not None for cell in cells)


def _is_numeric(cells: Iterable[str]) -> bool:
    filled = [_number(cell) is not None for cell in cells if cell]
    return bool(filled) and 2 * sum(filled) >= len(filled)


def _could_be_header(cells: list[str], numeric: list[int], width: int) -> bool:
    named = [cell for c, cell in enumerate(cells) if c in numeric and cell.lower() not in _MISSING]
    # A row counter may go unnamed, and a title fills just one cell.
    enough = len(named) >= max(min(2, len(numeric)), len(numeric) - 1)
    return enough and max(numeric, default=0) < len(cells) <= width and not _holds_a_number(named)


def _first_data_row(rows: list[Row], numeric: list[int], width: int) -> int:
    """Only what stands above a header, or holds no number, is passed over."""
    start = None
    for place, (_, cells) in enumerate(rows):
        values = [cell for c, cell in enumerate(cells) if c in numeric]
        count = sum(_number(cell) is not None for cell in values)
        if _could_be_header(cells, numeric, width) or (place == 0 and _counts_columns(rows)):
            start = None
        elif start is None and (count or any(cell.lower() in _MISSING for cell in values if cell)):
            start = place
        if start is not None and len(cells) == width and 2 * count > len(values):
            break
    return start or 0


def _counts_columns(rows: list[Row]) -> bool:
    """Whether the first row is the 0, 1, 2 that a data frame with no names is saved with."""
    names = [cell for cell in rows[0][1] if cell]
    counting = len(names) > 1 and names == [str(place) for place in range(len(names))]
    return counting and len(rows) > 1 and all("." in cell for cell in rows[1][1][-len(names) :])
