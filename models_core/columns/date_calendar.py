"""The parts of a date, in arithmetic that NumPy, Python and both exports do alike.

Each function takes the `floor` that suits its numbers. The conversions between days and the
Gregorian calendar count years from 1 March, so that a leap day comes last.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field

from models_core.arrays import Floats
from models_core.columns.axis import DatePart
from models_core.records import Record

Floor = Callable[[Any], Any]

DAYS_TO_1970 = 719_468
"""From 1 March of the year 0."""
MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
FEWEST_PERIODS = 6
LOOSE_DAYS = 4
"""A monthly row may be dated so many days apart from the others, as on the first working day."""
MOST_STRAYS = 0.1
"""The share of monthly dates that may fall on any other day of their month."""


class Period(Record):
    """The stretch of time that each row stands for."""

    model_config = ConfigDict(frozen=True)

    unit: Literal["week", "month", "quarter", "year"]
    """How long it is."""
    phase: int = Field(0, ge=0, lt=12)
    """When one starts: a weekday from 0 for Monday, or a month from 0 for March."""

    @classmethod
    def of(cls, days: Floats) -> Self | None:
        """The period of rows on these different whole days, if they keep to one."""
        if len(days) < FEWEST_PERIODS:
            return None
        gap, weekdays = np.median(np.diff(days)), _weekday(np.floor, days)
        if gap == 7 and not np.ptp(weekdays):
            return cls(unit="week", phase=int(weekdays[0]))
        is_usual = day_part("month_end", np.floor, days) <= LOOSE_DAYS
        is_at_end = is_usual.mean() >= 1 - MOST_STRAYS
        if not is_at_end:
            ahead = day_part("monthday", np.floor, days) - np.arange(1, 32)[:, None]
            is_usual = max((ahead >= 0) & (ahead <= LOOSE_DAYS), key=np.count_nonzero)
        months = _month(np.floor, days[is_usual])
        if is_usual.mean() < 1 - MOST_STRAYS or not np.diff(months).all():
            return None
        length = int(np.median(np.diff(months)))
        unit: Any = next((unit for unit, own in MONTHS_IN.items() if own == length), None)
        if unit is None or np.ptp(months % length):
            return None
        # A quarter or a year is dated by its last day, or else by its first month.
        return cls(unit=unit, phase=int(months[0] + is_at_end) % length)

    def start(self, floor: Floor, day: Any) -> Any:
        """The first day of the period that holds this day."""
        if self.unit == "week":
            return day - _remainder(floor, day + (3 - self.phase), 7)
        month = _month(floor, day)
        since_start = _remainder(floor, month - self.phase, MONTHS_IN[self.unit])
        return _first_day(floor, month - since_start)


def day_part(part: DatePart, floor: Floor, day: Any, period: Period | None = None) -> Any:
    """A part of a whole day since 1970, or of the first day of its period."""
    return next(value for own, value in day_parts(floor, day, period) if own == part)


def day_parts(floor: Floor, day: Any, period: Period | None) -> Iterator[tuple[DatePart, Any]]:
    """Each part in turn, as later ones build on the work for earlier ones."""
    if period:
        day = floor(period.start(floor, day))
    yield "trend", day
    yield "weekday", _weekday(floor, day)
    year, since_march = _year_and_day(floor, day)
    # It is the day of a leap year, so that a holiday has one number in every year.
    yield "season", _remainder(floor, since_march + 60, 366)
    month = _month_of_year(floor, since_march)
    yield "monthday", since_march - _days_before(floor, month) + 1
    yield "month_end", _first_day(floor, year * 12 + month + 1) - day - 1


def _remainder(floor: Floor, value: Any, divisor: int) -> Any:
    return value - floor(value / divisor) * divisor


def _weekday(floor: Floor, day: Any) -> Any:
    return _remainder(floor, day + 3, 7)


def _year_and_day(floor: Floor, day: Any) -> tuple[Any, Any]:
    """The year, and the days since its 1 March. The calendar repeats every 400 years."""
    cycles = floor((day + DAYS_TO_1970) / 146_097)
    day = day + DAYS_TO_1970 - cycles * 146_097
    year = floor((day - floor(day / 1_460) + floor(day / 36_524) - floor(day / 146_096)) / 365)
    return cycles * 400 + year, day - (year * 365 + floor(year / 4) - floor(year / 100))


def _month_of_year(floor: Floor, since_march: Any) -> Any:
    """From 0 for March. From then on, every five months have 153 days."""
    return floor((since_march * 5 + 2) / 153)


def _days_before(floor: Floor, month_of_year: Any) -> Any:
    return floor((month_of_year * 153 + 2) / 5)


def _month(floor: Floor, day: Any) -> Any:
    """The months since March of the year 0."""
    year, since_march = _year_and_day(floor, day)
    return floor(year * 12 + _month_of_year(floor, since_march))


def _first_day(floor: Floor, month: Any) -> Any:
    """The inverse of `_month`."""
    year = floor(month / 12)
    leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
    return year * 365 + leap_days + _days_before(floor, month - year * 12) - DAYS_TO_1970
