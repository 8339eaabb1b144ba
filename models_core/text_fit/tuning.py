"""Chooses the words' penalty, and the calibration, on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from models_core.text_fit.held_out import Fold, Rescaling, Scored, rescale

MANY_SCORES = 10
STEP = 4.0
MOST_STEPS = 7
TRIAL_TOLERANCE = 0.01
TRIAL_TOLERANCE_WITH_MANY_SCORES = 0.2
TRIAL_PASSES = 30
LEAST_GAIN_FROM_STRONGER = 0.001
LEAST_GAIN_FROM_WEAKER = 0.05
"""A weaker penalty makes each fit slower, so the search asks more of it."""


@dataclass(frozen=True)
class Trial:
    strength: float
    """The penalty, for rows whose mean weight is 1."""
    loss: float
    rescaling: Rescaling | None


def tune(folds: Sequence[Fold], on_trial: Callable[[int], None]) -> Trial:
    """Walks along a grid of strengths for as long as the held-out loss falls.

    A classifier's loss is taken after calibration, so the penalty need not also set how sure the
    model is. Many classes usually want a weak penalty, so there the walk starts that way.
    """
    if folds[0].training.design.scores > MANY_SCORES:
        start, factors = 1 / 8, (1 / STEP, STEP)
    else:
        start, factors = 1 / 2, (STEP, 1 / STEP)
    best, trials = _try(folds, start), 1
    for factor in factors:
        least_gain = LEAST_GAIN_FROM_STRONGER if factor > 1 else LEAST_GAIN_FROM_WEAKER
        for _ in range(MOST_STEPS):
            on_trial(trials)
            last, trial, trials = best, _try(folds, best.strength * factor), trials + 1
            if trial.loss < last.loss:
                best = trial
            if trial.loss >= (1 - least_gain) * last.loss:
                break
        if best.strength != start:
            break
    return best


def _try(folds: Sequence[Fold], strength: float) -> Trial:
    problem = folds[0].training
    has_many = problem.design.scores > MANY_SCORES
    tolerance = TRIAL_TOLERANCE_WITH_MANY_SCORES if has_many else TRIAL_TOLERANCE
    pieces = []
    for fold in folds:
        solution = fold.training.minimise(fold.relevance / strength, tolerance, TRIAL_PASSES)
        pieces.append(Scored.of(fold.held_out, solution))
        # The weights may be large, and must be gone before the next fold's are made.
        del solution
    scored = Scored.joined(pieces)
    if problem.link == "identity":
        return Trial(strength, scored.squared_error(), None)
    rescaling = rescale(scored, problem.link, problem.offsets())
    return Trial(strength, rescaling.loss, rescaling)
