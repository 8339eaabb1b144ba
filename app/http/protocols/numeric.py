"""Reads a long JSON array of numbers straight into NumPy, with no Python object for each value.

It takes only bodies that it is sure of. All others, valid or not, are left to the schema's path,
which alone refuses anything.
"""

from functools import cache
from typing import Any

import numpy as np
import orjson

from models_core.arrays import Floats

try:
    import simdjson
except ImportError:  # It has no build for the newest Pythons.
    simdjson = None  # type: ignore[assignment]

FEWEST_BYTES = 1_500
"""In a shorter body, the checks here cost more than they save."""
MOST_KEPT_BYTES = 1 << 20
"""A parser holds on to the memory that its largest body took."""
DEEPEST = 5
MOST_MEMBERS = 16
"""simdjson finds a member by searching from the object's start, so many cost quadratic time."""

Json = dict[str, Any]

# How simdjson says that a body is not JSON, or that a part has another type than was assumed.
_UNSURE = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)
_SCALARS = (str, int, float, bool, type(None))


def split_rows(
    body: bytes | bytearray, max_depth: int, least_width: int | None = None
) -> tuple[Json, Floats] | None:
    """The fields beside `rows`, and `rows` itself, if it is a full rectangle of numbers.

    Give `least_width` only if no row is narrower. Their total then shows whether any is wider.
    """
    if not _is_worth_trying(body, max_depth) or body.find(b"{", 1) > 0:
        return None
    try:
        fields = _members(_parse(body))
        rows = fields.pop("rows")
        values = np.frombuffer(rows.as_buffer(of_type="d"))
        (width,) = [least_width] if least_width else set(map(len, rows))
    except _UNSURE:
        return None
    # simdjson flattens any nesting in silence. This count leaves no room for a further array.
    if not width or count_bytes(body, "[") != 1 + len(rows) or len(values) != width * len(rows):
        return None
    return fields, values.reshape(-1, width)


def split_tensor(body: bytes, max_depth: int) -> tuple[Json, Floats] | None:
    """An inference request with empty `data`, and that data, if it is one flat list of numbers."""
    if not _is_worth_trying(body, max_depth):
        return None
    try:
        request = _members(_parse(body))
        (tensor,) = map(_members, request.pop("inputs"))
        data = tensor.pop("data")
        values = np.frombuffer(data.as_buffer(of_type="d"))
        rest = _plain(request, 1) | {"inputs": [_plain(tensor, 3) | {"data": []}]}
    except _UNSURE:
        return None
    # With no escapes, the body and the rest spell every bracket in their texts alike.
    is_flat = b"\\" not in body and count_bytes(body, "[") == orjson.dumps(rest).count(b"[")
    return (rest, values) if is_flat else None


def _parse(body: bytes | bytearray) -> Any:
    """A new parser faults in fresh memory, so one is kept. It refuses while it is in use."""
    return (_kept_parser() if len(body) <= MOST_KEPT_BYTES else simdjson.Parser()).parse(body)


@cache
def _kept_parser() -> Any:
    return simdjson.Parser()


def _is_worth_trying(body: bytes | bytearray, max_depth: int) -> bool:
    is_long_object = len(body) >= FEWEST_BYTES and body.startswith(b"{")
    return simdjson is not None and is_long_object and max_depth >= DEEPEST


def _members(element: Any) -> Json:
    if len(element) > MOST_MEMBERS:
        raise ValueError("The schema's path reads a large object in linear time.")
    members = {key: element[key] for key in element.keys()}  # noqa: SIM118 (an array has none)
    if len(members) != len(element):
        raise KeyError("simdjson finds the first of a repeated key, and the schema takes the last.")
    return members


def _plain(element: Any, depth: int) -> Any:
    """The element as Python's own lists, dicts and scalars."""
    if isinstance(element, _SCALARS):
        return element
    if depth > DEEPEST:
        raise ValueError("The schema's path knows the limit on nesting.")
    if isinstance(element, simdjson.Array):
        if len(element) > MOST_MEMBERS:
            raise ValueError("The schema's path reads a long array faster.")
        return [_plain(item, depth + 1) for item in element]
    return {key: _plain(value, depth + 1) for key, value in _members(element).items()}


def count_bytes(body: bytes | bytearray | memoryview, character: str) -> int:
    """NumPy counts five times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord(character)))
