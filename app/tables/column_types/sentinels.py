"""Notices a number such as -999 that stands for a missing value, though nobody declared it."""

import math
import re
from collections import Counter

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import level_name
from models_core.errors import Notice, quote

MOST_SENTINELS = 3
"""At either end of a column. Surveys use a few, such as -7, -8 and -9."""

FEWEST_READINGS = 4
"""With fewer different values beside it, a far one may just be one of a few settings."""

MANY_READINGS = 20
COMMON_SHARE = 0.05

# Such as 99, 9998, 999.9, -999.25 and -200.
_TELLTALE = re.compile(r"-?9{2,}(\.9+)?|-?9{2,}[78]|-9{3,}\.\d+|-[1-9]00+|-32768")


class Sentinels:
    """Sets aside the lowest and highest values of one column that could be codes."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._counts: Counter[float] = Counter()
        self._cells = 0
        self._low, self._high = math.inf, -math.inf
        """The range of the values that were not set aside."""

    def add(self, values: Floats, low: float, high: float) -> None:
        """`values` has no blanks, and runs from `low` to `high`."""
        self._cells += len(values)
        for _ in range(MOST_SENTINELS):
            suspects = {value for value in (low, high) if _could_be_code(value)}
            if not suspects:
                break
            for suspect in suspects:
                others = values[values != suspect]
                self._counts[suspect] += len(values) - len(others)
                values = others
            low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        self._low, self._high = min(self._low, low), max(self._high, high)

    def notices(self, distinct: int) -> list[Notice]:
        readings = distinct - len(self._counts)
        if readings < FEWEST_READINGS:
            return []
        codes = sorted(value for value in self._counts if self._is_code(value, readings))
        if not codes:
            return []
        codes = codes[: 2 * MOST_SENTINELS]
        shown = ", ".join(map(level_name, codes))
        message = (
            f"{quote(self._name)} holds {shown} in {sum(self._counts[code] for code in codes)} of "
            f"its {self._cells} filled cells, apart from its other values, {self._low:g} to "
            f"{self._high:g}. If that stands for a missing value, upload the file with "
            f"`read.missing_values` set to [{shown}], or send null in its place."
        )
        return [Notice(code="sentinel_value", message=message, columns=[self._name])]

    def _is_code(self, value: float, readings: int) -> bool:
        gap = max(self._low - value, value - self._high)
        if gap <= 0:
            return False
        count, spread = self._counts[value], self._high - self._low
        is_common = count >= max(COMMON_SHARE * self._cells, 3)
        is_negative_among_positives = value < 0 <= self._low
        if _is_telltale(value):
            is_far = gap > spread and (count > 1 or abs(value) >= 999)
            return is_negative_among_positives or is_far or (is_common and gap > spread / 10)
        # A scale such as -2 to 5 runs on below 0 with no gap.
        is_scale = self._low == 0 and -1 in self._counts and readings <= MANY_READINGS
        return is_negative_among_positives and is_common and not is_scale


def _is_telltale(value: float) -> bool:
    return abs(value) >= 99 and _TELLTALE.fullmatch(level_name(value)) is not None


def _could_be_code(value: float) -> bool:
    return _is_telltale(value) or (value < 0 and value.is_integer())
