"""Cross-validation: each fold's loss under a fit that never saw it."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Self, TypeVar

import numpy as np

from models_core.arrays import Floats
from models_core.families import Family
from models_core.features.builder import fitting_weight
from models_core.features.rows import Rows
from models_core.metrics.evaluator import Evaluator, log_losses
from models_core.pipeline.learning.problem import class_weights
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.pipeline.progress import ProgressRange
from models_core.records.options import Options
from models_core.schema.predictor import Predictor
from models_core.schema.spec import Spec
from models_core.scoring.scorer import Scorer

T = TypeVar("T")
R = TypeVar("R")

TRIAL_PASSES = 50
"""A perceptron's averaged weights have settled enough by then to rank columns."""


@dataclass(frozen=True)
class Loss:
    """Weighted sums of the rows' losses and of their squares.

    A row's loss is its deviance in regression, its log loss where there are probabilities, and
    otherwise 1 for a mistake.
    """

    rows: int = 0
    weight: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.weight + other.weight,
            self.total + other.total,
            self.squares + other.squares,
        )

    @property
    def mean(self) -> float:
        # A wild extrapolation may overflow, and must still rank last and be reported.
        return min(self.total / self.weight, sys.float_info.max)

    @property
    def standard_error(self) -> float:
        variance = self.squares / self.weight - self.mean * self.mean
        return math.sqrt(variance / self.rows) if 0 < variance < math.inf else 0.0


def for_trials(family: Family, options: Options) -> Options:
    """The options of the many fits that are only compared.

    Every solver seeks the same minimum, so the fastest serves. A given learning rate could also
    diverge under a trial penalty that is never chosen.
    """
    if family.is_sequential:
        return options.model_copy(update={"max_iterations": options.max_iterations or TRIAL_PASSES})
    controls = ("solver", "learning_rate", "max_iterations", "tolerance", "initial")
    return options.model_copy(update=dict.fromkeys(controls))


def fold_inputs(data: Dataset, fitted_inputs: FittedInputs, option: str) -> list[FittedInputs]:
    """What each fold's fit may know. `option` is blamed if the rows are too few."""
    parts = data.split.without_each_fold(fitted_inputs.part, option)
    folds = data.blocks.side_by_side([partial(data.fit_inputs, part) for part in parts])
    return [fold.keeping(fitted_inputs.names) for fold in folds]


def for_each(
    data: Dataset, work: Callable[[T], R], items: Sequence[T], progress: ProgressRange
) -> list[R]:
    """Runs independent fits side by side, and reports their progress."""

    def run(at: int) -> R:
        result = work(items[at])
        progress.reach((at + 1) / len(items))
        return result

    return data.blocks.side_by_side([partial(run, at) for at in range(len(items))])


def held_out_losses(
    data: Dataset, fold: FittedInputs, predictors: Sequence[Predictor]
) -> list[Loss]:
    """The loss of each predictor that was fitted without the fold, in one pass over it."""
    evaluators = [
        Evaluator(Scorer(predictor), fold.prior, data.is_complete) for predictor in predictors
    ]
    work = partial(_losses, data.spec, evaluators, class_weights(data, fold))
    return data.rows(fold.part.complement(), fold.names).aggregate(work, add_each)


def add_each(first: list[Loss], second: list[Loss]) -> list[Loss]:
    return list(map(add, first, second))


def _losses(
    spec: Spec, evaluators: Sequence[Evaluator], weights: Floats | None, rows: Rows
) -> list[Loss]:
    rows = replace(rows, weight=fitting_weight(rows, weights))
    with np.errstate(over="ignore"):
        return [
            Loss(len(loss), rows.total_weight, rows.total(loss), rows.total(loss * loss))
            for loss in (_row_losses(spec, evaluator, rows) for evaluator in evaluators)
        ]


def _row_losses(spec: Spec, evaluator: Evaluator, rows: Rows) -> Floats:
    scorer, scores = evaluator.scorer, evaluator.scores(rows)
    if scorer.predictor.task == "regression":
        return spec.family.row_loss(rows.target, scorer.means(scores), spec.options)
    if scorer.predictor.has_probabilities:
        return log_losses(scorer.probabilities(scores), rows.target)
    mistakes: Floats = (scorer.class_indices(scores) != rows.target).astype(np.float64)
    return mistakes
