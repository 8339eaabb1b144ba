"""The margins of error of an effect, and how much of its importance chance could give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats
from models_core.columns.axis import Axis
from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.effects.profiles import importance_of
from models_core.model import Model

NORMAL_REACH = 1.959964
"""A margin, in standard errors."""


@dataclass(frozen=True)
class Certainty:
    """What is known of one effect's error."""

    margins: Floats | None = None
    """Slots × scores, or for a pair slots × slots × scores. NaN is a margin that is unknown."""
    freedom: float | None = None
    """The effective degrees of freedom of a penalised term."""
    chance: float | None = None
    """About the 95th percentile of the importance that the term would get if it had no effect."""
    chance_share: float | None = None
    """In place of `chance`, from a test of the whole column: the same over the importance."""


class Margins:
    """Finds margins in the smoothing record, or else in the coefficient table."""

    def __init__(self, model: Model) -> None:
        predictor = model.predictor
        self._scores = len(predictor.intercepts)
        terms = model.smoothing.terms if model.smoothing else []
        self._smooth = {(*term.columns, *term.parts): term for term in terms}
        self._tests = model.summary.column_tests
        self._by_column = _coefficient_margins(model)

    def of_smooth(self, columns: Sequence[str], axes: Sequence[Axis], table: Floats) -> Certainty:
        """For one axis of a column, or the two of a pair. `table` is the centred effect."""
        term = self._smooth.get((*columns, *(axis.part for axis in axes)))
        if term is None or len({len(row) for row in term.std_errors}) != 1:
            return Certainty()
        margins = NORMAL_REACH * np.abs(term.std_errors).T
        shares = np.array(axes[0].shares)
        if len(axes) == 2:
            shares = np.outer(shares, axes[1].shares)
        if margins.shape != (shares.size, self._scores):
            return Certainty()
        typical = _typical_margin(table.reshape(margins.shape), margins, shares.ravel())
        chance = _chance(typical, term.freedom)
        return Certainty(margins.reshape(*shares.shape, -1), term.freedom, chance)

    def of_column(self, column: Input, axis: Axis, slots: slice, table: Floats) -> Certainty:
        """`slots` are the column's encoded columns."""
        smooth, margins = self.of_smooth([column.name], [axis], table), self._by_column[slots]
        if smooth.margins is not None or not len(margins):
            return smooth
        test = self._tests.get(column.name)
        if test is None or [len(row) for row in test.std_errors] != [len(margins)] * self._scores:
            return self._of_coefficients(column, axis, margins)
        found = self._of_coefficients(column, axis, NORMAL_REACH * np.abs(test.std_errors).T)
        # The effect is then more than chance just where the test is significant at 5%.
        share = math.sqrt(_chi_squared_limit(max(test.freedom, 1)) / max(test.chi_squared, 1e-12))
        return Certainty(found.margins, chance_share=share)

    def of_packed(self, column: CategoryInput, points: int) -> Certainty:
        """The last point, which stands for the other levels, has no error."""
        term = self._smooth.get((column.name, None))
        if term is None or [len(row) for row in term.std_errors] != [points - 1] * self._scores:
            return Certainty()
        margins = np.vstack([np.abs(term.std_errors).T, np.full(self._scores, np.nan)])
        # L levels with no effect get up to about 1.64 √(2L) degrees of freedom, and a weak effect's
        # importance grows in proportion to those.
        by_chance = 1.644854 * math.sqrt(2 * len(column.levels) * self._scores)
        share = by_chance / max(term.freedom, by_chance)
        return Certainty(NORMAL_REACH * margins, term.freedom, chance_share=share)

    def _of_coefficients(self, column: Input, axis: Axis, margins: Floats) -> Certainty:
        """`margins` are the column's encoded columns × scores."""
        if np.isnan(margins).all():
            return Certainty()
        if len(margins) == 1:
            # One coefficient makes the whole effect, so its interval scales with it.
            unit = column.slot_tables(np.ones((1, 1)))[0][:, 0]
            sizes = np.abs(unit - np.dot(axis.shares, unit))
            chance = math.sqrt(np.dot(axis.shares, sizes**2)) * slope_chance(margins[0])
            return Certainty(np.outer(sizes, margins[0]), chance=chance)
        if not axis.groups:
            return Certainty()
        # Centred levels would need the coefficients' covariance, so they get no intervals. Chance
        # is estimated as in a one-way analysis of variance, where a level's contrast with the
        # baseline has a variance in proportion to 1 / its share + 1 / the baseline's share.
        shares = np.array(axis.shares)
        unit_margins = margins / np.sqrt(1 / shares[1:, None] + 1 / shares[0])
        is_known = ~np.isnan(unit_margins[:, -1])
        if not is_known.any():
            return Certainty()
        typical = math.sqrt(len(margins)) * _over_scores(np.median(unit_margins[is_known], axis=0))
        return Certainty(chance=_chance(typical, len(margins) * max(self._scores - 1, 1)))


def _typical_margin(table: Floats, margins: Floats, shares: Floats) -> float:
    """One margin for slots × scores, on the scale of the effect's importance.

    Each class counts by its precision, or a rare one's wide margins would hide a clear effect.
    """
    squares = shares @ margins**2
    if len(squares) > 1 and squares.all():
        departures = table - np.average(table, axis=1, weights=1 / squares)[:, None]
        if ratio := math.sqrt(np.mean(shares @ departures**2 / squares)):
            return importance_of(table, shares.tolist()) / ratio
    return math.sqrt(squares.mean())


def slope_chance(margins: Floats) -> float:
    """`Certainty.chance` for a term with a standard deviation of 1, from each score's margin."""
    return _chance(_over_scores(margins), len(margins) - 1)


def _over_scores(margins: Floats) -> float:
    """The typical margin of a coefficient, once what all classes share is taken from it."""
    mean_square, classes = float(np.nanmean(margins**2)), len(margins)
    if classes > 1 and np.isnan(margins[0]):
        # The others are contrasts with the first class, and so hold its error as well as their own.
        mean_square *= (classes - 1) / classes / 2
    return math.sqrt(mean_square)


def _chance(typical_margin: float, freedom: float) -> float:
    """The error times the root of χ²'s 95th percentile over its degrees of freedom, to 5%."""
    reach = 1 + (NORMAL_REACH - 1) / math.sqrt(max(freedom, 1))
    return reach * typical_margin / NORMAL_REACH


def _chi_squared_limit(freedom: int) -> float:
    """χ²'s 95th percentile, by Wilson and Hilferty's formula, as the API does not load SciPy."""
    variance = 2 / (9 * freedom)
    return freedom * (1 - variance + 1.644854 * math.sqrt(variance)) ** 3


def _coefficient_margins(model: Model) -> Floats:
    """Encoded columns × scores, with NaN where the summary has no interval."""
    predictor = model.predictor
    width = sum(column.width for column in predictor.inputs)
    margins = np.full((width, len(predictor.intercepts)), np.nan)
    if predictor.kernel:
        return margins
    named = zip(predictor.coefficient_names(), predictor.terms, strict=True)
    columns = {name: term[0] for name, term in named if len(term) == 1}
    scores = {label: at for at, label in enumerate(predictor.score_labels)}
    for row in model.summary.terms:
        is_known = row.term in columns and row.label in scores
        if is_known and row.lower is not None and row.upper is not None:
            margins[columns[row.term], scores[row.label]] = abs(row.upper - row.lower) / 2
    return margins


def least_importance(importance: float, certainties: Sequence[Certainty]) -> float | None:
    """The importance less what chance could give, or None where no error is known."""
    found = (
        c.chance if c.chance_share is None else c.chance_share * importance for c in certainties
    )
    chances = [chance for chance in found if chance is not None]
    return max(0.0, importance - math.hypot(*chances)) if chances else None
