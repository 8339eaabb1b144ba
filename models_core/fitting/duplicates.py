"""Finds the standardised columns that are an earlier one again, but for their sign."""

import numpy as np
from scipy.special import ndtri

from models_core.arrays import Floats
from models_core.data.blocks import draws
from models_core.matrix.chunks import Chunk, Sums, sum_chunks
from models_core.matrix.design import Design
from models_core.matrix.standardizer import Standardizer
from models_core.solvers.factors import GRAM_RESOLUTION

Duplicates = dict[int, int]
"""For each column that repeats another, the position of the earliest such one."""

# Each projection confuses two unlike columns about once in a million times.
PROJECTIONS = 6


def duplicates_in_gram(gram: Floats) -> Duplicates:
    """The columns that are perfectly correlated with an earlier one."""
    lengths = np.sqrt(np.abs(np.diag(gram)))
    is_perfect = np.triu(np.abs(gram) >= (1 - GRAM_RESOLUTION) * np.outer(lengths, lengths), 1)
    later = np.flatnonzero(is_perfect.any(axis=0))
    return {int(column): int(is_perfect[:, column].argmax()) for column in later}


def duplicates_by_projection(
    design: Design, standardizer: Standardizer, weight: float
) -> Duplicates:
    """The same with no Gram matrix: equal columns have equal sums against random normal vectors."""
    (sums,) = sum_chunks(design, standardizer.chunker, _random_sums)
    prints = standardizer.project(sums).T / np.sqrt(weight)
    # Unit columns whose correlation is 1 − r lie √(2r) apart, and their sums about as far.
    tolerance = np.sqrt(2 * GRAM_RESOLUTION)
    keys = np.abs(prints[:, 0])
    order = np.argsort(keys)
    duplicates: Duplicates = {}
    for near in np.split(order, 1 + np.flatnonzero(np.diff(keys[order]) > 5 * tolerance)):
        near = np.sort(near)
        while len(near) > 1:
            first, rest = near[0], near[1:]
            gaps = [np.mean((prints[rest] - s * prints[first]) ** 2, axis=1) for s in (1, -1)]
            is_same = np.minimum(*gaps) <= tolerance**2
            duplicates |= dict.fromkeys(rest[is_same].tolist(), int(first))
            near = rest[~is_same]
    return duplicates


def _random_sums(chunk: Chunk) -> Sums:
    bits = np.array([draws(chunk.block.rows, seed) for seed in range(PROJECTIONS)])
    normal = ndtri(((bits >> np.uint64(12)) + 0.5) / 2.0**52)
    return (chunk.sums(normal if chunk.weight is None else normal * np.sqrt(chunk.weight)),)
