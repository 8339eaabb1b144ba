"""Chooses how much of a joint term held-out rows can bear, and whether they clearly gain by it.

The landmarks and the rules are each fitted to the additive model's errors, along a path from
cautious to bold. Held-out rows choose a step on each path, and then a scale for each part.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.fit.joint.landmarks import LandmarkFit, coordinates_of
from models_core.fit.joint.rules import RuleFit
from models_core.fit.joint.sample import Sample, Variable
from models_core.joint import JointTerm
from models_core.losses import Loss

LEAST_WHOLE_GAIN = 1e-4
"""The term must save this share of a constant's loss. A model that is all but exact needs no more."""
LEAST_CERTAINTY = 2.0
"""In standard errors of the gain."""
LEAST_PART_GAIN = 0.002
"""The landmarks or the rules are left out if the other part alone does so nearly as well."""
LANDMARK_PATIENCE, RULE_PATIENCE = 1, 3
"""A path is left after so many steps that do not improve on its best."""
FEWEST_STEPS = 3
SCALES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25)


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
    """With `loss`, the mean over the held-out rows of the judge's loss."""


def choose(
    variables: Sequence[Variable],
    folds: Sequence[Fold],
    loss: Loss,
    judge: Loss,
    least_share: float,
    seed: int,
) -> Choice | None:
    """None unless the term clearly saves `least_share` of the held-out loss.

    `loss` is that of the fit, whose link may be of its own choosing, and `judge` is the family's.
    """
    arrays = zip(*(vars(fold.held).values() for fold in folds), strict=True)
    held = Sample(*(np.concatenate(own, axis=-1) for own in arrays))
    shares = held.weight / held.weight.sum()

    def row_losses(added: Floats) -> Floats:
        scores = held.offset + added
        if judge.link == loss.link:
            return loss.value(held.target, scores).ravel()
        return judge.deviance(held.target, loss.mean(scores[0])) / 2

    def mean_loss(added: Floats) -> float:
        return float(np.nan_to_num(row_losses(added) @ shares, nan=np.inf, posinf=np.inf))

    nothing = np.zeros_like(held.offset)
    without = mean_loss(nothing)
    least_gain = LEAST_WHOLE_GAIN * mean_loss((held.offset @ shares)[:, None] - held.offset)
    if not least_gain < without < math.inf:
        return None

    fitted = folds if coordinates_of(variables) else []
    paths = [LandmarkFit(variables, rows, loss, seed).path(own) for rows, own in fitted]
    smooth_steps, smooth = _best_step(paths, nothing, mean_loss, LANDMARK_PATIENCE)
    paths = [RuleFit(variables, rows, loss, seed).path(own) for rows, own in folds]
    sharp_steps, sharp = _best_step(paths, nothing, mean_loss, RULE_PATIENCE)

    def cost(scales: tuple[float, float]) -> float:
        parts = np.count_nonzero(scales)
        return mean_loss(scales[0] * smooth + scales[1] * sharp) * (1 + LEAST_PART_GAIN * parts)

    scales = min(product(SCALES, SCALES), key=cost)
    added = scales[0] * smooth + scales[1] * sharp
    gains = (row_losses(nothing) - row_losses(added)) * shares
    if gains.sum() < max(least_share * without, least_gain) or not _is_certain(gains, shares, held):
        return None
    return Choice((smooth_steps, sharp_steps), scales, mean_loss(added), without)


def _best_step(
    paths: Sequence[Iterable[Floats]],
    nothing: Floats,
    mean_loss: Callable[[Floats], float],
    patience: int,
) -> tuple[int, Floats]:
    """Walks every fold's path in step. Gives the best count of steps, and what they add."""
    best, least = (0, nothing), mean_loss(nothing)
    for steps, by_fold in enumerate(zip(*paths, strict=False), 1):
        added = np.concatenate(by_fold, axis=1)
        if (found := mean_loss(added)) < least:
            best, least = (steps, added), found
        elif steps >= max(best[0] + patience, FEWEST_STEPS):
            break
    return best


def _is_certain(gains: Floats, shares: Floats, held: Sample) -> bool:
    """Whether the rows' gains add up to more than chance, with errors clustered as the rows are."""
    clusters = np.unique(held.clusters, return_inverse=True)[1]
    departures = np.bincount(clusters, gains / gains.sum() - shares)
    count = len(departures)
    return count > 1 and bool(LEAST_CERTAINTY**2 * (departures @ departures) * count < count - 1)


def fit_joint_term(
    variables: Sequence[Variable], rows: Sample, loss: Loss, choice: Choice, seed: int
) -> JointTerm:
    """The term as chosen, fitted on these rows. Its intercepts are still 0."""
    term = JointTerm(intercepts=[0.0] * len(rows.offset))
    (smooth_steps, sharp_steps), (smooth_scale, sharp_scale) = choice.steps, choice.scales
    if smooth_scale:
        fit = LandmarkFit(variables, rows, loss, seed)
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
