"""Turns held-out scores into probabilities that can be believed, for a perceptron or for text.

`rescale` is the one calibrator. The rest gives it a plain perceptron's out-of-fold scores.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.features.rows import Rows
from models_core.fit.objective import FirstOrderObjective, Run
from models_core.fit.solvers import lbfgs
from models_core.links import LinkName
from models_core.losses import Binomial, Multinomial
from models_core.metrics.evaluator import Evaluator
from models_core.predictor import Calibration, Predictor
from models_core.scoring.scorer import Scorer
from models_core.splits import Part
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import plain_problem
from models_core.training.progress import ProgressRange
from models_core.training.tune import fold_inputs, for_each

SAMPLE_CELLS = 200_000
"""Two numbers for each score are well estimated from far fewer."""
MIN_ROWS_FOR_FOLDS = 20
"""In fewer, a fold's perceptron is so unlike the whole that its scores may point the wrong way."""
MOST_STEPS, TOLERANCE = 100, 1e-6
LEAST_TRUST = 0.25


@dataclass(frozen=True)
class LabelledScores:
    """Some rows' scores beside their targets and weights."""

    scores: Floats
    """Rows × scores."""
    target: Floats
    weight: Floats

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


@dataclass(frozen=True)
class Rescaling:
    """Probabilities come from slope × scores + offsets."""

    slope: float
    offsets: Floats
    loss: float
    """The held-out rows' total log loss after the rescaling."""


def rescale(held_out: LabelledScores, link: LinkName, baseline: Floats) -> Rescaling:
    """Fits baseline + eᵃ (score − baseline) + b × direction to the classes, by their log loss.

    With one score that is Platt's method (1999). With more it is temperature scaling (Guo et al.
    2017), where under softmax the direction is the baseline, which keeps the classes' shares right.
    a and b have standard normal priors, so a few rows change little and no order is reversed.
    """
    direction = baseline if link == "softmax" else np.ones(len(baseline))
    loss = _RescaledLoss(held_out, link, baseline, direction)
    weight = float(held_out.weight.sum())
    objective = FirstOrderObjective(loss, l1=np.zeros(2), l2=np.ones(2), curvature=weight + 1)
    run = Run("lbfgs", MOST_STEPS, TOLERANCE, None)
    with np.errstate(all="ignore"):
        log_slope, shift = lbfgs(objective, np.zeros(2), run).theta
    slope = math.exp(log_slope)
    return Rescaling(slope, (1 - slope) * baseline + shift * direction, run.costs[-1])


def discounted(
    rescaling: Rescaling, held_out: LabelledScores, link: LinkName, baseline: Floats
) -> Rescaling:
    """Shrinks the scores towards the baseline by as much of their skill as luck would give.

    The factor is James and Stein's 1 − 1/z². A gain in total log loss is z²/2 on independent rows,
    but about z² across folds, where each two rows vouch for each other twice.
    """
    constant = _RescaledLoss(held_out, link, baseline, baseline)
    gain = constant.value_and_gradient(np.array([-np.inf, 0]))[0] - rescaling.loss
    trust = max(1 - 1 / max(gain, 1), LEAST_TRUST)
    offsets = baseline + trust * (rescaling.offsets - baseline)
    return Rescaling(trust * rescaling.slope, offsets, rescaling.loss)


class _RescaledLoss:
    """The total log loss as a function of `rescale`'s a and b."""

    def __init__(
        self, rows: LabelledScores, link: LinkName, baseline: Floats, direction: Floats
    ) -> None:
        self._target, self._weight, self._link = rows.target, rows.weight, link
        self._baseline, self._direction = baseline[:, None], direction[:, None]
        self._departures = np.subtract(rows.scores.T, self._baseline, order="C")

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        stretched = np.exp(theta[0]) * self._departures
        values, gradient = self._by_row(self._baseline + stretched + theta[1] * self._direction)
        by_row = np.array([(gradient * by).sum(axis=0) for by in (stretched, self._direction)])
        return float(values.ravel() @ self._weight), by_row @ self._weight

    def _by_row(self, scores: Floats) -> tuple[Floats, Floats]:
        if len(scores) == 1:
            return Binomial().value_and_gradient(self._target, scores)
        joint = Multinomial(len(scores))
        if self._link == "softmax":
            return joint.value_and_gradient(self._target, scores)
        # One against the rest is normalised, which is the softmax of each class's log probability.
        surprises, slopes = Binomial().value_and_gradient(np.ones(1), scores)
        values, gradient = joint.value_and_gradient(self._target, -surprises)
        return values, -slopes * gradient


def with_margin_scale(
    data: Dataset, fitted_inputs: FittedInputs, predictor: Predictor
) -> Predictor:
    """Records the root mean square of the training scores, as their own scale is arbitrary."""
    evaluator = Evaluator(Scorer(predictor), fitted_inputs.prior, data.is_complete)
    squares = data.rows(fitted_inputs.part, fitted_inputs.names).aggregate(
        partial(_sum_of_squares, evaluator), add
    )
    scale = math.sqrt(squares / fitted_inputs.weight)
    return predictor.model_copy(update={"margin_scale": scale if 0 < scale < math.inf else 1.0})


def _sum_of_squares(evaluator: Evaluator, rows: Rows) -> float:
    with np.errstate(over="ignore"):
        return rows.total((evaluator.scores(rows) ** 2).mean(axis=1))


def calibrated(
    data: Dataset, fitted_inputs: FittedInputs, predictor: Predictor, progress: ProgressRange
) -> Predictor:
    """Adds probabilities, by a logistic fit of each class to its out-of-fold scores."""
    if data.count(fitted_inputs.part) < MIN_ROWS_FOR_FOLDS:
        scored = _sample(data, fitted_inputs, fitted_inputs.part, predictor)
    else:
        folds = fold_inputs(data, fitted_inputs, "options.calibrate")
        work = partial(_out_of_fold, data)
        scored = np.concatenate(for_each(data, work, folds, progress.begin("calibrating")))
    target, weight, scores = scored[:, 0], scored[:, 1] / scored[:, 1].mean(), scored[:, 2:].T
    is_binary = len(scores) == 1
    classes = [1] if is_binary else range(len(scores))
    # Each class's perceptron has a scale of its own.
    lines = [
        rescale(LabelledScores(row[:, None], 1.0 * (target == at), weight), "logistic", np.zeros(1))
        for at, row in zip(classes, scores, strict=True)
    ]
    calibration = Calibration(
        slopes=[line.slope / predictor.margin_scale for line in lines],
        offsets=[line.offsets.item() for line in lines],
    )
    threshold = data.spec.options.chosen_threshold if is_binary else None
    return predictor.model_copy(
        update={"link": "logistic", "calibration": calibration, "threshold": threshold}
    )


def _out_of_fold(data: Dataset, fold: FittedInputs) -> Floats:
    with plain_problem(data, fold) as problem:
        predictor = problem.predictor(problem.solve(data.spec.options))
    return _sample(data, fold, fold.part.complement(), with_margin_scale(data, fold, predictor))


def _sample(data: Dataset, fitted_inputs: FittedInputs, part: Part, predictor: Predictor) -> Floats:
    evaluator = Evaluator(Scorer(predictor), fitted_inputs.prior, data.is_complete)
    size = SAMPLE_CELLS // (len(predictor.intercepts) * data.split.folds)
    return data.sample(part, fitted_inputs.names, size, partial(_scored, evaluator))


def _scored(evaluator: Evaluator, rows: Rows) -> Floats:
    """Rows × (target, weight, scores). Each fold's scores are put on one scale."""
    weight = np.ones(len(rows.target)) if rows.weight is None else rows.weight
    scores = evaluator.scores(rows) / evaluator.scorer.predictor.margin_scale
    return np.column_stack([rows.target, weight, scores])
