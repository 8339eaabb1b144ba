"""The perceptron: s = 1 if z ≥ 0, else 0, and w ← w − α(s − y)x. Several classes: one each."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.errors import DataError, Notice
from models_core.fitting.design_stats import DesignStats
from models_core.fitting.guard import fitter
from models_core.fitting.inference import NOT_A_REGRESSION
from models_core.fitting.perceptron_passes import Schedule, State
from models_core.fitting.request import Request, score_count
from models_core.fitting.result import Fit
from models_core.matrix.chunks import Chunk, Chunker, reduce_chunks
from models_core.matrix.design import Design
from models_core.matrix.standardizer import Standardizer
from models_core.solvers.objective import Run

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


@fitter
def fit_perceptron(design: Design, request: Request) -> Fit:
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


def _train(stats: DesignStats, standardizer: Standardizer, request: Request) -> tuple[State, Run]:
    design, options, scores = stats.design, request.options, score_count(stats.design)
    weights = np.zeros((scores, 1 + design.terms))
    if options.initial is not None:
        weights[:, standardizer.kept] = replace(request, start=None).starting_point(
            standardizer, scores
        )
    random = None if options.shuffle is False else np.random.default_rng(request.seed)
    state = State(weights, np.zeros_like(weights), _positives(design), random)

    factor = np.zeros(1 + design.terms)
    factor[standardizer.kept] = 1 / standardizer.scale[standardizer.kept]
    rows = stats.moments.rows
    width = design.dense_terms + stats.moments.filled_cells // rows + 2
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
