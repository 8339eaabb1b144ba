"""Fits weights to the shards: by dual coordinate ascent, or by the perceptron's rule.

Under a weak penalty most rows are classified surely and settle at once, while a few near a boundary
need many steps. Visiting rows in proportion to their curvature (importance sampling) keeps the
number of passes low, however many easy rows there are.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.fit.objective import Run
from models_core.fit.text import loops
from models_core.fit.text.design import SHARD_CELLS, ArrayStore, Shard, Shards, TextDesign
from models_core.fit.text.loops import Singles
from models_core.links import LinkName
from models_core.losses import Binomial, Multinomial
from models_core.records import Convergence, OnIteration

PLAIN_PASSES = 3
"""Until then most rows look stiff, and an easy problem needs no more."""
LEAST_STIFFNESS = 1.5
ROUNDS = 30
"""A row's chance of a visit in each round is its stiffness over this."""
MOST_MEAN_REVISITS = 2
"""Where every row is stiff, this keeps `max_iterations` a bound on the work."""

LOSSES = {"identity": loops.SQUARED, "logistic": loops.LOGISTIC, "softmax": loops.SOFTMAX}
LEAST_SHARE = 1e-9
LEAST_RELEVANCE = 0.02
CHUNK_TERMS = 4_096


@dataclass(frozen=True)
class _StiffRows:
    """Some rows of one shard, which wait for those of other shards."""

    shard_at: int
    rows: Ints
    copy: Shard
    stiffness: Floats


class Ascent:
    """Holds the weights, and keeps each shard's residuals in the store."""

    def __init__(
        self,
        store: ArrayStore,
        loss: int,
        variances: Singles,
        is_floored: Mask,
        offsets: Floats,
        random: np.random.Generator,
    ) -> None:
        self.weights = np.zeros((len(variances), len(offsets)), dtype=np.float32)
        self._store = store
        self._objective = loss, variances, is_floored, offsets
        self._random = random
        self._passes: Counter[int] = Counter()
        self._waiting: list[_StiffRows] = []
        self._spare_visits = 0

    def visit(self, shard_at: int, shard: Shard, order: Ints) -> tuple[float, float]:
        """Takes these rows once each, and returns their loss and duality gap."""
        self._passes[shard_at] += 1
        if self._passes[shard_at] == 1:
            residuals = np.zeros((len(shard), self.weights.shape[1]), dtype=np.float32)
        else:
            residuals = self._store.read("residuals", shard_at)
        stiffness = np.zeros(len(shard))
        loss_and_gap = self._ascend(shard, order, residuals, stiffness)
        self._store.write("residuals", shard_at, residuals)
        if self._passes[shard_at] >= PLAIN_PASSES:
            self._spare_visits += MOST_MEAN_REVISITS * len(order)
            self._set_aside(shard_at, shard, stiffness)
        return loss_and_gap

    def revisit(self) -> None:
        """Takes the waiting rows of all shards, shuffled together, as often as each needs."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        joined = Shard.joined([own.copy for own in waiting])
        residuals = np.concatenate(
            [self._store.read("residuals", own.shard_at)[own.rows] for own in waiting]
        )
        stiffness = np.concatenate([own.stiffness for own in waiting])
        for _ in range(ROUNDS):
            is_chosen = ROUNDS * self._random.random(len(joined)) < stiffness
            order = self._random.permutation(np.flatnonzero(is_chosen))[: self._spare_visits]
            self._spare_visits -= len(order)
            self._ascend(joined, order, residuals, stiffness)
        ends = np.cumsum([len(own.rows) for own in waiting])
        for own, changed in zip(waiting, np.split(residuals, ends[:-1]), strict=True):
            stored = self._store.read("residuals", own.shard_at)
            stored[own.rows] = changed
            self._store.write("residuals", own.shard_at, stored)

    def _set_aside(self, shard_at: int, shard: Shard, stiffness: Floats) -> None:
        terms, scores = self.weights.shape
        rows = np.flatnonzero(stiffness > LEAST_STIFFNESS)
        if len(rows):
            copy = shard.take(rows, terms)
            self._waiting.append(_StiffRows(shard_at, rows, copy, stiffness[rows]))
        cells = sum(len(own.copy.terms) + len(own.rows) * scores for own in self._waiting)
        if cells > SHARD_CELLS:
            self.revisit()

    def _ascend(
        self, shard: Shard, order: Ints, residuals: Singles, stiffness: Floats
    ) -> tuple[float, float]:
        return loops.ascend(
            *shard.arrays, order, *self._objective, residuals, stiffness, self.weights
        )


@dataclass(frozen=True)
class SparseFit:
    """The weights that a solver found."""

    weights: Singles
    """Terms × scores."""
    offsets: Floats
    """What each score has beside its weights."""
    convergence: Convergence


@dataclass(frozen=True)
class SparseProblem:
    """Some of the rows, ready to be fitted at any strength of penalty."""

    design: TextDesign
    shards: Shards
    link: LinkName
    seed: int
    is_used: Mask | None = None
    """By serial, whether a row takes part. None is every row."""

    def rows_of(self, shard: Shard) -> Ints:
        if self.is_used is None:
            return np.arange(len(shard))
        return np.flatnonzero(self.is_used[shard.serials])

    def sampled(self, size: int) -> Self:
        """The problem on at most this many of the rows that `is_used` marks."""
        if self.is_used is None or np.count_nonzero(self.is_used) <= size:
            return self
        is_used = np.zeros_like(self.is_used)
        serials = np.flatnonzero(self.is_used)
        is_used[np.random.default_rng(self.seed).permutation(serials)[:size]] = True
        return replace(self, is_used=is_used)

    def relevance(self) -> Floats:
        """For each text term, how unevenly it falls among the classes, with mean 1 over the rows.

        It is the standard deviation of the term's naive Bayes log-count ratios (Wang and Manning
        2012). A regression's two classes are the rows above and below the mean.
        """
        design = self.design
        counts = np.zeros((design.terms, len(design.shares) or 2), dtype=np.float32)
        mass = np.zeros(design.terms)
        for shard in self.shards:
            classes = shard.target if len(design.shares) else shard.target > 0
            arrays = shard.starts, shard.terms, classes.astype(np.intp), shard.weight
            loops.count_by_group(*arrays, self.rows_of(shard), counts)
            mass += np.bincount(shard.terms, np.square(shard.values), design.terms)
        counts, mass = counts[design.first_text_term :], mass[design.first_text_term :]
        if not counts.any():
            return np.ones(len(counts))
        totals = counts.sum(axis=0, dtype=np.float64)
        shares = np.maximum(totals / totals.sum(), LEAST_SHARE).astype(np.float32)
        spreads: Floats = np.empty(len(counts))
        for start in range(0, len(counts), CHUNK_TERMS):
            chunk = slice(start, start + CHUNK_TERMS)
            ratios = np.log(counts[chunk] / shares + len(shares))
            spreads[chunk] = np.sqrt(np.square(ratios - (ratios @ shares)[:, None]) @ shares)
        spreads += LEAST_RELEVANCE
        spreads /= np.average(spreads, weights=mass)
        return spreads

    def offsets(self) -> Floats:
        """The scores of a model with no terms. The intercepts are shrunk towards them."""
        design = self.design
        if self.link in ("identity", "sign") or not design.has_intercept:
            return np.zeros(design.scores)
        shares = np.clip(design.shares, LEAST_SHARE, 1 - LEAST_SHARE)
        loss = Multinomial(design.scores) if self.link == "softmax" else Binomial()
        return loss.score(shares)[-design.scores :]

    def minimise(
        self,
        text_variances: Floats,
        tolerance: float,
        most_passes: int,
        on_iteration: OnIteration | None = None,
    ) -> SparseFit:
        """Minimises Σ row weight × loss + Σ weight² / (2 × its term's variance).

        It stops when the duality gap, which bounds the distance from the minimum, is at most
        `tolerance` times the objective.
        """
        design, offsets = self.design, self.offsets()
        variances = np.concatenate([design.other_variances(), text_variances]).astype(np.float32)
        penalties = np.divide(0.5, variances, out=np.zeros(design.terms), where=variances > 0)
        is_floored = design.floored_terms()
        floored = np.flatnonzero(is_floored)
        random, converged = np.random.default_rng(self.seed), False
        run = Run("sdca", most_passes, tolerance, on_iteration, first_iteration=1)
        loss = LOSSES[self.link]
        ascent = Ascent(self.shards.store, loss, variances, is_floored, offsets, random)
        weights = ascent.weights
        while not (converged or run.is_spent):
            ascent.revisit()
            objective, gap, rows = 0.0, 0.0, 0
            for at, shard, order in self._shuffled(random):
                own_loss, own_gap = ascent.visit(at, shard, order)
                objective, gap, rows = objective + own_loss, gap + own_gap, rows + len(order)
            squares = np.einsum("tk,tk->t", weights, weights)
            squares[floored[weights[floored, 0] < 0]] = 0
            objective += float(squares @ penalties)
            converged = gap <= tolerance * objective
            run.record(objective / max(rows, 1) * design.target_scale**2)
        weights[floored] = np.maximum(weights[floored], 0)
        reason = "duality_gap" if converged else "max_iterations"
        return SparseFit(weights, offsets, run.report(reason))

    def run_perceptron(
        self, text_rates: Floats, most_passes: int, on_iteration: OnIteration | None = None
    ) -> SparseFit:
        """The mean of the weights over all the steps, which generalises better than the last."""
        design = self.design
        # Other columns at their full size would drown the words, of which each is small.
        rates = np.concatenate([design.other_variances() / 4, text_rates]).astype(np.float32)
        weights = np.zeros((design.terms, design.scores), dtype=np.float32)
        timed_changes = np.zeros_like(weights)
        random, seen, converged = np.random.default_rng(self.seed), 0, False
        run = Run("perceptron", most_passes, 0, on_iteration, first_iteration=1)
        while not (converged or run.is_spent):
            mistakes, before = 0.0, seen
            for _, shard, order in self._shuffled(random):
                mistakes += loops.correct_mistakes(
                    *shard.arrays, order, rates, seen, weights, timed_changes
                )
                seen += len(order)
            run.record(mistakes / max(seen - before, 1) / design.scores)
            converged = not mistakes
        timed_changes /= max(seen, 1)
        weights -= timed_changes
        reason = "no_mistakes" if converged else "max_iterations"
        return SparseFit(weights, self.offsets(), run.report(reason))

    def _shuffled(self, random: np.random.Generator) -> Iterator[tuple[int, Shard, Ints]]:
        """One pass: each shard's place, the shard, and its rows in the order to take them."""
        for at in random.permutation(self.shards.count).tolist():
            shard = self.shards[at]
            yield at, shard, random.permutation(self.rows_of(shard))
