"""A table's usable rows, with the target and the weights set apart from the features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.data.blocks import Blocks, LocalBlocks
from models_core.data.table import BLANK, Coded, Label, Table, level_name, match_key
from models_core.errors import DataError, Notice, quote
from models_core.inputs.cells import numbers_of_labels
from models_core.inputs.date_formats import remembering
from models_core.inputs.kinds import KINDS
from models_core.records.options import LARGEST_WEIGHT
from models_core.schema.checks import not_numeric
from models_core.schema.spec import Spec

BLOCK_CELLS = 1 << 21
BLOCK_ROWS = 1 << 16
LEVEL_BYTES = 80
"""Roughly what a level takes as a Python string in a list."""


@dataclass(frozen=True)
class RawRows:
    """As one block knows them: its labels and levels are not yet matched with the others'."""

    table: Table
    target: Floats | Coded
    weight: Floats | None
    unlabelled: int
    """How many rows were dropped for a missing target."""
    positions: Ints
    """Each row's place in the user's table, counted from 0."""
    exposure: Floats | None = None
    groups: Ints | None = None
    """A key for each row's group, which is the same in every block."""
    places: list[Ints] = field(default_factory=list)
    """A memo of `Split.places`, which is the same on every pass but not known when this is made."""

    @property
    def nbytes(self) -> int:
        levels = sum(len(column.levels) for column in self.table.coded.values())
        return self.table.nbytes + LEVEL_BYTES * levels + 32 * len(self.table)


@dataclass(frozen=True)
class Rows:
    table: Table
    target: Floats
    """For classifiers, the class's index."""
    weight: Floats | None
    serials: Ints
    """Each row's number among all the usable rows."""
    positions: Ints | None = None
    """Each row's place in the user's table, counted from 0."""
    exposure: Floats | None = None
    groups: Ints | None = None
    """A key for each row's group, which is the same in every block."""

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + 32 * len(self.table)

    def take(self, rows: slice | Ints) -> "Rows":
        return replace(self, table=self.table.take(rows), **_take_arrays(self, rows))

    def total(self, values: Floats) -> float:
        """The weighted sum of a value for each row."""
        return float(values.sum() if self.weight is None else (values * self.weight).sum())

    def totals_by(self, groups: Ints, count: int) -> Floats:
        """The weight in each of `count` groups: whole numbers, if the rows are unweighted."""
        return cast(Floats, np.bincount(groups, self.weight, count))

    @property
    def total_weight(self) -> float:
        return len(self.target) if self.weight is None else float(self.weight.sum())


def _take_arrays(rows: RawRows | Rows, at: slice | Ints) -> dict[str, Any]:
    """The chosen rows of every field that is an array."""
    return {name: value[at] for name, value in vars(rows).items() if isinstance(value, np.ndarray)}


def as_blocks(data: Table | Blocks[Table]) -> Blocks[Table]:
    if not isinstance(data, Table):
        return data
    step = min(max(BLOCK_CELLS // max(len(data.names), 1), 1), BLOCK_ROWS)
    slices = [slice(start, start + step) for start in range(0, max(len(data), 1), step)]
    return LocalBlocks([partial(data.take, rows) for rows in slices])


def usable_rows(spec: Spec, ignored: Sequence[str], table: Table) -> RawRows:
    """`spec` must spell the columns as the table does."""
    target, weight = _target(spec, table), _weight(spec, table)
    labelled = target.codes != BLANK if isinstance(target, Coded) else ~np.isnan(target)
    counts = np.full(len(table), True) if weight is None else weight != 0
    usable = labelled & counts
    if weight is not None:
        _check_weights(spec, weight, usable, table.start)

    names = [name for name in spec.feature_names(table.names) if name not in ignored]
    features = _as_declared(spec, table.select(names))
    positions = np.arange(table.start, table.start + len(table))
    rows = RawRows(features, target, weight, int((counts & ~labelled).sum()), positions)
    return rows if usable.all() else _take(rows, np.flatnonzero(usable))


def _as_declared(spec: Spec, table: Table) -> Table:
    """With numbers as labels, and labels as numbers, where a column's kind asks for that."""
    coded, read = dict(table.coded), {}
    dates = set(date_columns(spec.declared_kinds))
    for name, kind in spec.declared_kinds.items():
        if KINDS[kind].holds_numbers and name in coded:
            read[name] = numbers_of_labels(coded.pop(name), name, table.start)
        elif not KINDS[kind].holds_numbers and name in table.number_names:
            coded[name] = table.categories(name)
    for name in coded:
        if spec.transform.auto or name in dates:
            coded[name] = remembering(coded[name])
    numeric = [name for name in table.names if name not in coded]
    if read:
        columns = [read[n] if n in read else table.matrix([n])[:, 0] for n in numeric]
        return Table(table.names, np.array(columns).T, coded, table.start)
    return Table(table.names, table.matrix(numeric), coded, table.start)


def date_columns(kinds: Mapping[str, str]) -> list[str]:
    """The names whose kind holds dates."""
    return [name for name, kind in kinds.items() if "format" in KINDS[kind].options]


def _check_weights(spec: Spec, weight: Floats, usable: Mask, start: int) -> None:
    in_range = (weight >= 1 / LARGEST_WEIGHT) & (weight <= LARGEST_WEIGHT)
    if len(wrong := np.flatnonzero(usable & ~in_range)):
        value = float(weight[wrong[0]])
        raise DataError(
            "invalid_weight",
            f"The weight {quote(spec.weight)} is {'missing' if np.isnan(value) else value} in row "
            f"{start + wrong[0] + 1}. Give every row a positive weight, from "
            f"{1 / LARGEST_WEIGHT:g} to {LARGEST_WEIGHT:g}, or 0 to leave it out.",
        )


def _take(rows: RawRows, at: Ints) -> RawRows:
    taken = _take_arrays(rows, at)
    if isinstance(rows.target, Coded):
        taken["target"] = Coded(rows.target.codes[at], rows.target.levels)
    return replace(rows, table=rows.table.take(at), **taken)


def _target(spec: Spec, table: Table) -> Floats | Coded:
    if not spec.is_classifier:
        return _numbers(table, spec.target, "target")
    column = table.categories(spec.target)
    blanks = [at for at, label in enumerate(column.levels) if not level_name(label)]
    if not blanks:
        return column
    return Coded(np.where(np.isin(column.codes, blanks), BLANK, column.codes), column.levels)


def _weight(spec: Spec, table: Table) -> Floats | None:
    return None if spec.weight is None else _numbers(table, spec.weight, "weight")


def _numbers(table: Table, name: str, role: str) -> Floats:
    if name in table.coded:
        raise not_numeric(role, name)
    # A view would hold on to the whole matrix, even where the features are a copy.
    return table.matrix([name])[:, 0].copy()


def label_key(label: Label) -> str:
    return match_key(level_name(label))


def unlabelled_notices(target: str, count: int) -> list[Notice]:
    if not count:
        return []
    rows = "1 row" if count == 1 else f"{count} rows"
    message = (
        f"Dropped {rows} with no value of the target {quote(target)}. "
        "Fill the target in to use such rows."
    )
    return [Notice(code="missing_target", message=message, columns=[target])]
