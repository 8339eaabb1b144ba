"""Passes of the perceptron over blocks, in a seeded order, with bounded memory.

A pass is made in rounds. Each copies some rows to a buffer, standardised, and visits them in random
order. A round's rows are stripes from all over the data, so sorted labels arrive well mixed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from models_core.algorithms.perceptron_kernel import kernel
from models_core.arrays import Codes, Floats, Ints
from models_core.design import DesignBlock

Loaders = Sequence[Callable[[], DesignBlock]]

ROUND_CELLS = 1 << 22
STRIPE_ROWS = 1024
# A block is loaded for at most this many rounds, which bounds the reading out of core.
MAX_LOADS = 4


@dataclass(frozen=True)
class State:
    weights: Floats
    timed_changes: Floats
    positives: Ints
    """The class of each row of weights, or −1 once it has had a pass without a mistake."""
    passes: int = 0
    seen: float = 0

    @property
    def is_done(self) -> bool:
        return bool((self.positives < 0).all())


@dataclass(frozen=True)
class _Rows:
    dense: Floats
    columns: Codes
    target: Floats
    rates: Floats


@dataclass(frozen=True)
class Schedule:
    block_rows: Sequence[int]
    center: Floats
    factor: Floats
    """The dense terms are used as (x − center) × factor, where 0 leaves a term out."""
    columns: Codes
    """For each indicator term, and last for none, its place among the weights or −1."""
    cells_per_row: int
    bias_input: float
    """1, or 0 for no intercept."""
    rate: float
    seed: int | None
    """None keeps the rows in their order."""

    def run(self, state: State, passes: int, loaders: Loaders) -> tuple[State, list[float]]:
        """Make up to that many passes. Gives the weight of each one's mistakes, over all classes."""
        state = replace(
            state, weights=state.weights.copy(), timed_changes=state.timed_changes.copy()
        )
        rounds = list(self._rounds())
        whole = self._gather(loaders, rounds[0]) if len(rounds) == 1 else None
        random = np.random.default_rng([self.seed or 0, state.passes])
        history: list[float] = []
        while len(history) < passes and not state.is_done:
            mistakes, seen = np.zeros(len(state.weights)), state.seen
            for at in [0] if whole else self._order(len(rounds), random):
                rows = whole or self._gather(loaders, rounds[at])
                order = self._order(len(rows.target), random)
                arrays = (rows.dense, rows.columns, rows.target, rows.rates, order, state.positives)
                kernel()(
                    *arrays, state.weights, state.timed_changes, mistakes, seen, self.bias_input
                )
                seen += len(order)
            positives = np.where(mistakes > 0, state.positives, -1)
            state = State(state.weights, state.timed_changes, positives, state.passes + 1, seen)
            history.append(float(mistakes.sum()) / self.rate)
        return state, history

    def _order(self, count: int, random: np.random.Generator) -> Ints:
        return np.arange(count) if self.seed is None else random.permutation(count)

    def _rounds(self) -> Iterator[dict[int, list[slice]]]:
        """For each round, the rows that it takes from each block."""
        blocks = [at for at, rows in enumerate(self.block_rows) if rows]
        count = -(-sum(self.block_rows) * self.cells_per_row // ROUND_CELLS)
        if count == 1:
            yield {at: [slice(0, self.block_rows[at])] for at in blocks}
        elif self.seed is None:
            yield from ({at: [slice(0, self.block_rows[at])]} for at in blocks)
        else:
            # Dealt like cards, so that each hand of blocks spans the whole file.
            hands = min(-(-count // MAX_LOADS), max(len(blocks) // 8, 1))
            turns = -(-count // hands)
            for hand in range(hands):
                for turn in range(turns):
                    yield {at: self._stripes(at, turn, turns) for at in blocks[hand::hands]}

    def _stripes(self, block: int, turn: int, turns: int) -> list[slice]:
        """Counted from the first row of the data, so that it matters little where blocks end."""
        before, rows = sum(self.block_rows[:block]), self.block_rows[block]
        period = turns * STRIPE_ROWS
        starts = range((turn * STRIPE_ROWS - before) % period - period, rows, period)
        stripes = (slice(max(start, 0), min(start + STRIPE_ROWS, rows)) for start in starts)
        return [stripe for stripe in stripes if stripe.stop > stripe.start]

    def _gather(self, loaders: Loaders, parts: dict[int, list[slice]]) -> _Rows:
        size = sum(part.stop - part.start for slices in parts.values() for part in slices)
        dense = np.empty((size, len(self.center)))
        columns = np.empty((size, self.cells_per_row - len(self.center) - 2), dtype=np.int32)
        target, rates = np.empty(size), np.full(size, self.rate)
        end = 0
        for at, slices in parts.items():
            block = loaders[at]()
            for part in slices:
                here = slice(end, end := end + part.stop - part.start)
                np.subtract(block.dense[part], self.center, out=dense[here])
                dense[here] *= self.factor
                columns[here] = self.columns[block.indicators[part]]
                target[here] = block.target[part]
                if block.weight is not None:
                    rates[here] *= block.weight[part]
        return _Rows(dense, columns, target, rates)
