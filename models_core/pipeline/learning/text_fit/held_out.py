"""Scores held-out rows, and calibrates those scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, special

from models_core.arrays import Floats, Ints, Mask
from models_core.data.splits import EVERY_ROW, Part, no_folds
from models_core.features.rows import Rows
from models_core.links import LINKS, LinkName
from models_core.pipeline.learning.text_fit import loops
from models_core.pipeline.learning.text_fit.solver import Solution, SparseProblem
from models_core.pipeline.opening.dataset import Dataset

ENOUGH_ROWS = 1_500
"""Folds are added until they hold out this many rows, so a large table needs only one."""
MOST_ROWS = 20_000
MOST_CELLS = 1_000_000
LARGEST_LOG_SLOPE = 5.0
LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Scored:
    scores: Floats
    """Rows × scores."""
    target: Floats
    weight: Floats

    @classmethod
    def of(cls, problem: SparseProblem, solution: Solution) -> Self:
        pieces = []
        for shard in problem.shards:
            rows = problem.rows_of(shard)
            scores = loops.score_rows(
                shard.starts, shard.terms, shard.values, rows, solution.weights
            )
            pieces.append(cls(scores + solution.offsets, shard.target[rows], shard.weight[rows]))
        return cls.joined(pieces)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([piece.scores for piece in pieces]),
            np.concatenate([piece.target for piece in pieces]),
            np.concatenate([piece.weight for piece in pieces]),
        )

    @property
    def root_mean_square(self) -> float:
        """It is 1 where every score is 0, so that it can be divided by."""
        return (
            math.sqrt(np.average(np.square(self.scores).mean(axis=1), weights=self.weight)) or 1.0
        )

    def squared_error(self) -> float:
        return float(self.weight @ np.square(self.scores[:, 0] - self.target))


@dataclass(frozen=True)
class Fold:
    training: SparseProblem
    held_out: SparseProblem
    relevance: Floats
    """From the fold's training rows alone, since it depends on the target."""

    def with_at_most(self, rows: int) -> Self:
        """The fold itself if it has no more training rows than this, or else with a sample."""
        training = self.training.sampled(rows)
        if training is self.training:
            return self
        return replace(self, training=training, relevance=training.relevance())


def choose_folds(data: Dataset, part: Part, problem: SparseProblem, option: str) -> list[Fold]:
    """As few of the part's folds as will do. `option` is blamed if the rows are too few."""
    folds, rows, own = [], 0, _serials(data, part)
    # Where the folds follow time, the last has the most rows to learn from.
    for without in reversed(data.split.without_each_fold(part, option)):
        # In a trial the part is itself without a fold, and so lacks some folds' rows.
        held_out = np.intersect1d(_serials(data, without.complement()), own, assume_unique=True)
        if not len(held_out):
            continue
        training = replace(problem, is_used=_mask(data, _serials(data, without)))
        folds.append(Fold(training, on_sample(data, problem, held_out), training.relevance()))
        rows += len(held_out)
        if rows >= ENOUGH_ROWS:
            break
    if not folds:
        raise no_folds(option, "these rows are too few")
    return folds


def on_sample(data: Dataset, problem: SparseProblem, serials: Ints) -> SparseProblem:
    """The problem on so few of these rows that their scores are small."""
    size = min(MOST_ROWS, MOST_CELLS // problem.design.scores)
    return replace(problem, is_used=_mask(data, serials)).sampled(size)


def _serials(data: Dataset, part: Part) -> Ints:
    return np.concatenate(list(data.rows(part, []).map(_serials_of)))


def _serials_of(rows: Rows) -> Ints:
    return rows.serials


def _mask(data: Dataset, serials: Ints) -> Mask:
    mask = np.zeros(data.split.count(EVERY_ROW), dtype=np.bool_)
    mask[serials] = True
    return mask


@dataclass(frozen=True)
class Rescaling:
    """Probabilities come from slope × scores + offsets."""

    slope: float
    offsets: Floats
    loss: float
    """The held-out rows' total log loss after the rescaling."""


def rescale(held_out: Scored, link: LinkName, baseline: Floats) -> Rescaling:
    """Temperature scaling, with one more number that keeps the classes' shares right.

    Under softmax that number multiplies `baseline`, the log shares. Otherwise it is Platt's offset.
    Both have a standard normal prior, so that a few rows change little.
    """
    scores, weight = held_out.scores, held_out.weight
    rows, actual = np.arange(len(scores)), held_out.target.astype(np.intp)
    direction = baseline if link == "softmax" else np.ones(len(baseline))
    departures = scores - baseline

    def objective(point: Floats) -> tuple[float, Floats]:
        slope, shift = math.exp(point[0]), point[1]
        rescaled = baseline + slope * departures + shift * direction
        errors = LINKS[link].inverse(rescaled)
        loss = -float(weight @ np.log(np.maximum(errors[rows, actual], LEAST_PROBABILITY)))
        errors[rows, actual] -= 1
        if scores.shape[1] == 1:
            errors = errors[:, 1:]
        elif link == "logistic":
            errors *= special.expit(-rescaled)
        by_slope = slope * weight @ np.einsum("ik,ik->i", errors, departures)
        gradient = np.array([by_slope, weight @ errors @ direction])
        return loss + float(point @ point) / 2, gradient + point

    bounds = [(-LARGEST_LOG_SLOPE, LARGEST_LOG_SLOPE), (None, None)]
    best = optimize.minimize(
        objective, np.zeros(2), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6
    )
    slope = math.exp(best.x[0])
    return Rescaling(slope, (1 - slope) * baseline + best.x[1] * direction, float(best.fun))
