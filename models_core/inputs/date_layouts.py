"""The usual spellings of a date, and where each keeps its year, month, day and time.

A cell's *shape* is its text with every digit made 0. Cells of one shape have their fields in the
same places, so the patterns run once for each shape, and NumPy reads all its cells together.
"""

import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints
from models_core.inputs.numerals import PADDING, is_missing

Order = Literal["unstated", "day_first", "month_first", "year_first"]
"""How to read three numbers that do not start with a four-digit year. `unstated` refuses them."""

Span = tuple[int, int]
"""Where a field starts and ends. One that the cell lacks is ABSENT."""

ABSENT = (-1, -1)
NOT_A_DATE = math.inf
"""Stands for the days of a cell that cannot be read, as NaN does for a blank."""
SECONDS_A_DAY = 86_400
EPOCH_ORDINAL = datetime.date(1970, 1, 1).toordinal()
FIRST_SHORT_YEAR = 1969
"""As in `strptime`, a two-digit year lies in the hundred years from this one."""
LONGEST_CELL = 64
CHUNK_CELLS = 1 << 15

MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
MONTH_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
MONTHS = {"sept": 9} | {
    spelling: month for month, name in enumerate(MONTH_NAMES, 1) for spelling in (name, name[:3])
}

_TO_SHAPE = str.maketrans("123456789", "0" * 9)
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,? +)?"
_NAME = rf"(?P<name>{'|'.join(MONTHS)})\.?"
_DAY = r"(?P<day>00?)(?:st|nd|rd|th)?"
_ZONE = r"(?: ?(?:z|utc|gmt))?(?: ?(?P<sign>[-+])(?P<zone_hour>00)(?::?(?P<zone_minute>00))?)?"
_TIME = (
    r"(?:(?:t|:(?=00:00:00)|,? +(?:at )?)(?P<hour>00?)"
    r"(?::(?P<minute>00)(?::(?P<second>00)(?:[.,]0+)?)?)?"
    rf"(?: ?(?P<half>[ap])\.?m\.?)?{_ZONE})?"
)
_COMPACT_TIME = rf"(?:[t ](?P<hour>00)(?P<minute>00)(?:(?P<second>00)(?:[.,]0+)?)?{_ZONE})"
_YEAR = r"(?P<year>0000|00)"
_SPELLINGS = (
    rf"(?P<year>0000)(?P<mark>[-/.])(?P<month>00?)(?P=mark)(?P<day>00?){_TIME}",
    rf"(?P<year>0000)(?P<month>00)(?P<day>00){_TIME}",
    rf"(?P<year>0000)(?P<month>00)(?P<day>00){_COMPACT_TIME}",
    r"(?P<year>0000)[-/m](?P<month>00?)",
    r"(?P<month>00?)[-/](?P<year>0000)",
    rf"{_DAY}\.?[-/ ]?(?:of )?{_NAME},?[-/ ]?{_YEAR}{_TIME}",
    rf"{_NAME}[-/ ]+{_DAY}(?:, ?|[-/ ]){_YEAR}{_TIME}",
    rf"(?P<year>0000)[-/ ]{_NAME}(?:[-/ ]{_DAY}{_TIME})?",
    rf"{_NAME},?[-/ ]?{_YEAR}",
)
_ORDERED_SPELLINGS: dict[Order, tuple[str, ...]] = {
    "unstated": (),
    "day_first": (rf"(?P<day>00?)(?P<mark>[-/.])(?P<month>00?)(?P=mark){_YEAR}{_TIME}",),
    "month_first": (rf"(?P<month>00?)(?P<mark>[-/.])(?P<day>00?)(?P=mark){_YEAR}{_TIME}",),
    "year_first": (rf"(?P<year>00)(?P<mark>[-/.])(?P<month>00?)(?P=mark)(?P<day>00?){_TIME}",),
}
ORDERS = tuple(_ORDERED_SPELLINGS)


@dataclass(frozen=True, slots=True)
class Layout:
    """Where the cells of one shape keep their fields. Fractions of a second are not read."""

    year: Span
    month: Span
    day: Span
    hour: Span
    minute: Span
    second: Span
    zone_hour: Span
    zone_minute: Span
    named_month: int
    """The month, if the shape spells it in letters."""
    half_day_start: int | None
    """The hour at which a 12-hour clock starts: 0 for AM and 12 for PM."""
    zone_sign: int

    @property
    def has_short_year(self) -> bool:
        return self.year[1] - self.year[0] == 2

    def read_one(self, cell: str) -> float:
        """Days since 1970 in UTC, or NOT_A_DATE."""

        def field(span: Span, default: int = 0) -> int:
            return default if span == ABSENT else int(cell[span[0] : span[1]])

        year = field(self.year)
        if self.has_short_year:
            year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
        try:
            date = datetime.date(year, field(self.month, self.named_month), field(self.day, 1))
        except ValueError:
            return NOT_A_DATE
        days = date.toordinal() - EPOCH_ORDINAL
        if self.hour == ABSENT:
            return float(days)
        hour, minute, second = field(self.hour), field(self.minute), field(self.second)
        zone_hour, zone_minute = field(self.zone_hour), field(self.zone_minute)
        if self.half_day_start is not None:
            if hour > 12:
                return NOT_A_DATE
            hour = hour % 12 + self.half_day_start
        if hour > 23 or minute > 59 or second > 59 or zone_hour > 23 or zone_minute > 59:
            return NOT_A_DATE
        minutes = 60 * hour + minute - self.zone_sign * (60 * zone_hour + zone_minute)
        return (SECONDS_A_DAY * days + 60 * minutes + second) / SECONDS_A_DAY

    def read_many(self, characters: NDArray[np.uint32]) -> Floats:
        """`read_one` for each row of a cells × characters matrix of code points."""

        def field(span: Span, default: int = 0) -> Ints:
            number = np.full(len(characters), default if span == ABSENT else 0)
            for at in range(*span):
                number = 10 * number + (characters[:, at] - ord("0"))
            return number

        year, month, day = field(self.year), field(self.month, self.named_month), field(self.day, 1)
        if self.has_short_year:
            year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
        months = 12 * (year - 1970) + month - 1
        days = _first_days(months) + day - 1
        is_valid = (year >= 1) & (month >= 1) & (month <= 12)
        is_valid &= (day >= 1) & (days < _first_days(months + 1))
        hour, minute, second = field(self.hour), field(self.minute), field(self.second)
        zone_hour, zone_minute = field(self.zone_hour), field(self.zone_minute)
        if self.half_day_start is not None:
            is_valid &= hour <= 12
            hour = hour % 12 + self.half_day_start
        is_valid &= (hour <= 23) & (minute <= 59) & (second <= 59)
        is_valid &= (zone_hour <= 23) & (zone_minute <= 59)
        minutes = 60 * hour + minute - self.zone_sign * (60 * zone_hour + zone_minute)
        seconds = SECONDS_A_DAY * days + 60 * minutes + second
        return np.where(is_valid, seconds / SECONDS_A_DAY, NOT_A_DATE)


def _first_days(months: Ints) -> Ints:
    """The first day of each month, where both are counted from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.intp)


@lru_cache(maxsize=4096)
def layout_of(shape: str, order: Order) -> Layout | None:
    """None for a shape that is not a date's."""
    start, end = len(shape) - len(shape.lstrip(PADDING)), len(shape.rstrip(PADDING))
    # Some programs put a narrow or unbreakable space before AM and PM.
    shape = shape.replace("\u202f", " ").replace("\xa0", " ")
    for spelling in (*_ORDERED_SPELLINGS[order], *_SPELLINGS):
        pattern = re.compile(_WEEKDAY + spelling, re.IGNORECASE | re.ASCII)
        if match := pattern.fullmatch(shape, start, end):
            return _layout_from(match)
    return None


def _layout_from(match: re.Match[str]) -> Layout:
    found = {name: text.lower() for name, text in match.groupdict().items() if text}

    def span(name: str) -> Span:
        return match.span(name) if name in found else ABSENT

    return Layout(
        year=span("year"),
        month=span("month"),
        day=span("day"),
        hour=span("hour"),
        minute=span("minute"),
        second=span("second"),
        zone_hour=span("zone_hour"),
        zone_minute=span("zone_minute"),
        named_month=MONTHS.get(found.get("name", ""), 0),
        half_day_start={"a": 0, "p": 12}.get(found.get("half", "")),
        zone_sign=-1 if found.get("sign") == "-" else 1,
    )


def read_cell(cell: str, order: Order) -> float:
    """Days since 1970 in UTC; NaN for a blank, and NOT_A_DATE for any other text."""
    if len(cell) > LONGEST_CELL:
        return NOT_A_DATE
    if layout := layout_of(cell.translate(_TO_SHAPE), order):
        return layout.read_one(cell)
    return math.nan if is_missing(cell.strip(PADDING)) else NOT_A_DATE


def read_cells(cells: Sequence[str], orders: Sequence[Order]) -> dict[Order, Floats]:
    """`read_cell` for many cells, in each of these orders."""
    days = {order: np.empty(len(cells)) for order in orders}
    for start in range(0, len(cells), CHUNK_CELLS):
        chunk = cells[start : start + CHUNK_CELLS]
        width = min(max(map(len, chunk)), LONGEST_CELL) + 1
        characters = np.array(chunk, dtype=f"U{width}").view(np.uint32).reshape(-1, width)
        for rows in _rows_by_shape(characters):
            example = chunk[rows[0]]
            shape = example[:width].translate(_TO_SHAPE)
            readings: dict[Layout, Floats] = {}
            for order in orders:
                layout = layout_of(shape, order) if len(shape) <= LONGEST_CELL else None
                if layout and layout not in readings:
                    readings[layout] = layout.read_many(characters[rows])
                days[order][start + rows] = (
                    readings[layout] if layout else read_cell(example, order)
                )
    return days


def _rows_by_shape(characters: NDArray[np.uint32]) -> list[Ints]:
    is_digit = (characters >= ord("0")) & (characters <= ord("9"))
    shapes = np.where(is_digit, np.uint32(ord("0")), characters)
    if (shapes == shapes[0]).all():
        return [np.arange(len(shapes))]
    texts = shapes.view(f"U{shapes.shape[1]}")[:, 0].tolist()
    code_of = {shape: code for code, shape in enumerate(set(texts))}
    codes = np.fromiter(map(code_of.__getitem__, texts), np.intp, len(texts))
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
