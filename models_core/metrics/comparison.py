"""The loss by which two models can be compared, and an interval for the difference between them.

It is Student's interval on the paired differences, widened in three ways so that it also holds on
few rows and under heavy tails. The variance allows for one more row, the mirror image of the most
extreme. The end on the side of a long tail moves out by Johnson's correction for skewness. And it
moves further for the part of that tail which is too rare to be among the rows.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.columns.base import UNSEEN
from models_core.columns.levels import class_finder
from models_core.errors import DataError, listing, quote
from models_core.losses import log_losses
from models_core.metrics.evaluator import Evaluator
from models_core.metrics.regression import row_losses
from models_core.metrics.uncertainty import LEAST_FREEDOM, TAIL, Interval
from models_core.model import Model
from models_core.table import match_key

Metric = Literal["log_loss", "error_rate", "mse", "mae", "deviance"]

_REGRESSION_LOSSES = {"mse": "squared", "mae": "absolute", "deviance": "deviance"}


UNITS = 65_521
"""Rows, or groups of rows, are added into this many sums, which are independent in their turn.
It is a prime, so that rows which repeat a pattern do not fall into step with it."""
ROUNDING = 1e-12
"""A smaller relative difference between two losses is no evidence, however often it recurs."""
MOST_TAIL_UNITS = 30
LONE_TAIL, ANY_TAIL = 110, 4
"""Set by simulation, so that log-normal, Pareto and squared Student's differences keep to 5%."""
HEAVIEST_TAIL = 2.0


def choose_metric(first: Model, second: Model, asked: Metric | None) -> Metric:
    """The choice does not depend on the order of the models, or on the rows."""
    offered = _shared_metrics(first, second)
    if asked is not None and asked not in offered:
        raise DataError(
            "option_not_applicable",
            f"`metric` {asked} does not apply to both models. Use {' or '.join(offered)}.",
        )
    return asked or offered[0]


def count_shared_classes(first: Model, second: Model) -> int:
    finder = class_finder(first.predictor.classes or [])
    return len({finder.find(label) for label in second.predictor.classes or []} - {UNSEEN})


def have_same_classes(first: Model, second: Model) -> bool:
    """In any order or spelling."""
    sizes = {len(model.predictor.classes or []) for model in (first, second)}
    return sizes == {count_shared_classes(first, second)}


def losses_of(metric: Metric, evaluator: Evaluator, scores: Floats, target: Floats) -> Floats:
    """For a classifier, `target` holds indices of its own classes, or UNSEEN."""
    scorer = evaluator.scorer
    if metric == "log_loss":
        return log_losses(scorer.probabilities(scores), target)
    if metric == "error_rate":
        return np.asarray(scorer.class_indices(scores) != target, dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return row_losses(evaluator, target, scorer.means(scores))[_REGRESSION_LOSSES[metric]]


def not_comparable(
    fault: str, remedy: str = "Compare two models that predict the same thing."
) -> DataError:
    return DataError("models_not_comparable", f"{fault} {remedy}")


@dataclass(frozen=True)
class PairedLosses:
    """What some blocks add up to. Its size does not grow with the rows."""

    rows: int
    totals: Floats
    """Each model's weighted sum of losses."""
    differences: Floats
    """By unit: the weighted sum of the second model's losses less the first's."""
    weights: Floats
    """By unit."""

    @classmethod
    def of(cls, first: Floats, second: Floats, weight: Floats, keys: Ints) -> Self:
        """Rows with the same key are not independent."""
        units = keys % UNITS
        with np.errstate(over="ignore", invalid="ignore"):
            totals = np.array([first @ weight, second @ weight])
            by_row = second - first
            by_row[np.abs(by_row) < ROUNDING * first] = 0
            differences = np.bincount(units, by_row * weight, UNITS)
        weights = np.bincount(units, weight, UNITS)
        return cls(len(units), totals, differences.astype(float), weights.astype(float))

    def __add__(self, other: Self) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            return type(self)(
                self.rows + other.rows,
                self.totals + other.totals,
                self.differences + other.differences,
                self.weights + other.weights,
            )

    @property
    def means(self) -> list[float]:
        return [float(total / self.weights.sum()) for total in self.totals]

    @property
    def difference(self) -> float:
        return float(self.differences.sum() / self.weights.sum())

    @property
    def units(self) -> float:
        """Kish's effective number of units, which is their count if their weights are equal."""
        shares = self.weights / self.weights.sum()
        return 1 / float(shares @ shares)

    @property
    def is_ruled_by_one(self) -> bool:
        """Whether a single unit makes over half of the variance."""
        shifts = np.abs(self._shifts)
        return bool(shifts.any() and ((shifts / shifts.max()) ** 2).sum() < 2)

    @property
    def _shifts(self) -> Floats:
        """How far each unit moves the difference."""
        shifts: Floats = (self.differences - self.difference * self.weights) / self.weights.sum()
        return shifts

    def interval(self, least_extreme: float = 0.0) -> Interval | None:
        """None where the rows count as little more than one.

        `least_extreme` is a difference that one row could show, even if none of these does.
        """
        from scipy.special import stdtrit

        mean, units = self.difference, self.units
        if units - 1 < LEAST_FREEDOM:
            return None
        largest = float(np.abs(self.differences).max() / self.weights.sum())
        extreme = max(largest, least_extreme / self.rows) + abs(mean) / units
        if not extreme:
            return 0.0, 0.0
        # As fractions of the extreme, no power of these overflows.
        shifts = self._shifts / extreme
        variance = float(shifts @ shifts) * units / (units - 1) + 1
        quantile = float(stdtrit(units - 1, 1 - TAIL))
        reach = quantile * math.sqrt(variance)
        skew = float((shifts**3).sum()) / variance * (2 * quantile**2 + 1) / 6
        below, above = self._unseen_tails()
        return (
            mean + extreme * (min(skew, 0) - reach) - below,
            mean + extreme * (max(skew, 0) + reach) + above,
        )

    def _unseen_tails(self) -> Interval:
        """How far rows rarer than any of these n may move the difference down, and up.

        U and L are what the farthest √n units on each side of the median add to the mean, and ξ is
        a side's Hill index. Upwards it is ξ² (ANY_TAIL · U + LONE_TAIL · a⁴ (U − L)) / √n, with
        a = max(U − L, 0) / (U + L). So it is large only for a long tail that the other lacks.
        """
        is_used = self.weights > 0
        differences, weights = self.differences[is_used], self.weights[is_used]
        away = np.sort(differences - np.median(differences / weights) * weights) / weights.sum()
        count = min(max(math.isqrt(len(away)), 2), len(away) // 2, MOST_TAIL_UNITS)
        tails = [side[side > 0][-count - 1 :] for side in (-away[::-1], away)]
        sums, reaches = [float(tail[-count:].sum()) for tail in tails], [0.0, 0.0]
        for at, tail in enumerate(tails):
            if len(tail) > 1:
                index = min(float(np.log(tail[1:]).mean() - np.log(tail[0])), HEAVIEST_TAIL)
                excess = max(sums[at] - sums[1 - at], 0)
                size = ANY_TAIL * sums[at] + LONE_TAIL * (excess / sum(sums)) ** 4 * excess
                reaches[at] = index**2 * size / math.sqrt(len(away))
        return reaches[0], reaches[1]


def _shared_metrics(first: Model, second: Model) -> list[Metric]:
    """The default comes first."""
    one, other = first.predictor, second.predictor
    if one.task != other.task:
        raise not_comparable(f"The first model is a {one.task}, and the second a {other.task}.")
    if match_key(first.spec.target) != match_key(second.spec.target):
        raise not_comparable(
            f"The first model predicts {quote(first.spec.target)}, and the second "
            f"{quote(second.spec.target)}."
        )
    if one.task == "regression":
        laws = {(m.spec.algorithm, m.spec.options.chosen_power) for m in (first, second)}
        has_deviance = len(laws) == 1 and first.spec.family.link == one.link == other.link == "log"
        return ["deviance", "mse", "mae"] if has_deviance else ["mse", "mae"]
    if not count_shared_classes(first, second):
        raise not_comparable(
            f"The first model's classes are {listing(one.classes or [])}, and the second's "
            f"{listing(other.classes or [])}."
        )
    # A class that a model does not know would give it an infinite log loss.
    if one.has_probabilities and other.has_probabilities and have_same_classes(first, second):
        return ["log_loss", "error_rate"]
    return ["error_rate"]
