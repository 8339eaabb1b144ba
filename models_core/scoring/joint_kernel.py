"""The compiled loop of the joint term. As in `kernel.py`, a row's digits are those of it alone."""

import math

import numpy as np
from numba import types

from models_core.arrays import Floats, Ints
from models_core.compiler import compiled
from models_core.fit.compiled.losses import exp
from models_core.joint import MOST_CONDITIONS
from models_core.scoring.kernel import add_scores

__all__ = ["add_scores", "joint_scores"]

_VALUES = types.Array(types.float64, 2, "A", readonly=True)
_VECTOR, _MATRIX = (types.Array(types.float64, n, "C") for n in (1, 2))
_INDICES, _RECORDS = (types.Array(types.intp, n, "C") for n in (1, 2))


@compiled(
    "reassoc",
    "contract",
    signature=(
        *(_VALUES, _VALUES, _MATRIX, _MATRIX, _VECTOR, _MATRIX, _MATRIX),
        *(_VECTOR, _INDICES, _MATRIX, _RECORDS, _MATRIX),
    ),
)
def joint_scores(
    leading: Floats,
    rest: Floats,
    points: Floats,
    scores: Floats,
    intercepts: Floats,
    landmarks: Floats,
    weights: Floats,
    stand_ins: Floats,
    tested: Ints,
    bounds: Floats,
    rules: Ints,
    rule_values: Floats,
) -> None:
    """Writes the term to `scores`, which is rows × scores.

    The first two arguments are of `InputValues`, and `points` is rows × dimensions. For each
    condition, `tested` has its variable and `bounds` its `bounds_of`. `stand_ins` are for the
    blanks of plain numbers. The rest are as in `JointScorer`.
    """
    similarities, holds = np.empty(landmarks.shape[1]), np.empty(len(tested))
    applies, width = np.empty(len(rules)), leading.shape[1]
    for row in range(len(scores)):
        for at in range(len(similarities)):
            similarities[at] = 0.0
        for dimension in range(len(landmarks)):
            coordinate = points[row, dimension]
            for at in range(len(similarities)):
                gap = coordinate - landmarks[dimension, at]
                similarities[at] += gap * gap
        for at in range(len(similarities)):
            distance = math.sqrt(similarities[at])
            similarities[at] = (1 + distance) * exp(-distance)

        for at in range(len(tested)):
            variable = tested[at]
            value = leading[row, variable] if variable < width else rest[row, variable - width]
            if variable < len(stand_ins) and math.isnan(value):
                value = stand_ins[variable]
            is_inside = (bounds[at, 0] <= value) & (value < bounds[at, 1])
            holds[at] = bounds[at, 3] if math.isnan(value) else is_inside == bounds[at, 2]

        for rule in range(len(rules)):
            product = 1.0
            for at in range(MOST_CONDITIONS):
                product *= holds[rules[rule, at]]
            applies[rule] = product

        for score in range(len(intercepts)):
            total = intercepts[score]
            for at in range(len(similarities)):
                total += weights[score, at] * similarities[at]
            for rule in range(len(rules)):
                total += rule_values[score, rule] * applies[rule]
            scores[row, score] = total
