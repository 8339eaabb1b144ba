"""Products and kernel similarities of encoded columns."""

from collections.abc import Sequence

import numpy as np

from models_core.arrays import Floats
from models_core.predictor import KernelMap, Term


class Products:
    """Computes terms from encoded columns, one factor at a time for all of them."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self._first = np.array([term[0] for term in terms], dtype=np.intp)
        self._later = []
        for depth in range(1, max(map(len, terms), default=0)):
            deep = [at for at, term in enumerate(terms) if len(term) > depth]
            self._later.append((np.array(deep), np.array([terms[at][depth] for at in deep])))

    def __call__(self, columns: Floats) -> Floats:
        values = columns[:, self._first]
        for terms, factors in self._later:
            values[:, terms] *= columns[:, factors]
        return values


class Similarities:
    """Computes a `KernelMap` of terms."""

    def __init__(self, kernel: KernelMap) -> None:
        self._kernel = kernel
        self._center = np.array(kernel.center)
        self._scale = np.array(kernel.scale)
        self._landmarks = np.array(kernel.landmarks)

    def __call__(self, terms: Floats) -> Floats:
        points = (terms - self._center) / self._scale
        dots: Floats = points @ self._landmarks.T
        if self._kernel.type == "polynomial":
            return (self._kernel.gamma * dots + 1) ** self._kernel.degree
        lengths = (points**2).sum(axis=1)[:, None] + (self._landmarks**2).sum(axis=1)
        similarities: Floats = np.exp(-self._kernel.gamma * np.maximum(lengths - 2 * dots, 0))
        return similarities
