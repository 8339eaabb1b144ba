"""Arithmetic in doubled precision, in which a number is the sum of two floats."""

import numpy as np

from models_core.arrays import Floats

Doubled = tuple[Floats, Floats]
"""A rounded value, and what rounding took from it."""

SPLITTER = 2.0**27 + 1


def two_sum(a: Floats, b: Floats) -> Doubled:
    """a + b and its rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def two_product(a: Floats, b: Floats) -> Doubled:
    """a × b and its rounding error (Dekker)."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error


def add(a: Doubled, b: Doubled) -> Doubled:
    """The sum of two numbers of doubled precision."""
    total, error = two_sum(a[0], b[0])
    return two_sum(total, error + (a[1] + b[1]))


def dot(vector: Doubled, matrix: Doubled) -> Doubled:
    """vector @ matrix, added up in pairs."""
    values, errors = two_product(vector[0][:, None], matrix[0])
    error = errors.sum(axis=0) + vector[1] @ matrix[0] + vector[0] @ matrix[1]
    while len(values) > 1:
        half = len(values) // 2
        sums, errors = two_sum(values[:half], values[half : 2 * half])
        values = np.concatenate([sums, values[2 * half :]])
        error += errors.sum(axis=0)
    return two_sum(values.sum(axis=0), error)


def _halves(value: Floats) -> Doubled:
    """Two numbers of 26 bits each, whose products are exact."""
    spread = SPLITTER * value
    high = spread - (spread - value)
    return high, value - high
