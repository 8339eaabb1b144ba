"""`Input`: all that a kind of column must know about itself.

A column goes through three forms. Its *cells* are what a table holds. Its *values* are one number
for each row, such as a level's index. Its *encoded columns* are what the coefficients multiply.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints, Mask
from models_core.columns.axis import Axis, DatePart
from models_core.columns.cells import Cell, cell_number
from models_core.columns.parsing import NO_RULES, ReadingRules
from models_core.errors import DataError, quote
from models_core.options import ColumnOptions
from models_core.records import Record
from models_core.table import Coded, Label, Table
from models_core.writer import Scores, Value, Writer

UNSEEN = -1
"""The index of a level that training never saw. As the last index, it finds a table's last row."""


@dataclass(frozen=True)
class Dense:
    matrix: Floats
    """Rows × encoded columns."""

    def to_dense(self) -> Floats:
        return self.matrix


Scale = Literal["numbers", "levels"] | None


@dataclass(frozen=True)
class Watched:
    cells: Floats | Coded | None
    """What is counted in bins, on the kind's `drift_scale`. Blank rows may hold anything."""
    is_blank: Mask
    is_unseen: Mask
    """The rows that are unlike any in training, blanks aside."""


Values = NDArray[Any]
Json = dict[str, Any]


@dataclass(frozen=True)
class Column:
    """One block's training rows of a column."""

    cells: Floats | Coded
    weight: Floats | None
    serials: Ints
    """Each row's number among all the rows, for seeded choices that do not depend on the blocks."""
    seed: int


class Stats(Protocol):
    """What a kind has learnt from some blocks. It must stay small, and adding is associative."""

    def __add__(self, other: Self) -> Self: ...


class InputWarning(NamedTuple):
    """For cells that can be scored only by a stand-in, or by reaching far past the data."""

    code: str
    what: str
    """Such as "Missing numbers". The warning goes on to name the columns and the rows."""
    remedy: str
    refuses: bool = False
    """Whether it is an error instead, as nothing can stand in."""


class Input(Record, ABC):
    """A column as a fitted model knows it. Its fields are stored in the model's JSON."""

    kind: str
    name: str
    """The column's name."""

    reading: ReadingRules | None = None
    """How training read the cells. Null where no reader recorded it, as in release 1.0.0."""

    holds_numbers: ClassVar[bool]
    """Whether a table holds the cells as numbers. Otherwise it holds them as labels."""
    is_feature: ClassVar[bool] = True
    """Whether a request may name the kind in `columns`."""
    options: ClassVar[frozenset[str]] = frozenset()
    """The fields of `ColumnOptions` that apply."""
    has_powers: ClassVar[bool] = False
    """Whether a polynomial may multiply the column by itself."""
    is_one_hot: ClassVar[bool] = False
    """Whether its values are levels' indices, and its encoded columns their indicators."""
    is_smooth: ClassVar[bool] = False
    """Whether it needs the additive fit, which chooses a smoothness for each of its axes."""
    has_words: ClassVar[bool] = False
    """Whether it learns a vocabulary, and so needs the sparse fit."""
    is_time: ClassVar[bool] = False
    """Whether its values are days, of which new rows always have later ones."""
    drift_scale: ClassVar[Scale] = "numbers"
    """What `watch` gives to be counted in bins."""
    watched_mean: ClassVar[str] = "mean"
    """What the mean of those numbers is called."""
    unseen_values: ClassVar[str] = "values far outside the training range"
    """What the rows hold that `watch` calls unseen."""

    def __getstate__(self) -> dict[Any, Any]:
        """Only the fields travel to another process. Cached indexes are faster to build again."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return super().__getstate__() | {"__dict__": fields}

    # Learning

    @classmethod
    @abstractmethod
    def accumulate(cls, column: Column) -> Stats: ...

    @classmethod
    @abstractmethod
    def from_stats(cls, name: str, stats: Any, options: ColumnOptions | None) -> Self:
        """`options` is None where the kind was guessed, and not asked for."""

    def check_options(self, options: ColumnOptions) -> None:
        """Refuses an option that does not fit what all the training rows turned out to hold."""

    @property
    def pooled_labels(self) -> Sequence[str]:
        """The rare labels that training merged into one."""
        return ()

    # Reading

    @property
    def rules(self) -> ReadingRules:
        return self.reading or NO_RULES

    def with_reading(self, reading: ReadingRules | None) -> Self:
        return self.model_copy(update={"reading": reading})

    def labels(self, table: Table) -> Coded:
        """The table's column of this name as labels, with each code for a blank made blank."""
        return self.rules.labels_without_codes(table.categories(self.name))

    @property
    def known_labels(self) -> Sequence[Label]:
        """The labels seen in training, which settle how a doubtful spelling is read."""
        return ()

    def read(self, cell: Cell) -> Any:
        """The value of one cell of a request, or an `UnreadableCell`."""
        return cell_number(cell, self.rules)

    @abstractmethod
    def values(self, table: Table) -> Values:
        """One value for each row, from the table's column of this name."""

    @property
    def plausible_range(self) -> tuple[float, float]:
        """A value outside it draws `far_warning`."""
        return -math.inf, math.inf

    def far_warning(self, cell: Cell) -> InputWarning | None:
        """The warning for this cell, whose value is outside `plausible_range`."""
        return None

    def blank_warning(self) -> InputWarning | None:
        """The warning for a value that is NaN. None if the model has learnt what a blank means."""
        return None

    # Encoding and scoring

    @abstractmethod
    def column_names(self) -> list[str]:
        """A name for each encoded column."""

    @property
    def width(self) -> int:
        return len(self.column_names())

    @property
    def is_packed(self) -> bool:
        """Whether it is a category of so many levels that it holds its weights, with no terms."""
        return False

    @property
    def least_width(self) -> int:
        """The width down to which a fit may reduce the column, to stay within the term limit."""
        return self.width

    @abstractmethod
    def encode(self, values: Values) -> Dense: ...

    @abstractmethod
    def average(self) -> Floats:
        """The training mean of each encoded column. Explanations are measured from it."""

    @property
    def has_average(self) -> bool:
        """False in a model that was imported with no dataset."""
        return True

    def fits_scores(self, count: int) -> bool:
        """For a kind that holds its own weights: whether they are for this many scores."""
        return True

    def effect(self, weights: Floats) -> Callable[[Values], Floats]:
        """For a kind with no axes: a function from values to rows × scores.

        `weights` is encoded columns × scores.
        """
        return partial(self._encoded_times, weights)

    def _encoded_times(self, weights: Floats, values: Values) -> Floats:
        return self.encode(values).to_dense() @ weights

    # Additive models and pairs

    def own_axes(self) -> list[Axis]:
        """The axes along which its effect is a table. With none, it cannot be in such a model."""
        return []

    def effect_axes(self) -> list[Axis]:
        """The axes along which its effect is shown, however it is scored."""
        return self.own_axes()

    def coarsened(self, knots: int) -> Self:
        """With at most so many knots on each axis."""
        return self

    def slot_tables(self, weights: Floats) -> list[Floats]:
        """Its effect on each of `own_axes`, as slots × scores."""
        return []

    def slot_labels(self, axis: Axis) -> list[Label | None]:
        """A name for each slot of one of its axes, or of a coarser one. None is the blank."""
        return [*(self.knot_label(axis, knot) for knot in axis.knots), *[None] * axis.has_blank]

    def knot_label(self, axis: Axis, knot: float) -> Label:
        """How a knot is shown to people."""
        return knot

    def weights_of(self, tables: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The inverse of `slot_tables`: the weights, and what is left over for the intercepts."""
        weights = np.vstack([table[1:] - table[0] for table in tables])
        return weights, np.sum([table[0] for table in tables], axis=0)

    @property
    def direction(self) -> int:
        """1 if a larger value may never lower the score, −1 if never raise it, and otherwise 0."""
        return 0

    def variable(self, values: Any, part: DatePart | None) -> Any:
        """The number that an axis with this `part` runs along, for one value or an array."""
        return values

    # Describing

    @abstractmethod
    def typical_value(self) -> float:
        """The value at which plots hold this column while they vary another."""

    @abstractmethod
    def example(self) -> Label:
        """A cell that scores with no warning."""

    @abstractmethod
    def json_schema(self) -> Json:
        """The JSON Schema of a cell. Ranges and levels in it are advice, not constraints."""

    def cells_of(self, values: Values) -> list[float | None] | list[str]:
        """Cells that would be read as these values."""
        if not np.isnan(values).any():
            return cast(list[float | None], values.tolist())
        return [None if math.isnan(value) else value for value in values.tolist()]

    def level_shares(self) -> dict[str, float]:
        """Where the values are indices of levels: each level's share of the training weight."""
        return {}

    def baseline(self) -> str | None:
        """What the coefficients are measured against, where that is not zero."""
        return None

    # Monitoring

    def watch(self, values: Values, table: Table) -> Watched:
        """What is compared with training. By default a value is unseen if it is far out."""
        numbers = values.astype(np.float64, copy=False)
        low, high = self.plausible_range
        return Watched(numbers, np.isnan(numbers), (numbers < low) | (numbers > high))

    # Exporting

    def export_value(self, writer: Writer[Scores]) -> Value:
        """Writes `values` in SQL or ONNX."""
        raise self._not_exportable(writer.language)

    def export_effect(self, writer: Writer[Scores], value: Value, weights: Floats) -> Scores:
        """Writes what the column adds to each score."""
        raise self._not_exportable(writer.language)

    def export_columns(self, writer: Writer[Scores], value: Value) -> list[Value]:
        """Writes `encode`, for the terms that are products."""
        raise self._not_exportable(writer.language)

    def export_variable(self, writer: Writer[Scores], value: Value, part: DatePart | None) -> Value:
        """Writes `variable`."""
        return value

    def _not_exportable(self, language: str) -> DataError:
        detail = f"{language} cannot express the {self.kind} column {quote(self.name)}."
        return DataError("not_exportable", f"{detail} Use format=json.")
