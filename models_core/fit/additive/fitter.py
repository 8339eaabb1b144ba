"""Fits a given set of terms, and learns each one's penalty by its marginal likelihood.

The parameters u are the fitted components' coefficients over their prior standard deviations. The
objective is then loss / φ + ‖u‖² / 2, and its Hessian is the scaled Gram matrix plus the identity.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import linalg

from models_core.arrays import Floats, Mask, consecutive_slices
from models_core.blocks import Blocks
from models_core.errors import DataError
from models_core.fit.additive.levels import LevelTerm
from models_core.fit.additive.passes import EllpackBlock, EllpackLayout, FitTotals
from models_core.fit.additive.terms import (
    Located,
    Prior,
    PriorEvidence,
    Term,
    intercept_term,
    learn_priors,
)
from models_core.fit.base import unreachable_target
from models_core.fit.factors import damped_cholesky, invert
from models_core.fit.objective import FirstOrderObjective, Run
from models_core.fit.solvers import Preconditioner, lbfgs
from models_core.losses import Loss

LEAST_SIGNAL = 0.1
"""A component is fitted if its prior variance is at least this share of its estimate's."""
MOST_COMPONENTS = 2_000
"""For one score. The work grows with their cube, so more scores get fewer."""
UNPENALISED = 1e4
"""The prior variance of a term that has no penalty, in units of the scores' own variance."""
LEAST_DISPERSION = 1e-9
"""As a share of the target's variance. An exact fit would otherwise drive it to 0."""
FEWEST_EVENTS, EVENTS_PER_FREEDOM = 10, 5
SLIGHT_CURVATURE = 0.1
"""As a share of the mean curvature. See `EllpackLayout.totals`."""
MOST_SWEEPS = 6
LEVEL_SLACK = 0.1
"""The guide knows less of the levels, so their freedom counts for only this share in `slack`."""
LEAST_ROWS_A_SLOT = 10
LEAST_CURVATURE = 0.05
"""As a share of the mean, in a Gram matrix that is estimated. See `EllpackLayout.gram`."""


class Precision(NamedTuple):
    """When a fit at fixed priors ends."""

    steps: int
    tolerance: float
    """In units of log-likelihood."""
    slack: float
    """A large fit's tolerance for each degree of freedom. Chance alone costs 0.5 for each."""


ROUGH, FINAL = Precision(8, 0.2, 3e-2), Precision(60, 1e-3, 3e-3)


class Subspace:
    """The components of each term that are worth fitting."""

    def __init__(self, terms: Sequence[Term], is_fitted: Sequence[Mask]) -> None:
        self.terms, self.is_fitted = terms, is_fitted
        self.shapes = [term.shapes[:, own] for term, own in zip(terms, is_fitted, strict=True)]
        self.runs = consecutive_slices(own.sum() for own in is_fitted)
        """Each term's place among the parameters."""

    def gather(self, by_term: Sequence[Floats]) -> Floats:
        pairs = zip(by_term, self.is_fitted, strict=True)
        return np.concatenate([values[..., own] for values, own in pairs], axis=-1)

    def scatter(self, values: Floats) -> list[Floats]:
        """The inverse of `gather`, with 0 for the components that are not fitted."""
        by_term = [np.zeros((*values.shape[:-1], len(own))) for own in self.is_fitted]
        for whole, own, run in zip(by_term, self.is_fitted, self.runs, strict=True):
            whole[..., own] = values[..., run]
        return by_term


class Posterior(Preconditioner):
    """The objective at fixed priors, whose factored Hessian guides L-BFGS and gives the errors.

    The parameters are scores × (fitted components, then the levels of packed categories), which the
    solver sees as one flat vector. The Hessian that guides it leaves out what ties those two.
    """

    is_to_scale = True

    def __init__(
        self,
        blocks: Blocks[EllpackBlock],
        layout: EllpackLayout,
        subspace: Subspace,
        gram: Floats,
        origin: Floats,
        dispersion: float,
        levels: Sequence[LevelTerm] = (),
    ) -> None:
        """`origin` is each score's intercept where all the coefficients are 0."""
        self._blocks, self._layout, self._origin = blocks, layout, origin
        self.subspace, self.dispersion = subspace, dispersion
        variances = subspace.gather([term.variances(dispersion) for term in subspace.terms])
        self.deviations = np.sqrt(variances)
        self.factors = [self._factor(upper) for upper in gram]
        """For each score, the upper Cholesky factor of its Hessian."""
        self.levels = levels
        by_level = (np.full(term.size, np.sqrt(term.variance)) for term in levels)
        self._scales = np.concatenate([self.deviations, *by_level])
        """What turns a score's parameters into its coefficients, and then its levels' effects."""
        self._level_curvature = np.hstack([np.ones((len(gram), 0)), *(t.curvature for t in levels)])

    def _factor(self, upper: Floats) -> Floats:
        scales = self.deviations / np.sqrt(self.dispersion)
        hessian = upper * scales
        hessian *= scales[:, None]
        np.einsum("ii->i", hessian)[:] += 1
        factor, failure = linalg.lapack.dpotrf(hessian.T, lower=True, clean=True)
        if failure:
            return damped_cholesky(np.triu(hessian) + np.triu(hessian, 1).T)
        return np.asarray(factor.T)

    @cached_property
    def roots(self) -> list[Floats]:
        """For each score, the matrix R with RRᵀ the covariance of the parameters."""
        return [invert(factor) for factor in self.factors]

    @cached_property
    def freedom(self) -> Floats:
        """Of each fitted component: how far the data has pinned it down, summed over the scores."""
        variances = [np.einsum("ij,ij->i", root, root) for root in self.roots]
        freedom: Floats = np.clip(1 - np.array(variances), 0, 1).sum(axis=0)
        return freedom

    @property
    def objective(self) -> FirstOrderObjective:
        size = len(self.factors) * len(self._scales)
        return FirstOrderObjective(self, l1=np.zeros(size), l2=np.ones(size))

    def stored(self) -> Floats:
        """The parameters that the terms hold."""
        coefficients = self.subspace.gather([term.coefficients for term in self.subspace.terms])
        whole = np.hstack([coefficients, *(term.effects for term in self.levels)])
        return np.ravel(whole / self._scales)

    def store(self, theta: Floats) -> None:
        """Gives each term its coefficients and its degrees of freedom."""
        fitted, effects = self._parts(self.by_score(theta) * self._scales)
        for own in self.levels:
            own.effects, effects = effects[:, : own.size], effects[:, own.size :]
        by_term = self.subspace.scatter(fitted)
        for term, coefficients, run in zip(
            self.subspace.terms, by_term, self.subspace.runs, strict=True
        ):
            term.coefficients, term.freedom = coefficients, float(self.freedom[run].sum())

    def by_score(self, theta: Floats) -> Floats:
        return theta.reshape(len(self.factors), -1)

    def _parts(self, by_score: Floats) -> tuple[Floats, Floats]:
        """The components' columns, and the levels'."""
        return by_score[:, : len(self.deviations)], by_score[:, len(self.deviations) :]

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        """loss / φ, in one pass over the rows."""
        shapes = self.subspace.shapes
        coefficients, effects = self._parts(self.by_score(theta) * self._scales)
        runs = zip(shapes, self.subspace.runs, strict=True)
        values = np.hstack([*(coefficients[:, run] @ own.T for own, run in runs), effects])
        values[:, 0] += self._origin
        work = partial(self._layout.loss_and_gradient, values)
        loss, sums = self._blocks.aggregate(work, _add_both)
        *by_term, by_level = np.split(sums, self._layout.first_slots[1:], axis=1)
        with np.errstate(all="ignore"):
            gradient = np.hstack([*map(np.matmul, by_term, shapes), by_level])
            return loss / self.dispersion, (gradient * self._scales / self.dispersion).ravel()

    def solve(self, gradient: Floats) -> Floats:
        """Each score's part, times the inverse of its own Hessian."""
        by_component, by_level = self._parts(self.by_score(gradient))
        pairs = zip(self.factors, by_component, strict=True)
        solved = [linalg.cho_solve((r.T, True), row, check_finite=False) for r, row in pairs]
        return np.hstack([np.array(solved), by_level / self._level_curvature]).ravel()


def _add_both(first: tuple[float, Floats], second: tuple[float, Floats]) -> tuple[float, Floats]:
    return first[0] + second[0], first[1] + second[1]


class AdditiveFitter:
    """The state of a fit. Terms may be added or removed between calls, which start warm."""

    def __init__(
        self,
        loss: Loss,
        prior: Floats,
        rows: Blocks[Located],
        on_step: Callable[[float], None],
    ) -> None:
        """`prior` is the target's mean, or each class's share. `on_step` is told each cost."""
        self.loss, self._on_step = loss, on_step
        self.origin = loss.score(prior[-loss.score_count :])
        if not np.isfinite(self.origin).all():
            raise unreachable_target(prior[-1], loss.link)
        self.terms: list[Term] = []
        self.levels: list[LevelTerm] = []
        """The effects of packed categories, which are not among `terms`."""
        self.gram_rows: int | None = None
        """For very many rows: about how many of them a Gram matrix is estimated from."""
        self._has_fitted = False
        self.add(intercept_term(1.0))
        with self.on(rows):
            self.totals = self._totals(slight=0.0)
            self._update_totals()
        self._is_regression = not loss.is_of_classes
        self._variance = (
            self.totals.pearson / self.totals.credibility if self._is_regression else 1.0
        )
        if not np.isfinite(self._variance):
            raise DataError("overflow", "The target is too large to square. Rescale it.")
        self._variance = self._variance or 1.0
        self.unit = self._variance * self.totals.observations / self.totals.curvature[0]
        """About the variance that the scores would have, were the target all explained."""
        if not self._is_regression:
            self.unit = 1.0
        elif loss.link == "log":
            # Rare events have a huge relative variance, which no scores could explain.
            self.unit = min(self.unit, 1.0)
        self.terms.clear()
        self.add(intercept_term(UNPENALISED * self.unit))
        self.has_converged = False
        self.posterior: Posterior | None = None

    def add(self, term: Term) -> None:
        term.coefficients = np.zeros((self.loss.score_count, term.shapes.shape[1]))
        self.terms.append(term)

    @contextmanager
    def on(self, rows: Blocks[Located]) -> Iterator[None]:
        """Lays these rows out for the present terms, which must not change meanwhile."""
        self.layout = EllpackLayout(self.terms, self.loss, self.levels)
        with rows.derive(self.layout.entries).kept() as blocks:
            self.blocks: Blocks[EllpackBlock] = blocks
            yield

    @property
    def freedom(self) -> float:
        return sum(term.freedom for term in self.terms) + sum(own.freedom for own in self.levels)

    @property
    def dispersion(self) -> float:
        """Pearson's estimate; for classes, the weight that counts as one observation."""
        totals = self.totals
        if not self._is_regression:
            return totals.squared_weight / totals.weight
        left = max(totals.observations - self.freedom, 1.0)
        estimate = totals.pearson / totals.credibility * totals.observations / left
        least = LEAST_DISPERSION
        if self.loss.link == "log" and totals.events < totals.observations / 2:
            # Rare events alone hold the estimate up. Fitting them one by one would drive it to 0,
            # so it may fall below the constant model's only as far as they outnumber the freedom.
            needed = FEWEST_EVENTS + EVENTS_PER_FREEDOM * self.freedom
            least = max((needed / max(totals.events, needed)) ** 2, least)
        return max(estimate, least * self._variance)

    @property
    def gcv(self) -> float:
        """A regression's squared error on new rows, by generalised cross-validation."""
        left = max(1 - self.freedom / self.totals.observations, 1e-3)
        return self.totals.squared_error / self.totals.weight / left**2

    def values(self) -> Floats:
        """Scores × slots: every term's table, end to end."""
        tables = [term.coefficients @ term.shapes.T for term in self.terms]
        values = np.hstack([*tables, *(term.effects for term in self.levels)])
        values[:, 0] += self.origin
        return values

    def improve(self, updates: int, is_last: bool = False) -> None:
        """One Gram matrix, then so many fits with an update of the priors after each.

        With `is_last`, a precise fit at the final priors follows.
        """
        self._backfit()
        self._update_totals()
        subspace = self._subspace()
        gram = self._gram(subspace)
        for update in range(updates):
            if update:
                self._backfit()
            posterior, parameters = self._fit(subspace, gram, is_rough=True)
            learn_priors(
                list(_findings(posterior, parameters)), len(self.terms) / self.totals.observations
            )
        if is_last:
            if self.gram_rows:
                # The fit has come far from the sample's, and a stale Hessian would cost passes.
                self._update_totals()
                gram = self._gram(subspace)
            self.posterior, _ = self._fit(subspace, gram, is_rough=False)

    def _backfit(self) -> None:
        """Gives each packed category its variance and effects, with all else held.

        It waits for a first fit of the other terms. They then keep what they can explain of the
        levels, which is all that is known of an unseen one.
        """
        for _ in range(MOST_SWEEPS if self.levels and self._has_fitted else 0):
            if self._is_regression:
                self._update_totals()
            is_whole, dispersion = True, self.dispersion
            for at, term in enumerate(self.levels):
                work = partial(self.layout.level_derivatives, self.values(), at)
                gradient, information = self.blocks.aggregate(work, add) / dispersion
                is_whole &= term.backfit(gradient, information, self.loss)
            if is_whole:
                break
        if self.levels and self._is_regression:
            self._update_totals()

    def _gram(self, subspace: Subspace) -> Floats:
        layout, values, blocks = self.layout, self.values(), self.blocks
        least = 0.0
        if self.gram_rows:
            curvature = self.totals.curvature
            least = LEAST_CURVATURE * curvature[0] / self.totals.weight
            rows_a_slot = max(self.gram_rows / np.count_nonzero(curvature), LEAST_ROWS_A_SLOT)
            rates = rows_a_slot / np.where(curvature > 0, curvature, np.inf)
            drawn = blocks.aggregate(partial(layout.telling_rows, values, rates, least), add)
            blocks = Located.joined(drawn).in_blocks().derive(layout.entries)
        work = partial(layout.gram, values, subspace.shapes, least)
        return blocks.aggregate(work, add)

    def _fit(self, subspace: Subspace, gram: Floats, is_rough: bool) -> tuple[Posterior, Floats]:
        posterior = Posterior(
            self.blocks, self.layout, subspace, gram, self.origin, self.dispersion, self.levels
        )
        steps, tolerance, slack = ROUGH if is_rough else FINAL
        if self.levels or self.gram_rows:
            of_levels = sum(term.freedom for term in self.levels)
            tolerance = max(tolerance, slack * (self.freedom - (1 - LEVEL_SLACK) * of_levels))
        run, self._has_fitted = Run("lbfgs", steps, tolerance, None), True
        with np.errstate(all="ignore"):
            solution = lbfgs(posterior.objective, posterior.stored(), run, posterior)
        posterior.store(solution.theta)
        # The guide leaves out what ties the classes, so a fit may creep on by amounts of no matter.
        is_settled = run.costs[run.iterations // 2] - run.costs[-1] < slack * self.freedom
        self.has_converged = solution.convergence.reason != "max_iterations" or is_settled
        if self._is_regression:
            self._update_totals()
        self._on_step(run.costs[-1] * posterior.dispersion / self.totals.weight)
        return posterior, posterior.by_score(solution.theta)[:, : len(posterior.deviations)]

    def _update_totals(self) -> None:
        mean_curvature = self.totals.curvature[0] / self.totals.observations
        self.totals = self._totals(SLIGHT_CURVATURE * mean_curvature)

    def _totals(self, slight: float) -> FitTotals:
        work = partial(self.layout.totals, self.values(), slight)
        return self.blocks.aggregate(work, FitTotals.plus)

    def _subspace(self) -> Subspace:
        by_term = np.split(self.totals.curvature, self.layout.first_slots[1:-1])
        signals = [
            _signals(term, curvature, self.dispersion)
            for term, curvature in zip(self.terms, by_term, strict=True)
        ]
        ranked = np.sort(np.concatenate(signals))[::-1]
        most = int(MOST_COMPONENTS / self.loss.score_count ** (1 / 3))
        # Components that tie, as a cycle's sine and cosine do, must not be parted by rounding.
        least = max(LEAST_SIGNAL, 1.001 * ranked[most] if most < len(ranked) else 0.0)
        return Subspace(self.terms, [(own >= least) | np.isinf(own) for own in signals])


def _signals(term: Term, curvature: Floats, dispersion: float) -> Floats:
    """Each component's prior variance over its estimate's. Those that must be fitted are ∞."""
    signals: Floats = term.variances(dispersion) * (curvature @ term.shapes**2) / dispersion
    if not term.is_penalised:
        return np.full(len(signals), np.inf)
    # With its strongest component, a run that has shrunk away can still grow back.
    for run in term.prior_runs:
        own = signals[run]
        own[own >= 0.999 * own.max(initial=0)] *= np.inf if own.any() else 1
    signals[0] = np.inf
    return np.nan_to_num(signals, nan=0.0, posinf=np.inf)


def _findings(posterior: Posterior, parameters: Floats) -> Iterator[tuple[Prior, PriorEvidence]]:
    subspace = posterior.subspace
    squares = subspace.scatter((parameters**2).sum(axis=0))
    freedom = subspace.scatter(posterior.freedom)
    for at, term in enumerate(subspace.terms):
        for prior, run in zip(term.priors, term.prior_runs, strict=True):
            yield (
                prior,
                PriorEvidence(subspace.is_fitted[at][run], squares[at][run], freedom[at][run]),
            )
