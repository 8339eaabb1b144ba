"""The fits that selection compares, each found from the fit that has one column more.

With V the inverse of the current fit's Hessian, setting the terms g to zero moves the optimum of
the quadratic model from β to β − V[:, g] V[g, g]⁻¹ β[g]. For least squares that is exact, so a
round reads only the held-out rows. For another GLM it is a warm start, from which all of a round's
candidates take their Newton steps together, with the same V. Terms are standardised throughout.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.data.blocks import Blocks
from models_core.data.splits import Part
from models_core.families import Glm
from models_core.features.builder import DesignBuilder, fitting_weight
from models_core.features.rows import Rows
from models_core.matrix.moments import moments
from models_core.metrics.evaluator import LEAST_PROBABILITY
from models_core.pipeline.learning.cross_validation import Loss, add_each
from models_core.pipeline.learning.problem import SMALL_DESIGN_CELLS, class_weights, prepare
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.records.options import Options

MOST_TERMS = 500
WORST_CONDITION = 1e8
"""Past this, some terms all but repeat others, and only a full fit treats them rightly."""
MOST_STEPS = 40
TOLERANCE = 1e-5
"""A fit has converged once no coefficient moves by more. Its loss is then far closer still."""


@dataclass(frozen=True)
class _Block:
    terms: Floats
    """Rows × parameters: ones for the intercept, and then the standardised terms."""
    target: Floats
    weight: Floats
    offset: Floats
    """The logarithm of the exposure, or zeros."""

    @property
    def nbytes(self) -> int:
        return self.terms.nbytes + 3 * self.target.nbytes

    def scores(self, fits: Floats) -> Floats:
        """Fits × rows, from fits × parameters."""
        return fits @ self.terms.T + self.offset


@dataclass(frozen=True)
class _Standardizer:
    builder: DesignBuilder
    means: Floats
    factors: Floats
    """1 over each term's standard deviation, or 0 for a constant term."""
    class_weights: Floats | None

    def __call__(self, rows: Rows) -> _Block:
        count = len(rows.target)
        terms = np.ones((count, len(self.means) + 1))
        terms[:, 1:] = (self.builder.values(rows) - self.means) * self.factors
        weight = fitting_weight(rows, self.class_weights)
        offset = np.zeros(count) if rows.exposure is None else np.log(rows.exposure)
        return _Block(terms, rows.target, np.ones(count) if weight is None else weight, offset)


@dataclass(frozen=True)
class _Objective:
    """Half the deviance, block by block. It holds no `Blocks`, so it can go to a worker."""

    family: Glm
    options: Options

    def hessian(self, fit: Floats, block: _Block) -> Floats:
        curvature = self.family.curvature(block.target, block.scores(fit), self.options)
        return (block.terms.T * (block.weight * curvature)) @ block.terms

    def gradients(self, fits: Floats, block: _Block) -> Floats:
        """Fits × parameters. One fit at a time keeps the temporary arrays in the cache."""
        by_row = block.scores(fits)
        with np.errstate(over="ignore", invalid="ignore"):
            for scores in by_row:
                found = self.family.derivatives(block.target, scores, self.options)
                scores[:] = block.weight * found.gradient
            return by_row @ block.terms

    def losses(self, fits: Floats, block: _Block) -> list[Loss]:
        """What `held_out_losses` would give for each fit."""
        rows, weight = len(block.target), block.weight
        with np.errstate(over="ignore", invalid="ignore"):
            by_fit = (self._row_losses(block.target, scores) for scores in block.scores(fits))
            return [
                Loss(rows, float(weight.sum()), float(weight @ loss), float(weight @ loss**2))
                for loss in by_fit
            ]

    def _row_losses(self, target: Floats, scores: Floats) -> Floats:
        if self.family.task == "regression":
            return self.family.row_loss(target, self.family.mean(scores), self.options)
        log_loss = np.logaddexp(0, np.where(target > 0, -scores, scores))
        return np.asarray(np.minimum(log_loss, -np.log(LEAST_PROBABILITY)))


@dataclass
class DowndatedFold:
    """One fold's fit with the columns that are still kept."""

    objective: _Objective
    training: Blocks[_Block]
    held: Blocks[_Block]
    parameters_of: dict[str, Mask]
    """For each column, the parameters whose terms involve it."""
    penalties: Floats
    """Each parameter's ridge penalty."""
    fit: Floats
    is_free: Mask
    """Which parameters are still fitted. The others are 0."""
    hessian: Floats
    """At `fit`, with the penalties."""

    def candidates(self, names: Sequence[str]) -> dict[str, tuple[Floats, Loss]]:
        """The fit and held-out loss without each of these columns, but for any that failed."""
        free = np.flatnonzero(self.is_free)
        inverse = np.zeros_like(self.hessian)
        inverse[np.ix_(free, free)] = np.linalg.inv(self.hessian[np.ix_(free, free)])
        removals = [_Removal(inverse, self.parameters_of[name] & self.is_free) for name in names]
        fits = np.array([removal(self.fit) for removal in removals])
        is_solved = np.full(len(names), True)
        if not self._is_quadratic:
            is_solved = self._converge(fits, inverse, removals)
        losses = self.held.aggregate(partial(self.objective.losses, fits), add_each)
        return {
            name: (fits[at], losses[at])
            for at, name in enumerate(names)
            if is_solved[at] and np.isfinite(losses[at].squares)
        }

    def drop(self, name: str, fit: Floats) -> None:
        """Moves on to the candidate that lacks this column."""
        self.fit, self.is_free = fit, self.is_free & ~self.parameters_of[name]
        if not self._is_quadratic:
            self.hessian = _hessian(self.objective, self.training, fit, self.penalties)

    @property
    def _is_quadratic(self) -> bool:
        return self.objective.family.validation_loss == "mse"

    def _converge(self, fits: Floats, inverse: Floats, removals: Sequence["_Removal"]) -> Mask:
        """Improves the fits in place, and tells which converged. Each step is one pass for all.

        V is not quite a candidate's own inverse Hessian, so each step's length is corrected by how
        the last one changed the gradient (Barzilai and Borwein's rule).
        """
        is_solved = np.full(len(fits), False)
        lengths = np.ones(len(fits))
        last: dict[int, tuple[Floats, Floats]] = {}
        active = list(range(len(fits)))
        for _ in range(MOST_STEPS):
            gradients = self.training.aggregate(
                partial(self.objective.gradients, fits[active]), add
            )
            gradients += self.penalties * fits[active]
            unfinished = []
            for at, gradient in zip(active, gradients, strict=True):
                if not np.isfinite(gradient).all():
                    continue
                if at in last:
                    last_direction, last_slope = last[at]
                    fall = 1 - (last_direction @ gradient) / last_slope
                    lengths[at] /= min(max(fall, 0.25), 4.0)
                direction = removals[at](inverse @ gradient)
                fits[at] -= lengths[at] * direction
                last[at] = direction, direction @ gradient
                is_solved[at] = np.abs(direction).max() <= TOLERANCE
                if not is_solved[at]:
                    unfinished.append(at)
            active = unfinished
            if not active:
                break
        return is_solved


class _Removal:
    """Projects a vector of parameters, in the Hessian's metric, onto those that lack some terms."""

    def __init__(self, inverse: Floats, is_removed: Mask) -> None:
        self._removed = np.flatnonzero(is_removed)
        rows = inverse[self._removed]
        self._shifts = np.linalg.solve(rows[:, self._removed], rows)

    def __call__(self, parameters: Floats) -> Floats:
        projected: Floats = parameters - parameters[self._removed] @ self._shifts
        projected[self._removed] = 0
        return projected


def _hessian(
    objective: _Objective, training: Blocks[_Block], fit: Floats, penalties: Floats
) -> Floats:
    of_loss: Floats = training.aggregate(partial(objective.hessian, fit), add)
    return of_loss + np.diag(penalties)


@contextmanager
def downdated_fold(
    data: Dataset, fold: FittedInputs, options: Options
) -> Iterator[DowndatedFold | None]:
    """The fold's fit with every column, or None where only refitting gives the right answers."""
    family, transform = data.spec.family, data.spec.transform
    is_plain_ridge = options.intercept and not (options.l1 or options.firth)
    has_one_score = len(data.classes or []) <= 2
    is_projected = transform.pca or transform.kernel
    if not isinstance(family, Glm) or is_projected or not (is_plain_ridge and has_one_score):
        yield None
    else:
        with ExitStack() as kept:
            yield _start(data, fold, _Objective(family, options), kept)


def _start(
    data: Dataset, fold: FittedInputs, objective: _Objective, kept: ExitStack
) -> DowndatedFold | None:
    with prepare(data, fold) as problem:
        builder, design = problem.builder, problem.design
        if not 0 < design.terms <= MOST_TERMS or design.sparse_terms:
            return None
        whole, found = problem.solve(objective.options), moments(design)
    if not whole.convergence.converged:
        return None
    in_term_order = np.argsort(builder.order)
    means, scales = found.means[in_term_order], found.scales[in_term_order]
    varies = found.variances[in_term_order] > 0
    standardizer = _Standardizer(
        builder, means, np.where(varies, 1 / scales, 0), class_weights(data, fold)
    )

    def blocks_of(part: Part) -> Blocks[_Block]:
        blocks = data.pieces(part, fold.names, design.terms).derive(standardizer)
        cells_in_all_folds = data.split.count(part) * design.terms * data.split.folds
        is_small = cells_in_all_folds <= SMALL_DESIGN_CELLS
        return kept.enter_context(blocks.kept()) if is_small else blocks

    slopes = whole.coefficients[0, in_term_order]
    fit = np.append(whole.intercepts[0] + slopes @ means, slopes * scales)
    l2 = float(objective.options.l2 or 0)
    penalties = np.append(0, np.full(len(scales), l2) if design.standardize else l2 / scales**2)
    training, is_free = blocks_of(fold.part), np.append(True, varies)
    hessian = _hessian(objective, training, fit, penalties)
    if not _is_well_conditioned(hessian[np.ix_(is_free, is_free)]):
        return None
    owners = [set(builder.encoder.owners[term].tolist()) for term in builder.terms]
    parameters_of = {
        name: np.array([False, *(at in own for own in owners)])
        for at, name in enumerate(fold.names)
    }
    held = blocks_of(fold.part.complement())
    return DowndatedFold(objective, training, held, parameters_of, penalties, fit, is_free, hessian)


def _is_well_conditioned(hessian: Floats) -> bool:
    if not np.isfinite(hessian).all():
        return False
    eigenvalues = np.linalg.eigvalsh(hessian)
    return bool(eigenvalues[0] * WORST_CONDITION > eigenvalues[-1])
