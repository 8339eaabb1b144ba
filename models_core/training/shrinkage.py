"""Shrinks the parts of an additive fit that do not hold on rows of other times or other groups.

The marginal likelihood counts each row as new evidence. Where neighbouring rows err together, a
season then learns last year's weather, and a curve learns to tell the groups apart.

The fitted components are put in *bands*, the plainest first. With H = RᵀR the objective's Hessian
in that order and u the fit, R⁻¹(w ∘ Ru) is the fit with a weight w on each band. Weights of 1 and
then 0 give the model that stops at that band, so other weights blend such models. They are found by
regressing held-out rows on what each band adds to a fit without them, as in Breiman's non-negative
garrote. Such a fit needs only the other rows' Gram matrix, and is one Newton step from u.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from models_core.arrays import Floats, Ints
from models_core.fit.additive.fitter import AdditiveFitter, Posterior, Subspace
from models_core.fit.additive.passes import EllpackBlock
from models_core.fit.additive.terms import Located, Term, components_of
from models_core.fit.factors import damped_cholesky

Folds = dict[int, tuple[int, ...]]

QUARTERS, RUNS = 4, 48
"""The rows are cut into quarters, and those into runs, whose errors are taken to be independent."""
TIME_FOLDS: Folds = {2: (0, 1), 3: (0, 1, 2), 1: (2, 3), 0: (1, 2, 3)}
"""For each quarter, those that predict it. The first two are predicted backwards, or else what
happened only in the last would never be put to the test."""
GROUP_FOLDS: Folds = {0: (1, 2, 3), 1: (0, 2, 3), 2: (0, 1, 3), 3: (0, 1, 2)}

BROAD, MIDDLING = 4, 24
"""How many of a season's components make up its first two harmonics, and its first twelve."""
MOST_TERMS = 24
"""So many terms have weights of their own. The smaller ones share one in each band."""
DOUBT = 0.35
"""The prior standard deviation of the weight that a band's terms share. Their own have half."""
UNPROVEN = 0.7
"""The weight of a season's finest detail, where the rows say nothing of it."""
REWEIGHINGS = 3
MOST_REFITTED, LEAST_FREEDOM = 1_000, 0.1
"""Only the components with the most freedom are fitted again, as the work grows with their cube.
The others are held meanwhile, and then take their band's weight."""


class Band(IntEnum):
    PLAIN = auto()
    CURVE = auto()
    CYCLE = auto()
    SLOW_TREND = auto()
    BROAD_SEASON = auto()
    FAST_TREND = auto()
    MIDDLING_SEASON = auto()
    PAIR = auto()
    BROAD_SEASON_PAIR = auto()
    TREND_PAIR = auto()
    FINE_SEASON = auto()
    FINE_SEASON_PAIR = auto()


KEPT = (Band.PLAIN, Band.SLOW_TREND, Band.FAST_TREND, Band.TREND_PAIR)
"""A trend is the record of the past. `trend.py` judges how much of it lasts."""
FINE = (Band.FINE_SEASON, Band.FINE_SEASON_PAIR)


@dataclass(frozen=True)
class Quartering:
    """The rows of the sample in runs of time, or in sets of whole groups."""

    runs: Ints
    folds: Folds
    trust: float
    """A band's prior weight. A few groups bear out many a shape by chance, so theirs is 0."""

    @classmethod
    def by_time(cls, times: Floats) -> "Quartering":
        """A row with no time counts among the earliest."""
        times = np.nan_to_num(times, nan=-np.inf)
        ordered = np.sort(times)
        middles = ordered.searchsorted(times) + ordered.searchsorted(times, side="right")
        return cls(middles * RUNS // (2 * len(times)), TIME_FOLDS, 1.0)

    @classmethod
    def by_group(cls, groups: Ints) -> "Quartering":
        distinct, places = np.unique(groups, return_inverse=True)
        return cls(places * RUNS // len(distinct), GROUP_FOLDS, 0.0)


def shrink(
    fitter: AdditiveFitter,
    rows: Located,
    quarterings: Sequence[Quartering],
    trend: int | None,
    stated: Collection[int],
) -> dict[Term, float]:
    """Shrinks the finished fit in place, and gives the share of its freedom that each term keeps.

    `trend` is the variable that is the time, and `stated` those whose curves must stay as they are.
    With several quarterings, a band gets the least of its weights.
    """
    assert fitter.posterior
    bands = _Bands(fitter, fitter.posterior, trend, stated)
    if not len(bands.judged):
        return {}
    weights = np.ones(len(bands.kinds))
    for quartering in quarterings:
        runs = quartering.runs
        places = (np.flatnonzero(runs * QUARTERS // RUNS == at) for at in range(QUARTERS))
        quarters = {
            at: bands.quarter(rows.take(own), runs[own])
            for at, own in enumerate(places)
            if len(own)
        }
        sums = np.zeros((RUNS, len(bands.judged) + 1, len(bands.judged) + 1))
        for held, others in quartering.folds.items():
            if held in quarters and (known := [quarters[at] for at in others if at in quarters]):
                sums += bands.cross_products(known, quarters[held])
        found = _garrote(sums, bands.kinds[bands.judged], quartering.trust, len(runs))
        weights[bands.judged] = np.minimum(weights[bands.judged], found)
    return bands.apply(weights, [*quarters.values()])


class _Quarter(NamedTuple):
    """Some rows, and their part of the normal equations in the bands' order, for each score."""

    block: EllpackBlock
    runs: Ints
    gram: Floats
    moments: Floats


class _Bands:
    """A fit's parameters in the order of their bands. A band may be split among its terms."""

    def __init__(
        self,
        fitter: AdditiveFitter,
        posterior: Posterior,
        trend: int | None,
        stated: Collection[int],
    ) -> None:
        self.fitter, self.posterior, self.values = fitter, posterior, fitter.values()
        fitted, terms = posterior.subspace, posterior.subspace.terms
        kinds = fitted.gather([_bands_of(term, trend, stated) for term in terms])
        self.coefficients = fitted.gather([term.coefficients for term in terms])
        owners = np.repeat(np.arange(len(terms)), [own.sum() for own in fitted.is_fitted])
        is_judged = ~np.isin(kinds, KEPT)
        sizes = (self.coefficients**2).sum(axis=0) * np.hstack([s.var(0) for s in fitted.shapes])
        # The largest come first, or a false one would stand in for part of a true one.
        by_size = np.argsort(-np.bincount(owners, sizes * is_judged), kind="stable")
        owners = np.argsort(by_size)[owners].clip(max=MOST_TERMS) * is_judged
        keys, self.labels = np.unique([kinds, owners], axis=1, return_inverse=True)
        self.kinds: Floats = keys[0]
        self.judged = np.flatnonzero(~np.isin(self.kinds, KEPT))

        scores = fitter.loss.score_count
        most = int(MOST_REFITTED / scores ** (1 / 3))
        least = np.sort(posterior.freedom)[-most - 1] if most < len(kinds) else 0.0
        is_refitted = posterior.freedom > max(least, LEAST_FREEDOM * scores)
        # A line may have left all to its curve, and must be free to take it back.
        is_refitted[[run.start for run in fitted.runs]] = True
        self.subspace = Subspace(
            terms, [own > 0 for own in fitted.scatter(is_refitted.astype(float))]
        )
        self.order = np.argsort(self.labels[is_refitted], kind="stable")
        self.places = np.flatnonzero(is_refitted)[self.order]
        """Of the refitted components, in the bands' order, among all the fitted ones."""
        self.deviations = posterior.deviations[self.places]
        self.parameters = self.coefficients[:, self.places] / self.deviations

    def quarter(self, rows: Located, runs: Ints) -> _Quarter:
        layout, shapes, order = self.fitter.layout, self.subspace.shapes, self.order
        block = layout.entries(rows)
        scales = self.deviations / np.sqrt(self.posterior.dispersion)
        gram = layout.gram(self.values, shapes, 0.0, block)
        for own in gram:
            upper = np.triu(own)
            own[:] = (upper + np.triu(upper, 1).T).take(order, 0).take(order, 1)
            own *= scales
            own *= scales[:, None]
        by_term = np.split(
            layout.loss_and_gradient(self.values, block)[1], layout.first_slots[1:], 1
        )
        gradient = np.hstack([*map(np.matmul, by_term, shapes)])[:, order]
        gradient *= scales / np.sqrt(self.posterior.dispersion)
        return _Quarter(block, runs, gram, (gram @ self.parameters[..., None])[..., 0] - gradient)

    def cross_products(self, known: Sequence[_Quarter], held: _Quarter) -> Floats:
        """For each run of `held`, Σ weight × xxᵀ. x is what each judged band adds, and the error.

        Each has its mean taken off, as the level of a whole quarter is the trend's affair.
        """
        layout, rows = self.fitter.layout, held.block.rows
        found = layout.derivatives(self.values, held.block)
        is_in_band = self.labels[self.places, None] == self.judged
        sums = np.zeros((RUNS, len(self.judged) + 1, len(self.judged) + 1))
        for score, factor in enumerate(_factors(known)):
            moments = np.sum([quarter.moments[score] for quarter in known], axis=0)
            whitened = linalg.solve_triangular(factor, moments, trans="T", check_finite=False)
            sides = np.column_stack([whitened[:, None] * is_in_band, -whitened])
            steps = linalg.solve_triangular(factor, sides, check_finite=False).T
            steps[-1] += self.parameters[score]
            x = layout.scores(self._values_of(steps), held.block) - rows.offset
            curvature = np.maximum(found.weight[score], 1e-100)
            x[-1] -= found.gradient[score] / curvature
            weight = curvature * rows.weight
            x -= (x @ weight / weight.sum())[:, None]
            x *= np.sqrt(weight / self.posterior.dispersion)
            for run in np.unique(held.runs):
                own = x[:, held.runs == run]
                sums[run] += own @ own.T
        return sums

    def apply(self, weights: Floats, quarters: Sequence[_Quarter]) -> dict[Term, float]:
        """Gives the terms their shrunk coefficients and freedom."""
        fitted, by_component = self.posterior.subspace, weights[self.labels]
        shrunk = self.coefficients * by_component
        for score, factor in enumerate(_factors(quarters)):
            whitened = by_component[self.places] * (factor @ self.parameters[score])
            shrunk[score, self.places] = self.deviations * linalg.solve_triangular(factor, whitened)
        kept = {}
        for term, own, run in zip(fitted.terms, fitted.scatter(shrunk), fitted.runs, strict=True):
            freedom = float(self.posterior.freedom[run] @ by_component[run])
            kept[term] = freedom / term.freedom if term.freedom else 1.0
            term.coefficients, term.freedom = own, freedom
        if self.fitter.loss.link != "identity":
            self._restore_mean([quarter.block for quarter in quarters])
        return kept

    def _restore_mean(self, blocks: Sequence[EllpackBlock]) -> None:
        """Under a curved link, scores that vary less have another mean. Newton steps undo it."""

        def totals(values: Floats) -> Floats:
            found = (
                np.array(self.fitter.layout.derivatives(values, b)) @ b.rows.weight for b in blocks
            )
            return np.asarray(sum(found))

        wanted, intercept = totals(self.values)[0], self.fitter.terms[0]
        for _ in range(3):
            gradient, curvature = totals(self.fitter.values())
            step = (wanted - gradient) / np.maximum(curvature, 1e-100)
            intercept.coefficients += step.clip(-1, 1)[:, None] / min(len(step), 2)

    def _values_of(self, parameters: Floats) -> Floats:
        """Any × slots, from any × parameters. A packed category's levels get 0."""
        coefficients = (parameters * self.deviations)[:, np.argsort(self.order)]
        runs = zip(self.subspace.shapes, self.subspace.runs, strict=True)
        values = np.hstack([coefficients[:, run] @ own.T for own, run in runs])
        return np.pad(values, ((0, 0), (0, self.values.shape[1] - values.shape[1])))


def _factors(quarters: Sequence[_Quarter]) -> Iterator[Floats]:
    """For each score, the upper Cholesky factor of these rows' Hessian."""
    for score, first in enumerate(quarters[0].gram):
        hessian = np.eye(len(first))
        for quarter in quarters:
            hessian += quarter.gram[score]
        yield damped_cholesky(hessian)


def _bands_of(term: Term, trend: int | None, stated: Collection[int]) -> Floats:
    """The band of each of the term's components, of which the smoothest come first."""
    marginals, count = term.marginals, term.shapes.shape[1]
    parts, places = [marginal.axis.part for marginal in marginals], np.arange(count)
    is_in_time = any(marginal.index == trend for marginal in marginals)
    bands = np.full(count, float(Band.PLAIN))
    if term.is_required or not marginals:
        return bands
    if term.is_pair:
        bands[:] = Band.TREND_PAIR if is_in_time else Band.PAIR
        if "season" in parts and not is_in_time:
            across = components_of(marginals[1].axis).shapes.shape[1]
            is_broad = np.divmod(places, across)[parts.index("season")] < BROAD
            bands[:] = np.where(is_broad, Band.BROAD_SEASON_PAIR, Band.FINE_SEASON_PAIR)
        return bands
    axis = marginals[0].axis
    if is_in_time:
        # The component k goes through k half waves, so a slow one takes two years or more a wave.
        years = (axis.knots[-1] - axis.knots[0]) / 365 if axis.part else count
        bands[:] = np.where(places <= years, Band.SLOW_TREND, Band.FAST_TREND)
    elif axis.part == "season":
        bands[:] = Band.FINE_SEASON
        bands[:MIDDLING], bands[:BROAD] = Band.MIDDLING_SEASON, Band.BROAD_SEASON
    elif axis.part not in (None, "trend"):
        bands[:] = Band.CYCLE
    elif len(axis.knots) > 2 and marginals[0].index not in stated:
        # The first component is the line, and a blank's is the last.
        bands[1 : count - axis.has_blank] = Band.CURVE
    return bands


def _garrote(sums: Floats, kinds: Floats, trust: float, rows: int) -> Floats:
    """The weights, from 0 to 1, by a ridge regression of the errors on what the bands add.

    Each band's noise is the sandwich estimate over the runs. So one episode is one observation,
    however many rows it has.
    """
    total = sums.sum(axis=0)
    expected = trust * np.where(np.isin(kinds, FINE), UNPROVEN, 1.0)
    if not (np.isfinite(total).all() and total[-1, -1] > 0):
        return np.ones(len(kinds))
    gram, moments = total[:-1, :-1], total[:-1, -1]
    covariance = DOUBT**2 * ((kinds[:, None] == kinds) + np.eye(len(kinds)) / 4)
    noise = np.zeros(len(kinds))
    change = expected - 1
    for at in range(REWEIGHINGS + 1):
        errors = np.append(-change, 1.0)
        by_run = sums @ errors
        white = max(float(by_run.sum(axis=0) @ errors), 1e-12 * total[-1, -1]) / rows
        # The first estimate takes the rows to be independent, as errors at the prior may be huge.
        if at:
            noise = (by_run[:, :-1] ** 2).sum(axis=0) / np.maximum(np.diag(gram), 1e-300)
        spread = np.sqrt(np.maximum(noise, white))
        precision = np.linalg.inv(covariance) * np.outer(spread, spread)
        factor = damped_cholesky(gram + precision)
        side = linalg.solve_triangular(factor, moments + precision @ (expected - 1), trans="T")
        change = optimize.lsq_linear(factor, side, (-1, 0), method="bvls").x
    # Without trust, a band keeps only what is a standard error clear of 0.
    std_errors = np.sqrt(np.diag(np.linalg.pinv(gram + precision))) * spread
    return np.asarray(np.maximum(1 + change - (1 - trust) * std_errors, 0))
