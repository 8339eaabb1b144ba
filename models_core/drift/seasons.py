"""Finds the columns that move with time in the training rows, so that its passing is not drift.

A week's rows share a month, a stretch of weather and a run of row numbers. They are unlike the
whole of training, just as each week of training was.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.columns.base import Input, Values, Watched
from models_core.columns.names import name_words
from models_core.drift.reference import Distribution
from models_core.table import Coded

STRETCHES = 20
SIGNIFICANT = 3.5
"""In standard deviations of log F."""
CLOCK_PERSISTENCE = 0.8
MOST_FALLS = 0.1
"""The share of a clock's steps that may go back, as December does to January."""
LEAST_RECURRING = 0.75
"""The share of its bins that a recurring column visits in both halves of training."""

YEARS = frozenset({"year", "yr"})
MONTHS = frozenset({"month", "mnth", "mon", "quarter", "qtr", "week"})
CYCLES = MONTHS | {"season", "day", "weekday", "dayofweek", "dow", "weekend", "hour", "hr"}
COUNTERS = YEARS | CYCLES | {"t", "time", "timestamp", "period", "step"}
NOT_NOW = frozenset({"birth", "birthdate", "birthday", "born", "dob", "built", "per", "last"})
"""Words that show a column not to say when its row happened."""


def is_cyclic(column: Input) -> bool:
    """Whether it is a time of day, or named as a cycle of the calendar, such as `weekday`."""
    parts = [axis.part for axis in column.own_axes()] if column.is_smooth else []
    return parts == ["hour"] or _is_named(column.name, CYCLES)


def times_of(
    inputs: Sequence[Input], values: Callable[[int], Values], serials: Ints | None
) -> Floats | None:
    """When each row happened, by the latest date, a year and a month, or the order of the rows.

    `values` gives those of the input at a place.
    """
    places = list(enumerate(inputs))
    dates = [values(at) for at, c in places if c.is_time and NOT_NOW.isdisjoint(name_words(c.name))]
    if dates:
        latest: Floats = max(dates, key=lambda days: np.fmax.reduce(days, initial=-np.inf))
        return latest
    if serials is not None:
        order = np.argsort(serials)
        numbers = ((c.name, values(at)[order]) for at, c in places if c.holds_numbers)
        if any(_counts_rows(name, own, serials[order]) for name, own in numbers):
            return serials.astype(np.float64)
    parts = [[at for at, c in places if _is_named(c.name, words)] for words in (YEARS, MONTHS)]
    if all(parts) and not any(inputs[found[0]].has_words for found in parts):
        years, months = (values(found[0]).astype(np.float64) for found in parts)
        return years * 100 + months
    return None


def with_time(own: Distribution, watched: Watched, times: Floats | None) -> Distribution:
    """Adds the share of its variance that rows close in time have in common, and how it moves.

    The share is the intraclass correlation of its bins within stretches of time, of whichever
    length shows it most (one-way analysis of variance). It is 0 unless it is beyond chance.
    """
    cells, bins = watched.cells, own.bins
    if cells is None or times is None:
        return own
    rows = np.flatnonzero(~watched.is_blank & ~np.isnan(times))
    rows = rows[np.argsort(times[rows], kind="stable")]
    places = bins.locate(cells)[rows]
    is_levels = isinstance(cells, Coded)
    values = np.eye(bins.size)[places] if is_levels else places[:, None].astype(np.float64)
    share = max(_intraclass(values, size) for size in (2, 8, max(len(rows) // STRETCHES, 2)))
    used, steps = len(np.unique(places)), np.diff(places[np.lexsort((places, times[rows]))])
    # A clock's levels each have one run, and its numbers hardly ever fall.
    changes = np.count_nonzero(steps)
    moves_on = changes < used if is_levels else (steps < 0).sum() <= MOST_FALLS * changes
    in_both = len(np.intersect1d(places[: len(rows) // 2], places[len(rows) // 2 :]))
    found = {
        "persistence": share,
        "is_clock": bool(share >= CLOCK_PERSISTENCE and moves_on),
        "is_recurring": share > 0 and not is_levels and in_both >= LEAST_RECURRING * used,
    }
    return own.model_copy(update=found)


def _is_named(name: str, units: frozenset[str]) -> bool:
    """Whether it is a unit of the calendar, as `orderMonth` is and `hours_per_week` is not."""
    words = name_words(name)
    return bool(words) and words[-1] in units and NOT_NOW.isdisjoint(words)


def _counts_rows(name: str, values: Floats, serials: Ints) -> bool:
    """Whether they rise with their `serials`, one for one or under a name such as `year`."""
    if not (values[1:] >= values[:-1]).all() or values[0] == values[-1]:
        return False
    return _is_named(name, COUNTERS) or bool(np.median(np.diff(values) / np.diff(serials)) == 1)


def _intraclass(values: Floats, size: int) -> float:
    """`values` is rows × indicators, in order of time. A stretch has `size` rows."""
    count = len(values) // size
    if count < 2:
        return 0.0
    stretches = values[: count * size].reshape(count, size, -1)
    between = size * float(stretches.mean(axis=1).var(axis=0, ddof=1).sum())
    within = float(stretches.var(axis=1, ddof=1).mean(axis=0).sum())
    chance = math.sqrt(2 / (count - 1) + 2 / (count * (size - 1)))
    if between <= within * math.exp(SIGNIFICANT * chance):
        return 0.0
    return (between - within) / (between + (size - 1) * within)
