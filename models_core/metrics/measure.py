"""Measures a model on blocks of rows: one pass for the figures, and one for their uncertainty.

Row weights count in every figure. Class weights steer only the fit.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np

from models_core.arrays import Ints
from models_core.blocks import Blocks
from models_core.features.rows import Rows
from models_core.metrics.classification import ClassificationTally, ClassSampling
from models_core.metrics.evaluator import Evaluator, Measured
from models_core.metrics.regression import RegressionSampling, RegressionTally
from models_core.metrics.uncertainty import Variation, group_buckets
from models_core.records import ClassificationScores, MetricSet, Uncertainty

Tally = RegressionTally | ClassificationTally
Sampling = RegressionSampling | ClassSampling
Key = TypeVar("Key", bound=Hashable)
Sum = TypeVar("Sum")


class Figures(NamedTuple):
    scores: MetricSet
    uncertainty: Uncertainty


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
    sampling = _sampling(evaluator, tally, scores)
    variations = blocks.aggregate(partial(_variations, sampling), partial(_add_by_key, add))
    return _intervals(sampling, variations, scores)


def measure_parts(
    evaluator: Evaluator,
    blocks: Blocks[Rows],
    split: Callable[[Rows], Iterable[tuple[Key, Rows]]],
) -> dict[Key, Figures]:
    """The figures of each part of the rows, in two passes. `split` gives a block's parts."""

    def tallies_of(rows: Rows) -> dict[Key, Tally]:
        return {key: tally_of(evaluator, own) for key, own in split(rows)}

    def variations_of(rows: Rows) -> dict[Key, dict[str, Variation]]:
        return {key: _variations(samplings[key], own) for key, own in split(rows)}

    add_by_key = partial(_add_by_key, add)
    tallies = blocks.aggregate(tallies_of, add_by_key)
    scores = {key: tally.measured(evaluator).scores for key, tally in tallies.items()}
    samplings = {key: _sampling(evaluator, tallies.pop(key), own) for key, own in scores.items()}
    variations = blocks.aggregate(variations_of, partial(_add_by_key, add_by_key))
    return {
        key: Figures(own, _intervals(samplings[key], variations[key], own))
        for key, own in scores.items()
    }


def split_by(codes: Ints, rows: Rows) -> Iterable[tuple[int, Rows]]:
    """Each code that occurs, with its rows."""
    order = np.argsort(codes, kind="stable")
    found, starts = np.unique(codes[order], return_index=True)
    return zip(found.tolist(), map(rows.take, np.split(order, starts[1:])), strict=False)


def _add_by_key(
    combine: Callable[[Sum, Sum], Sum], first: dict[Key, Sum], second: dict[Key, Sum]
) -> dict[Key, Sum]:
    both = {key: combine(first[key], second[key]) for key in first.keys() & second}
    return first | second | both


def _sampling(evaluator: Evaluator, tally: Tally, scores: MetricSet) -> Sampling:
    if isinstance(tally, RegressionTally):
        return RegressionSampling(evaluator, tally)
    assert isinstance(scores, ClassificationScores)
    return ClassSampling(evaluator, tally.confusion, scores, tally.ranking.placements())


def _intervals(
    sampling: Sampling, variations: dict[str, Variation], scores: MetricSet
) -> Uncertainty:
    intervals = sampling.intervals(variations)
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
