"""How far the scores move: along an input with the others held, and over a sample of rows."""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from models_core.arrays import Floats
from models_core.columns.axis import Axis
from models_core.features.encoding import Encoded
from models_core.scoring.explain import Explainer
from models_core.scoring.scorer import Scorer

REACH = 2.5
"""Without a sample, a number's ends are taken to lie so many standard deviations from its mean."""

WORK = 300_000_000
"""Multiplications that one estimate may cost. A large model gets a rougher one, not a slow one."""


def finer_axis(ends: Axis, mean: float, sample: Floats | None, steps: int) -> Axis:
    """The axis in even steps, with a knot at the mean, where the effect and its error are 0."""
    low, high = ends.knots[0], ends.knots[-1]
    seen = ends.knots if sample is None else sample
    if (low, high) == (0, 1) and np.isin(seen, [low, mean, high]).all():
        # This is a flag, whose ends are its only values.
        return ends
    even = np.linspace(low, high, steps + 1)
    is_apart = np.abs(even - mean) > (high - low) / steps / 4
    knots = np.unique([low, mean, high, *even[is_apart]])
    bare = Axis(knots=knots.tolist(), shares=[0.0] * len(knots))
    if sample is not None:
        return bare.with_shares(bare.basis(sample).mean(axis=0).tolist())
    at_ends = np.array(ends.shares) / REACH**2
    shares = np.append(at_ends, 1 - at_ends.sum()) @ bare.basis(np.array([*ends.knots, mean]))
    return bare.with_shares(shares.tolist())


def profile(scorer: Scorer, places: Sequence[int], axes: Sequence[Axis]) -> Floats:
    """How the scores change as the inputs at `places` leave their averages and the rest stay.

    It is slots × scores for one input, and slots × slots × scores for two.
    """
    slots = (axis.knots + [math.nan] * axis.has_blank or range(axis.size) for axis in axes)
    grids = np.meshgrid(*slots, indexing="ij")
    # The last row stays at every average.
    rows = scorer.encoder.typical(grids[0].size + 1)
    for place, grid in zip(places, grids, strict=True):
        scorer.encoder.values(rows, place)[:-1] = grid.ravel()
    scores = scorer.scores_of(rows)
    changes: Floats = scores[:-1] - scores[-1]
    return changes.reshape(*grids[0].shape, -1)


def interaction(scorer: Scorer, places: Sequence[int], axes: Sequence[Axis]) -> Floats:
    """Slots × slots × scores: the profile of two inputs, less that of each alone."""
    first, second = (profile(scorer, [at], [axis]) for at, axis in zip(places, axes, strict=True))
    return profile(scorer, places, axes) - first[:, None] - second[None, :]


def affordable_rows(scorer: Scorer) -> int:
    """How many rows this model can score within `WORK`."""
    predictor = scorer.predictor
    width = len(predictor.intercepts) + (len(scorer.weights.products) if predictor.kernel else 0)
    joint = scorer.joint_term.products_a_row if scorer.joint_term else 0
    return WORK // (max(len(predictor.terms), 1) * (width + 10) + joint)


def product_influence(scorer: Scorer, sample: Encoded) -> Floats:
    """Each input's importance with its share of the products, which its profile would miss."""
    inputs = len(scorer.predictor.inputs)
    if scorer.predictor.kernel:
        rows = sample.take(slice(max(affordable_rows(scorer) // inputs, 4)))
        scores = scorer.scores_of(rows)
        return np.array([_shuffled(scorer, rows, scores, place) for place in range(inputs)])
    rows = sample.take(slice(max(affordable_rows(scorer) // 50, 30)))
    contributions = Explainer(scorer).explain(rows).contributions
    spread: Floats = np.sqrt(between_classes(contributions).var(axis=0).mean(axis=0))
    return spread


def _shuffled(scorer: Scorer, rows: Encoded, scores: Floats, place: int) -> float:
    """A kernel's score cannot be split by input, so this sees what shuffling one does to it."""
    rows = deepcopy(rows)
    np.random.default_rng(0).shuffle(scorer.encoder.values(rows, place))
    return math.sqrt(np.mean(between_classes(scorer.scores_of(rows) - scores) ** 2) / 2)


def between_classes(scores: Floats) -> Floats:
    """With a score for each class, along axis 1, a change that all share changes no answer."""
    return scores - scores.mean(axis=1, keepdims=True) if scores.shape[1] > 1 else scores


def importance_of(effects: Floats, shares: Sequence[float] | None = None) -> float:
    """The standard deviation of rows × scores, as a root mean square over the scores."""
    effects = between_classes(effects)
    weights = np.full(len(effects), 1 / len(effects)) if shares is None else np.array(shares)
    return math.sqrt(np.mean(weights @ (effects - weights @ effects) ** 2))
