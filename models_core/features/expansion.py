"""Products and kernel similarities of encoded columns."""

from collections.abc import Sequence

import numpy as np

from models_core.arrays import Floats
from models_core.schema.predictor import KernelMap, Term


class Products:
    """Computes terms from encoded columns, one factor at a time for all of them."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self._first = np.array([term[0] for term in terms], dtype=np.intp)
        self._later = []
        """For each further factor: the terms that have one, and its column in each of them."""
        for depth in range(1, max(map(len, terms), default=0)):
            deep = [at for at, term in enumerate(terms) if len(term) > depth]
            self._later.append((np.array(deep), np.array([terms[at][depth] for at in deep])))

    def __call__(self, columns: Floats) -> Floats:
        """Rows × terms, from rows × encoded columns."""
        values = columns[:, self._first]
        for terms, factors in self._later:
            values[:, terms] *= columns[:, factors]
        return values

    def rounding_error(self, columns: Floats) -> Floats:
        """The exact products less the computed ones, to working precision."""
        values = columns[:, self._first]
        errors = np.zeros_like(values)
        for terms, factors in self._later:
            factor = columns[:, factors]
            values[:, terms], lost = _exact_product(values[:, terms], factor)
            errors[:, terms] = errors[:, terms] * factor + lost
        return errors


def _exact_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Dekker's product: the rounded result, and exactly what rounding took from it."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Two numbers of 26 bits each, whose products are therefore exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


class Similarities:
    """Computes a `KernelMap` of terms."""

    def __init__(self, kernel: KernelMap) -> None:
        self._kernel = kernel
        self._center = np.array(kernel.center)
        self._scale = np.array(kernel.scale)
        self._landmarks = np.array(kernel.landmarks)

    def __call__(self, terms: Floats) -> Floats:
        """Rows × landmarks, from rows × terms."""
        points = (terms - self._center) / self._scale
        dots: Floats = points @ self._landmarks.T
        if self._kernel.type == "polynomial":
            return (self._kernel.gamma * dots + 1) ** self._kernel.degree
        lengths = (points**2).sum(axis=1)[:, None] + (self._landmarks**2).sum(axis=1)
        similarities: Floats = np.exp(-self._kernel.gamma * np.maximum(lengths - 2 * dots, 0))
        return similarities
