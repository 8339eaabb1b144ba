"""Which columns a model needs, and a request's rows as a table of them. It needs no pyarrow."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np

from app.tables.names import find_columns, flattened, listed, require_all, spellings
from app.tables.options import ReadOptions
from models_core.arrays import Floats
from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.columns.cells import as_categories, as_numbers
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import remembering, training_format
from models_core.columns.number import NumberInput
from models_core.columns.parsing import read_number
from models_core.errors import DataError, Notice, quote
from models_core.predictor import Predictor
from models_core.spec import Spec
from models_core.table import Coded, Label, Table, level_name

_ROW_TYPES = {dict, list}
_MAY_BE_GROUPED = re.compile(r"[^\d\s]\d{3}")


@dataclass(slots=True)
class RequiredColumns:
    """The model's inputs. To evaluate it, also its target, and any weight and group."""

    inputs: dict[str, Input]
    array_order: list[str]
    """What each position of a row without names is."""
    optional: list[Input]
    """The columns that are read only if the rows have them."""

    @classmethod
    def by(cls, predictor: Predictor, spec: Spec | None, read: ReadOptions | None = None) -> Self:
        """The options in `read` override the rules that the model has kept."""
        inputs, order, optional = predictor.inputs, predictor.array_columns, []
        if spec:
            classes = predictor.classes if spec.is_classifier else None
            inputs = [*inputs, _role(predictor, spec.target, classes)]
            order = [*order, spec.target]
            if spec.weight:
                optional.append(_role(predictor, spec.weight))
            # Rows of one group are not independent, which widens the metrics' intervals.
            if group := spec.validation.group or spec.options.cluster:
                optional.append(_role(predictor, group, [""]))
        if read:
            inputs = [overridden(column, read) for column in inputs]
            optional = [overridden(column, read) for column in optional]
        return cls({column.name: column for column in inputs}, order, optional)

    @property
    def numbers(self) -> list[str]:
        return [name for name, column in self.inputs.items() if column.holds_numbers]

    @property
    def labels(self) -> list[str]:
        return [name for name, column in self.inputs.items() if not column.holds_numbers]

    @property
    def names(self) -> list[str]:
        return [*self.numbers, *self.labels]

    def add_optional_in(self, present: Collection[str]) -> None:
        for column in self.optional:
            if spellings([column.name], present)[column.name]:
                self.inputs.setdefault(column.name, column)


def _role(predictor: Predictor, name: str, classes: Sequence[Label] | None = None) -> Input:
    """Stands in for a column that is no input of the model, so that it is read like one."""
    reading = predictor.role_readings.get(name)
    if classes is None:
        return NumberInput(name=name, reading=reading, mean=0, minimum=0, maximum=0)
    levels = [level_name(label) for label in classes]
    return CategoryInput(name=name, reading=reading, levels=levels, shares=[0.0] * len(levels))


def overridden(column: Input, read: ReadOptions) -> Input:
    """The column, with a request's decimal mark, codes for a blank and format of dates."""
    if read.date_format and isinstance(column, DateCells):
        column = column.in_format(training_format(read.date_format))
    if not (read.decimal or read.missing_values):
        return column
    return column.with_reading(column.rules.overridden(read.decimal, read.missing_values))


def with_format(cells: Coded, column: Input) -> Coded:
    """The cells, which if they are dates keep this column's format, whichever model reads them."""
    return remembering(cells, column.format) if isinstance(column, DateCells) else cells


@dataclass(slots=True)
class ScoringRows:
    table: Table
    kept: dict[str, list[Any]] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


def from_rows(
    rows: Sequence[Any],
    predictor: Predictor,
    *,
    keep: Sequence[str] = (),
    spec: Spec | None = None,
    nan_is_missing: bool = False,
    read: ReadOptions | None = None,
) -> ScoringRows:
    """Reads objects, matched by name, or arrays in the model's order with any target last."""
    wanted = RequiredColumns.by(predictor, spec, read)
    if has_objects(rows):
        columns = gather(rows, wanted.names, keep, [column.name for column in wanted.optional])
    else:
        check_widths(rows, wanted.array_order)
        columns = {name: [row[at] for row in rows] for at, name in enumerate(wanted.array_order)}
    return _from_columns(columns, wanted, keep, nan_is_missing)


def from_columns(
    columns: Mapping[str, Any],
    predictor: Predictor,
    *,
    keep: Sequence[str] = (),
    spec: Spec | None = None,
    read: ReadOptions | None = None,
) -> ScoringRows:
    """Reads lists or one-dimensional arrays, by name. NaN is a missing value."""
    wanted = RequiredColumns.by(predictor, spec, read)
    return _from_columns(columns, wanted, keep, nan_is_missing=True)


def leaves_mark_in_doubt(
    rows: Sequence[Sequence[str]], places: Sequence[Any], inputs: Sequence[Input], read: ReadOptions
) -> bool:
    """Whether an input has a cell such as 1.200, and the rest of the file may speak against the
    decimal mark that would read it. `places` says where a row has each of the inputs.
    """
    numeric = [(at, own) for at, own in zip(places, inputs, strict=True) if own.holds_numbers]
    marks = {
        read.decimal or column.rules.decimal
        for at, column in numeric
        for row in rows
        if _MAY_BE_GROUPED.search(row[at]) and read_number(row[at]).is_ambiguous
    }
    if not marks:
        return False
    shown = _marks_shown(chain.from_iterable(rows))
    if None in marks and not _marks_shown(row[at] for row in rows for at, _ in numeric):
        return True
    return any(shown - {mark or "."} for mark in marks)


def _marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks under which alone some cell is a number."""
    readings = [(math.isnan(own.point), math.isnan(own.comma)) for own in map(read_number, cells)]
    return {
        "." if not_comma else "," for not_point, not_comma in readings if not_point != not_comma
    }


def has_objects(rows: Sequence[Any]) -> bool:
    """Whether the rows are all objects. Otherwise they are all arrays."""
    kinds = set(map(type, rows))
    if len(kinds) < 2 and kinds <= _ROW_TYPES:
        return dict in kinds
    first = dict if type(rows[0]) is dict else list
    at = next(at for at, row in enumerate(rows) if type(row) is not first)
    raise DataError(
        "invalid_rows",
        f"Row {at + 1} is {quote(rows[at])}. Rows must be all objects or all arrays.",
    )


def check_widths(rows: Sequence[list[Any]], order: Sequence[str]) -> None:
    if not set(map(len, rows)) <= {len(order)}:
        at = next(at for at, row in enumerate(rows) if len(row) != len(order))
        raise DataError(
            "ragged_rows",
            f"Row {at + 1} has {len(rows[at])} values, but the model takes {len(order)}, in this "
            f"order: {listed(order)}.",
        )


def gather(
    rows: Sequence[dict[str, Any]],
    names: Sequence[str],
    keep: Sequence[str],
    optional: Sequence[str] = (),
) -> dict[str, list[Any]]:
    """Collects the columns needed. Each row may spell a name in its own way, or leave it out."""
    nested = {name for name in (*names, *keep, *optional) if "." in name}
    if nested and not all(row.keys() >= nested for row in rows):
        whole = {*names, *keep}
        rows = [flattened(row, whole) for row in rows]
    present = dict.fromkeys(chain.from_iterable(rows))
    found = spellings(names, present)
    require_all(found, present, "missing_feature")
    kept = spellings(keep, present)
    require_all(kept, present, "unknown_column")
    found = spellings(optional, present) | kept | found
    return {name: _column(rows, name, keys) for name, keys in found.items() if keys}


def _column(rows: Sequence[dict[str, Any]], name: str, keys: list[str]) -> list[Any]:
    if len(keys) == 1:
        return [row.get(keys[0]) for row in rows]
    values = []
    alike = set(keys)
    for at, row in enumerate(rows):
        here = [name] if name in row else sorted(row.keys() & alike)
        if len(here) > 1:
            raise DataError(
                "duplicate_column",
                f"In row {at + 1}, {listed(here)} could each be {quote(name)}. Keep one of them.",
            )
        values.append(row[here[0]] if here else None)
    return values


def _from_columns(
    columns: Mapping[str, Any], wanted: RequiredColumns, keep: Sequence[str], nan_is_missing: bool
) -> ScoringRows:
    wanted.add_optional_in(columns)
    found = find_columns(wanted.names, columns)
    kept = find_columns(keep, columns, "unknown_column")
    lengths = {key: len(columns[key]) for key in [*found.values(), *kept.values()] or columns}
    rows = max(lengths.values(), default=0)
    for key, length in lengths.items():
        if length != rows:
            raise DataError(
                "ragged_rows", f"Column {quote(key)} has {length} values, and another has {rows}."
            )
    notices: list[Notice] = []
    inputs, cells = wanted.inputs, {name: columns[own] for name, own in found.items()}
    numeric = [
        as_numbers(cells[name], name, nan_is_missing, notices, inputs[name].rules)
        for name in wanted.numbers
    ]
    coded = {
        name: as_categories(
            cells[name], name, inputs[name].known_labels, nan_is_missing, inputs[name].rules
        )
        for name in wanted.labels
    }
    coded = {name: with_format(own, inputs[name]) for name, own in coded.items()}
    numbers: Floats = np.array(numeric, dtype=np.float64).reshape(len(numeric), rows)
    echoed = {name: as_list(columns[key]) for name, key in kept.items()}
    return ScoringRows(Table((*wanted.numbers, *coded), numbers.T, coded), echoed, notices)


def as_list(values: Any) -> list[Any]:
    listed_values: list[Any] = values.tolist() if isinstance(values, np.ndarray) else values
    return listed_values
