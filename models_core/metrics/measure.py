"""Measures a model on blocks of rows: one pass for the figures, and one for their uncertainty.

Row weights count in every figure. Class weights steer only the fit.
"""

import math
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from models_core.blocks import Blocks
from models_core.features.rows import Rows
from models_core.metrics.classification import ClassificationTally, ClassSampling
from models_core.metrics.evaluator import Evaluator, Measured
from models_core.metrics.regression import RegressionSampling, RegressionTally
from models_core.metrics.uncertainty import Variation, group_buckets
from models_core.records import ClassificationScores, MetricSet, Uncertainty

Tally = RegressionTally | ClassificationTally
Sampling = RegressionSampling | ClassSampling


def tally_of(evaluator: Evaluator, rows: Rows) -> Tally:
    """One block's sums. Those of several blocks add up."""
    if evaluator.scorer.predictor.task == "regression":
        return RegressionTally.of(evaluator, rows)
    return ClassificationTally.of(evaluator, rows)


def measure(evaluator: Evaluator, blocks: Blocks[Rows]) -> Measured:
    """The model's figures on these rows, beside its baseline's."""
    tally: Tally = blocks.aggregate(partial(tally_of, evaluator), add)
    return tally.measured(evaluator)


def measure_with_uncertainty(evaluator: Evaluator, blocks: Blocks[Rows]) -> Measured:
    """As `measure`, with a 95% confidence interval for each figure."""
    tally: Tally = blocks.aggregate(partial(tally_of, evaluator), add)
    measured = tally.measured(evaluator)
    return replace(measured, uncertainty=uncertainty(evaluator, blocks, tally, measured.scores))


def uncertainty(
    evaluator: Evaluator, blocks: Blocks[Rows], tally: Tally, scores: MetricSet
) -> Uncertainty:
    """An interval for each figure that is defined, and that the rows are enough to bound."""
    sampling: Sampling
    if isinstance(tally, RegressionTally):
        sampling = RegressionSampling(evaluator, tally)
    else:
        assert isinstance(scores, ClassificationScores)
        sampling = ClassSampling(evaluator, tally.confusion, scores, tally.ranking.placements())
    intervals = sampling.intervals(blocks.aggregate(partial(_variations, sampling), _add_by_name))
    return {
        name: list(intervals[name])
        for name, figure in scores
        if figure is not None and name in intervals and all(map(math.isfinite, intervals[name]))
    }


def _variations(sampling: Sampling, rows: Rows) -> dict[str, Variation]:
    if not len(rows.target):
        return {}
    buckets = group_buckets(rows)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        influences = sampling.influences(rows)
        return {name: Variation.of(influence, buckets) for name, influence in influences.items()}


def _add_by_name(first: dict[str, Variation], second: dict[str, Variation]) -> dict[str, Variation]:
    if not first or not second:
        return first or second
    return {name: variation + second[name] for name, variation in first.items()}
