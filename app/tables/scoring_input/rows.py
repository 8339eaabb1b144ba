"""A request's rows as the table that a model scores. Small requests must not load pyarrow."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any, cast

import numpy as np

from app.tables.names import find_columns, listed, require_all, spellings
from app.tables.options import ReadOptions
from app.tables.scoring_input.columns import RequiredColumns
from models_core.arrays import Floats
from models_core.errors import DataError, Notice, quote
from models_core.predictor import Predictor
from models_core.spec import Spec
from models_core.table import Coded, Table

_NUMBER_TYPES = {int, float}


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
    places: Mapping[str, Any] | None = None
    if not has_objects(rows):
        _check_widths(rows, wanted.array_order)
        places = {name: at for at, name in enumerate(wanted.array_order)}
    # The scorer itself knows the model's codes for a blank, but not those of a request.
    if not keep and not spec and not read:
        table = _plain_table(rows, wanted, places)
        if table is not None:
            return ScoringRows(table)
    if places:
        columns = {name: [row[at] for row in rows] for name, at in places.items()}
    else:
        columns = _gather(rows, wanted, keep)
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


def has_objects(rows: Sequence[Any]) -> bool:
    """Whether the rows are all objects. Otherwise they are all arrays."""
    kinds = set(map(type, rows))
    if kinds == {dict} or kinds <= {list}:
        return dict in kinds
    first = dict if type(rows[0]) is dict else list
    at = next(at for at, row in enumerate(rows) if type(row) is not first)
    raise DataError(
        "invalid_rows",
        f"Row {at + 1} is {quote(rows[at])}. Rows must be all objects or all arrays.",
    )


def _check_widths(rows: Sequence[list[Any]], order: Sequence[str]) -> None:
    if not set(map(len, rows)) <= {len(order)}:
        at = next(at for at, row in enumerate(rows) if len(row) != len(order))
        raise DataError(
            "ragged_rows",
            f"Row {at + 1} has {len(rows[at])} values, but the model takes {len(order)}, in this "
            f"order: {listed(order)}.",
        )


def _plain_table(
    rows: Sequence[Any], wanted: RequiredColumns, places: Mapping[str, Any] | None
) -> Table | None:
    """Reads the usual request quickly, or gives None: exact names, and finite numbers."""
    keys = [places[name] for name in wanted.numbers] if places else wanted.numbers
    try:
        if len(keys) > 1:
            values = list(chain.from_iterable(map(itemgetter(*keys), rows)))
        else:
            values = [row[key] for row in rows for key in keys]
        if not (set(map(type, values)) <= _NUMBER_TYPES and math.isfinite(sum(values))):
            return None
        numbers = np.empty((len(rows), len(keys)))
        struct.pack_into(f"{len(values)}d", numbers.data, 0, *values)
        coded = {}
        for name in wanted.labels:
            key = places[name] if places else name
            coded[name] = cast(
                Coded, wanted.inputs[name].read([row[key] for row in rows], False, [])
            )
    except (KeyError, OverflowError, struct.error, DataError):
        return None
    return Table((*wanted.numbers, *coded), numbers, coded)


def _gather(
    rows: Sequence[dict[str, Any]], wanted: RequiredColumns, keep: Sequence[str]
) -> dict[str, list[Any]]:
    """Collects the columns needed. Each row may spell a name in its own way, or leave it out."""
    present = dict.fromkeys(chain.from_iterable(rows))
    found = spellings(wanted.names, present)
    require_all(found, present, "missing_feature")
    kept = spellings(keep, present)
    require_all(kept, present, "unknown_column")
    optional = spellings([column.name for column in wanted.optional], present)
    return {
        name: _column(rows, name, keys) for name, keys in (optional | kept | found).items() if keys
    }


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
    read = {
        name: wanted.inputs[name].read(columns[found[name]], nan_is_missing, notices)
        for name in wanted.names
    }
    coded = {name: cells for name, cells in read.items() if isinstance(cells, Coded)}
    numeric = [cells for cells in read.values() if not isinstance(cells, Coded)]
    numbers: Floats = np.array(numeric, dtype=np.float64).reshape(len(numeric), rows)
    echoed = {name: _as_list(columns[key]) for name, key in kept.items()}
    return ScoringRows(Table((*wanted.numbers, *coded), numbers.T, coded), echoed, notices)


def _as_list(values: Any) -> list[Any]:
    listed_values: list[Any] = values.tolist() if isinstance(values, np.ndarray) else values
    return listed_values
