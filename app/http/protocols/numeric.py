"""Decodes long JSON of nothing but numbers straight into NumPy, with no object for each value.

Arrays go to simdjson as they are. Objects that all have the first one's keys have those keys
checked and blanked in bulk, which leaves arrays.

It takes only bodies that it is sure of. All others, valid or not, are left to the schema's path,
which alone refuses anything.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from models_core.arrays import Floats, Ints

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

FEWEST_RECORD_BYTES = 16_000
FEWEST_RECORDS = 16
"""With less, the fixed costs here are more than is saved."""

_KEY = re.compile(rb'[{,]\s*+"[^:]*+:')
"""With the separator before it, so that a key can stand only where a value begins."""
_JOINT = re.compile(rb"}[ \t\r\n]*+,[ \t\r\n]*+")

Json = dict[str, Any]

# How simdjson says that a body is not JSON, or that a part has another type than was assumed.
_UNSURE = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)
_SCALARS = (str, int, float, bool, type(None))


class NumericRows(NamedTuple):
    fields: Json
    """The rest of the request."""
    matrix: Floats
    names: list[str] | None = None
    """None for rows that came as arrays."""

    def in_order(self, wanted: Sequence[str]) -> Floats | None:
        """Gives None unless the rows have these very names."""
        if self.names is None or self.names == wanted:
            return self.matrix
        places = {name: at for at, name in enumerate(self.names)}
        if not all(name in places for name in wanted):
            return None
        return self.matrix.take([places[name] for name in wanted], axis=1)


def numeric_rows(body: bytes, max_depth: int) -> NumericRows | None:
    """The request's `rows`, if they are like arrays or like objects of nothing but numbers."""
    if not _is_worth_trying(body, max_depth):
        return None
    arrays = split_rows(body, max_depth)
    return NumericRows(*arrays) if arrays else _split_records(body, max_depth)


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


def _split_records(body: bytes, max_depth: int) -> NumericRows | None:
    if len(body) < FEWEST_RECORD_BYTES:
        return None
    start, end = body.find(b"{", 1), body.rfind(b"}", 0, body.rfind(b"}")) + 1
    first_end = body.find(b"}", start) + 1
    if not 0 < start < first_end < start + (end - start) // FEWEST_RECORDS:
        return None
    names, joint = _numeric_names(body[start:first_end]), _JOINT.match(body, first_end - 1)
    # A row's commas set its least width. With one key it would have none, and could be empty.
    if len(names) < 2 or not joint:
        return None
    if body.find(b"[", start, end) > 0 or body.find(b"]", start, end) > 0:
        return None
    keys, copy = _KEY.findall(body, start, first_end), bytearray(body)
    rows = _make_arrays(memoryview(copy)[start:end], keys, joint[0])
    split = split_rows(copy, max_depth, least_width=len(keys)) if rows else None
    # With as many rows as objects and as many values as keys, each value followed its own key.
    if not split or split[1].shape != (rows, len(names)):
        return None
    return NumericRows(*split, names)


def _numeric_names(record: bytes) -> list[str]:
    """The keys of a valid object of numbers, unless one is repeated or holds a colon."""
    try:
        values = orjson.loads(record)
    except orjson.JSONDecodeError:
        return []
    is_plain = len(values) == record.count(b":") and set(map(type, values.values())) <= {int, float}
    return list(values) if is_plain else []


def _make_arrays(records: memoryview, keys: list[bytes], joint: bytes) -> int:
    """Turns `{"a":1,"b":2}` into `[    1,    2]` in place. Gives the count of rows, or 0.

    `joint` runs from one object's closing brace up to the next one's opening brace.
    """
    text = np.frombuffer(records, np.uint8)
    found = np.flatnonzero(text == ord(":"))
    if len(found) % len(keys):
        return 0
    colons = found.reshape(-1, len(keys))
    by_length = defaultdict(list)
    for at, key in enumerate(keys):
        by_length[len(key)].append(at)
    for length, places in by_length.items():
        starts = colons.take(places, axis=1) + (1 - length)
        if not _replace(records, starts, [keys[at] for at in places], b","):
            return 0
    openings = colons[:, 0] + (1 - len(keys[0]))
    if not _replace(records, openings[1:] - len(joint), [joint], b"],"):
        return 0
    text[openings], text[-1] = ord("["), ord("]")
    return len(colons)


def _replace(records: memoryview, starts: Ints, old: list[bytes], new: bytes) -> bool:
    """Each row of `starts` must point at the `old` texts, which all have one length."""
    length = len(old[0])
    # Item i of this view is the text that starts at byte i.
    texts = np.ndarray(len(records) - length + 1, f"V{length}", records, strides=(1,))
    if texts[starts].tobytes() != b"".join(old) * len(starts):
        return False
    texts[starts] = np.void(new.ljust(length))
    return True
