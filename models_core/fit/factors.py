"""Triangular factors R of Gram matrices RᵀR, and the dependent columns that they reveal."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy import linalg

from models_core.arrays import Floats, Mask
from models_core.fit.objective import out_of_range

# A Gram matrix squares the rounding error: in one, a part in a million cannot be told from none.
GRAM_RESOLUTION = 1e-12
MIN_PANEL = 256


def cholesky(gram: Floats, shift: Floats | float = 0.0) -> Floats | None:
    """The upper factor of gram + diag(shift), or None if that is not positive definite."""
    ridged = gram.copy()
    np.einsum("ii->i", ridged)[:] += shift
    with suppress(linalg.LinAlgError):
        return np.asarray(linalg.cholesky(ridged.T, overwrite_a=True, check_finite=False))
    return None


def damped_cholesky(gram: Floats) -> Floats:
    """The factor, with as little added to the diagonal as rounding makes necessary."""
    factor = cholesky(gram)
    dampings = _growing(1e-15 * max(np.abs(np.diag(gram)).max(initial=0), 1e-100))
    while factor is None:
        factor = cholesky(gram, next(dampings))
    return factor


def _growing(value: float) -> Iterator[float]:
    """Ever larger ridges. Only a matrix that has overflowed outlasts them all."""
    while np.isfinite(value):
        yield value
        value *= 30
    raise out_of_range()


def solve(factor: Floats, right: Floats) -> Floats:
    """(RᵀR)⁻¹ right."""
    return np.asarray(linalg.cho_solve((factor, False), right, check_finite=False))


def invert(factor: Floats, *, overwrite: bool = False) -> Floats:
    """R⁻¹, which may take the place of R if `overwrite` is set."""
    if not len(factor):
        return factor
    return np.asarray(linalg.lapack.dtrtri(factor, overwrite_c=overwrite)[0])


def triangle(matrix: Floats) -> Floats:
    """R of a QR decomposition, with no more rows than columns."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def dependent(ridged_factor: Floats, ridge: Floats | float) -> Mask:
    """Which unit columns repeat earlier ones, from the factor of their Gram matrix plus a ridge.

    Where column j is Σ cᵢ × column i plus a remainder r, the ridge τ makes its squared pivot
    r² + τ(1 + ‖c‖²), and column j of R⁻¹ is (−c, 1) over that pivot. So one factorisation shows
    each column whose remainder is the smaller share. Pivoting would lose the columns' order.
    """
    shares = (np.reshape(ridge, (-1, 1)) * invert(ridged_factor) ** 2).sum(axis=0)
    return np.asarray(shares > 0.5)


def dependent_in_triangle(factor: Floats, noise: Floats) -> Mask:
    """Which columns repeat earlier ones to within their noise, from R of their QR decomposition.

    A panel of columns at a time joins those kept so far, so a wide R never makes a wide square.
    """
    rows, width = factor.shape
    is_dependent, panel = np.zeros(width, np.bool_), max(rows, MIN_PANEL)
    for start in range(0, width, panel):
        columns = np.flatnonzero(~is_dependent[: start + panel])
        ridged = triangle(np.vstack([factor[:, columns], np.diag(noise[columns])]))
        is_new = columns >= start
        is_dependent[columns[is_new]] = dependent(ridged, noise[columns] ** 2)[is_new]
    return is_dependent


def dependent_in_gram(gram: Floats) -> Mask:
    """Which columns repeat earlier ones, as far as their Gram matrix can tell."""
    ridges = _growing(GRAM_RESOLUTION)
    while True:
        ridge = next(ridges)
        factor = cholesky(gram, ridge)
        if factor is not None:
            return dependent(factor, ridge)


def regress_on_earlier(factor: Floats, crossed: Floats, is_dependent: Mask) -> Floats:
    """Kept × dependent columns: how each of the latter is made of the kept ones before it.

    `factor` is the kept columns' R, and `crossed` is Qᵀ times the dependent columns.
    """
    is_earlier = np.flatnonzero(~is_dependent)[:, None] < np.flatnonzero(is_dependent)
    return np.asarray(linalg.solve_triangular(factor, crossed * is_earlier))


def regress_in_gram(gram: Floats, is_dependent: Mask) -> Floats:
    """Like `regress_on_earlier`, from the Gram matrix of all the columns."""
    kept_rows = gram[~is_dependent]
    factor = damped_cholesky(kept_rows[:, ~is_dependent])
    crossed = linalg.solve_triangular(factor, kept_rows[:, is_dependent], trans="T")
    return regress_on_earlier(factor, crossed, is_dependent)


def largest_eigenvalue(matrix: Floats) -> float:
    """Of a symmetric matrix; 0 if it is empty."""
    return float(np.linalg.eigvalsh(matrix).max(initial=0))
