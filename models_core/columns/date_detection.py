"""Finds whether a column holds dates, and in which format, from all of its cells."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.columns.date_parsing import (
    COMPACT_MONTH,
    DAY_FIRST,
    FIRST_SHORT_YEAR,
    FORMAT_OF,
    ISO,
    MONTH_FIRST,
    NOT_A_DATE,
    YEAR_FIRST,
    DateLabels,
    date_format,
    training_format,
)
from models_core.columns.parsing import is_missing
from models_core.errors import DataError, quote
from models_core.table import Coded, Label, level_name

LEAST_DATE_SHARE = 0.8
"""Where so many labels are dates, the others are mistakes, and are refused by row."""
DATE_EXAMPLES = 30
LATEST_SHORT_YEAR = 2040
"""Most of a column's two-digit years are taken to be no later."""
_PLAUSIBLE_COMPACT = re.compile(r"(19|20)\d{4}(\d\d)?")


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


def are_mostly_dates(examples: Sequence[str]) -> bool:
    """Whether a column with these different cells, none of them blank, is one of dates."""
    dates = [label for label in examples if looks_like_dates([label])]
    return bool(dates) and len(dates) >= LEAST_DATE_SHARE * len(examples)


@dataclass(frozen=True)
class Trial:
    """How one format fared on some rows."""

    failures: int
    first_failure: tuple[int, Label] | None
    """The row, counted from 0, and its cell."""
    earliest: float
    latest: float
    short_years: Counter[int]
    """The rows that have each two-digit year."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.failures + other.failures,
            self.first_failure or other.first_failure,
            min(self.earliest, other.earliest),
            max(self.latest, other.latest),
            self.short_years + other.short_years,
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
            years = Counter[int]() if len(wrong) else _short_years(cells, days, pattern)
            trials[pattern] = Trial(len(wrong), first, float(earliest), float(latest), years)
        return cls(trials)

    def __add__(self, other: Self) -> Self:
        shared = [key for key in self.trials if key in other.trials]
        return type(self)({key: self.trials[key] + other.trials[key] for key in shared})

    def settle(self, name: str) -> str:
        """The one format that reads every cell, with the century of any two-digit years."""
        pattern = self._spelling(name)
        found, years = date_format(pattern), self.trials[pattern].short_years
        return (
            found.in_century(_first_year(years)) if years and found.spelling == pattern else pattern
        )

    def _spelling(self, name: str) -> str:
        """A two-digit year is first only on request."""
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


def _short_years(cells: Coded, days: Floats, pattern: str) -> Counter[int]:
    """A cell has a short year if another century moves it. One cell speaks for each year."""
    rows = np.flatnonzero(~np.isnan(days))
    if not len(rows):
        return Counter()
    whole = days[rows].astype(np.intp)
    years = np.arange(whole.min(), whole.max() + 1).astype("M8[D]").astype("M8[Y]").astype(np.intp)
    years = years[whole - whole.min()] + 1970
    counts, examples = np.bincount(years), np.zeros(years.max() + 1, dtype=np.intp)
    examples[years] = rows
    moved = date_format(date_format(pattern).in_century(FIRST_SHORT_YEAR - 400))
    return Counter(
        {
            year % 100: int(counts[year])
            for year in np.flatnonzero(counts).tolist()
            if moved.read(level_name(cells.levels[cells.codes[examples[year]]]))
            < days[examples[year]] - 1
        }
    )


def _first_year(rows: Counter[int]) -> int:
    """The start of a hundred years in which these two-digit years lie closest together."""
    usual = np.sort([FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100 for year in rows])
    # The run starts after the longest gap, going round the century.
    start = usual[np.diff(usual, prepend=usual[-1] - 100).argmax()]
    years = np.sort(start + (usual - start) % 100)
    so_far = np.cumsum([rows[year % 100] for year in years.tolist()])
    median = years[np.searchsorted(so_far, so_far[-1] / 2)]
    years -= 100 * math.ceil((median - LATEST_SHORT_YEAR) / 100)
    if (years == usual).all():
        return FIRST_SHORT_YEAR
    # A round year stays the same when the table grows.
    centred = round((years[0] + years[-1]) / 2 - 50, -1)
    return int(np.clip(centred, years[-1] - 99, years[0]))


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
