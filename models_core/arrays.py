"""Names for the array types in use, and ways to cut and join arrays."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]


def consecutive_slices(sizes: Iterable[int], start: int = 0) -> list[slice]:
    """Slices of these sizes, each of which begins where the last one ends."""
    return [slice(*ends) for ends in pairwise(accumulate(map(int, sizes), initial=start))]


class RowArrays:
    """For a dataclass whose fields are all arrays, with the rows along their last axis."""

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        fields = zip(*(vars(block).values() for block in blocks), strict=True)
        return cls(*(np.concatenate(field, axis=-1) for field in fields))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def take(self, rows: slice | Ints) -> Self:
        return type(self)(*(array[..., rows] for array in vars(self).values()))
