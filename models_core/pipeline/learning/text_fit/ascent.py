"""The passes of dual coordinate ascent, which return more often to the rows that need it.

Under a weak penalty most rows are classified surely and settle at once, while a few near a boundary
need many steps. Visiting rows in proportion to their curvature (importance sampling) keeps the
number of passes low, however many easy rows there are.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.pipeline.learning.text_fit import loops
from models_core.pipeline.learning.text_fit.loops import Singles
from models_core.pipeline.learning.text_fit.shards import SHARD_CELLS, ArrayStore, Shard

PLAIN_PASSES = 3
"""Until then most rows look stiff, and an easy problem needs no more."""
LEAST_STIFFNESS = 1.5
ROUNDS = 30
"""A row's chance of a visit in each round is its stiffness over this."""
MOST_MEAN_REVISITS = 2
"""Where every row is stiff, this keeps `max_iterations` a bound on the work."""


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
        arrays = shard.starts, shard.terms, shard.values, shard.target, shard.weight
        return loops.ascend(*arrays, order, *self._objective, residuals, stiffness, self.weights)
