"""Chooses the words' penalty, and the calibration, on held-out rows."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from models_core.pipeline.learning.text_fit.held_out import Fold, Rescaling, Scored, rescale

MOST_TUNING_ROWS = 25_000
MANY_SCORES = 10
STEP = 4.0
MOST_STRONGER_STEPS = 7
MOST_WEAKER_STEPS = 3
TRIAL_TOLERANCE = 0.01
TRIAL_TOLERANCE_WITH_MANY_SCORES = 0.2
TRIAL_PASSES = 30
LEAST_GAIN_FROM_STRONGER = 0.001
LEAST_GAIN_FROM_WEAKER = 0.05
NEGLIGIBLE_LOSS = 0.005


@dataclass(frozen=True)
class Trial:
    strength: float
    """The penalty, for rows whose mean weight is 1."""
    loss: float
    """The mean log loss, or the mean squared error of the standardised target."""
    rescaling: Rescaling | None


def tune(folds: Sequence[Fold], on_trial: Callable[[int], None]) -> Trial:
    """A penalty is a prior on the weights, so a sample of many rows is enough to choose it.

    How sure a model should be does depend on its rows, so the calibration is from all of them.
    """
    samples = [fold.with_at_most(MOST_TUNING_ROWS) for fold in folds]
    best = _walk(samples, on_trial)
    if best.rescaling is None or all(map(operator.is_, samples, folds)):
        return best
    return _try(folds, best.strength)


def _walk(folds: Sequence[Fold], on_trial: Callable[[int], None]) -> Trial:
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
        for _ in range(MOST_STRONGER_STEPS if factor > 1 else MOST_WEAKER_STEPS):
            on_trial(trials)
            last, trial, trials = best, _try(folds, best.strength * factor), trials + 1
            if trial.loss < last.loss:
                best = trial
            if not _is_worth_another_step(last, trial):
                break
        if best.strength != start:
            break
    return best


def _is_worth_another_step(last: Trial, trial: Trial) -> bool:
    if trial.strength > last.strength:
        return trial.loss < (1 - LEAST_GAIN_FROM_STRONGER) * last.loss
    # A weaker penalty makes each fit slower, so more is asked of it.
    return NEGLIGIBLE_LOSS < trial.loss < (1 - LEAST_GAIN_FROM_WEAKER) * last.loss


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
    weight = float(scored.weight.sum())
    if problem.link == "identity":
        return Trial(strength, scored.squared_error() / weight, None)
    rescaling = rescale(scored, problem.link, problem.offsets())
    return Trial(strength, rescaling.loss / weight, rescaling)
