"""Finds a spike that came once, so that no season learns it and no trend starts from it.

Each day's error is taken from the fit without its trend, season and days of the month, less the
median of the days around it. An episode is a few days whose errors are huge, and have no like in
another year. Their rows get an offset that explains them away, as an indicator for each day would.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from models_core.arrays import Floats, Mask
from models_core.fit.additive.fitter import AdditiveFitter
from models_core.fit.additive.terms import Located, Marginal

SHORT_CYCLES = (None, "weekday", "hour")
"""These parts come round too often to take up much of a spike, and other columns explain it."""
NEIGHBOURS = 15
"""The days in the running median. An episode is shorter than half of them."""
LEAST_DAYS = 4 * NEIGHBOURS
FAR_SPREADS = 12.0
"""In median absolute errors, which is about 8 standard deviations."""
LEAST_SHARE = 0.25
"""Of the largest error, for a day to count; and of all the squared errors, for the episodes to."""
MOST_DAYS = 0.02
"""As a share. More spikes than that are the nature of the series."""
YEAR, ECHO_DAYS, ECHO_SHARE = 365.25, 8, 0.3
"""An error of this share, within so many days in another year, makes a spike a holiday."""


@dataclass(frozen=True)
class Episodes:
    """Gives the rows of some days their offsets. It goes to each block."""

    trend: Marginal
    days: Floats
    shifts: Floats
    average: float
    """The shift that is taken off every row, so that forecasts still allow for such days."""

    def __call__(self, rows: Located) -> Located:
        days = _days_of(self.trend, rows)
        at = self.days.searchsorted(days).clip(max=len(self.days) - 1)
        shifts = np.where(self.days[at] == days, self.shifts[at], 0.0)
        return replace(rows, offset=rows.offset + shifts - self.average)


def find_episodes(fitter: AdditiveFitter, sample: Located, trend: Marginal) -> Episodes | None:
    """For a regression that has its own effects, of which `trend` is a date's."""
    layout, values = fitter.layout, fitter.values()
    for term, first in zip(fitter.terms, layout.first_slots, strict=False):
        if any(marginal.axis.part not in SHORT_CYCLES for marginal in term.marginals):
            values[:, first : first + term.size] = 0
    rows = sample.take(np.flatnonzero(~np.isnan(_days_of(trend, sample))))
    days, places, counts = np.unique(_days_of(trend, rows), False, True, True)
    if len(days) < LEAST_DAYS:
        return None
    means = fitter.loss.mean(layout.scores(values, layout.entries(rows))[0])
    actual, expected, weight = (
        np.bincount(places, own * rows.weight) for own in (rows.target, means, 1.0)
    )
    if np.count_nonzero(actual) < len(days) / 2:
        # Rare events are the point of such a model.
        return None
    is_log = fitter.loss.link == "log"
    levels = actual / np.maximum(expected, 1e-300) if is_log else (actual - expected) / weight
    usual = ndimage.median_filter(levels, NEIGHBOURS, mode="nearest")
    # In the target's units, for a row of the day. A day of few rows errs more by chance.
    errors = (levels - usual) * (expected / weight if is_log else 1.0)
    sizes = np.abs(errors) * np.sqrt(np.minimum(counts / np.median(counts), 1))
    is_lone = sizes > max(FAR_SPREADS * np.median(sizes), LEAST_SHARE * sizes.max())
    if is_lone.mean() > MOST_DAYS:
        return None
    is_lone[is_lone] = _lack_echoes(days, errors, is_lone)
    is_lone &= usual > 0 if is_log else True
    if (weight * errors**2)[is_lone].sum() <= LEAST_SHARE * fitter.totals.squared_error:
        return None
    excess = weight[is_lone] @ errors[is_lone]
    if not is_log:
        return Episodes(trend, days[is_lone], errors[is_lone], excess / weight.sum())
    shifts = np.log(np.maximum(levels[is_lone] / usual[is_lone], 1e-3))
    return Episodes(trend, days[is_lone], shifts, -np.log1p(-excess / actual.sum()))


def _lack_echoes(days: Floats, errors: Floats, is_spike: Mask) -> list[bool]:
    """For each spike, whether no other year has its like at that time of year."""
    found = []
    for day, error in zip(days[is_spike], errors[is_spike], strict=True):
        years = (days - day) / YEAR
        is_near = (np.abs(years - years.round()) * YEAR <= ECHO_DAYS) & (np.abs(years) > 0.5)
        found.append(bool((errors[is_near] / error < ECHO_SHARE).all()))
    return found


def _days_of(trend: Marginal, rows: Located) -> Floats:
    """Whole days since 1970, or NaN. The allowance is for the rounding of a row's fraction."""
    knots = trend.axis.knots
    places = rows.lower[trend.index] + rows.fraction[trend.index].astype(np.float64)
    days: Floats = np.floor(np.interp(places, range(len(knots)), knots, right=np.nan) + 1e-4)
    return days
