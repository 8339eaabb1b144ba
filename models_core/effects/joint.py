"""Effects in a model whose terms mix columns, as those of a polynomial or a kernel do."""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from models_core.arrays import Floats
from models_core.features.encoding import Encoded
from models_core.inputs.axis import Axis
from models_core.scoring.explain import Explainer
from models_core.scoring.scorer import Scorer

WORK = 300_000_000
"""Multiplications that one estimate may cost. A large model gets a rougher one, not a slow one."""


def profile(scorer: Scorer, places: Sequence[int], axes: Sequence[Axis]) -> Floats:
    """How the scores change as the inputs at `places` leave their averages and the rest stay.

    It is slots × scores for one input, and slots × slots × scores for two.
    """
    grids = np.meshgrid(*(axis.knots or range(axis.size) for axis in axes), indexing="ij")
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
    predictor = scorer.predictor
    width = len(predictor.intercepts) + (len(scorer.weights.joint) if predictor.kernel else 0)
    return WORK // (max(len(predictor.terms), 1) * (width + 10))


def influence(scorer: Scorer, sample: Encoded) -> Floats:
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
