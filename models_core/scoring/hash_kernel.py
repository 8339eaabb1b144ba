"""The compiled loop by which `fingerprints` hashes rows. Its result is part of a stored format."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from models_core.arrays import Floats
from models_core.compiler import compiled

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@compiled(
    signature=(types.Array(types.uint64, 1, "C"), types.Array(types.float64, 1, "C", readonly=True))
)
def mix_numbers(hashes: NDArray[np.uint64], numbers: Floats) -> None:
    """Mixes each number into its row's hash, in single precision, which most formats keep."""
    for row in range(len(hashes)):
        # Zero, and a blank, each have more than one pattern of bits.
        single = np.float32(np.inf if np.isnan(numbers[row]) else numbers[row]) + np.float32(0)
        hashes[row] = hashes[row] * MULTIPLIER + np.float32(single).view(np.uint32)
