"""The weights of a text column's terms, at one byte each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints

MOST_WEIGHTS = 100_000_000
"""Terms × scores, over all of a model's text columns."""
LARGEST_LEVEL = 127
FINEST_STEP = 1 / 2_000
"""Relative to the largest weight. It turns most weights of most classes to 0, which packs well."""
CHUNK_TERMS = 4_096
MOST_MULTIPLIED_WEIGHTS = 100_000


@dataclass(frozen=True, eq=False)
class TermWeights:
    """A term's weight in a score is `levels[term, score] × steps[term] × scale`."""

    levels: NDArray[np.int8]
    steps: NDArray[np.float32]
    scale: float

    @classmethod
    def rounded(cls, weights: NDArray[np.float32], unit: float) -> Self:
        """From terms × scores, in multiples of `unit`. A lone score keeps single precision."""
        sizes = np.maximum(weights.max(axis=1), -weights.min(axis=1))
        largest = float(sizes.max(initial=0)) or 1.0
        steps = sizes / LARGEST_LEVEL
        if weights.shape[1] > 1:
            steps = np.maximum(steps, FINEST_STEP * largest)
        divisors = np.where(steps > 0, steps, 1)[:, None]
        levels = np.empty(weights.shape, dtype=np.int8)
        for start in range(0, len(weights), CHUNK_TERMS):
            chunk = slice(start, start + CHUNK_TERMS)
            levels[chunk] = np.rint(weights[chunk] / divisors[chunk])
        return cls(levels, steps / np.float32(largest), unit * largest)

    def scores(self, terms: Ints, values: Floats) -> Floats:
        """What one text's vector adds to each score."""
        sizes, levels = values * self.steps.take(terms), self.levels.take(terms, axis=0)
        if levels.size <= MOST_MULTIPLIED_WEIGHTS:
            scores: Floats = sizes.dot(levels.astype(np.float64))
        else:
            # It is slower, but wakes no thread and makes no copy in double precision.
            scores = np.einsum("t,tk->k", sizes, levels)
        return scores * self.scale

    def of_score(self, score: int, terms: Ints | slice = slice(None)) -> Floats:
        levels = self.levels[terms, score].astype(np.float64)
        return levels * self.steps[terms] * self.scale

    @cached_property
    def nonzero_counts(self) -> Ints:
        """For each score, how many terms have a weight."""
        counts = np.zeros(self.levels.shape[1], dtype=np.intp)
        for start in range(0, len(self.levels), CHUNK_TERMS):
            counts += np.count_nonzero(self.levels[start : start + CHUNK_TERMS], axis=0)
        return counts
