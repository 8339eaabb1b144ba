"""Settles how each column of dates is read, from all of its rows: its format and its wild dates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import Blocks
from models_core.columns.date import FIRST_DAY, LAST_DAY
from models_core.columns.date_detection import FormatEvidence
from models_core.columns.date_parsing import (
    ISO,
    DateLabels,
    date_format,
    read_dates,
    settled_format,
    without_offset,
)
from models_core.columns.names import is_named_like_event
from models_core.errors import Notice, quote
from models_core.features.rows import RawRows
from models_core.spec import Spec
from models_core.table import BLANK, Coded

FEWEST_DATES = 12
MOST_WILD, MOST_WILD_SHARE = 20, 0.01
"""At each end. More rows than this are no slip of the hand."""
WILD_SPAN, WILD_GAPS, WILD_DAYS = 0.25, 5.0, 60.0
"""The gap before a wild date is over this share of the others' span, over so many times their
longest gap, and over so many days."""
SERIES_GAPS, SERIES_WILD_DAYS = 5.0, 14.0
"""In a series no gap is over so many times the usual one. Fewer days then make a date wild."""
PLACEHOLDER_SHARE, PLACEHOLDER_DAYS = 0.1, 3_650
"""One day so far out, such as 1900-01-01, stands for an unknown time in up to this many rows."""
ROWS_NAMED = 3


@dataclass(frozen=True)
class DateReading:
    """How a training reads one column."""

    format: str
    first: float = -np.inf
    last: float = np.inf
    """Dates outside these days are wild, and are read as blanks."""
    wild_rows: int = 0

    def is_wild(self, days: Floats) -> Mask:
        return (days < self.first) | (days >= self.last + 1)

    def of(self, cells: Coded) -> Coded:
        """The cells without the wild ones, and with labels that know their format."""
        codes, labels = cells.codes, DateLabels(cells.levels, self.format)
        if self.wild_rows:
            codes = np.where(
                self.is_wild(without_offset(labels.days([self.format])[0]))[codes], BLANK, codes
            )
        return Coded(codes, labels)


def settle_format(blocks: Blocks[RawRows], spec: Spec, name: str) -> str:
    """The one format that reads all of the column. Raises `DataError` if there is none."""
    evidence: FormatEvidence = blocks.aggregate(
        partial(_evidence, name, spec.stated_format(name)), add
    )
    return evidence.settle(name)


def read_as_date(blocks: Blocks[RawRows], spec: Spec, name: str) -> DateReading:
    """Settles the format, and sets aside a few dates far from all others, such as 9999-12-31."""
    pattern = settle_format(blocks, spec, name)
    found, counts = blocks.gather(partial(_day_counts, name, pattern))
    days, places = np.unique(found, return_inverse=True)
    rows = np.bincount(places, counts)
    most = min(max(MOST_WILD_SHARE * rows.sum(), 1), MOST_WILD)
    slips = rows
    # In another date, such as a contract's end, 9999-12-31 has a meaning that the model can learn.
    if len(days) > FEWEST_DATES and (name == spec.validation.time or is_named_like_event(name)):
        slips = np.where(_are_placeholders(days, rows), 0, rows)
    early, late = (int(own.cumsum().searchsorted(most, "right")) for own in (slips, slips[::-1]))
    core = slice(early, len(days) - late)
    if len(days[core]) < FEWEST_DATES:
        return DateReading(pattern)
    cuts = np.flatnonzero(np.diff(days) > _widest_gap(days[core], rows[core]))
    first = days[cuts[cuts < early] + 1].max(initial=-np.inf)
    last = days[cuts[cuts >= early]].min(initial=np.inf)
    wild_rows = int(rows[(days < first) | (days > last)].sum())
    return DateReading(pattern, float(first), float(last), wild_rows)


def _are_placeholders(days: Floats, rows: Ints) -> Mask:
    """Only the first and the last of these different days can be."""
    is_far = np.full(len(days), False)
    is_far[[0, -1]] = np.diff(days)[[0, -1]] > max(PLACEHOLDER_DAYS, days[-2] - days[1])
    found: Mask = is_far & (rows <= PLACEHOLDER_SHARE * rows.sum())
    return found


def _widest_gap(days: Floats, rows: Ints) -> float:
    """How far from these different days a date may lie. A series has no tails to allow for."""
    gaps = np.diff(days)
    has_tails = min(rows[0], rows[-1]) < np.median(rows) / 2
    if gaps.max() <= SERIES_GAPS * np.median(gaps) and not has_tails:
        return float(max(WILD_GAPS * gaps.max(), SERIES_WILD_DAYS))
    return float(max(WILD_SPAN * np.ptp(days), WILD_GAPS * gaps.max(), WILD_DAYS))


def wild_date_notices(
    blocks: Blocks[RawRows], readings: Mapping[str, DateReading]
) -> Iterator[Notice]:
    """Names the rows whose dates were set aside. `blocks` must still have those dates."""
    for name, reading in readings.items():
        if not reading.wild_rows:
            continue
        wild = blocks.aggregate(partial(_wild_rows, name, reading), add)
        named = ", ".join(
            f"row {row + 1} ({date_format(ISO).write(min(max(day, FIRST_DAY), LAST_DAY))})"
            for row, day in wild[:ROWS_NAMED]
        )
        more = f" and {len(wild) - ROWS_NAMED} more" if len(wild) > ROWS_NAMED else ""
        message = (
            f"{quote(name)} is far from all its other dates in {named}{more}. Such a date would "
            "bend a trend, so it was read as a blank. Correct it, or remove its row."
        )
        yield Notice(code="wild_date", message=message, columns=[name])


def with_dates(
    blocks: Blocks[RawRows], readings: Mapping[str, DateReading], features: Sequence[str]
) -> Blocks[RawRows]:
    """The same blocks with these columns settled in `dates`, and the `features` in the table."""
    return blocks.derive(partial(_settled, readings, features)) if readings else blocks


def _settled(readings: Mapping[str, DateReading], features: Sequence[str], raw: RawRows) -> RawRows:
    table = raw.table
    dates = {name: reading.of(_cells(raw, name)) for name, reading in readings.items()}
    coded = {**table.coded, **{name: dates[name] for name in features}}
    numbers = table.matrix([name for name in table.names if name not in coded])
    table = replace(table, numbers=numbers, coded=coded)
    return replace(raw, table=table, dates={**raw.dates, **dates})


def _cells(raw: RawRows, name: str) -> Coded:
    return raw.dates.get(name) or raw.table.categories(name)


def _evidence(name: str, stated: str | None, raw: RawRows) -> FormatEvidence:
    cells = _cells(raw, name)
    return FormatEvidence.of(cells, raw.positions, stated or settled_format(cells))


def _days(name: str, pattern: str, raw: RawRows) -> Floats:
    return np.floor(read_dates(_cells(raw, name), name, pattern))


def _day_counts(name: str, pattern: str, raw: RawRows) -> tuple[Floats, Ints]:
    days = _days(name, pattern, raw)
    return np.unique(days[~np.isnan(days)], return_counts=True)


def _wild_rows(name: str, reading: DateReading, raw: RawRows) -> list[tuple[int, float]]:
    days = _days(name, reading.format, raw)
    is_wild = reading.is_wild(days)
    return list(zip(raw.positions[is_wild].tolist(), days[is_wild].tolist(), strict=True))
