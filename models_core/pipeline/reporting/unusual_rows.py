"""Finds the rows that a plot should show, and that a random sample would miss."""

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.data.blocks import draws
from models_core.data.splits import EVERY_ROW
from models_core.features.encoding import Encoder
from models_core.features.rows import Rows
from models_core.metrics.evaluator import Evaluator
from models_core.pipeline.opening.dataset import Dataset
from models_core.pipeline.reporting.diagnostics import Sample, describe_rows
from models_core.records.results import UnusualRows

LARGEST_ERRORS = 20
ROWS_A_CLASS = 100
"""The plots show so many rows of each class, unless there are many classes."""


@dataclass(frozen=True)
class _Chosen:
    """The `count` rows of each group that have the lowest keys."""

    count: int
    groups: Ints
    keys: Floats
    described: Floats
    scores: Floats

    @classmethod
    def of(cls, evaluator: Evaluator, count: int, rows: Rows, groups: Ints, keys: Floats) -> Self:
        kept = _lowest(count, groups, keys)
        rows = rows.take(kept)
        described = describe_rows(evaluator.scorer.encoder, rows)
        return cls(count, groups[kept], keys[kept], described, evaluator.scores(rows))

    def __add__(self, other: Self) -> Self:
        groups = np.concatenate([self.groups, other.groups])
        keys = np.concatenate([self.keys, other.keys])
        kept = _lowest(self.count, groups, keys)
        described = np.vstack([self.described, other.described])[kept]
        scores = np.vstack([self.scores, other.scores])[kept]
        return type(self)(self.count, groups[kept], keys[kept], described, scores)


def _lowest(count: int, groups: Ints, keys: Floats) -> Ints:
    order = np.lexsort((keys, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < count]


def unusual_rows(data: Dataset, evaluator: Evaluator, sample: Sample) -> UnusualRows | None:
    """A regression's largest errors, or further rows of the classes that the sample has few of."""
    if len(sample.target) == data.split.count(EVERY_ROW):
        return None
    if data.classes:
        count = min(ROWS_A_CLASS, len(sample.target) // (2 * len(data.classes)))
        is_rare = np.bincount(sample.target.astype(np.intp), minlength=len(data.classes)) < count
        if not is_rare.any():
            return None
        choose = partial(_of_rare_classes, evaluator, count, is_rare, data.spec.seed)
    else:
        choose = partial(_with_largest_errors, evaluator)
    names = evaluator.scorer.predictor.features
    chosen = data.rows(EVERY_ROW, names).aggregate(choose, add)
    return _beyond(sample, chosen, evaluator.scorer.encoder, names)


def _of_rare_classes(
    evaluator: Evaluator, count: int, is_rare: Mask, seed: int, rows: Rows
) -> _Chosen:
    rows = rows.take(np.flatnonzero(is_rare[rows.target.astype(np.intp)]))
    # The sample has the rows with the lowest draws, so these carry on where it stopped.
    keys = draws(rows.serials, seed).astype(np.float64)
    return _Chosen.of(evaluator, count, rows, rows.target.astype(np.intp), keys)


def _with_largest_errors(evaluator: Evaluator, rows: Rows) -> _Chosen:
    errors = np.abs(rows.target - evaluator.means(rows))
    # Sorting only the worst rows keeps this pass as cheap as scoring.
    bar = 0.0
    if len(errors) > LARGEST_ERRORS:
        bar = np.partition(errors, -LARGEST_ERRORS)[-LARGEST_ERRORS]
    worst = np.flatnonzero(errors >= bar)
    groups = np.zeros(len(worst), np.intp)
    return _Chosen.of(evaluator, LARGEST_ERRORS, rows.take(worst), groups, -errors[worst])


def _beyond(
    sample: Sample, chosen: _Chosen, encoder: Encoder, names: list[str]
) -> UnusualRows | None:
    """The chosen rows that the sample does not have already."""
    is_new = ~np.isin(Sample.of(encoder, chosen.described).serials, sample.serials)
    if not is_new.any():
        return None
    new = Sample.of(encoder, chosen.described[is_new])
    scores = chosen.scores[is_new].tolist()
    return UnusualRows(cells=new.by_name(names), target=new.target.tolist(), scores=scores)
