"""Leave-one-feature-out selection by cross-validation, each fit downdated from the one before.

With V the inverse of the current fit's Hessian, setting the terms g to zero moves the optimum of
the quadratic model from β to β − V[:, g] V[g, g]⁻¹ β[g]. For least squares that is exact, so a
round reads only the held-out rows. For another GLM it is a warm start, from which all of a round's
candidates take their Newton steps together, with the same V. Terms are standardised throughout.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.blocks import Blocks, add_each
from models_core.families import Glm
from models_core.features.rows import Rows
from models_core.features.terms import DesignBuilder, fitting_weight
from models_core.fit.base import FALLBACK
from models_core.fit.moments import moments
from models_core.losses import LEAST_PROBABILITY, Loss, Squared
from models_core.options import Options
from models_core.records import SelectionReport, SelectionStep
from models_core.splits import Part
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import SMALL_DESIGN_CELLS, class_weights, plain_problem
from models_core.training.progress import ProgressRange
from models_core.training.tune import (
    LossSums,
    fold_inputs,
    for_each,
    for_trials,
    held_out_losses,
)

MOST_TERMS = 500
WORST_CONDITION = 1e8
"""Past this, some terms all but repeat others, and only a full fit treats them rightly."""
MOST_STEPS = 40
TOLERANCE = 1e-5
"""A fit has converged once no coefficient moves by more. Its loss is then far closer still."""

ROUNDING = 1e-12
"""In an exact fit the losses are rounding noise, which is this small beside a real loss."""


@dataclass(frozen=True)
class _TermBlock:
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
class _TermScaler:
    builder: DesignBuilder
    means: Floats
    factors: Floats
    """1 over each term's standard deviation, or 0 for a constant term."""
    class_weights: Floats | None

    def __call__(self, rows: Rows) -> _TermBlock:
        count = len(rows.target)
        terms = np.ones((count, len(self.means) + 1))
        terms[:, 1:] = (self.builder.values(rows) - self.means) * self.factors
        weight = fitting_weight(rows, self.class_weights)
        offset = np.zeros(count) if rows.exposure is None else np.log(rows.exposure)
        return _TermBlock(terms, rows.target, np.ones(count) if weight is None else weight, offset)


@dataclass(frozen=True)
class _FoldObjective:
    """Half the deviance, block by block. It holds no `Blocks`, so it can go to a worker."""

    loss: Loss
    options: Options

    def hessian(self, fit: Floats, block: _TermBlock) -> Floats:
        curvature = self.loss.curvature(block.target, block.scores(fit))
        return (block.terms.T * (block.weight * curvature)) @ block.terms

    def gradients(self, fits: Floats, block: _TermBlock) -> Floats:
        """Fits × parameters. One fit at a time keeps the temporary arrays in the cache."""
        by_row = block.scores(fits)
        with np.errstate(over="ignore", invalid="ignore"):
            for scores in by_row:
                scores[:] = block.weight * self.loss.derivatives(block.target, scores).gradient
            return by_row @ block.terms

    def losses(self, fits: Floats, block: _TermBlock) -> list[LossSums]:
        """What `held_out_losses` would give for each fit."""
        rows, weight = len(block.target), block.weight
        with np.errstate(over="ignore", invalid="ignore"):
            by_fit = (self._row_losses(block.target, scores) for scores in block.scores(fits))
            return [
                LossSums(rows, float(weight.sum()), float(weight @ loss), float(weight @ loss**2))
                for loss in by_fit
            ]

    def _row_losses(self, target: Floats, scores: Floats) -> Floats:
        values = self.loss.value(target, scores)
        if self.loss.is_of_classes:
            return np.asarray(np.minimum(values, -np.log(LEAST_PROBABILITY)))
        return 2 * values


@dataclass
class DowndatedFold:
    """One fold's fit with the columns that are still kept."""

    objective: _FoldObjective
    training: Blocks[_TermBlock]
    held: Blocks[_TermBlock]
    parameters_of: dict[str, Mask]
    """For each column, the parameters whose terms involve it."""
    penalties: Floats
    """Each parameter's ridge penalty."""
    fit: Floats
    is_free: Mask
    """Which parameters are still fitted. The others are 0."""
    hessian: Floats
    """At `fit`, with the penalties."""

    def candidates(self, names: Sequence[str]) -> dict[str, tuple[Floats, LossSums]]:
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
        return isinstance(self.objective.loss, Squared)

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
    objective: _FoldObjective, training: Blocks[_TermBlock], fit: Floats, penalties: Floats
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
            yield _start(data, fold, _FoldObjective(family.loss(options), options), kept)


def _start(
    data: Dataset, fold: FittedInputs, objective: _FoldObjective, kept: ExitStack
) -> DowndatedFold | None:
    with plain_problem(data, fold) as problem:
        builder, design = problem.builder, problem.design
        if not 0 < design.terms <= MOST_TERMS or design.sparse_terms:
            return None
        whole, found = problem.solve(objective.options), moments(design)
    if not whole.convergence.converged:
        return None
    in_term_order = np.argsort(builder.order)
    means, scales = found.means[in_term_order], found.scales[in_term_order]
    varies = found.variances[in_term_order] > 0
    standardizer = _TermScaler(
        builder, means, np.where(varies, 1 / scales, 0), class_weights(data, fold)
    )

    def blocks_of(part: Part) -> Blocks[_TermBlock]:
        blocks = data.pieces(part, fold.names, design.terms).derive(standardizer)
        cells_in_all_folds = data.count(part) * design.terms * data.split.folds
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


def select(
    data: Dataset, fitted_inputs: FittedInputs, options: Options, progress: ProgressRange
) -> SelectionReport:
    """Drops the least useful column while the loss stays within one standard error of the best.

    Comparing with the best so far, not the latest, keeps small losses from adding up.
    """
    folds = fold_inputs(data, fitted_inputs, "selection")
    kept = fitted_inputs.feature_names
    starting, *rounds = progress.begin("selecting").divide([1, *range(len(kept), 0, -1)])
    options = _alike_for_all(data, folds, for_trials(data.spec.family, options))
    full = sum(for_each(data, partial(_refit_loss, data, options), folds, starting), LossSums())
    best, floor = full, 0.0
    effects: dict[str, float] = {}
    steps: list[SelectionStep] = []
    with ExitStack() as stack:
        searches = [
            _FoldSearch(
                data, options, fold, stack.enter_context(downdated_fold(data, fold, options))
            )
            for fold in folds
        ]
        while len(kept) > 1:
            by_fold = for_each(data, _FoldSearch.losses, searches, rounds[len(steps)])
            totals: list[LossSums] = reduce(add_each, by_fold)
            losses = dict(zip(kept, totals, strict=True))
            effects = effects or {name: loss.mean - full.mean for name, loss in losses.items()}
            floor = max(floor, *(ROUNDING * loss.mean for loss in losses.values()))
            least_missed = min(kept, key=lambda name: losses[name].mean)
            loss = losses[least_missed]
            if loss.mean > best.mean + best.standard_error + floor:
                break
            steps.append(SelectionStep(dropped=least_missed, score=loss.mean))
            kept = [name for name in kept if name != least_missed]
            best = loss if loss.mean < best.mean else best
            for search in searches:
                search.drop(least_missed)
    return SelectionReport(
        metric=data.spec.family.validation_loss,
        score=full.mean,
        effects=effects,
        steps=steps,
        dropped=[step.dropped for step in steps],
        kept=kept,
    )


def _alike_for_all(data: Dataset, folds: list[FittedInputs], options: Options) -> Options:
    """Gives every choice of columns the fallback penalty, if all of them separate some fold.

    Otherwise a choice would be judged by whether it happens to be penalised. If all the columns
    separate no fold, neither do fewer.
    """
    family = data.spec.family
    can_fall_back = "l2" in family.options and family.link != "identity"
    if not can_fall_back or options.l2 is not None or options.l1 or options.firth:
        return options
    if any(_falls_back(data, options, fold) for fold in folds):
        return options.model_copy(update={"l2": FALLBACK.l2})
    return options


def _falls_back(data: Dataset, options: Options, fold: FittedInputs) -> bool:
    with plain_problem(data, fold) as problem:
        return problem.solve(options).penalty is not None


@dataclass
class _FoldSearch:
    """One fold's side of the search. It refits whatever cannot be downdated."""

    data: Dataset
    options: Options
    fold: FittedInputs
    downdated: DowndatedFold | None
    _candidates: dict[str, tuple[Floats, LossSums]] = field(default_factory=dict)

    def losses(self) -> list[LossSums]:
        """The held-out loss without each of the columns that are still kept."""
        names = self.fold.feature_names
        self._candidates = self.downdated.candidates(names) if self.downdated else {}
        losses = {name: loss for name, (_, loss) in self._candidates.items()}
        for name in names:
            if name not in losses:
                losses[name] = _refit_loss(self.data, self.options, self._without(name))
        return [losses[name] for name in names]

    def drop(self, name: str) -> None:
        self.fold = self._without(name)
        if self.downdated and name in self._candidates:
            fit, _ = self._candidates[name]
            self.downdated.drop(name, fit)
        else:
            self.downdated = None

    def _without(self, name: str) -> FittedInputs:
        return self.fold.keeping([other for other in self.fold.names if other != name])


def _refit_loss(data: Dataset, options: Options, fold: FittedInputs) -> LossSums:
    with plain_problem(data, fold) as problem:
        predictor = problem.predictor(problem.solve(options))
    return held_out_losses(data, fold, [predictor])[0]
