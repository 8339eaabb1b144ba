"""Cross-validation, and the choice of an `"auto"` penalty by it."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Sums, add_each
from models_core.families import Family, Glm
from models_core.features.rows import Rows
from models_core.features.terms import fitting_weight
from models_core.fit.moments import moments
from models_core.losses import log_losses
from models_core.metrics.evaluator import Evaluator
from models_core.options import Options
from models_core.predictor import Predictor
from models_core.scoring.scorer import Scorer
from models_core.spec import Spec
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import PlainProblem, class_weights, plain_problem
from models_core.training.progress import ProgressRange

T = TypeVar("T")
R = TypeVar("R")

TRIAL_PASSES = 50
"""A perceptron's averaged weights have settled enough by then to rank columns."""

GRID_POINTS = 20
WEAKEST_L1 = 1e-4
"""As a share of the strength that zeroes every term."""


@dataclass(frozen=True)
class LossSums(Sums):
    """Weighted sums of the rows' losses and of their squares.

    A row's loss is its deviance in regression, its log loss where there are probabilities, and
    otherwise 1 for a mistake.
    """

    rows: int = 0
    weight: float = 0.0
    total: float = 0.0
    squares: float = 0.0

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
) -> list[LossSums]:
    """The loss of each predictor that was fitted without the fold, in one pass over it."""
    evaluators = [
        Evaluator(Scorer(predictor), fold.prior, data.is_complete) for predictor in predictors
    ]
    work = partial(_losses, data.spec, evaluators, class_weights(data, fold))
    return data.rows(fold.part.complement(), fold.names).aggregate(work, add_each)


def _losses(
    spec: Spec, evaluators: Sequence[Evaluator], weights: Floats | None, rows: Rows
) -> list[LossSums]:
    rows = replace(rows, weight=fitting_weight(rows, weights))
    with np.errstate(over="ignore"):
        return [
            LossSums(len(loss), rows.total_weight, rows.total(loss), rows.total(loss * loss))
            for loss in (_row_losses(spec, evaluator, rows) for evaluator in evaluators)
        ]


def _row_losses(spec: Spec, evaluator: Evaluator, rows: Rows) -> Floats:
    scorer, scores = evaluator.scorer, evaluator.scores(rows)
    if scorer.predictor.task == "regression":
        return spec.family.loss(spec.options).deviance(rows.target, scorer.means(scores))
    if scorer.predictor.has_probabilities:
        return log_losses(scorer.probabilities(scores), rows.target)
    mistakes: Floats = (scorer.class_indices(scores) != rows.target).astype(np.float64)
    return mistakes


def tune(data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange) -> Options:
    """The options with numbers for "auto". Given both, `l1` is chosen first, without `l2`."""
    options = data.spec.options
    wanted = [name for name in ("l1", "l2") if getattr(options, name) == "auto"]
    if not wanted:
        return options
    options = options.model_copy(update=dict.fromkeys(wanted, 0.0))
    folds = fold_inputs(data, fitted_inputs, f"options.{wanted[0]}")
    for name, stretch in zip(wanted, progress.divide([1] * len(wanted)), strict=True):
        grid = [
            options.model_copy(update={name: strength})
            for strength in _strengths(data, fitted_inputs, options, name)
        ]
        paths = for_each(data, partial(_path, data, grid), folds, stretch.begin("tuning"))
        options = grid[int(np.argmin([loss.mean for loss in reduce(add_each, paths)]))]
    return options


def _strengths(
    data: Dataset, fitted_inputs: FittedInputs, options: Options, name: str
) -> list[float]:
    """The grid, from strongest to weakest, so that a tie goes to the simpler model."""
    with plain_problem(data, fitted_inputs) as problem:
        if name == "l1":
            strongest = data.spec.family.largest_l1(problem.design, options) or 1.0
            weakest = WEAKEST_L1 * strongest
        else:
            strongest, weakest = _l2_range(problem)
    # Rounded, so that the last bits of a sum over blocks cannot show.
    return [float(f"{value:.4g}") for value in np.geomspace(strongest, weakest, GRID_POINTS)]


def _l2_range(problem: PlainProblem) -> tuple[float, float]:
    """A term is halved when `l2` is about the loss's curvature along it, summed over the rows.

    So the grid runs from ten times that of all the rows, down to a thousandth of one row's.
    """
    design, data, fitted_inputs = problem.design, problem.data, problem.fitted_inputs
    found = moments(design)
    variances = found.variances[found.variances > 0]
    if design.standardize or not len(variances):
        variances = np.ones(1)
    curvature = found.weight * _row_curvature(data.spec, fitted_inputs)
    of_one_row = 1e-3 * curvature / data.count(fitted_inputs.part)
    return 10 * curvature * variances.max(), of_one_row * float(np.median(variances))


def _row_curvature(spec: Spec, fitted_inputs: FittedInputs) -> float:
    """A typical row's weight in the fit, which under the log link depends on the target's units."""
    mean = fitted_inputs.prior * fitted_inputs.mean_exposure
    family = spec.family
    if not isinstance(family, Glm) or family.link != "log" or not mean[0] > 0:
        return 1.0
    return float(family.loss(spec.options).derivatives(mean, np.log(mean)).weight[0])


def _path(data: Dataset, grid: list[Options], fold: FittedInputs) -> list[LossSums]:
    """One fold's loss at each strength. Each fit starts from the one before."""
    predictors, fitted = [], None
    with plain_problem(data, fold) as problem:
        for options in grid:
            fitted = problem.solve(for_trials(data.spec.family, options), start=fitted)
            predictors.append(problem.predictor(fitted))
    return held_out_losses(data, fold, predictors)
