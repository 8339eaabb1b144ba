"""Reads a regular stretch of a large file with our own loops, in a third of Arrow's time."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables.readers.cells import trim
from app.tables.readers.scanning_loops import (
    DECIMAL,
    INTEGER,
    IRREGULAR,
    MOST_DIGITS,
    TEXT,
    Bytes,
    Places,
    gather,
    scan,
)
from app.tables.readers.text import count_lines
from models_core.arrays import Floats

_PLAIN_INTEGER = f"^(0|-?[1-9][0-9]{{0,{MOST_DIGITS - 1}}})$"
_NO_TEXT = pa.scalar(None, pa.string())


def scanned(
    data: bytes,
    delimiter: str,
    fields: int,
    decimals: Collection[int],
    integers: Collection[int],
    blanks: Sequence[str],
) -> list[pa.Array] | None:
    """Gives the fields in `decimals` and `integers` as doubles, and the others as trimmed text.

    Gives None unless each line is one strictly quoted record with that many fields, and each
    numeric cell is one of the `blanks` or a finite number. An integer must be spelled plainly.
    Raises `ArrowInvalid` for text that is not UTF-8.
    """
    text = np.frombuffer(data, np.uint8)
    rows = count_lines(data)
    # The loops rely on the last line feed to stop them. Each cell takes a byte at least.
    if not data.endswith(b"\n") or rows * fields > len(data):
        return None
    kinds = np.full(fields, TEXT, np.uint8)
    kinds[list(decimals)], kinds[list(integers)] = DECIMAL, INTEGER
    is_text = kinds == TEXT
    slots = (np.where(is_text, is_text.cumsum(), (~is_text).cumsum()) - 1).astype(np.uint32)
    numbers = np.empty((int((~is_text).sum()), rows), np.float64)
    spans = np.empty((int(is_text.sum()), rows, 2), np.uint32)
    left = np.empty((numbers.size, 3), np.uint32)
    count = scan(text, ord(delimiter), kinds, slots, numbers, spans, left)
    if count == IRREGULAR:
        return None
    if count and not _read_the_rest(text, left[:count], numbers, kinds[~is_text], blanks):
        return None
    return [
        _texts(text, spans[slot])
        if kind == TEXT
        else pa.array(numbers[slot], from_pandas=count > 0)
        for kind, slot in zip(kinds, slots, strict=True)
    ]


def warm_up() -> None:
    """Loads the loops, or compiles them after an install."""
    scanned(b"1,a\n", ",", 2, [0], [], [])


def _read_the_rest(
    text: Bytes, left: Places, numbers: Floats, kinds: Bytes, blanks: Sequence[str]
) -> bool:
    """Arrow reads the cells that are blank, long, padded or quoted, or that have an exponent."""
    cells, places = _texts(text, left), left[:, 2]
    is_blank = pc.is_in(cells, pa.array(blanks, pa.string()))
    is_filled = ~is_blank.to_numpy(zero_copy_only=False)
    integers = cells.filter(is_filled & (kinds[places // numbers.shape[1]] == INTEGER))
    if len(integers) and pc.match_substring_regex(integers, _PLAIN_INTEGER).false_count:
        return False
    try:
        values = pc.if_else(is_blank, _NO_TEXT, cells).cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    numbers.ravel()[places] = found = values.to_numpy(zero_copy_only=False)
    return bool((np.isfinite(found) == is_filled).all())


def _texts(text: Bytes, spans: Places) -> pa.Array:
    offsets = np.empty(len(spans) + 1, np.uint32)
    joined = np.empty(int((spans[:, 1] - spans[:, 0]).sum()), np.uint8)
    gather(text, spans, offsets, joined)
    cells = pa.StringArray.from_buffers(len(spans), pa.py_buffer(offsets), pa.py_buffer(joined))
    # As signed numbers, the bytes beyond ASCII are below a space too.
    if joined[: offsets[-1]].view(np.int8).min(initial=ord("!")) > ord(" "):
        return cells
    cells.validate(full=True)
    return trim(cells)
