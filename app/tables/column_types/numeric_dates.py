"""Notices a numeric column that holds dates, which no cell alone can show."""

import re

import numpy as np

from models_core.arrays import Floats
from models_core.errors import Notice, quote

_FIRST_DAY, _LAST_DAY = 1900_01_01, 2099_12_31
_FEWEST_DAYS = 3
# A spreadsheet counts days from 1900: these are 1927 and 2064.
_FIRST_SERIAL, _LAST_SERIAL = 10_000, 60_000
_DATE_NAME = re.compile(r"(?<!to )\b(date|datetime|datum|fecha|timestamp)\b")
_WORD_BREAK = re.compile(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])")


class NumericDates:
    """Watches one column for numbers like 20240131, or for a spreadsheet's day counts."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._count = 0
        self._are_days = True

    def add(self, values: Floats, low: float, high: float) -> None:
        self._count += len(values)
        self._are_days &= low >= _FIRST_DAY and high <= _LAST_DAY
        if self._are_days:
            months, days = np.divmod(values % 10_000, 100)
            is_day = (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31) & (days % 1 == 0)
            self._are_days = bool(is_day.all())

    def notices(self, low: float, high: float) -> list[Notice]:
        if self._are_days and self._count >= _FEWEST_DAYS:
            reading = (
                "dates written like 20240131, but was read as numbers, which jump at the end of "
                "each month. Use a count of days instead, or list it in `exclude`."
            )
        elif _FIRST_SERIAL <= low <= high <= _LAST_SERIAL and _names_a_date(self._name):
            reading = (
                "a spreadsheet's dates, and was read as a count of days. If time should play no "
                "part in the model, list it in `exclude`."
            )
        else:
            return []
        message = f"{quote(self._name)} seems to hold {reading}"
        return [Notice(code="date_as_number", message=message, columns=[self._name])]


def _names_a_date(name: str) -> bool:
    return bool(_DATE_NAME.search(_WORD_BREAK.sub(" ", name).lower()))
