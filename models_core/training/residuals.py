"""The warnings that a regression's errors call for: of a few wild rows, and of a skewed target."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Sums
from models_core.errors import Notice, quote
from models_core.features.rows import Rows
from models_core.metrics.evaluator import Evaluator
from models_core.metrics.regression import row_losses
from models_core.records import (
    MetricSet,
    RegressionScores,
)
from models_core.splits import EVERY_ROW, TEST, Part
from models_core.training.dataset import Dataset
from models_core.training.diagnostics import ChosenRows, RowSample

MIN_ROWS_FOR_SKEW = 20
MOST_WILD_ROWS = 50
MOST_WILD_SHARE = 0.05
ROWS_NAMED = 10
HEAVY_TAILS = 1.35
"""RMSE over MAE. It is 1.25 for normal errors, and wild rows take it past this."""
WILD_LOSS_SHARE = 1 / 3
WILD_GAP = 4
"""A wild row's error is this many times the largest of the other rows' errors."""
WILD_DISTANCE = 10
"""It is also this many times their root mean square."""
ROUNDING = 1e-9

MIN_SKEWED_ROWS = 50
SKEW_SAMPLE_ROWS = 5_000
SKEWED = 1.0
WIDENING = 1.5
"""The errors of the top quarter of predictions, over those of the bottom half."""
NEGATIVE_SHARE = 0.02


@dataclass(frozen=True)
class _WorstRows(Sums):
    """The rows with the largest losses, worst first, and the total loss of all the rows."""

    chosen: ChosenRows
    """One row more than may be wild, to measure the gap by."""
    total: float

    @classmethod
    def of(cls, evaluator: Evaluator, rows: Rows, *, is_gamma: bool) -> Self:
        means = evaluator.means(rows)
        by_name = row_losses(evaluator, rows.target, means)
        losses = by_name.get("deviance", by_name["squared"])
        if is_gamma:
            # A huge amount lifts the fit until the other rows' deviances hide its own. Its squared
            # Pearson residual still stands out.
            with np.errstate(over="ignore"):
                losses = (rows.target / means - 1) ** 2
        bare = replace(rows, table=rows.table.select([]))
        return cls(ChosenRows.worst(MOST_WILD_ROWS + 1, bare, losses), float(losses.sum()))

    @property
    def losses(self) -> Floats:
        return -self.chosen.keys

    def wild_count(self, rows: int) -> int:
        """How many of the worst rows stand far apart from all the rest, and rule the total."""
        for count in range(min(MOST_WILD_ROWS, int(MOST_WILD_SHARE * rows)), 0, -1):
            theirs, mildest = self.losses[:count].sum(), self.losses[count - 1]
            others_mean = (self.total - theirs) / (rows - count)
            bar = max(WILD_GAP**2 * self.losses[count], WILD_DISTANCE**2 * others_mean)
            if mildest > bar and theirs > WILD_LOSS_SHARE * self.total:
                return count
        return 0


def outlier_advice(
    data: Dataset, part: Part, evaluator: Evaluator, scores: MetricSet, sample: RowSample
) -> Iterator[Notice]:
    """Names the few rows whose errors dwarf all the others'. `scores` are those of the part."""
    if not isinstance(scores, RegressionScores):
        return
    rmse, baseline = scores.rmse or 0.0, (scores.baseline and scores.baseline.rmse) or 0.0
    if scores.rows < MIN_ROWS_FOR_SKEW or rmse <= max(
        HEAVY_TAILS * (scores.mae or 0), ROUNDING * baseline
    ):
        return
    # Where the target is nearly always one value, its rare events are the point of the model.
    if np.mean(sample.target == np.median(sample.target)) >= 1 - 2 * MOST_WILD_SHARE:
        return
    blocks = data.rows(part, evaluator.scorer.predictor.features)
    is_gamma = data.spec.algorithm == "gamma"
    worst = blocks.aggregate(partial(_WorstRows.of, evaluator, is_gamma=is_gamma), add)
    if not (count := worst.wild_count(scores.rows)):
        return
    rows = worst.chosen.rows
    assert rows.positions is not None
    numbers = sorted((rows.positions[:count] + 1).tolist())
    named = ", ".join(map(str, numbers[:ROWS_NAMED]))
    if count > ROWS_NAMED:
        named += f" and {count - ROWS_NAMED} more"
    if part == TEST and data.has_separate_test:
        named += " of the test dataset"
    message = (
        f"The target {quote(data.spec.target)} is far from what the other rows suggest in "
        f"{'row' if count == 1 else 'rows'} {named} (the worst holds {rows.target[0]:g}). That "
        f"makes {worst.losses[:count].sum() / worst.total:.0%} of the loss, and rules the "
        "metrics. Check every value in such rows, and correct or remove them. If one is a code "
        "for a blank, list it in `read.missing_values`."
    )
    yield Notice(code="target_outliers", message=message, columns=[data.spec.target], rows=numbers)


def skew_advice(data: Dataset, evaluator: Evaluator, sample: RowSample) -> Iterator[Notice]:
    """For least squares on a skewed target that is never negative, where the fit shows the strain.

    A skewed target alone is no fault, since a skewed feature may explain it in full.
    """
    spec = data.spec
    if evaluator.scorer.predictor.link != "identity":
        return
    if len(sample.target) < MIN_SKEWED_ROWS or sample.target.min() < 0:
        return
    if _skewness(sample.target) < SKEWED / 2:
        return
    names, describe = evaluator.scorer.predictor.features, partial(_predictions, evaluator)
    target, means = data.sample(EVERY_ROW, names, SKEW_SAMPLE_ROWS, describe).T
    # A target of two values is a class in all but name.
    if target.min() < 0 or len(np.unique(target)) <= 2 or not _is_skewed(target):
        return
    if symptom := _symptom(target, means):
        message = (
            f"The target {quote(spec.target)} is skewed and never negative, and {symptom}. Use "
            "the algorithm poisson for counts, gamma for amounts above 0, or tweedie for amounts "
            f"that may be 0: here, {_fitting_family(target)}. Their predictions stay positive, "
            "and their intervals grow with the prediction."
        )
        if not spec.transform.auto:
            message += " `transform.auto` also tries a log link, and curves."
        yield Notice(code="skewed_target", message=message, columns=[spec.target])


def _predictions(evaluator: Evaluator, rows: Rows) -> Floats:
    return np.column_stack([rows.target, evaluator.means(rows)])


def _symptom(target: Floats, means: Floats) -> str | None:
    errors = (target - means)[np.argsort(means, kind="stable")]
    if np.abs(errors).max() <= ROUNDING * target.max():
        return None
    top, bottom = np.abs(errors[-(len(errors) // 4) :]), np.abs(errors[: len(errors) // 2])
    # The allowance for chance is three standard errors of the log of this ratio.
    if top.mean() > max(WIDENING, np.exp(5.5 / np.sqrt(len(errors)))) * bottom.mean():
        return "the errors grow with the prediction"
    if _is_skewed(errors):
        return "so are the errors, which a few large values rule"
    negative = float(np.mean(means < -ROUNDING * target.max()))
    if negative > max(NEGATIVE_SHARE, 5 / len(means)):
        return f"{negative:.0%} of the predictions are negative"
    return None


def _fitting_family(target: Floats) -> str:
    """Whole numbers are taken for counts unless they are as large as prices are."""
    if not (target % 1).any() and (target.min() == 0 or np.median(target) < 50):
        return "poisson" if np.median(target[target > 0]) < 50 else "tweedie"
    return "gamma" if target.min() > 0 else "tweedie"


def _is_skewed(values: Floats) -> bool:
    """Whether the skewness is large, and also three standard errors above that of normal values."""
    return _skewness(values) > max(SKEWED, 3 * np.sqrt(6 / len(values)))


def _skewness(values: Floats) -> float:
    """The skewness with the furthest values drawn in, so that a few wild ones cannot make it."""
    ordered, drawn_in = np.sort(values), max(len(values) // 200, 1)
    centred = np.clip(values, ordered[drawn_in], ordered[-1 - drawn_in])
    centred -= centred.mean()
    centred /= np.abs(centred).max() or 1
    spread = float(centred.std())
    return float(np.mean(centred**3)) / spread**3 if spread else 0.0
