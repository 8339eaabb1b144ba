"""Scores a model's joint term, from flat arrays that are made once."""

import math
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from models_core.arrays import Floats
from models_core.joint import MOST_CONDITIONS, Condition, JointTerm
from models_core.scoring.lowering import (
    NO_EXPOSURE,
    InputValues,
    TermTable,
    Variables,
    Weights,
    lower,
)

PRODUCTS_AT_ONCE = 4
"""The loop over the landmarks is vectorised, so this many of its products count as one."""
LANDMARK_PRODUCTS = 4
"""A root and an exponential take about as long as so many multiplications."""

_NOT_EXPLAINED = np.empty((0, 0, 0))


@cache
def load_joint_kernel() -> Any:
    """The compiled loop. The first call loads Numba."""
    return import_module("models_core.scoring.joint_kernel")


class JointScorer:
    """b + Σ wₖ (1 + dₖ) exp(−dₖ) + Σ cᵣ [rule r holds], with dₖ the distance to landmark k."""

    def __init__(self, term: JointTerm, variables: Variables) -> None:
        encoder, scores = variables.encoder, len(term.intercepts)
        self.places = {column.name: place for place, column in enumerate(encoder.inputs)}
        self.intercepts = np.array(term.intercepts)
        self.tables = [
            TermTable.of([(self.places[own.column], own.axis)], np.array(own.values))
            for own in term.placements
        ]
        """Their sum is a row's point."""
        self._dimensions = width = len(term.landmarks[0]) if term.landmarks else 0
        self.landmarks = np.array(term.landmarks).reshape(len(term.landmarks), width).T.copy()
        """Dimensions × landmarks."""
        self.weights = np.array(term.weights).reshape(scores, len(term.landmarks))
        self._placing = None
        if self.tables:
            # A point is scored as an additive model would be, with a score for each dimension.
            no_slopes = Weights(np.broadcast_to(0.0, (len(encoder.owners), width)), [], np.empty(0))
            lowered = lower(variables, np.zeros(width), no_slopes, self.tables)
            self._placing = lowered._replace(slopes=0, exposure=NO_EXPOSURE)

        known: dict[Condition, int] = {}
        self.rules = [[known.setdefault(c, len(known)) for c in r.conditions] for r in term.rules]
        """Each rule, as indices of `conditions`."""
        self.conditions = list(known)
        self.bounds = np.array([*map(bounds_of, known)], dtype=np.float64).reshape(-1, 4)
        """Conditions × `bounds_of`."""
        self.rule_values = (
            np.array([rule.values for rule in term.rules]).reshape(-1, scores).T.copy()
        )
        """Scores × rules."""
        tested = [variables.index[self.places[own.column], own.part] for own in known]
        # A short rule repeats its conditions, so that all have one length.
        padded = [(rule * MOST_CONDITIONS)[:MOST_CONDITIONS] for rule in self.rules]
        self._arrays = (
            self.intercepts,
            self.landmarks,
            self.weights,
            encoder.numbers.stand_ins,
            np.array(tested, dtype=np.intp),
            self.bounds,
            np.array(padded, dtype=np.intp).reshape(-1, MOST_CONDITIONS),
            self.rule_values,
        )

    @property
    def products_a_row(self) -> int:
        """About how many multiplications one row costs."""
        count = (self.landmarks.size + self.weights.size) // PRODUCTS_AT_ONCE
        count += LANDMARK_PRODUCTS * self.weights.shape[1] + 2 * len(self.tables) * self._dimensions
        return count + MOST_CONDITIONS * len(self.rules) + self.rule_values.size

    def scores(self, values: InputValues) -> Floats:
        """Rows × scores."""
        kernel, (leading, rest, _) = load_joint_kernel(), values
        points = np.zeros((len(leading), self._dimensions))
        if self._placing:
            kernel.add_scores(leading, rest, points, _NOT_EXPLAINED, *self._placing)
        scores = np.empty((len(leading), len(self.intercepts)))
        kernel.joint_scores(leading, rest, points, scores, *self._arrays)
        return scores


def bounds_of(condition: Condition) -> tuple[float, float, bool, bool]:
    """A low and a high; whether low ≤ value < high passes, or fails; and whether a blank passes."""
    test, value = condition.test, condition.value
    if value is None:
        return 0.0, 0.0, test == "=", test == "="
    if test in ("=", "!="):
        return value, value + 1, test == "=", False
    return -math.inf, value, test == "<", condition.or_blank
