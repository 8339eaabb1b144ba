"""Gives a perceptron's scores a scale, and by Platt's method probabilities."""

import math
from functools import partial
from operator import add

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import LocalBlocks
from models_core.families import family_of
from models_core.features.rows import Rows
from models_core.fit.base import Request
from models_core.fit.design import Design, DesignBlock
from models_core.metrics.evaluator import Evaluator
from models_core.options import Options
from models_core.predictor import Calibration, Predictor
from models_core.scoring.scorer import Scorer
from models_core.splits import Part
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import prepare
from models_core.training.progress import ProgressRange
from models_core.training.tune import fold_inputs, for_each

SAMPLE_CELLS = 200_000
"""Two numbers for each score are well estimated from far fewer."""
MIN_ROWS_FOR_FOLDS = 20
"""In fewer, a fold's perceptron is so unlike the whole that its scores may point the wrong way."""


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
    if data.split.count(fitted_inputs.part) < MIN_ROWS_FOR_FOLDS:
        scored = _sample(data, fitted_inputs, fitted_inputs.part, predictor)
    else:
        folds = fold_inputs(data, fitted_inputs, "options.calibrate")
        work = partial(_out_of_fold, data)
        scored = np.concatenate(for_each(data, work, folds, progress.begin("calibrating")))
    target, weight, scores = scored[:, 0], scored[:, 1], scored[:, 2:].T
    is_binary = len(scores) == 1
    classes = [1] if is_binary else range(len(scores))
    lines = [_platt(row, target == at, weight) for at, row in zip(classes, scores, strict=True)]
    calibration = Calibration(
        slopes=[slope / predictor.margin_scale for slope, _ in lines],
        offsets=[offset for _, offset in lines],
    )
    threshold = data.spec.options.chosen_threshold if is_binary else None
    return predictor.model_copy(
        update={"link": "logistic", "calibration": calibration, "threshold": threshold}
    )


def _out_of_fold(data: Dataset, fold: FittedInputs) -> Floats:
    with prepare(data, fold) as problem:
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


def _platt(scores: Floats, is_own: Floats, weight: Floats) -> tuple[float, float]:
    """The slope and offset of a logistic fit, to targets drawn in from 0 and 1 to keep it finite.

    A target t is a row of each class, weighted t and 1 − t.
    """
    count, own = len(scores), int(is_own.sum())
    target = np.where(is_own, (own + 1) / (own + 2), 1 / (count - own + 2))
    block = DesignBlock(
        dense=np.tile(scores, 2)[:, None],
        indicators=np.empty((2 * count, 0), dtype=np.int32),
        target=np.repeat([1.0, 0.0], count),
        weight=np.concatenate([weight * target, weight * (1 - target)]),
        rows=np.arange(2 * count),
    )
    design = Design(LocalBlocks([lambda: block]), 1, 0, classes=2, standardize=True)
    line = family_of("logistic").fit(design, Request(Options(l2=0.0)))
    return float(line.coefficients[0, 0]), float(line.intercepts[0])
