"""Reads many JSON objects of numbers straight into NumPy, if they all have the first one's keys.

The keys are checked and blanked in bulk, which leaves the arrays that `numeric` reads. As there,
any doubt leaves the body to the schema's path.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson

from app.http.protocols.numeric import Json, split_rows
from models_core.arrays import Floats, Ints

FEWEST_BYTES = 16_000
FEWEST_ROWS = 16
"""With less, the fixed costs here are more than is saved."""

_KEY = re.compile(rb'[{,]\s*+"[^:]*+:')
"""With the separator before it, so that a key can stand only where a value begins."""
_JOINT = re.compile(rb"}[ \t\r\n]*+,[ \t\r\n]*+")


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
    arrays = split_rows(body, max_depth)
    return NumericRows(*arrays) if arrays else _split_records(body, max_depth)


def _split_records(body: bytes, max_depth: int) -> NumericRows | None:
    if len(body) < FEWEST_BYTES:
        return None
    start, end = body.find(b"{", 1), body.rfind(b"}", 0, body.rfind(b"}")) + 1
    first_end = body.find(b"}", start) + 1
    if not 0 < start < first_end < start + (end - start) // FEWEST_ROWS:
        return None
    if body.find(b"[", start, end) > 0 or body.find(b"]", start, end) > 0:
        return None
    names, joint = _numeric_names(body[start:first_end]), _JOINT.match(body, first_end - 1)
    # A row's commas set its least width. With one key it would have none, and could be empty.
    if len(names) < 2 or not joint:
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
