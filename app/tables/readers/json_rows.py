"""Rows that are JSON objects, as batches of columns.

Python's parser gives the first rows, which show the keys and their types. Arrow then reads each
stretch that keeps to those, and leaves any other to Python, which can also name a fault.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from app.settings import Settings
from app.tables.names import flattened, may_be_parent, name_key
from app.tables.readers.cells import (
    Batch,
    Cells,
    batch_rows,
    cells_of,
    cells_of_array,
    leaf_columns,
    spell,
)
from app.tables.readers.header import unnamed_notice
from app.tables.readers.limits import check_filled, check_names, check_width
from app.tables.readers.text import Lines, is_valid
from models_core.columns.parsing import PADDING
from models_core.errors import DataError, quote
from models_core.table import LARGEST_EXACT_INTEGER

Group: TypeAlias = Sequence[Any] | pa.Table
"""Rows from Python's parser, or from `read_regular`."""

LIST_BYTES = 1 << 19
"""Arrow refuses a single JSON value of over a million bytes."""

_ROW_END = re.compile(rb"\}(?:\s{0,99},)?(?=\s{0,99}\{)")
_SINGLE_TYPES = {pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string()}


class ObjectRows:
    """Takes a table's rows in groups, each small enough to hold in memory."""

    def __init__(self, settings: Settings) -> None:
        self.schema: pa.Schema | None = None
        """What `read_regular` may expect of the next rows, once `learn` has found that."""
        self._settings = settings
        self._names = _KeyNames()
        self._filled: set[str] = set()
        """The keys that have held a value of their own."""
        self._parents: set[str] = set()
        """The keys that have held an object, whose members became columns."""
        self._rows = self._given = 0

    def batches(self, group: Group) -> Iterator[Batch]:
        """The members of an inner object are columns such as `properties.x`."""
        if isinstance(group, pa.Table):
            yield self._regular_batch(group)
            return
        _check_objects(group, self._rows)
        group = self._flat(group)
        keys = dict.fromkeys(chain.from_iterable(group))
        keys = {key: None for key in keys if key not in self._parents}
        width = len(keys.keys() | self._names.keys)
        check_width(width, self._settings)
        check_names(keys, self._settings)
        self._count(len(group), width, sum(map(len, group)))
        columns = self._names.group(keys, group, self._rows)
        notices = [unnamed_notice("A column")] if columns.pop("", None) else []
        step = batch_rows(len(columns))
        for first in range(0, len(group), step):
            rows = group[first : first + step]
            cells = {
                name: checked_cells(_values(rows, keys), name, self._rows)
                for name, keys in columns.items()
            }
            self._filled.update(*(columns[name] for name, each in cells.items() if each.kinds))
            yield Batch(cells, self._rows, len(rows), notices=notices)
            self._rows += len(rows)

    def learn(self, rows: Sequence[Any]) -> None:
        """Widens the schema to rows that `batches` has taken, if each key is then one column."""
        with suppress(pa.ArrowException, UnicodeError):
            schema = pa.schema(pa.infer_type(rows))
            if self.schema:
                schema = pa.unify_schemas([self.schema, schema], promote_options="permissive")
            leaves = leaf_columns(schema.empty_table()).schema
            names = {self._names.of(key) for key in leaves.names} - {""}
            if set(leaves.types) <= _SINGLE_TYPES and len(names) == len(leaves):
                self.schema = schema

    def _regular_batch(self, table: pa.Table) -> Batch:
        given = sum(len(column) - column.null_count for column in table.columns)
        self._count(len(table), len(self._names.keys), given)
        cells = {
            self._names.of(key): _cells(column.combine_chunks())
            for key, column in zip(table.column_names, table.columns, strict=True)
        }
        self._rows += len(table)
        return Batch(cells, self._rows - len(table), len(table))

    def _count(self, rows: int, width: int, given: int) -> None:
        self._given += given
        check_filled((self._rows + rows) * width, self._given)

    def _flat(self, rows: Sequence[dict[str, Any]]) -> Sequence[dict[str, Any]]:
        """A key that holds values and also objects stays one column, whose objects are invalid."""
        kinds = set(map(type, chain.from_iterable(map(dict.values, rows))))
        if dict not in kinds and not self._parents:
            return rows
        flat = [flattened(row, self._filled) for row in rows]
        filled = {key for row in flat for key, value in row.items() if value is not None}
        parents = _parents_in(rows, self._filled)
        if late := filled & self._parents:
            raise DataError(
                "nested_value",
                f"Column {quote(min(late))} holds objects in the first rows, and single values "
                f"after row {self._rows}. Give every row the same form.",
            )
        if both := filled & parents:
            self._filled |= both
            return self._flat(rows)
        self._parents |= parents
        return flat


def read_regular(schema: pa.Schema | None, stretch: Lines) -> pa.Table | None:
    """Reads whole rows of JSON Lines, or rows of a list that are each followed by a comma.

    Gives None unless they keep to the schema, and Python's parser would give the same cells.
    """
    data = stretch.data
    if not schema or not data.lstrip().startswith(b"{") or b"\0" in data:
        return None
    width = leaf_columns(schema.empty_table()).num_columns
    # Arrow fills in the keys that a row lacks, so a short stretch could stand for a vast table.
    if np.count_nonzero(np.frombuffer(data, np.uint8) == ord("{")) * width > 4 * len(data):
        return None
    is_list = data.endswith(b",")
    if is_list:
        lists = list(_short_lists(data))
        data = b"".join(lists)
        schema = pa.schema({"rows": pa.list_(pa.struct(schema))})
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if is_list:
        rows = pc.list_flatten(table["rows"])
        if len(table) != len(lists) or rows.null_count:
            return None
        table = pa.Table.from_struct_array(rows)
    table = leaf_columns(table)
    return table if all(map(_is_exact, table.columns)) else None


def last_row_end(data: bytes) -> int:
    """Where one row last seems to end and another to begin, or else the end of the data."""
    for length in (1 << 12, 1 << 16, len(data)):
        if ends := [end.end() for end in _ROW_END.finditer(data, max(len(data) - length, 0))]:
            return ends[-1]
    return len(data)


def checked_cells(values: Sequence[Any], name: str, start: int) -> Cells:
    try:
        return cells_of(values)
    except UnicodeEncodeError:
        at = next(at for at, value in enumerate(values) if not is_valid(spell(value)))
        raise _invalid_text(f"Row {start + at + 1}, column {quote(name)}") from None


def _short_lists(rows: bytes) -> Iterator[bytes]:
    """Puts the rows in lists. After a cut in the wrong place, these are not valid JSON."""
    start = 0
    while part := rows[start : start + LIST_BYTES]:
        end = last_row_end(part) if len(part) == LIST_BYTES else len(part)
        yield b'{"rows":[%s]}\n' % part[: end - 1] if part[end - 1] == ord(",") else b"?"
        start += end


def _is_exact(column: pa.ChunkedArray) -> bool:
    """Among floats, Arrow rounds a long integer, where Python keeps its digits."""
    if column.type != pa.float64():
        return True
    return bool((np.abs(column.drop_null().to_numpy()) < LARGEST_EXACT_INTEGER).all())


def _cells(values: pa.Array) -> Cells:
    """`cells_of`, for a column that Arrow has read."""
    if values.null_count == len(values):
        return Cells(pa.nulls(len(values), pa.int64()), frozenset())
    return cells_of_array(values)


def _parents_in(
    rows: Iterable[dict[str, Any]], whole: Collection[str], prefix: str = ""
) -> set[str]:
    inner: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        for key, value in row.items():
            if type(value) is dict and may_be_parent(prefix + key, whole):
                inner.setdefault(prefix + key, []).append(value)
    return set(inner).union(*(_parents_in(each, whole, f"{name}.") for name, each in inner.items()))


class _KeyNames:
    """Keys that differ only in letter case are one column, unless some row has both."""

    def __init__(self) -> None:
        self._name_of: dict[str, str] = {}
        self._first_alike: dict[str, str] = {}

    @property
    def keys(self) -> Collection[str]:
        return self._name_of.keys()

    def of(self, key: str) -> str:
        """The column that a key names, or nothing for one that no row has had."""
        return self._name_of.get(key, "")

    def group(
        self, keys: Iterable[str], rows: Sequence[dict[str, Any]], start: int
    ) -> dict[str, list[str]]:
        """Groups the keys by the column that they name."""
        columns: dict[str, list[str]] = {}
        for key in keys:
            if key not in self._name_of:
                self._name_of[key] = self._choose(key, rows, start)
            columns.setdefault(self._name_of[key], []).append(key)
        for name, alike in columns.items():
            if len(alike) > 1:
                _check_apart(name, set(alike), rows, start)
        return columns

    def _choose(self, key: str, rows: Sequence[dict[str, Any]], start: int) -> str:
        if not is_valid(key) or "\0" in key:
            at = next(at for at, row in enumerate(rows) if key in row)
            raise _invalid_text(f"In row {start + at + 1}, the name {quote(key)}")
        first = self._first_alike.setdefault(name_key(key), key)
        is_apart = first != key and any(first in row and key in row for row in rows)
        return (key if is_apart else first).strip(PADDING)


def _check_apart(name: str, keys: set[str], rows: Sequence[dict[str, Any]], start: int) -> None:
    for at, row in enumerate(rows):
        if len(row.keys() & keys) > 1:
            raise DataError(
                "duplicate_column",
                f"Row {start + at + 1} has the column {quote(name)} twice. Keep one of them.",
            )


def _values(rows: Sequence[dict[str, Any]], keys: list[str]) -> list[Any]:
    if len(keys) == 1:
        key = keys[0]
        return [row.get(key) for row in rows]
    alike = set(keys)
    return [next((row[key] for key in row.keys() & alike), None) for row in rows]


def _check_objects(rows: Sequence[Any], start: int) -> None:
    if not set(map(type, rows)) <= {dict}:
        at = next(at for at, row in enumerate(rows) if type(row) is not dict)
        raise DataError(
            "invalid_rows",
            f"Row {start + at + 1} is {quote(rows[at])}. Each row must be an object that names "
            'its columns, such as {"months": 3, "plan": "basic"}.',
        )


def _invalid_text(place: str) -> DataError:
    return DataError(
        "invalid_text", f"{place} is not valid text: it has a NUL or half a surrogate pair."
    )
