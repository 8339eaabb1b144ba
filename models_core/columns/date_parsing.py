"""The spellings of a date: how a column's format is found, and its cells are read by it.

A cell's *shape* is its text with every digit made 0. Cells of one shape have their fields in the
same places, so the patterns run once for each shape, and NumPy reads all its cells together.

A format is written as for `strptime`. Of a usual one, such as `%d/%m/%Y`, only the order of day,
month and year matters, so other separators, a time of day and ISO 8601 are read as well.
"""

import datetime
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal, Self, cast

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
    r"q(?P<quarter>0)[-/ ](?P<year>0000)",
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
_PLAUSIBLE_COMPACT = re.compile(r"(19|20)\d{4}(\d\d)?")
_WEEK_CODE = re.compile("%[UVW]")
_WEEKDAY_CODE = re.compile("%[aAuw]")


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

    def read_one(self, cell: str) -> float:
        """Days since 1970 in UTC, or NOT_A_DATE."""

        def field(span: Span, default: int = 0) -> int:
            return default if span == ABSENT else int(cell[span[0] : span[1]])

        year = field(self.year)
        if self.has_short_year:
            year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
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
        if (self.quarter, self.week) != (ABSENT, ABSENT):
            # A column has few different quarters or weeks.
            return np.array(
                [self.read_one("".join(map(chr, cell))) for cell in characters.tolist()]
            )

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


def read_cell(cell: str, order: Order) -> float:
    """Days since 1970 in UTC; NaN for a blank, and NOT_A_DATE for any other text."""
    if len(cell) > LONGEST_CELL:
        return NOT_A_DATE
    if layout := layout_of(cell.translate(_TO_SHAPE), order):
        return layout.read_one(cell)
    return math.nan if is_missing(cell.strip(PADDING)) else NOT_A_DATE


def is_date(cell: str) -> bool:
    """Whether the cell is read as a date in some order of day, month and year."""
    return any(math.isfinite(read_cell(cell, order)) for order in ORDERS[1:])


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
            readings: dict[DateLayout, Floats] = {}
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


@dataclass(frozen=True)
class DateFormat:
    pattern: str
    order: Order | None
    """None for an unusual format, which `strptime` itself must read."""
    accepts_iso: bool
    """False only for a format such as `%Y-%d-%m`, which gives ISO text another meaning."""
    digits: int
    """The length of a format that is all digits, such as `%d%m%Y`; otherwise 0."""

    def read(self, cell: str) -> float:
        """Days since 1970 in UTC; NaN for a blank, and NOT_A_DATE for any other text."""
        if self.order:
            return read_cell(cell, self.order)
        text = cell.strip(PADDING)
        if is_missing(text):
            return math.nan
        # A spreadsheet drops the leading zero, without which strptime reads 1022024 as 10 February.
        padded = text.zfill(self.digits) if len(text) == self.digits - 1 else text
        days = _strptime(padded, self.pattern) if len(padded) >= self.digits else NOT_A_DATE
        if days == NOT_A_DATE and self.accepts_iso and _ISO_START.match(text):
            return read_cell(text, "unstated")
        return days

    def write(self, days: float) -> str:
        """A cell that is read as this time, to the second."""
        moment = _EPOCH + datetime.timedelta(seconds=round(days * SECONDS_A_DAY))
        if not self.accepts_iso:
            return moment.strftime(self.pattern.removesuffix(WEEK_START))
        return moment.replace(tzinfo=None).isoformat().removesuffix("T00:00:00")


@lru_cache(maxsize=256)
def date_format(pattern: str) -> DateFormat:
    """Raises ValueError for a pattern that `strptime` cannot use, or that has no year."""
    probe = _PROBE.strftime(pattern.removesuffix(WEEK_START))
    days = _strptime(probe, pattern)
    if days == NOT_A_DATE or (_EPOCH + datetime.timedelta(days)).year != _PROBE.year:
        raise ValueError(f"must be a strptime format with a year, such as {DAY_FIRST}")
    order = next((order for order in ORDERS if read_cell(probe, order) == days), None)
    accepts_iso = order is not None or not probe.startswith(_PROBE.strftime("%Y-%d-%m"))
    return DateFormat(pattern, order, accepts_iso, len(probe) if probe.isdigit() else 0)


def training_format(stated: str) -> str:
    """The format that a new model keeps. Raises ValueError unless it identifies a day or a period.

    `date_format` asks less, so that a stored model keeps its own reading.
    """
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
    return stated


def _strptime(text: str, pattern: str) -> float:
    if pattern.endswith(WEEK_START):
        # With no weekday, `strptime` passes over the week. Those of %U start on Sunday.
        pattern = pattern.removesuffix(WEEK_START) + " %u"
        text += " 7" if "%U" in pattern else " 1"
    try:
        moment = datetime.datetime.strptime(text, pattern)
    except (ValueError, re.error):
        return NOT_A_DATE
    since = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH
    return (SECONDS_A_DAY * since.days + since.seconds) / SECONDS_A_DAY


class DateLabels(Sequence[Label]):
    """A block's labels, which remember their days, so that no later pass parses them again."""

    def __init__(self, labels: Sequence[Label], settled: str | None = None) -> None:
        self.settled = settled
        """The format of the whole column, once every block has been seen."""
        self._labels: Sequence[Label] = labels
        self._days: dict[str, Floats] = {}
        if isinstance(labels, DateLabels):
            self._labels, self._days = labels._labels, labels._days

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, at: Any) -> Any:
        return self._labels[at]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._labels)

    def days(self, patterns: Sequence[str]) -> list[Floats]:
        """For each format, every label's days. A last NaN is what the code BLANK finds."""
        unread = [date_format(pattern) for pattern in patterns if pattern not in self._days]
        if unread:
            texts = cast(Sequence[str], self._labels)
            if set(map(type, texts)) != {str}:
                texts = [level_name(label) for label in self._labels]
            orders = [found.order for found in unread if found.order]
            by_order = read_cells(texts, orders) if orders and len(texts) > FEW_LABELS else {}
            for found in unread:
                if found.order in by_order:
                    self._days[found.pattern] = np.append(by_order[found.order], math.nan)
                else:
                    self._days[found.pattern] = np.array([*map(found.read, texts), math.nan])
        return [self._days[pattern] for pattern in patterns]


def remembering(cells: Coded, settled: str | None = None) -> Coded:
    """The same column, with labels that are parsed only once."""
    return Coded(cells.codes, DateLabels(cells.levels, settled))


def read_dates(cells: Coded, name: str, pattern: str, start: int = 0) -> Floats:
    """Each row's days since 1970, or NaN for a blank. `start` rows come before these."""
    days = DateLabels(cells.levels).days([pattern])[0][cells.codes]
    if len(wrong := np.flatnonzero(days == NOT_A_DATE)):
        cell = cells.levels[cells.codes[wrong[0]]]
        forms = [] if pattern == ISO else [pattern]
        if date_format(pattern).accepts_iso:
            forms.append("2024-01-31")
        raise DataError(
            "not_a_date",
            f"Row {start + wrong[0] + 1}, column {quote(name)} holds {quote(cell)}, but the model "
            f"needs a date there. Write it as {' or '.join(forms)}, or leave it blank.",
        )
    return days


def looks_like_dates(labels: Sequence[Label]) -> bool:
    """Whether some examples of a column are all dates or blanks, in one order of day and month."""
    texts = [text for label in labels if not is_missing(text := level_name(label))]
    # Bare digits are more often a code than a date, unless they start like a recent year.
    if not texts or any(t.isdigit() and not _PLAUSIBLE_COMPACT.fullmatch(t) for t in texts):
        return False
    formats = map(date_format, [*FORMAT_OF.values(), COMPACT_MONTH])
    return any(
        all(each.read(text) != NOT_A_DATE for text in texts)
        for each in formats
        if texts[0].isdigit() or each.order
    )


@dataclass(frozen=True)
class Trial:
    """How one format fared on some rows."""

    failures: int
    first_failure: tuple[int, Label] | None
    """The row, counted from 0, and its cell."""
    earliest: float
    latest: float

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.failures + other.failures,
            self.first_failure or other.first_failure,
            min(self.earliest, other.earliest),
            max(self.latest, other.latest),
        )

    @property
    def span(self) -> float:
        return self.latest - self.earliest


@dataclass(frozen=True)
class FormatEvidence:
    """What some blocks show of a column's format. Blocks are added in their order."""

    trials: dict[str, Trial]

    @classmethod
    def of(cls, cells: Coded, positions: Ints, stated: str | None) -> Self:
        """Tries the `stated` format, or else each order of day, month and year, and 202312."""
        patterns = [_checked(stated)] if stated else list(FORMAT_OF.values())
        texts = (text for text in map(level_name, cells.levels) if not is_missing(text))
        if not stated and all(len(t) == 6 and _PLAUSIBLE_COMPACT.fullmatch(t) for t in texts):
            patterns.append(COMPACT_MONTH)
        trials = {}
        for pattern, by_label in zip(
            patterns, DateLabels(cells.levels).days(patterns), strict=True
        ):
            days = by_label[cells.codes]
            wrong, dates = np.flatnonzero(days == NOT_A_DATE), days[np.isfinite(days)]
            first = None
            if len(wrong):
                first = int(positions[wrong[0]]), cells.levels[cells.codes[wrong[0]]]
            earliest, latest = dates.min(initial=math.inf), dates.max(initial=-math.inf)
            trials[pattern] = Trial(len(wrong), first, float(earliest), float(latest))
        return cls(trials)

    def __add__(self, other: Self) -> Self:
        shared = [key for key in self.trials if key in other.trials]
        return type(self)({key: self.trials[key] + other.trials[key] for key in shared})

    def settle(self, name: str) -> str:
        """The one format that reads every cell. A two-digit year is first only on request."""
        trials = self.trials
        is_stated = len(trials) == 1
        candidates = list(trials) if is_stated else [key for key in trials if key != YEAR_FIRST]
        best = min(candidates, key=lambda pattern: trials[pattern].failures)
        if failure := trials[best].first_failure:
            raise _not_a_date(name, *failure, best if is_stated else None)
        if is_stated or best in (ISO, COMPACT_MONTH):
            return best
        if not trials[DAY_FIRST].failures and not trials[MONTH_FIRST].failures:
            raise _in_doubt(name, "the day or the month", f"{DAY_FIRST} or {MONTH_FIRST}")
        # Days that are taken for years scatter the dates over three decades.
        if not trials[YEAR_FIRST].failures and trials[YEAR_FIRST].span < trials[best].span:
            formats = f"{best.replace('%Y', '%y')} or {YEAR_FIRST}"
            raise _in_doubt(name, "the year or another field", formats)
        return best


def _checked(stated: str) -> str:
    try:
        return training_format(stated)
    except ValueError as error:
        raise DataError("invalid_format", f"The date format {stated} {error}.") from None


def _in_doubt(name: str, fields: str, formats: str) -> DataError:
    return DataError(
        "ambiguous_date",
        f"The dates in {quote(name)} do not show whether {fields} comes first. "
        f"Set `columns.{name}.format` to {formats}. If they are not dates, list the column in "
        "`categorical`.",
    )


def _not_a_date(name: str, row: int, cell: Label, stated: str | None) -> DataError:
    expected = f"in the format {stated}" if stated else "in a usual form that fits the other rows"
    return DataError(
        "not_a_date",
        f"Row {row + 1}, column {quote(name)} holds {quote(cell)}, which is not a date {expected}. "
        f"Correct it, leave it blank, or set `columns.{name}.format` to the column's strptime "
        f"format, such as {DAY_FIRST}. List a code for a blank in `read.missing_values`. If the "
        "column is not of dates, list it in `categorical` or `exclude`.",
    )
