"""Turns a column of any Parquet type into cells: numbers, or the text that a CSV would hold."""

import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.tables.readers.cells import Cells, trim

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400
_DAYS_PER_MONTH = 30
"""As in the databases that write intervals."""

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
# The names of pandas 2.2 and later, and then the older ones.
_PERIOD_UNITS = {"M": "M", "D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us"}
_PERIOD_UNITS |= {"ns": "ns", "H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def parquet_cells(column: pa.Array, field: pa.Field, leaf: pq.ColumnSchema) -> Cells:
    """Reads a column that is not nested. Arrow gives a UUID or an interval as bare bytes."""
    frequency = _period_frequency(field)
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if frequency:
        return _plain_cells(_period_starts(column, frequency))
    if leaf.logical_type.type == "UUID":
        ids = [str(uuid.UUID(bytes=raw)) if raw else "" for raw in column.to_pylist()]
        return Cells(pa.array(ids, pa.string()), frozenset({"text"}))
    if leaf.converted_type == "INTERVAL":
        return Cells(_interval_seconds(column), frozenset({"float"}))
    return _plain_cells(column)


def unreadable_cells(is_filled: pa.Array, kind: pa.DataType) -> Cells:
    """Stands in for lists, objects and bytes, of which only the presence is kept."""
    name = str(kind).partition("<")[0]
    nested = pc.indices_nonzero(is_filled).to_pylist()
    return Cells(pc.if_else(is_filled, f"<{name}>", ""), nested=nested)


def _plain_cells(column: pa.Array) -> Cells:
    kind = column.type
    if pa.types.is_integer(kind):
        return Cells(column, frozenset({"integer"}))
    if pa.types.is_decimal(kind) and kind.scale == 0:
        return Cells(column.cast(pa.string()).fill_null(""))
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        # By way of its text, a single-precision 39.1 stays 39.1, as in a CSV export.
        exact = column if kind == pa.float64() else column.cast(pa.string()).cast(pa.float64())
        return Cells(exact, frozenset({"float"}))
    if pa.types.is_duration(kind):
        # In seconds, because the unit stored depends on the version of pandas.
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return Cells(pc.divide(ticks, _TICKS_PER_SECOND[kind.unit]), frozenset({"float"}))
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit))
    try:
        text = trim(column.cast(pa.string()).fill_null(""))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return unreadable_cells(column.is_valid(), kind)
    return Cells(text, frozenset({"boolean" if pa.types.is_boolean(kind) else "text"}))


def _interval_seconds(column: pa.Array) -> pa.Array:
    """An interval is three little-endian unsigned integers."""
    packed = b"".join(raw or bytes(12) for raw in column.to_pylist())
    months, days, milliseconds = np.frombuffer(packed, "<u4").reshape(-1, 3).T.astype(np.float64)
    seconds = (months * _DAYS_PER_MONTH + days) * _SECONDS_PER_DAY + milliseconds / 1000
    return pa.array(seconds, mask=column.is_null().to_numpy(zero_copy_only=False))


def _period_frequency(field: pa.Field) -> str | None:
    """A period of pandas is an extension type where pandas is loaded, and metadata elsewhere."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != b"pandas.period":
        return None
    return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])


def _period_starts(column: pa.Array, frequency: str) -> pa.Array:
    """Gives the date or time at which each period starts. Periods are counted from 1970."""
    counts = column.cast(pa.int64()).fill_null(0).to_numpy()
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in ("Y", "A", "Q"):
        # A fiscal year is named after the calendar year in which it ends.
        months_early = 11 - _MONTHS.index(end or "DEC")
        starts = (counts * (3 if unit == "Q" else 12) - months_early).astype("datetime64[M]")
    elif unit == "W":
        # Week 0 starts on Monday 22 December 1969, or on one of the six days after it.
        first_day = (_WEEKDAYS.index(end or "SUN") + 1) % 7
        starts = np.datetime64("1969-12-22") + first_day + 7 * counts
    elif unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), counts)
    else:
        starts = counts.astype(f"datetime64[{_PERIOD_UNITS[unit]}]")
    starts = starts.astype(np.promote_types(starts.dtype, "datetime64[D]"))
    if np.datetime_data(starts.dtype)[0] in ("h", "m"):
        starts = starts.astype("datetime64[s]")
    return pa.array(starts, mask=column.is_null().to_numpy(zero_copy_only=False))
