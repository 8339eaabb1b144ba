"""Reads a column of dates by its format, and settles the format where the request gives none.

A format is written as for `strptime`. Of a usual one, such as `%d/%m/%Y`, only the order of day,
month and year matters, so other separators, a time of day and ISO 8601 are read as well.
"""

import datetime
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self, cast

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.data.table import Coded, Label, level_name
from models_core.errors import DataError, quote
from models_core.inputs.date_layouts import (
    NOT_A_DATE,
    ORDERS,
    SECONDS_A_DAY,
    Order,
    read_cell,
    read_cells,
)
from models_core.inputs.numerals import PADDING, is_missing

ISO = "%Y-%m-%d"
DAY_FIRST = "%d/%m/%Y"
MONTH_FIRST = "%m/%d/%Y"
YEAR_FIRST = "%y/%m/%d"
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
_PLAUSIBLE_COMPACT = re.compile(r"(19|20)\d{6}")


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
            return moment.strftime(self.pattern)
        return moment.replace(tzinfo=None).isoformat().removesuffix("T00:00:00")


@lru_cache(maxsize=256)
def date_format(pattern: str) -> DateFormat:
    """Raises ValueError for a pattern that `strptime` cannot use, or that has no year."""
    probe = _PROBE.strftime(pattern)
    days = _strptime(probe, pattern)
    if days == NOT_A_DATE or (_EPOCH + datetime.timedelta(days)).year != _PROBE.year:
        raise ValueError(f"must be a strptime format with a year, such as {DAY_FIRST}")
    order = next((order for order in ORDERS if read_cell(probe, order) == days), None)
    accepts_iso = order is not None or not probe.startswith(_PROBE.strftime("%Y-%d-%m"))
    return DateFormat(pattern, order, accepts_iso, len(probe) if probe.isdigit() else 0)


def _strptime(text: str, pattern: str) -> float:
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
    # Eight digits are more often a code than a date, unless they start like a recent year.
    if not texts or any(t.isdigit() and not _PLAUSIBLE_COMPACT.fullmatch(t) for t in texts):
        return False
    return any(all(read_cell(text, order) != NOT_A_DATE for text in texts) for order in ORDERS)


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
        """Tries the `stated` format, or else each order of day, month and year."""
        patterns = [stated] if stated else list(FORMAT_OF.values())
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
        return type(self)({key: trial + other.trials[key] for key, trial in self.trials.items()})

    def settle(self, name: str) -> str:
        """The one format that reads every cell. A two-digit year is first only on request."""
        trials = self.trials
        is_stated = len(trials) == 1
        candidates = list(trials) if is_stated else [ISO, DAY_FIRST, MONTH_FIRST]
        best = min(candidates, key=lambda pattern: trials[pattern].failures)
        if failure := trials[best].first_failure:
            raise _not_a_date(name, *failure, best if is_stated else None)
        if is_stated or best == ISO:
            return best
        if not trials[DAY_FIRST].failures and not trials[MONTH_FIRST].failures:
            raise _in_doubt(name, "the day or the month", f"{DAY_FIRST} or {MONTH_FIRST}")
        # Days that are taken for years scatter the dates over three decades.
        if not trials[YEAR_FIRST].failures and trials[YEAR_FIRST].span < trials[best].span:
            formats = f"{best.replace('%Y', '%y')} or {YEAR_FIRST}"
            raise _in_doubt(name, "the year or another field", formats)
        return best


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
