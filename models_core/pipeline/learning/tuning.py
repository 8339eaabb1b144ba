"""Chooses an `"auto"` penalty: the strength on a grid with the least cross-validated loss."""

from functools import partial, reduce

import numpy as np

from models_core.families.base import Glm
from models_core.matrix.moments import moments
from models_core.pipeline.learning.cross_validation import (
    Loss,
    add_each,
    fold_inputs,
    for_each,
    for_trials,
    held_out_losses,
)
from models_core.pipeline.learning.problem import Problem, prepare
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.pipeline.progress import ProgressRange
from models_core.records.options import Options
from models_core.schema.spec import Spec

GRID_POINTS = 20
WEAKEST_L1 = 1e-4
"""As a share of the strength that zeroes every term."""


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
    with prepare(data, fitted_inputs) as problem:
        if name == "l1":
            strongest = data.spec.family.largest_l1(problem.design, options) or 1.0
            weakest = WEAKEST_L1 * strongest
        else:
            strongest, weakest = _l2_range(problem)
    # Rounded, so that the last bits of a sum over blocks cannot show.
    return [float(f"{value:.4g}") for value in np.geomspace(strongest, weakest, GRID_POINTS)]


def _l2_range(problem: Problem) -> tuple[float, float]:
    """A term is halved when `l2` is about the loss's curvature along it, summed over the rows.

    So the grid runs from ten times that of all the rows, down to a thousandth of one row's.
    """
    design, data, fitted_inputs = problem.design, problem.data, problem.fitted_inputs
    found = moments(design)
    variances = found.variances[found.variances > 0]
    if design.standardize or not len(variances):
        variances = np.ones(1)
    curvature = found.weight * _row_curvature(data.spec, fitted_inputs)
    of_one_row = 1e-3 * curvature / data.split.count(fitted_inputs.part)
    return 10 * curvature * variances.max(), of_one_row * float(np.median(variances))


def _row_curvature(spec: Spec, fitted_inputs: FittedInputs) -> float:
    """A typical row's weight in the fit, which under the log link depends on the target's units."""
    mean = fitted_inputs.prior * fitted_inputs.mean_exposure
    family = spec.family
    if not isinstance(family, Glm) or family.link != "log" or not mean[0] > 0:
        return 1.0
    return float(family.derivatives(mean, np.log(mean), spec.options).weight[0])


def _path(data: Dataset, grid: list[Options], fold: FittedInputs) -> list[Loss]:
    """One fold's loss at each strength. Each fit starts from the one before."""
    predictors, fitted = [], None
    with prepare(data, fold) as problem:
        for options in grid:
            fitted = problem.solve(for_trials(data.spec.family, options), start=fitted)
            predictors.append(problem.predictor(fitted))
    return held_out_losses(data, fold, predictors)
