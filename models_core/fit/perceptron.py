"""The perceptron: s = 1 if z ≥ 0, else 0, and w ← w − α(s − y)x. Several classes: one each.

The rule is Rosenblatt's, and a fit that ends with mistakes keeps its mean weights (Freund and
Schapire 1999). The rows are shuffled a buffer at a time, and each buffer takes blocks from the
whole file. A buffer is visited in batches that fit the cache. A batch is stripes of rows from all
over the buffer, taken in random order, so that labels which were sorted arrive well mixed.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from models_core.arrays import Codes, Floats, Ints
from models_core.errors import DataError, Notice
from models_core.fit.base import Fit, Request, fitter, score_count
from models_core.fit.compiled.passes import is_large, perceptron_pass, standardise
from models_core.fit.design import Design, DesignBlock
from models_core.fit.design_stats import DesignStats
from models_core.fit.inference import NOT_A_REGRESSION
from models_core.fit.matrix import Chunk, Chunker, reduce_chunks
from models_core.fit.objective import Run
from models_core.fit.standardizer import Standardizer

BUFFER_CELLS = 1 << 24
MIN_BUFFER_BLOCKS = 8
BATCH_CELLS = 1 << 18
# Rows in their own order are read straight through, so a batch may be this many times larger.
ORDERED_BATCHES = 4
STRIPES = 16

RATE = 0.25
MIN_PASSES, MAX_PASSES = 10, 1_000
# The cells to visit between two reports of progress.
REPORT_CELLS = 20_000_000
# Visiting a row costs as much as this many of its cells.
ROW_CELLS = 20
# With so small a share of mistakes the classes may be separable by a thin margin, which is worth
# more passes, up to these bounds.
NEARLY_CLEAN = 0.02
THIN_MARGIN_PASSES, THIN_MARGIN_CELLS = 10_000, 200_000_000


class RowBatch(NamedTuple):
    """Rows as the compiled loop takes them, with the dense terms standardised."""

    dense: Floats
    indicators: Codes
    target: Floats
    weight: Floats


Loaders = Sequence[Callable[[], DesignBlock]]


@dataclass
class PerceptronState:
    """All that one pass hands to the next. Arrays of weights are scores × (1 + terms)."""

    weights: Floats
    timed_changes: Floats
    positives: Ints
    """The class of each row of weights, or −1 once it has had a pass without a mistake."""
    random: np.random.Generator | None
    """None keeps the rows in their order."""
    seen: float = 0

    @property
    def is_done(self) -> bool:
        return bool((self.positives < 0).all())

    def order(self, count: int) -> Ints:
        return np.arange(count) if self.random is None else self.random.permutation(count)


class ShuffleBuffer:
    """Some blocks as one run of rows, so that it does not matter where each of them ends."""

    def __init__(
        self,
        blocks: Sequence[DesignBlock],
        batch_rows: int,
        center: Floats,
        factor: Floats,
        *,
        mixed: bool,
    ) -> None:
        self._blocks = blocks
        self._center, self._factor = center, factor
        self._starts = [0, *accumulate(len(block.target) for block in blocks)]
        self.batches = -(-self._starts[-1] // batch_rows)
        self._stripes = STRIPES if mixed and self.batches > 1 else 1
        self._is_large = is_large(self._starts[-1], len(factor))
        self._only = self._gather(0) if self.batches == 1 else None

    def batch(self, at: int) -> RowBatch:
        return self._only or self._gather(at)

    def _stripes_of(self, at: int) -> list[tuple[int, int]]:
        rows, count = self._starts[-1], self.batches * self._stripes
        return [
            (n * rows // count, (n + 1) * rows // count) for n in range(at, count, self.batches)
        ]

    def _gather(self, at: int) -> RowBatch:
        pieces = [piece for stripe in self._stripes_of(at) for piece in self._between(*stripe)]
        target = _joined([piece.target for piece in pieces])
        weights = [piece.weight for piece in pieces if piece.weight is not None]
        return RowBatch(
            self._dense(pieces),
            _joined([piece.indicators for piece in pieces]),
            target,
            _joined(weights) if weights else np.ones(len(target)),
        )

    def _dense(self, pieces: Sequence[DesignBlock]) -> Floats:
        parts = [piece.dense for piece in pieces]
        terms = slice(1, 1 + parts[0].shape[1])
        center, factor = self._center[terms], self._factor[terms]
        if not self._is_large:
            return np.asarray((_joined(parts) - center) * factor)
        ends = list(accumulate(map(len, parts)))
        dense = np.empty((ends[-1], len(center)))
        for part, end in zip(parts, ends, strict=True):
            standardise(part, center, factor, dense[end - len(part) : end])
        return dense

    def _between(self, start: int, stop: int) -> Iterator[DesignBlock]:
        while start < stop:
            at = bisect_right(self._starts, start) - 1
            yield self._blocks[at].take(slice(start - self._starts[at], stop - self._starts[at]))
            start = self._starts[at + 1]


def _joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    if len(pieces) == 1:
        return np.ascontiguousarray(pieces[0])
    shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
    return np.concatenate(pieces, out=np.empty(shape, pieces[0].dtype))


@dataclass(frozen=True)
class Schedule:
    """Takes the rows through the rule, a buffer and a batch at a time."""

    rows: int
    cells_per_row: int
    center: Floats
    factor: Floats
    """Columns are used as (x − center) × factor, where a factor of 0 leaves one out."""
    rate: float

    def run(
        self, state: PerceptronState, passes: int, loaders: Loaders
    ) -> tuple[PerceptronState, list[float]]:
        """Makes up to that many passes. Also gives the weight of each one's mistakes."""
        state, history = deepcopy(state), list[float]()
        groups = self._groups(loaders, state)
        only = self._buffer(groups[0], state) if len(groups) == 1 else None
        while len(history) < passes and not state.is_done:
            mistakes = np.zeros(len(state.weights))
            for at in state.order(len(groups)):
                self._visit(only or self._buffer(groups[at], state), state, mistakes)
            state.positives[mistakes == 0] = -1
            history.append(float(mistakes.sum()))
        return state, history

    def _groups(self, loaders: Loaders, state: PerceptronState) -> list[Loaders]:
        """The blocks of each buffer."""
        buffers = -(-self.rows * self.cells_per_row // BUFFER_CELLS)
        if buffers > 1 and state.random is None:
            return [[load] for load in loaders]
        buffers = min(buffers, -(-len(loaders) // MIN_BUFFER_BLOCKS))
        return [loaders[at::buffers] for at in range(buffers)]

    def _buffer(self, loaders: Loaders, state: PerceptronState) -> ShuffleBuffer:
        cells = BATCH_CELLS if state.random is not None else ORDERED_BATCHES * BATCH_CELLS
        batch_rows = max(cells // self.cells_per_row, STRIPES**2)
        blocks = [load() for load in loaders]
        return ShuffleBuffer(
            blocks, batch_rows, self.center, self.factor, mixed=state.random is not None
        )

    def _visit(self, buffer: ShuffleBuffer, state: PerceptronState, mistakes: Floats) -> None:
        outputs = (state.weights, state.timed_changes, mistakes)
        for at in state.order(buffer.batches).tolist():
            batch = buffer.batch(at)
            order = state.order(len(batch.target))
            inputs = (*batch, order, self.factor, state.positives)
            perceptron_pass(inputs, outputs, self.rate, state.seen)
            state.seen += len(order)


@fitter
def fit_perceptron(design: Design, request: Request) -> Fit:
    """Passes over the rows until one makes no mistake, or the budget of passes ends."""
    stats = DesignStats.of(design, intercept=request.options.intercept, seed=request.seed)
    terms = stats.distinct
    standardizer = _scaling(stats, terms.standardizer)
    state, run = _train(stats, standardizer, request)

    is_clean = state.positives < 0
    averaged = state.weights - state.timed_changes / state.seen
    theta = np.where(is_clean[:, None], state.weights, averaged)[:, standardizer.kept]
    coefficients = standardizer.to_units(theta)
    if not np.isfinite(coefficients).all():
        raise DataError("diverged", "The weights overflowed. Use a smaller `learning_rate`.")
    if is_clean.any() and stats.intercept:
        positives = _positives(design)[is_clean]
        coefficients[is_clean, 0] += _tie_breaks(design, coefficients[is_clean], positives)
    return Fit(
        intercepts=coefficients[:, 0],
        coefficients=coefficients[:, 1:],
        link="sign",
        convergence=run.report("no_mistakes" if state.is_done else "max_iterations"),
        dropped=terms.dropped,
        notices=[] if state.is_done else [_not_converged(run.iterations)],
        no_inference_reason=NOT_A_REGRESSION,
    )


def _train(
    stats: DesignStats, standardizer: Standardizer, request: Request
) -> tuple[PerceptronState, Run]:
    design, options, scores = stats.design, request.options, score_count(stats.design)
    weights = np.zeros((scores, 1 + design.terms))
    if options.initial is not None:
        weights[:, standardizer.kept] = replace(request, start=None).starting_point(
            standardizer, scores
        )
    random = None if options.shuffle is False else np.random.default_rng(request.seed)
    state = PerceptronState(weights, np.zeros_like(weights), _positives(design), random)

    factor = np.zeros(1 + design.terms)
    factor[standardizer.kept] = 1 / standardizer.scale[standardizer.kept]
    rows = stats.moments.rows
    width = design.dense_terms + stats.moments.categories + 2
    schedule = Schedule(rows, width, standardizer.center, factor, options.learning_rate or RATE)

    # Terms left out do not count, so that a useless column cannot change the model.
    left_out = np.count_nonzero(factor[1 : 1 + design.dense_terms] == 0)
    cells = rows * (width - int(left_out) + ROW_CELLS) * scores
    budget = options.max_iterations or _default_budget(cells)
    run = Run("perceptron", budget, 0, request.on_iteration, first_iteration=1)
    while not (state.is_done or run.is_spent):
        passes = min(max(REPORT_CELLS // cells, 1), run.max_iterations - run.iterations)
        state, mistakes = design.blocks.in_one_place(partial(schedule.run, state, passes))
        for weight in mistakes:
            run.record(weight / (stats.moments.weight * scores))
        is_nearly_clean = np.mean(run.costs[-MIN_PASSES:]) < NEARLY_CLEAN
        if run.is_spent and is_nearly_clean and not options.max_iterations:
            run.max_iterations = min(THIN_MARGIN_CELLS // cells, THIN_MARGIN_PASSES)
    return state, run


def _default_budget(cells: int) -> int:
    """Fewer passes for more data, whose averaged weights settle sooner."""
    return min(max(int(100_000 / cells**0.5), MIN_PASSES), MAX_PASSES)


def _positives(design: Design) -> Ints:
    """The class that each score stands for. Of two classes, only the later has a score."""
    return np.arange(design.classes)[-score_count(design) :]


def _scaling(stats: DesignStats, standardizer: Standardizer) -> Standardizer:
    """Indicators stay 0 or 1: standardised, a rare level's one mistake would undo all the rest."""
    standardizer = stats.textbook_scaling(standardizer)
    is_dense = np.arange(len(standardizer.scale)) <= stats.design.dense_terms
    return replace(
        standardizer,
        center=np.where(is_dense, standardizer.center, 0),
        scale=np.where(is_dense, standardizer.scale, 1),
    )


def _tie_breaks(design: Design, coefficients: Floats, positives: Ints) -> Floats:
    """Changes to the intercepts that keep rows on the boundary on their own side of it.

    The rule is content with a score of 0, which rounding in the terms' own units can tip over.
    """
    work = partial(_closest_scores, coefficients, positives)
    closer: Callable[[Floats, Floats], Floats] = np.minimum
    above, below = reduce_chunks(design, Chunker.of(design), work, closer)
    margin = 1e-6 * (above + below)
    return np.where(above == 0, 0, np.clip(0, margin - above, below - margin))


def _closest_scores(coefficients: Floats, positives: Ints, chunk: Chunk) -> Floats:
    """How far the class's rows stay above 0, and the others below it."""
    scores, is_positive = chunk.scores(coefficients), chunk.target == positives[:, None]
    sides = np.where(is_positive, scores, np.inf), np.where(is_positive, np.inf, -scores)
    return np.asarray(np.min(sides, axis=2, initial=np.inf))


def _not_converged(passes: int) -> Notice:
    return Notice(
        code="not_converged",
        message=f"The perceptron still made mistakes in pass {passes:,}, so the model holds its "
        "averaged weights. A straight boundary may not separate the classes: try `degree: 2`, a "
        "`kernel` or logistic regression. If one does, raise `max_iterations`.",
    )
