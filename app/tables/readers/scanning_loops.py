"""The compiled loops that cut delimited text into cells, and read its short numbers.

Places are unsigned, which spares each access Numba's test for a negative index.
"""

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats
from models_core.compiled.compiler import compiled

Bytes = NDArray[np.uint8]
Places = NDArray[np.uint32]

TEXT, DECIMAL, INTEGER = range(3)
IRREGULAR = -1

MOST_DIGITS = 15
"""Such a whole number and a power of ten are exact doubles, so their quotient is well rounded."""

_POWERS = np.array([float(10**power) for power in range(MOST_DIGITS + 1)])
_SIGNS = np.array([1.0, -1.0])
_LINE_FEED, _QUOTE, _MINUS, _POINT, _ZERO = b'\n"-.0'
_ONE = np.uint64(1)


@compiled()
def scan(
    data: Bytes,
    delimiter: int,
    kinds: Bytes,
    slots: Places,
    numbers: Floats,
    spans: Places,
    left: Places,
) -> int:
    """Reads whole lines, and gives how many numeric cells it left for Arrow, or IRREGULAR.

    A numeric field fills `numbers[slot]`, and a text field `spans[slot]`, with each cell's start
    and end. A row of `left` has a cell's start and end, and its flat place in `numbers`.
    """
    rows, at, count = numbers.shape[1], np.uint64(0), 0
    for row in range(rows):
        for field in range(len(kinds)):
            kind, slot, start = kinds[field], slots[field], at
            ending = _LINE_FEED if field == len(kinds) - 1 else delimiter
            if kind != TEXT:
                is_negative = np.uint64(data[at] == _MINUS)
                first = at = at + is_negative
                whole = decimals = np.int64(0)
                while np.uint8(data[at] - _ZERO) < 10:
                    whole, at = whole * 10 + (data[at] - _ZERO), at + _ONE
                digits = np.int64(at - first)
                if kind == INTEGER:
                    # 007 and -0 are labels of their own.
                    digits *= data[first] != _ZERO or at - start == _ONE
                elif data[at] == _POINT:
                    first = at = at + _ONE
                    while np.uint8(data[at] - _ZERO) < 10:
                        whole, at = whole * 10 + (data[at] - _ZERO), at + _ONE
                    decimals = np.int64(at - first)
                if data[at] == ending and 0 < digits + decimals <= MOST_DIGITS:
                    numbers[slot, row] = whole / _POWERS[np.uint64(decimals)] * _SIGNS[is_negative]
                    at += _ONE
                    continue
            if data[start] == _QUOTE:
                # A doubled quote closes the text and at once opens it again.
                while data[at] == _QUOTE:
                    at += _ONE
                    while data[at] != _QUOTE:
                        if data[at] == _LINE_FEED:
                            return IRREGULAR
                        at += _ONE
                    at += _ONE
            else:
                while data[at] != delimiter and data[at] != _LINE_FEED and data[at] != _QUOTE:
                    at += _ONE
            if data[at] != ending:
                return IRREGULAR
            if kind == TEXT:
                spans[slot, row, 0], spans[slot, row, 1] = start, at
            else:
                left[count, 0], left[count, 1], left[count, 2] = start, at, slot * rows + row
                count += 1
            at += _ONE
    return count


@compiled()
def gather(data: Bytes, spans: Places, offsets: Places, text: Bytes) -> None:
    """Copies cells end to end without their quoting, as Arrow holds a column of text."""
    filled = np.uint64(0)
    offsets[0] = 0
    for cell in range(len(spans)):
        at, end = np.uint64(spans[cell, 0]), np.uint64(spans[cell, 1])
        if data[at] == _QUOTE:
            at, end = at + _ONE, end - _ONE
        while at < end:
            byte = text[filled] = data[at]
            at, filled = at + _ONE, filled + _ONE
            # A branch, as arithmetic would make each byte wait for the one before.
            if byte == _QUOTE:
                at += _ONE
        offsets[cell + 1] = filled
