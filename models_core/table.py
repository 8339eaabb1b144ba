"""Typed rows: the input of training and of scoring."""

import datetime
import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict

from models_core.arrays import Codes, Floats, Ints, Mask
from models_core.errors import DataError, quote

Label = bool | int | float | str
Scalar = TypeVar("Scalar", bound=np.generic)

BLANK = -1
LARGEST_EXACT_INTEGER = 2**53
"""From here on, a float cannot tell an integer from the next one."""
LONGEST_NORMALISED = 300
MANY_ROWS = 2_000

_PLAIN_TYPES = {str, int, float, bool, type(None)}
_PANDAS_BLANKS = ("NAType", "NaTType")


def level_name(value: Label) -> str:
    """How a value is spelled as a category, so that JSON's 2 and 2.0 and a file's "2" agree."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def match_key(text: str) -> str:
    """The form in which names and levels are matched: letter case and Unicode form aside."""
    # Normalising sorts a run of accents in quadratic time.
    if len(text) <= LONGEST_NORMALISED:
        text = unicodedata.normalize("NFKC", text)
    return text.strip().casefold()


@dataclass(frozen=True)
class Coded:
    """A column of categories or labels. Each block of a dataset has its own `levels`."""

    codes: Codes
    """Indices into `levels`, or BLANK. A level need not occur."""
    levels: Sequence[Label]

    @classmethod
    def from_values(cls, values: Iterable[Label | None]) -> Self:
        # The key keeps True apart from 1, which Python holds equal.
        index: dict[tuple[bool, Label], int] = {}
        codes = [
            BLANK
            if value is None or value == "" or value != value
            else index.setdefault((isinstance(value, bool), value), len(index))
            for value in values
        ]
        return cls(np.array(codes, dtype=np.int32), [value for _, value in index])

    @classmethod
    def from_numbers(cls, numbers: Floats) -> Self:
        distinct = np.unique(numbers)
        # For two values, as most targets have, one comparison is far faster than a search.
        is_pair = len(distinct) == 2
        places = numbers > distinct[0] if is_pair else distinct.searchsorted(numbers)
        codes = places.astype(np.int32)
        levels = distinct[~np.isnan(distinct)].tolist()
        codes[np.isnan(numbers)] = BLANK
        if all(level.is_integer() for level in levels):
            levels = [int(level) for level in levels]
        return cls(codes, levels)

    def take(self, rows: slice | Mask | Ints) -> Self:
        return type(self)(self.codes[rows], self.levels)

    def blanked(self, is_blank: Callable[[Label], bool]) -> Self:
        """With a blank in place of each label that passes this test."""
        blanks = [at for at, label in enumerate(self.levels) if is_blank(label)]
        if not blanks:
            return self
        return type(self)(np.where(np.isin(self.codes, blanks), BLANK, self.codes), self.levels)


@dataclass(frozen=True)
class Table:
    """Some consecutive rows. Numeric columns share one matrix, so no step has to stack them."""

    names: tuple[str, ...]
    """Every column, in the user's order."""
    numbers: Floats
    """A column for each name that is not in `coded`, in order. NaN is a missing value."""
    coded: Mapping[str, Coded]
    start: int = 0
    """How many rows of the dataset come before these."""
    long_integers: Mapping[str, Coded] = field(default_factory=dict)
    """The exact values of numeric columns that a float would confuse as categories."""

    @classmethod
    def from_columns(cls, columns: Mapping[str, ArrayLike | Sequence[Label | None]]) -> Self:
        """A column of numbers and None is numeric; any other holds categories."""
        typed = {name: _typed(values) for name, values in columns.items()}
        lengths = {len(c.codes if isinstance(c, Coded) else c) for c in typed.values()}
        if len(lengths) != 1:
            raise DataError("ragged_rows", "A table needs columns that are all of one length.")
        coded = {name: c for name, c in typed.items() if isinstance(c, Coded)}
        numeric = {name: c for name, c in typed.items() if not isinstance(c, Coded)}
        exact = {}
        for name, column in numeric.items():
            if _has_long_integers(column):
                if np.isinf(column).any():
                    raise DataError("not_finite", f"Column {quote(name)} holds an infinite value.")
                given: Any = columns[name]
                if getattr(getattr(given, "dtype", None), "kind", "") != "f":
                    exact[name] = Coded.from_values(map(_plain_cell, given))
        numbers = np.array(list(numeric.values())).reshape(len(numeric), lengths.pop()).T
        return cls(tuple(typed), numbers, coded, long_integers=exact)

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def number_names(self) -> list[str]:
        return [name for name in self.names if name not in self.coded]

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + sum(column.codes.nbytes for column in self.coded.values())

    def matrix(self, names: Sequence[str]) -> Floats:
        """These numeric columns: a view, not a copy, where they lie side by side."""
        if names == self.number_names or not names:
            return self.numbers[:, : len(names)]
        position = {name: at for at, name in enumerate(self.number_names)}
        for name in names:
            if name not in position:
                raise DataError("not_a_number", f"The rows need a numeric column {quote(name)}.")
        wanted = [position[name] for name in names]
        first = wanted[0]
        if wanted == list(range(first, first + len(wanted))):
            return self.numbers[:, first : first + len(wanted)]
        return self.numbers[:, wanted]

    def categories(self, name: str) -> Coded:
        """Any column as categories."""
        if name in self.coded:
            return self.coded[name]
        if name in self.long_integers:
            return self.long_integers[name]
        if name not in self.names:
            raise DataError("missing_feature", f"The rows have no column {quote(name)}.")
        return Coded.from_numbers(self.matrix([name])[:, 0])

    def select(self, names: Sequence[str]) -> Self:
        if tuple(names) == self.names:
            return self
        coded = {name: self.coded[name] for name in names if name in self.coded}
        numbers = self.matrix([name for name in names if name not in coded])
        exact = {name: column for name, column in self.long_integers.items() if name in names}
        return type(self)(tuple(names), numbers, coded, self.start, exact)

    def renamed(self, names: Sequence[str]) -> Self:
        new = dict(zip(self.names, names, strict=True))
        coded = {new[name]: column for name, column in self.coded.items()}
        exact = {new[name]: column for name, column in self.long_integers.items()}
        return type(self)(tuple(names), self.numbers, coded, self.start, exact)

    def take(self, rows: slice | Mask | Ints) -> Self:
        coded = {name: column.take(rows) for name, column in self.coded.items()}
        exact = {name: column.take(rows) for name, column in self.long_integers.items()}
        skipped = rows.indices(len(self))[0] if isinstance(rows, slice) else 0
        numbers = take_rows(self.numbers, rows)
        return type(self)(self.names, numbers, coded, self.start + skipped, exact)


def take_rows(matrix: NDArray[Scalar], rows: slice | Mask | Ints) -> NDArray[Scalar]:
    """`matrix[rows]`. Many rows of a matrix that lies by column are faster taken by column."""
    if isinstance(rows, slice) or len(rows) < MANY_ROWS or matrix.strides[0] != matrix.itemsize:
        return matrix[rows]
    indices = np.arange(len(matrix))[rows]
    taken = np.empty((len(indices), matrix.shape[1]), matrix.dtype, order="F")
    for source, column in zip(matrix.T, taken.T, strict=True):
        # The default mode would write through a buffer.
        source.take(indices, out=column, mode="clip")
    return taken


def _typed(values: Any) -> Floats | Coded:
    if hasattr(values, "dtype") and np.asarray(values).dtype.kind in "iuf":
        return np.asarray(values, dtype=np.float64)
    cells = list(map(_plain_cell, values))
    if all(c is None or (isinstance(c, Real) and not isinstance(c, bool)) for c in cells):
        return np.array([math.nan if cell is None else cell for cell in cells], dtype=np.float64)
    return Coded.from_values(cells)


def _plain_cell(cell: Any) -> Any:
    """Gives a value of NumPy, pandas or the standard library as a file would hold it."""
    if type(cell) in _PLAIN_TYPES:
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        # In finer units, `item` would give a bare integer.
        cell = cell.astype(f"{type(cell).__name__}[us]")
    if isinstance(cell, np.generic):
        cell = cell.item()
    if type(cell).__name__ in _PANDAS_BLANKS:
        return None
    if isinstance(cell, Decimal):
        is_whole = cell.is_finite() and cell == cell.to_integral() and cell.adjusted() < 300
        return int(cell) if is_whole else float(cell)
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime.date | datetime.time):
        return str(cell).removesuffix(" 00:00:00")
    return cell


def _has_long_integers(numbers: Floats) -> bool:
    highest, lowest = np.fmax.reduce(numbers, initial=0), np.fmin.reduce(numbers, initial=0)
    return bool(max(highest, -lowest) >= LARGEST_EXACT_INTEGER)


class LevelCount(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    level: Label
    """A value of the column."""
    count: int
    """How many rows have it."""


class ColumnProfile(BaseModel):
    """What one column of a dataset holds."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    """The column's name."""
    type: Literal["number", "text", "boolean", "date"]
    """What its cells were read as."""
    missing: int
    """How many cells are blank."""
    distinct: int | None = None
    """How many different values; null where there are too many to count."""
    minimum: float | None = None
    """The least value, for numbers."""
    maximum: float | None = None
    """The greatest value, for numbers."""
    top_levels: list[LevelCount] | None = None
    """The commonest values."""
