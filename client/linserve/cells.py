"""The values of Python, NumPy and pandas as JSON. It imports neither library."""

import datetime
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

_ALREADY_PLAIN = {str, int, bool, type(None)}
_PANDAS_BLANKS = {"NAType", "NaTType"}


def to_json(document: object) -> bytes:
    """A NaN outside a table's cells stays NaN, so the server refuses it and does not ignore it."""
    return json.dumps(document, default=plain, separators=(",", ":")).encode()


def plain(value: Any) -> Any:
    """A cell, or a collection of them, in JSON's own types. Every kind of blank becomes None."""
    kind = type(value)
    if kind in _ALREADY_PLAIN:
        return value
    if kind is float:
        return _plain_float(value)
    if isinstance(value, Mapping):
        return {str(name): plain(cell) for name, cell in value.items()}
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0:
        return [plain(cell) for cell in value]
    if kind.__name__ in _PANDAS_BLANKS:
        return None
    if kind.__name__ == "Period":
        return plain(value.start_time)
    if kind.__module__ == "numpy":
        return plain(_from_numpy(value))
    return _plain_object(value)


def _plain_float(number: float) -> float | str | None:
    if math.isfinite(number):
        return number
    # JSON has no infinity. As text, it is refused by row and column, if the model reads it.
    return None if math.isnan(number) else str(number)


def _from_numpy(scalar: Any) -> object:
    match scalar.dtype.kind:
        case "f":
            # By way of its text, a single-precision 39.1 stays 39.1, as when the server reads one.
            return float(str(scalar))
        case "M":
            # In nanoseconds, `item` would give an integer.
            return scalar.astype("datetime64[us]").item()
        case "m":
            return scalar.astype("timedelta64[us]").item()
        case _:
            return scalar.item()


def _plain_object(value: object) -> object:
    """Times are in UTC and durations in seconds, as the server reads them from Parquet."""
    match value:
        case Enum():
            return plain(value.value)
        case datetime.datetime():
            return (value.astimezone(datetime.UTC) if value.tzinfo else value).isoformat(" ")
        case datetime.timedelta():
            return value.total_seconds()
        case Decimal() if value.is_finite() and value == value.to_integral_value():
            return int(value)
        case Decimal() | float():
            return _plain_float(float(value))
        case bytes():
            return value.decode(errors="backslashreplace")
        case int():
            return int(value)
        case _:
            return str(value)
