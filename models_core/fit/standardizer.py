"""Standardising as a change of coordinates, so that the data is never copied."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.fit.matrix import Chunker


@dataclass(frozen=True)
class Standardizer:
    """Parameters θ multiply (column − center) / scale, for the kept columns of [1, terms].

    The arrays have an entry for every column. Without the intercept, column 0, nothing is centred.
    `kept` is in the order of preference: of columns that repeat one another, the first stays.
    """

    kept: Ints
    center: Floats
    scale: Floats
    chunker: Chunker

    def __len__(self) -> int:
        return len(self.kept)

    def only(self, positions: Ints) -> "Standardizer":
        return replace(self, kept=self.kept[positions])

    def to_units(self, theta: Floats) -> Floats:
        """Takes scores × parameters to scores × (1 + terms), in the terms' own units."""
        return self._expand(theta, self.center)

    def from_units(self, coefficients: Floats) -> Floats:
        """The inverse of `to_units`."""
        theta = coefficients * self.scale
        theta[:, 0] += coefficients @ self.center
        return theta[:, self.kept]

    def for_chunks(self, theta: Floats) -> Floats:
        """Like `to_units`, but for the shifted terms that `Chunk.scores` multiplies."""
        return self._expand(theta, self._chunk_center)

    def project(self, sums: Floats, *, shifted: bool = True) -> Floats:
        """Turns sums against the columns, on the last axis, into sums against standardised ones."""
        center = self._chunk_center if shifted else self.center
        # One array, laid out as the sums are, serves every step. A Gram matrix may be very large.
        projected: Floats = np.multiply(sums[..., :1], center, out=np.empty_like(sums, np.float64))
        np.subtract(sums, projected, out=projected)
        projected /= self.scale
        return projected if self._keeps_all_in_order else projected[..., self.kept]

    def project_gram(self, gram: Floats) -> Floats:
        return self.project(self.project(gram).swapaxes(-1, -2)).swapaxes(-1, -2)

    def _expand(self, theta: Floats, center: Floats) -> Floats:
        theta = np.atleast_2d(theta)
        if self._keeps_all_in_order:
            coefficients = theta / self.scale
        else:
            coefficients = np.zeros((len(theta), len(self.scale)))
            coefficients[:, self.kept] = theta / self.scale[self.kept]
        coefficients[:, 0] -= coefficients @ center
        return coefficients

    @cached_property
    def _keeps_all_in_order(self) -> bool:
        return np.array_equal(self.kept, np.arange(len(self.scale)))

    @cached_property
    def _chunk_center(self) -> Floats:
        """The part of the centre that the chunks have not had taken from them."""
        center = self.center.copy()
        if self.chunker.shift is not None:
            center[1 : 1 + len(self.chunker.shift)] -= self.chunker.shift
        return center
