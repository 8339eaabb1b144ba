"""How sure a model is of its effects. A margin is half the width of a 95% interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats
from models_core.inputs.axis import Axis
from models_core.inputs.base import Input
from models_core.model import Model

NORMAL_REACH = 1.959964
"""A margin, in standard errors."""


@dataclass(frozen=True)
class Certainty:
    margins: Floats | None = None
    """Slots × scores, or for a pair slots × slots × scores. NaN is a margin that is unknown."""
    freedom: float | None = None
    """The effective degrees of freedom of a penalised term."""
    chance: float | None = None
    """About the 95th percentile of the importance that the term would get if it had no effect."""


class Margins:
    """Finds margins in the smoothing record, or else in the coefficient table."""

    def __init__(self, model: Model) -> None:
        predictor = model.predictor
        self._scores = len(predictor.intercepts)
        terms = model.smoothing.terms if model.smoothing else []
        self._smooth = {(*term.columns, *term.parts): term for term in terms}
        self._by_column = _coefficient_margins(model)

    def of_smooth(self, columns: Sequence[str], axes: Sequence[Axis]) -> Certainty:
        """For one axis of a column, or the two of a pair."""
        term = self._smooth.get((*columns, *(axis.part for axis in axes)))
        if term is None or len({len(row) for row in term.std_errors}) != 1:
            return Certainty()
        margins = NORMAL_REACH * np.abs(term.std_errors).T
        shares = np.array(axes[0].shares)
        if len(axes) == 2:
            shares = np.outer(shares, axes[1].shares)
        if margins.shape != (shares.size, self._scores):
            return Certainty()
        typical = math.sqrt(shares.ravel() @ (margins**2).mean(axis=1))
        chance = _chance(typical, term.freedom)
        return Certainty(margins.reshape(*shares.shape, -1), term.freedom, chance)

    def of_column(self, column: Input, axis: Axis, slots: slice) -> Certainty:
        """`slots` are the column's encoded columns."""
        smooth, margins = self.of_smooth([column.name], [axis]), self._by_column[slots]
        if smooth.margins is not None or not len(margins) or np.isnan(margins).all():
            return smooth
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
