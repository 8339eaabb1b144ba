"""The figures of a regression, added up block by block, and their confidence intervals."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.features.rows import Rows
from models_core.metrics.evaluator import Evaluator, Measured, ratio
from models_core.metrics.uncertainty import (
    Influence,
    Interval,
    Variation,
    loss_influence,
    loss_interval,
    r2_interval,
    row_weights,
)
from models_core.records import RegressionScores

NORMAL_VARIATION = {"squared": 2.0, "absolute": math.pi / 2 - 1, "deviance": 2.0}
"""The variance of a row's loss over its squared mean, where the errors are normal."""
LARGEST_SHARE = 1 - 1e-12


@dataclass(frozen=True)
class RegressionTally:
    rows: int
    weight: float
    mean: float
    spread: float
    """The target's sum of squares about `mean`."""
    losses: dict[str, float]
    """The model's total of each loss that `row_losses` names."""
    baseline_losses: dict[str, float]

    @classmethod
    def of(cls, evaluator: Evaluator, rows: Rows) -> Self:
        target, weight = rows.target, rows.total_weight
        if not len(target):
            return cls(0, 0.0, 0.0, 0.0, {}, {})
        with np.errstate(over="ignore", invalid="ignore"):
            losses, baseline_losses = (
                {name: rows.total(loss) for name, loss in row_losses(evaluator, target, m).items()}
                for m in (evaluator.means(rows), evaluator.baseline_means(rows))
            )
            # Held within the range, the mean of a constant is that constant exactly.
            mean = float(np.clip(rows.total(target) / weight, target.min(), target.max()))
            spread = rows.total((target - mean) ** 2)
        return cls(len(target), weight, mean, spread, losses, baseline_losses)

    def __add__(self, other: Self) -> Self:
        """The means and spreads combine by Chan's formula, which loses no digits to an offset."""
        if not self.rows or not other.rows:
            return self if self.rows else other
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        return type(self)(
            self.rows + other.rows,
            weight,
            self.mean + step * share,
            self.spread + other.spread + step * step * self.weight * share,
            {name: total + other.losses[name] for name, total in self.losses.items()},
            {n: total + other.baseline_losses[n] for n, total in self.baseline_losses.items()},
        )

    def measured(self, evaluator: Evaluator) -> Measured:
        baseline = self._scores(self.baseline_losses, None) if evaluator.has_baseline else None
        return Measured(self._scores(self.losses, baseline))

    def _scores(
        self, losses: dict[str, float], baseline: RegressionScores | None
    ) -> RegressionScores:
        means = {name: ratio(total, self.weight) for name, total in losses.items()}
        unexplained = ratio(losses["squared"], self.spread)
        return RegressionScores(
            rows=self.rows,
            rmse=None if means["squared"] is None else math.sqrt(means["squared"]),
            mae=means["absolute"],
            r2=None if unexplained is None else 1 - unexplained,
            deviance=means.get("deviance"),
            baseline=baseline,
        )


@dataclass(frozen=True)
class RegressionSampling:
    """How a regression's figures would vary between samples of rows."""

    evaluator: Evaluator
    tally: RegressionTally

    def influences(self, rows: Rows) -> dict[str, Influence]:
        tally, shares = self.tally, row_weights(rows) / self.tally.weight
        losses = row_losses(self.evaluator, rows.target, self.evaluator.means(rows))
        found = {
            name: loss_influence(loss, tally.losses[name] / tally.weight, shares)
            for name, loss in losses.items()
        }
        # This is the jackknife of log(1 − R²). A derivative would miss a row that fills both sums.
        deviations = (rows.target - tally.mean) ** 2 / (1 - shares)
        of_errors = shares * losses["squared"] / (tally.losses["squared"] / tally.weight or 1)
        of_spread = shares * deviations / (tally.spread / tally.weight or 1)
        without_error, without_spread = (
            np.log1p(-np.minimum(part, LARGEST_SHARE)) for part in (of_errors, of_spread)
        )
        return found | {"r2": Influence(without_spread - without_error, shares)}

    def intervals(self, variations: dict[str, Variation]) -> dict[str, Interval]:
        tally = self.tally
        found = {
            name: loss_interval(total / tally.weight, variations[name], NORMAL_VARIATION[name])
            for name, total in tally.losses.items()
        }
        low, high = found.pop("squared")
        named = {"rmse": (math.sqrt(low), math.sqrt(high)), "mae": found.pop("absolute")}
        if tally.spread:
            named["r2"] = r2_interval(tally.losses["squared"] / tally.spread, variations["r2"])
        return named | found


def row_losses(evaluator: Evaluator, target: Floats, means: Floats) -> dict[str, Floats]:
    """Each row's squared and absolute error, and under the log link its unit deviance."""
    errors = target - means
    losses = {"squared": errors**2, "absolute": np.abs(errors)}
    if family := evaluator.deviance_family:
        with np.errstate(divide="ignore", invalid="ignore"):
            deviances = family.loss(evaluator.options).deviance(target, means)
        # Rounding can take the deviance of a near-perfect prediction below zero.
        deviances = np.maximum(deviances, 0)
        losses["deviance"] = np.where(family.invalid_targets(target), np.nan, deviances)
    return losses
