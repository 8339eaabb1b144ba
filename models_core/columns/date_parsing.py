"""The spellings of a date: the formats, and how cells are read by them.

A cell's *shape* is its text with every digit made 0. Cells of one shape have their fields in the
same places, so the patterns run once for each shape, and NumPy reads all its cells together.

A format is written as for `strptime`. Of a usual one, such as `%d/%m/%Y`, only the order of day,
month and year matters, so other separators, a time of day and ISO 8601 are read as well.

A cell is read as one number: its days since 1970 in UTC, to the second. Its offset from UTC rides
in the fraction of that second, so that the same number also gives the clock as it was written.
"""

import datetime
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints
from models_core.columns.parsing import PADDING, is_missing
from models_core.errors import DataError, quote
from models_core.table import Coded, Label, level_name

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
"""As in `strptime`, a two-digit year lies in the hundred years from this one, unless a format ends
in another, as `%d/%m/%y[1920]` does."""
OFFSET_STEPS = 4096
"""Each minute of an offset adds one over this to the seconds. A day of them is under a half."""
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
_OTHER_MONTH_NAMES = (
    "januar februar märz april mai juni juli august september oktober november dezember",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "jan feb mär apr mai jun jul aug sep okt nov dez",
    "ene feb mar abr may jun jul ago sep oct nov dic",
    "janv févr mars avr mai juin juil août sept oct nov déc",
    "jan fev mar abr mai jun jul ago set out nov dez",
)
_ALL_MONTHS = MONTHS | {
    name: month for names in _OTHER_MONTH_NAMES for month, name in enumerate(names.split(), 1)
}
_ALL_MONTHS["mrz"] = 3

_TO_SHAPE = str.maketrans("123456789", "0" * 9)
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,? +)?"
# The patterns ignore the case of A to Z only, so accented capitals are listed.
_CAPITALS = [name.upper() for name in _ALL_MONTHS if not name.isascii()]
_NAME = rf"(?P<name>{'|'.join([*_ALL_MONTHS, *_CAPITALS])})\.?"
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
    rf"(?P<year>0000)(?P<mark>[-/. ])(?P<month>00?)(?P=mark)(?P<day>00?){_TIME}",
    rf"(?P<year>0000)(?P<month>00)(?P<day>00){_TIME}",
    rf"(?P<year>0000)(?P<month>00)(?P<day>00){_COMPACT_TIME}",
    r"(?P<year>0000)[-/m](?P<month>00?)",
    r"(?P<month>00?)[-/](?P<year>0000)",
    rf"{_DAY}\.?[-/ ]?(?:of |de )?{_NAME}(?: de)?,?[-/ ]?{_YEAR}{_TIME}",
    rf"{_NAME}[-/ ]+{_DAY}(?:, ?|[-/ ]){_YEAR}{_TIME}",
    rf"(?P<year>0000)[-/ ]{_NAME}(?:[-/ ]{_DAY}{_TIME})?",
    rf"{_NAME},?[-/ ]?{_YEAR}",
    r"(?P<year>0000)[-/ ]?q(?P<quarter>0)",
    rf"q(?P<quarter>0)[-/ ]'?{_YEAR}",
    rf"(?P<quarter>0)q[-/ ]?{_YEAR}",
    # As C's ctime and the `date` command write it.
    rf"{_NAME} +{_DAY} (?P<hour>00):(?P<minute>00):(?P<second>00){_ZONE} (?P<year>0000)",
    r"(?P<year>0000)[- ]?w(?P<week>00)(?:-?(?P<day>0))?",
)
_ORDERED_SPELLINGS: dict[Order, tuple[str, ...]] = {
    "unstated": (),
    "day_first": (
        rf"(?P<day>00?)(?P<mark>[-/.])(?P<month>00?)(?P=mark){_YEAR}{_TIME}",
        rf"(?P<day>00?) (?P<month>00?) (?P<year>0000){_TIME}",
    ),
    "month_first": (
        rf"(?P<month>00?)(?P<mark>[-/.])(?P<day>00?)(?P=mark){_YEAR}{_TIME}",
        rf"(?P<month>00?) (?P<day>00?) (?P<year>0000){_TIME}",
    ),
    "year_first": (rf"(?P<year>00)(?P<mark>[-/.])(?P<month>00?)(?P=mark)(?P<day>00?){_TIME}",),
}
ORDERS = tuple(_ORDERED_SPELLINGS)

ISO = "%Y-%m-%d"
DAY_FIRST = "%d/%m/%Y"
MONTH_FIRST = "%m/%d/%Y"
YEAR_FIRST = "%y/%m/%d"
COMPACT_MONTH = "%Y%m"
WEEK_START = "[%u]"
"""Ends a format that names a week but no weekday. Such a cell stands for its week's first day."""
FORMAT_OF: dict[Order, str] = {
    "unstated": ISO,
    "day_first": DAY_FIRST,
    "month_first": MONTH_FIRST,
    "year_first": YEAR_FIRST,
}
FEW_LABELS = 32
"""Up to this many labels are read faster in plain Python than by NumPy."""

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_PROBE = datetime.datetime(2013, 11, 25, 17, 45, 56, tzinfo=datetime.UTC)
"""A moment whose fields all differ, so that writing and reading it shows what a format means."""
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d")
_WEEK_CODE = re.compile("%[UVW]")
_WEEKDAY_CODE = re.compile("%[aAuw]")
_CENTURY = re.compile(r"\[([12][0-9]{3})\]\Z")


def without_offset(days: Any) -> Any:
    """The time alone, of one reading or an array of them."""
    if isinstance(days, np.ndarray):
        return np.rint(days * SECONDS_A_DAY) / SECONDS_A_DAY
    return round(days * SECONDS_A_DAY) / SECONDS_A_DAY if math.isfinite(days) else days


def on_the_clock(floor: Callable[[Any], Any], days: Any) -> Any:
    """The days since 1970 that the writer's own clock showed. `floor` suits the numbers' type."""
    seconds = floor(days * SECONDS_A_DAY + 0.5)
    offset = floor((days * SECONDS_A_DAY - seconds) * OFFSET_STEPS + 0.5)
    return (seconds + offset * 60) / SECONDS_A_DAY


def _days(clock: Any, offset: Any) -> Any:
    """A clock shows so many seconds since 1970, and is so many minutes ahead of UTC."""
    return (clock - 60 * offset + offset / OFFSET_STEPS) / SECONDS_A_DAY


@dataclass(frozen=True, slots=True)
class DateLayout:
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
    quarter: Span = ABSENT
    week: Span = ABSENT
    """As in ISO 8601. The day is then that of the week, from 1 for Monday."""

    @property
    def has_short_year(self) -> bool:
        return self.year[1] - self.year[0] == 2

    def read_one(self, cell: str, first_year: int) -> float:
        """Days since 1970 with the offset, or NOT_A_DATE."""

        def field(span: Span, default: int = 0) -> int:
            return default if span is ABSENT else int(cell[span[0] : span[1]])

        year = field(self.year)
        if self.has_short_year:
            year = first_year + (year - first_year) % 100
        try:
            if self.week != ABSENT:
                date = datetime.date.fromisocalendar(year, field(self.week), field(self.day, 1))
            elif self.quarter != ABSENT:
                date = datetime.date(year, 3 * field(self.quarter) - 2, 1)
            else:
                date = datetime.date(year, field(self.month, self.named_month), field(self.day, 1))
        except ValueError:
            return NOT_A_DATE
        days = date.toordinal() - EPOCH_ORDINAL
        if self.hour == ABSENT:
            return float(days)
        hour, minute, second = field(self.hour), field(self.minute), field(self.second)
        zone_hour = zone_minute = 0
        if self.zone_hour is not ABSENT:
            zone_hour, zone_minute = field(self.zone_hour), field(self.zone_minute)
        if self.half_day_start is not None:
            if hour > 12:
                return NOT_A_DATE
            hour = hour % 12 + self.half_day_start
        if hour > 23 or minute > 59 or second > 59 or zone_hour > 23 or zone_minute > 59:
            return NOT_A_DATE
        clock = SECONDS_A_DAY * days + 3600 * hour + 60 * minute + second
        return float(_days(clock, self.zone_sign * (60 * zone_hour + zone_minute)))

    def read_many(self, characters: NDArray[np.uint32], first_year: int) -> Floats:
        """`read_one` for each row of a cells × characters matrix of code points."""
        if (self.quarter, self.week) != (ABSENT, ABSENT):
            # A column has few different quarters or weeks.
            return np.array(
                [self.read_one("".join(map(chr, cell)), first_year) for cell in characters.tolist()]
            )

        def field(span: Span, default: int = 0) -> Ints:
            number = np.full(len(characters), default if span == ABSENT else 0)
            for at in range(*span):
                number = 10 * number + (characters[:, at] - ord("0"))
            return number

        year, month, day = field(self.year), field(self.month, self.named_month), field(self.day, 1)
        if self.has_short_year:
            year = first_year + (year - first_year) % 100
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
        clock = SECONDS_A_DAY * days + 3600 * hour + 60 * minute + second
        offset = self.zone_sign * (60 * zone_hour + zone_minute)
        return np.where(is_valid, _days(clock, offset), NOT_A_DATE)


def _first_days(months: Ints) -> Ints:
    """The first day of each month, where both are counted from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.intp)


@lru_cache(maxsize=4096)
def layout_of(shape: str, order: Order) -> DateLayout | None:
    """None for a shape that is not a date's."""
    start, end = len(shape) - len(shape.lstrip(PADDING)), len(shape.rstrip(PADDING))
    # Some programs put a narrow or unbreakable space before AM and PM.
    shape = shape.replace("\u202f", " ").replace("\xa0", " ")
    for pattern in _patterns(order):
        if match := pattern.fullmatch(shape, start, end):
            return _layout_from(match)
    return None


@cache
def _patterns(order: Order) -> list[re.Pattern[str]]:
    spellings = (*_ORDERED_SPELLINGS[order], *_SPELLINGS)
    return [re.compile(_WEEKDAY + spelling, re.IGNORECASE | re.ASCII) for spelling in spellings]


def _layout_from(match: re.Match[str]) -> DateLayout:
    found = {name: text.lower() for name, text in match.groupdict().items() if text}

    def span(name: str) -> Span:
        return match.span(name) if name in found else ABSENT

    return DateLayout(
        year=span("year"),
        month=span("month"),
        day=span("day"),
        hour=span("hour"),
        minute=span("minute"),
        second=span("second"),
        zone_hour=span("zone_hour"),
        zone_minute=span("zone_minute"),
        named_month=_ALL_MONTHS.get(found.get("name", ""), 0),
        half_day_start={"a": 0, "p": 12}.get(found.get("half", "")),
        zone_sign=-1 if found.get("sign") == "-" else 1,
        quarter=span("quarter"),
        week=span("week"),
    )


def read_cell(cell: str, order: Order, first_year: int = FIRST_SHORT_YEAR) -> float:
    """Days since 1970 with the offset; NaN for a blank, and NOT_A_DATE for any other text."""
    if len(cell) > LONGEST_CELL:
        return NOT_A_DATE
    if layout := layout_of(cell.translate(_TO_SHAPE), order):
        return layout.read_one(cell, first_year)
    return math.nan if is_missing(cell.strip(PADDING)) else NOT_A_DATE


def is_date(cell: str) -> bool:
    """Whether the cell is read as a date in some order of day, month and year."""
    return any(math.isfinite(read_cell(cell, order)) for order in ORDERS[1:])


def readings_of(cell: str, first_year: int) -> set[float]:
    """The different dates that the cell is in the three orders of day, month and year."""
    return {
        days for order in ORDERS[1:] if math.isfinite(days := read_cell(cell, order, first_year))
    }


def read_cells(
    cells: Sequence[str], orders: Sequence[Order], first_year: int
) -> dict[Order, Floats]:
    """`read_cell` for many cells, in each of these orders."""
    days = {order: np.empty(len(cells)) for order in orders}
    for start in range(0, len(cells), CHUNK_CELLS):
        chunk = cells[start : start + CHUNK_CELLS]
        width = min(max(map(len, chunk)), LONGEST_CELL) + 1
        characters = np.array(chunk, dtype=f"U{width}").view(np.uint32).reshape(-1, width)
        for rows in _rows_by_shape(characters):
            example = chunk[rows[0]]
            shape = example[:width].translate(_TO_SHAPE)
            readings: dict[DateLayout, Floats] = {}
            for order in orders:
                layout = layout_of(shape, order) if len(shape) <= LONGEST_CELL else None
                if layout and layout not in readings:
                    readings[layout] = layout.read_many(characters[rows], first_year)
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


@dataclass(frozen=True)
class DateFormat:
    pattern: str
    order: Order | None
    """None for an unusual format, which `strptime` itself must read."""
    accepts_iso: bool
    """False only for a format such as `%Y-%d-%m`, which gives ISO text another meaning."""
    digits: int
    """The length of a format that is all digits, such as `%d%m%Y`; otherwise 0."""

    first_year: int
    """Two-digit years lie in the hundred years from this one."""

    @property
    def spelling(self) -> str:
        """The pattern without its century."""
        return _CENTURY.sub("", self.pattern)

    def read(self, cell: str) -> float:
        """Days since 1970 in UTC; NaN for a blank, and NOT_A_DATE for any other text."""
        return float(without_offset(self.read_with_offset(cell)))

    def read_with_offset(self, cell: str) -> float:
        if self.order:
            return read_cell(cell, self.order, self.first_year)
        text = cell.strip(PADDING)
        if is_missing(text):
            return math.nan
        # A spreadsheet drops the leading zero, without which strptime reads 1022024 as 10 February.
        padded = text.zfill(self.digits) if len(text) == self.digits - 1 else text
        days = NOT_A_DATE
        if len(padded) >= self.digits:
            days = _strptime(padded, self.spelling, self.first_year)
        if days == NOT_A_DATE and self.accepts_iso and _ISO_START.match(text):
            return read_cell(text, "unstated")
        return days

    def read_if_plain(self, cell: str) -> float:
        """For a cell that the format cannot read: its date, if the format has no order of day and
        month to go against, and the cell can be only one, as 24/02/2024 can.
        """
        found = readings_of(cell, self.first_year) if self.order == "unstated" else set()
        return found.pop() if len(found) == 1 else NOT_A_DATE

    def write(self, days: float) -> str:
        """A cell that is read as this time, to the second."""
        return self._written(_EPOCH + datetime.timedelta(seconds=round(days * SECONDS_A_DAY)))

    def write_with_offset(self, days: float) -> str:
        """The inverse of `read_with_offset`."""
        clock = round(on_the_clock(math.floor, days) * SECONDS_A_DAY)
        zone = datetime.timezone(datetime.timedelta(seconds=clock - round(days * SECONDS_A_DAY)))
        return self._written((_EPOCH + datetime.timedelta(seconds=clock)).replace(tzinfo=zone))

    def _written(self, moment: datetime.datetime) -> str:
        if not self.accepts_iso:
            return moment.strftime(self.spelling.removesuffix(WEEK_START))
        return moment.isoformat().removesuffix("+00:00").removesuffix("T00:00:00")

    def in_century(self, first_year: int) -> str:
        """The pattern, with its two-digit years in the hundred from this one."""
        return self.spelling + ("" if first_year == FIRST_SHORT_YEAR else f"[{first_year}]")


@lru_cache(maxsize=256)
def date_format(pattern: str) -> DateFormat:
    """Raises ValueError for a pattern that `strptime` cannot use, or that has no year."""
    century, spelling = _CENTURY.search(pattern), _CENTURY.sub("", pattern)
    probe = _PROBE.strftime(spelling.removesuffix(WEEK_START))
    days = _strptime(probe, spelling)
    if days == NOT_A_DATE or (_EPOCH + datetime.timedelta(days)).year != _PROBE.year:
        raise ValueError(f"must be a strptime format with a year, such as {DAY_FIRST}")
    order = next((order for order in ORDERS if read_cell(probe, order) == days), None)
    accepts_iso = order is not None or not probe.startswith(_PROBE.strftime("%Y-%d-%m"))
    first_year = int(century[1]) if century else FIRST_SHORT_YEAR
    return DateFormat(pattern, order, accepts_iso, len(probe) if probe.isdigit() else 0, first_year)


def training_format(stated: str) -> str:
    """The format that a new model keeps. Raises ValueError unless it identifies a day or a period.

    `date_format` asks less, so that a stored model keeps its own reading.
    """
    century = found[0] if (found := _CENTURY.search(stated)) else ""
    stated = stated.removesuffix(century)
    if _WEEK_CODE.search(stated) and not _WEEKDAY_CODE.search(stated):
        stated += WEEK_START
    date_format(stated)
    probe = _PROBE.strftime(stated.removesuffix(WEEK_START))
    moment = _EPOCH + datetime.timedelta(seconds=round(_strptime(probe, stated) * SECONDS_A_DAY))
    fields = ("month", "day", "hour", "minute", "second")
    are_read = [getattr(moment, field) == getattr(_PROBE, field) for field in fields]
    if are_read != sorted(are_read, reverse=True):
        raise ValueError(
            f"has smaller fields but no {fields[are_read.index(False)]}. The month is %m, the day "
            "%d, the hour %H (or %I with %p) and the minute %M"
        )
    return stated + century


def _strptime(text: str, pattern: str, first_year: int = FIRST_SHORT_YEAR) -> float:
    if pattern.endswith(WEEK_START):
        # With no weekday, `strptime` passes over the week. Those of %U start on Sunday.
        pattern = pattern.removesuffix(WEEK_START) + " %u"
        text += " 7" if "%U" in pattern else " 1"
    try:
        moment = datetime.datetime.strptime(text, pattern)
        if "%y" in pattern:
            moment = moment.replace(first_year + (moment.year - first_year) % 100)
    except (ValueError, re.error):
        return NOT_A_DATE
    clock, offset = moment.replace(tzinfo=datetime.UTC) - _EPOCH, moment.utcoffset()
    minutes, seconds = divmod(round(offset.total_seconds()) if offset else 0, 60)
    return float(_days(SECONDS_A_DAY * clock.days + clock.seconds - seconds, minutes))


class DateLabels(Sequence[Label]):
    """A block's labels, which remember their days, so that no later pass parses them again."""

    def __init__(self, labels: Sequence[Label], settled: str | None = None) -> None:
        self.settled: str | None = settled
        """The format of the whole column, once every block has been seen or its file has said."""
        self._labels: Sequence[Label] = labels
        self._days: dict[str, Floats] = {}
        if isinstance(labels, DateLabels):
            self._labels, self._days = labels._labels, labels._days
            self.settled = settled or labels.settled

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, at: Any) -> Any:
        return self._labels[at]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._labels)

    def days(self, patterns: Sequence[str]) -> list[Floats]:
        """For each format, every label's days and offset. A last NaN is what BLANK finds."""
        unread = [date_format(pattern) for pattern in patterns if pattern not in self._days]
        if unread:
            texts = cast(Sequence[str], self._labels)
            if set(map(type, texts)) != {str}:
                texts = [level_name(label) for label in self._labels]
            orders = [found.order for found in unread if found.order]
            by_order = {}
            if orders and len(texts) > FEW_LABELS:
                (first_year,) = {found.first_year for found in unread}
                by_order = read_cells(texts, orders, first_year)
            for found in unread:
                if found.order in by_order:
                    self._days[found.pattern] = np.append(by_order[found.order], math.nan)
                else:
                    self._days[found.pattern] = np.array(
                        [*map(found.read_with_offset, texts), math.nan]
                    )
        return [self._days[pattern] for pattern in patterns]


def remembering(cells: Coded, settled: str | None = None) -> Coded:
    """The same column, with labels that are parsed only once."""
    return Coded(cells.codes, DateLabels(cells.levels, settled))


def settled_format(cells: Coded) -> str | None:
    """The format that these cells are known to be in."""
    return cells.levels.settled if isinstance(cells.levels, DateLabels) else None


def read_dates(
    cells: Coded, name: str, pattern: str, start: int = 0, *, with_offset: bool = False
) -> Floats:
    """Each row's days since 1970, or NaN for a blank. `start` rows come before these."""
    by_label, reader = DateLabels(cells.levels).days([pattern])[0], date_format(pattern)
    if len(unread := np.flatnonzero(by_label == NOT_A_DATE)):
        by_label = by_label.copy()
        for at in np.intersect1d(unread, cells.codes).tolist():
            by_label[at] = reader.read_if_plain(level_name(cells.levels[at]))
    days: Floats = by_label[cells.codes]
    if len(wrong := np.flatnonzero(days == NOT_A_DATE)):
        cell = cells.levels[cells.codes[wrong[0]]]
        forms = [] if reader.spelling == ISO else [reader.spelling]
        if reader.accepts_iso:
            forms.append("2024-01-31")
        raise DataError(
            "not_a_date",
            f"Row {start + wrong[0] + 1}, column {quote(name)} holds {quote(cell)}, but the model "
            f"needs a date there. Write it as {' or '.join(forms)}, or leave it blank. If the "
            f"dates are in another format, give it as `read.date_format`, such as {DAY_FIRST}.",
        )
    return days if with_offset else without_offset(days)
