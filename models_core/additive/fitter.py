"""Fits a given set of terms, and learns each one's penalty by its marginal likelihood."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import add

import numpy as np

from models_core.additive.likelihood import Likelihood
from models_core.additive.passes import Lanes, Layout, Totals
from models_core.additive.posterior import Posterior, Subspace
from models_core.additive.priors import Evidence, Prior, learn_priors
from models_core.additive.terms import Term, intercept_term
from models_core.additive.variables import Located
from models_core.arrays import Floats
from models_core.data.blocks import Blocks
from models_core.errors import DataError

LEAST_SIGNAL = 0.1
"""A component is fitted if its prior variance is at least this share of its estimate's."""
MOST_COMPONENTS = 2_000
"""For one score. The work grows with their cube, so more scores get fewer."""
UNPENALISED = 1e4
"""The prior variance of a term that has no penalty, in units of the scores' own variance."""
LEAST_DISPERSION = 1e-9
"""As a share of the target's variance. An exact fit would otherwise drive it to 0."""
ROUGH_STEPS, FINAL_STEPS = 8, 60
ROUGH_TOLERANCE, FINAL_TOLERANCE = 0.2, 1e-3
"""In units of log-likelihood."""


class Fitter:
    """The state of a fit. Terms may be added or removed between calls, which start warm."""

    def __init__(
        self,
        likelihood: Likelihood,
        prior: Floats,
        rows: Blocks[Located],
        on_step: Callable[[float], None],
    ) -> None:
        """`prior` is the target's mean, or each class's share. `on_step` is told each cost."""
        self.likelihood, self._on_step = likelihood, on_step
        self.origin = likelihood.constant_scores(prior)
        self.terms: list[Term] = []
        self.add(intercept_term(1.0))
        with self.on(rows):
            self.totals = self._totals()
        self._is_regression = likelihood.family.task == "regression"
        self._variance = self.totals.pearson / self.totals.rows if self._is_regression else 1.0
        if not np.isfinite(self._variance):
            raise DataError("overflow", "The target is too large to square. Rescale it.")
        self._variance = self._variance or 1.0
        self.unit = self._variance * self.totals.rows / self.totals.curvature[0]
        """About the variance that the scores would have, were the target all explained."""
        if not self._is_regression:
            self.unit = 1.0
        self.terms.clear()
        self.add(intercept_term(UNPENALISED * self.unit))
        self.has_converged = False
        self.posterior: Posterior | None = None

    def add(self, term: Term) -> None:
        term.coefficients = np.zeros((self.likelihood.scores, term.shapes.shape[1]))
        self.terms.append(term)

    @contextmanager
    def on(self, rows: Blocks[Located]) -> Iterator[None]:
        """Lays these rows out for the present terms, which must not change meanwhile."""
        self.layout = Layout(self.terms, self.likelihood)
        with rows.derive(self.layout.lanes).kept() as blocks:
            self.blocks: Blocks[Lanes] = blocks
            yield

    @property
    def freedom(self) -> float:
        return sum(term.freedom for term in self.terms)

    @property
    def dispersion(self) -> float:
        """Pearson's estimate; for classes, the weight that counts as one row."""
        totals = self.totals
        if not self._is_regression:
            return totals.squared_weight / totals.weight
        estimate = totals.pearson / max(totals.rows - self.freedom, 1.0)
        return max(estimate, LEAST_DISPERSION * self._variance)

    @property
    def gcv(self) -> float:
        """A regression's squared error on new rows, by generalised cross-validation."""
        left = max(1 - self.freedom / self.totals.rows, 1e-3)
        return self.totals.squared_error / self.totals.weight / left**2

    def values(self) -> Floats:
        """Scores × slots: every term's table, end to end."""
        values = np.hstack([term.coefficients @ term.shapes.T for term in self.terms])
        values[:, 0] += self.origin
        return values

    def improve(self, updates: int, is_last: bool = False) -> None:
        """One Gram matrix, then so many fits with an update of the priors after each.

        With `is_last`, a precise fit at the final priors follows.
        """
        self.totals = self._totals()
        subspace = self._subspace()
        work = partial(self.layout.gram, self.values(), subspace.shapes)
        gram = self.blocks.aggregate(work, add)
        for _ in range(updates):
            posterior, parameters = self._fit(subspace, gram, ROUGH_STEPS, ROUGH_TOLERANCE)
            learn_priors(list(_findings(posterior, parameters)), len(self.terms) / self.totals.rows)
        if is_last:
            self.posterior, _ = self._fit(subspace, gram, FINAL_STEPS, FINAL_TOLERANCE)

    def _fit(
        self, subspace: Subspace, gram: Floats, steps: int, tolerance: float
    ) -> tuple[Posterior, Floats]:
        posterior = Posterior(
            self.blocks, self.layout, subspace, gram, self.origin, self.dispersion
        )
        point, self.has_converged = posterior.minimum(steps, tolerance)
        posterior.store(point.parameters)
        if self._is_regression:
            self.totals = self._totals()
        self._on_step(point.cost * posterior.dispersion / self.totals.weight)
        return posterior, point.parameters

    def _totals(self) -> Totals:
        return self.blocks.aggregate(partial(self.layout.totals, self.values()), Totals.plus)

    def _subspace(self) -> Subspace:
        by_term = np.split(self.totals.curvature, self.layout.first_slots[1:-1])
        signals = [
            _signals(term, curvature, self.dispersion)
            for term, curvature in zip(self.terms, by_term, strict=True)
        ]
        ranked = np.sort(np.concatenate(signals))[::-1]
        most = int(MOST_COMPONENTS / self.likelihood.scores ** (1 / 3))
        # Components that tie, as a cycle's sine and cosine do, must not be parted by rounding.
        least = max(LEAST_SIGNAL, 1.001 * ranked[most] if most < len(ranked) else 0.0)
        return Subspace(self.terms, [(own >= least) | np.isinf(own) for own in signals])


def _signals(term: Term, curvature: Floats, dispersion: float) -> Floats:
    """Each component's prior variance over its estimate's. Those that must be fitted are ∞."""
    signals: Floats = term.variances(dispersion) * (curvature @ term.shapes**2) / dispersion
    if not term.is_penalised:
        return np.full(len(signals), np.inf)
    # With its strongest component, a run that has shrunk away can still grow back.
    for run in _runs(term.priors):
        own = signals[run]
        own[own >= 0.999 * own.max(initial=0)] *= np.inf if own.any() else 1
    signals[0] = np.inf
    return np.nan_to_num(signals, nan=0.0, posinf=np.inf)


def _runs(priors: Sequence[Prior]) -> list[slice]:
    ends = np.cumsum([prior.count for prior in priors]).tolist()
    return list(map(slice, [0, *ends], ends))


def _findings(posterior: Posterior, parameters: Floats) -> Iterator[tuple[Prior, Evidence]]:
    subspace = posterior.subspace
    squares = subspace.scatter((parameters**2).sum(axis=0))
    freedom = subspace.scatter(posterior.freedom)
    for at, term in enumerate(subspace.terms):
        for prior, run in zip(term.priors, _runs(term.priors), strict=True):
            yield prior, Evidence(subspace.is_fitted[at][run], squares[at][run], freedom[at][run])
