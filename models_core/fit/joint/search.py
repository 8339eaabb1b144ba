"""Chooses how much of a joint term held-out rows can bear, and whether they clearly gain by it.

The landmarks and the rules are each fitted to the additive model's errors, along a path from
cautious to bold. Held-out rows choose a step on each path, and then a scale for each part. Where
their gain is in doubt, further folds settle it.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.fit.joint.landmarks import LandmarkFit, coordinates_of
from models_core.fit.joint.rules import RuleFit
from models_core.fit.joint.sample import Sample, Variable, strongest
from models_core.joint import JointTerm
from models_core.losses import Loss

ENOUGH_HELD_ROWS = 700
"""The choice is made on as many folds as hold out so many rows."""
FURTHER_FOLDS, PROMISING = 2, 0.5
"""So many more are tried while the gain is in doubt, but at least this share of what is needed."""
LEAST_WHOLE_GAIN = 1e-4
"""The term must save this share of a constant's loss, as an all but exact model needs no more."""
LEAST_CERTAINTY, LEAST_FURTHER_CERTAINTY = 2.0, 1.5
"""In standard errors of the gain. Further folds had no say in the choice, so they flatter less."""
LEAST_PART_GAIN = 0.002
"""The landmarks or the rules are left out if the other part alone does so nearly as well."""
LANDMARK_PATIENCE, RULE_PATIENCE = 1, 3
"""A path is left after so many steps that do not improve on its best."""
FEWEST_STEPS = 3
SCALES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25)
CHOOSING_LANDMARKS, LANDMARKS, MOST_LANDMARKS = 500, 1_000, 1_500
LARGE_GAIN = 0.15
"""A term that saves this share of the loss is worth the most landmarks."""


class Fold(NamedTuple):
    """Both have the offsets of an additive fit that never saw the held-out rows."""

    training: Sample
    held: Sample


class Choice(NamedTuple):
    """For the landmarks and then the rules: how far along its path each goes, and its scale."""

    steps: tuple[int, int]
    scales: tuple[float, float]
    loss: float
    loss_without: float
    """With `loss`, the mean over the held-out rows of the family's loss."""
    held_rows: int


class _Judges:
    """The held-out rows of some folds."""

    def __init__(self, folds: Sequence[Fold], loss: Loss, family_loss: Loss) -> None:
        self.rows = Sample.joined([fold.held for fold in folds])
        self._loss, self._family_loss = loss, family_loss
        self._shares = self.rows.weight / self.rows.weight.sum()
        self.nothing = np.zeros_like(self.rows.offset)
        self.loss_without = self.mean_loss(self.nothing)
        to_constant = (self.rows.offset @ self._shares)[:, None] - self.rows.offset
        self.least_gain = LEAST_WHOLE_GAIN * self.mean_loss(to_constant)

    def _row_losses(self, added: Floats) -> Floats:
        target, scores = self.rows.target, self.rows.offset + added
        if self._family_loss.link == self._loss.link:
            return self._loss.value(target, scores).ravel()
        return self._family_loss.deviance(target, self._loss.mean(scores[0])) / 2

    def mean_loss(self, added: Floats) -> float:
        """With this added to the offset, as scores × rows."""
        mean = float(self._row_losses(added) @ self._shares)
        return mean if math.isfinite(mean) else math.inf

    def certainty(self, added: Floats) -> float:
        """The gain over its standard error, with errors clustered as the rows are."""
        gains = (self._row_losses(self.nothing) - self._row_losses(added)) * self._shares
        clusters = np.unique(self.rows.clusters, return_inverse=True)[1]
        departures = np.bincount(clusters, gains / gains.sum() - self._shares)
        return float(np.sqrt((1 - 1 / len(departures)) / (departures @ departures)))


def choose(
    variables: Sequence[Variable],
    folds: Iterator[Fold],
    loss: Loss,
    family_loss: Loss,
    least_share: float,
    seed: int,
) -> Choice | None:
    """None unless the term clearly saves `least_share` of the held-out loss.

    `loss` is that of the additive fit, which may have chosen another link than the family's.
    """
    used = []
    for fold in folds:
        used.append(fold)
        if sum(len(own.held) for own in used) >= ENOUGH_HELD_ROWS:
            break
    judges = _Judges(used, loss, family_loss)
    if not judges.least_gain < judges.loss_without < math.inf:
        return None

    paths = partial(_paths, variables, loss, seed)
    smooth_paths, sharp_paths = zip(*map(paths, used), strict=True)
    smooth_steps, smooth = _best_step(smooth_paths, judges, LANDMARK_PATIENCE)
    del smooth_paths  # They hold the features of every row.
    sharp_steps, sharp = _best_step(sharp_paths, judges, RULE_PATIENCE)

    def cost(scales: tuple[float, float]) -> float:
        mean = judges.mean_loss(scales[0] * smooth + scales[1] * sharp)
        return mean * (1 + LEAST_PART_GAIN * int(np.count_nonzero(scales)))

    steps, scales = (smooth_steps, sharp_steps), min(product(SCALES, SCALES), key=cost)
    added, further = scales[0] * smooth + scales[1] * sharp, islice(folds, FURTHER_FOLDS)
    least_certainty = LEAST_CERTAINTY
    while True:
        without, mean = judges.loss_without, judges.mean_loss(added)
        needed = max(least_share * without, judges.least_gain)
        if without - mean >= needed and judges.certainty(added) >= least_certainty:
            return Choice(steps, scales, mean, without, len(judges.rows))
        if not without - mean >= needed * PROMISING or not (another := next(further, None)):
            return None
        used.append(another)
        judges, own = _Judges(used, loss, family_loss), np.zeros_like(another.held.offset)
        for path, count, scale in zip(paths(another), steps, scales, strict=True):
            # A path that ends sooner on this fold stays at its last step.
            own += scale * sum(deque(islice(path, count if scale else 0), maxlen=1))
        added, least_certainty = np.hstack([added, own]), LEAST_FURTHER_CERTAINTY


def _paths(
    variables: Sequence[Variable], loss: Loss, seed: int, fold: Fold
) -> tuple[Iterator[Floats], Iterator[Floats]]:
    """What the landmarks and the rules add to the held-out rows. Neither starts until asked."""

    def smooth() -> Iterator[Floats]:
        if coordinates_of(variables, strongest(variables, fold.training, loss)):
            fit = LandmarkFit(variables, fold.training, loss, CHOOSING_LANDMARKS, seed)
            yield from fit.path(fold.held)

    def sharp() -> Iterator[Floats]:
        yield from RuleFit(variables, fold.training, loss, seed).path(fold.held)

    return smooth(), sharp()


def _best_step(
    paths: Sequence[Iterable[Floats]], judges: _Judges, patience: int
) -> tuple[int, Floats]:
    """Walks every fold's path in step. Gives the best count of steps, and what they add."""
    best, least = (0, judges.nothing), judges.loss_without
    for steps, by_fold in enumerate(zip(*paths, strict=False), 1):
        added = np.hstack(by_fold)
        if (found := judges.mean_loss(added)) < least:
            best, least = (steps, added), found
        elif steps >= max(best[0] + patience, FEWEST_STEPS):
            break
    return best


def fit_joint_term(
    variables: Sequence[Variable], rows: Sample, loss: Loss, choice: Choice, seed: int
) -> JointTerm:
    """The term as chosen, fitted on these rows. Its intercepts are still 0."""
    term = JointTerm(intercepts=[0.0] * len(rows.offset))
    (smooth_steps, sharp_steps), (smooth_scale, sharp_scale) = choice.steps, choice.scales
    if smooth_scale:
        is_large = choice.loss < (1 - LARGE_GAIN) * choice.loss_without
        fit = LandmarkFit(variables, rows, loss, MOST_LANDMARKS if is_large else LANDMARKS, seed)
        term = JointTerm(
            intercepts=term.intercepts,
            placements=fit.placements(),
            landmarks=fit.landmarks.tolist(),
            weights=fit.weights(smooth_steps, smooth_scale).tolist(),
        )
    if sharp_scale:
        rules = RuleFit(variables, rows, loss, seed).rules(sharp_steps, sharp_scale)
        term = term.model_copy(update={"rules": rules})
    return term
