"""Weighted means, spreads and covariances, safe with large offsets."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.compiled.passes import Totals, column_totals
from models_core.errors import DataError
from models_core.matrix.chunks import Chunk, Chunker, reduce_chunks, sum_chunks, weighted_gram
from models_core.matrix.design import Design

# Variation below this share of a term's size is rounding, as between 0.1 + 0.2 and 0.3.
ROUNDING = 1e-15
# The most standard deviations from zero at which sums of raw values keep enough digits.
SMALL_OFFSET = 6


@dataclass(frozen=True)
class Moments:
    weight: float
    means: Floats
    scales: Floats
    """Standard deviations, with the total weight as divisor; 1 for a constant term."""
    variances: Floats
    """Exactly 0 for a constant term."""
    reaches: Floats
    """For each dense term, the furthest that a value lies from the mean."""
    rows: int
    categorical_columns: int
    log_weight: float
    """Σ log w."""
    target_mean: float
    target_variance: float
    class_weights: Floats
    level_weights: Floats
    """Classes × indicator terms; for regression, one row."""


@dataclass(frozen=True)
class _Tally:
    """Of some rows. Those from `means` to `highs` are of the dense terms and then the target."""

    rows: int
    categorical_columns: int
    weight: float
    log_weight: float
    means: Floats
    squares: Floats
    lows: Floats
    highs: Floats
    class_weights: Floats
    level_weights: Floats


def moments(design: Design) -> Moments:
    work = partial(_tally, max(design.classes, 1), design.indicator_terms)
    with np.errstate(all="ignore"):
        tally = reduce_chunks(design, Chunker.of(design).compiled(), work, _merge)
        is_finite = np.isfinite(tally.squares + tally.weight * tally.means**2).all()
    if not is_finite:
        raise DataError(
            "overflow",
            "Some values or weights are too large to square. Rescale them, or lower `degree`.",
        )
    variances = tally.squares / tally.weight
    variances[variances <= (ROUNDING * tally.means) ** 2] = 0
    shares = tally.level_weights.sum(axis=0) / tally.weight
    spreads = np.where(shares > 1 - 1e-12, 0, shares * (1 - shares))
    term_variances = np.concatenate([variances[:-1], spreads])
    return Moments(
        weight=tally.weight,
        means=np.concatenate([tally.means[:-1], shares]),
        scales=np.where(term_variances > 0, np.sqrt(term_variances), 1.0),
        variances=term_variances,
        reaches=np.maximum(tally.highs - tally.means, tally.means - tally.lows)[:-1],
        rows=tally.rows,
        categorical_columns=tally.categorical_columns,
        log_weight=tally.log_weight,
        target_mean=float(tally.means[-1]),
        target_variance=float(variances[-1]),
        class_weights=tally.class_weights,
        level_weights=tally.level_weights,
    )


def covariance(design: Design) -> Floats:
    """Terms × terms, with the total weight as divisor."""
    found = moments(design)
    (gram,) = sum_chunks(design, centering_chunker(design, found), weighted_gram)
    means = gram[0, 1:] / found.weight
    varies = found.variances > 0
    return np.asarray(gram[1:, 1:] / found.weight - np.outer(means, means)) * np.outer(
        varies, varies
    )


def centering_chunker(design: Design, found: Moments) -> Chunker:
    """Chunks are centred, at the cost of a copy, only where some offset calls for it."""
    means, variances = found.means[: design.dense_terms], found.variances[: design.dense_terms]
    return Chunker.of(design, means if (means**2 > SMALL_OFFSET**2 * variances).any() else None)


def _tally(classes: int, levels: int, chunk: Chunk) -> _Tally:
    labels = chunk.target.astype(np.intp) if classes > 1 else np.zeros(len(chunk), np.intp)
    class_weights = np.bincount(labels, chunk.weight, classes).astype(np.float64)
    cells = chunk.indicators + (labels * (levels + 1) + 1)[:, None]
    cell_weights = None if chunk.weight is None else chunk.weight.repeat(cells.shape[1])
    level_weights = np.bincount(cells.ravel(), cell_weights, classes * (levels + 1))
    weight = float(class_weights.sum())
    spreads = (_spread(columns, chunk, weight) for columns in (chunk.dense, chunk.target[:, None]))
    means, squares, lows, highs = np.concatenate(list(spreads), axis=1)
    by_level = level_weights.reshape(classes, -1)[:, 1:].astype(np.float64)
    log_weight = 0.0 if chunk.weight is None else float(np.log(chunk.weight).sum())
    sizes = (len(chunk), cells.shape[1], weight, log_weight)
    return _Tally(*sizes, means, squares, lows, highs, class_weights, by_level)


def _spread(columns: Floats, chunk: Chunk, weight: float) -> Floats:
    """The means, the sums of squares about them, the least values and the greatest."""
    if not weight:
        return np.zeros((4, columns.shape[1]))
    totals = column_totals(columns, chunk.weight)
    spread = _about_mean(totals, weight)
    offset = np.flatnonzero(weight * spread[0] ** 2 > SMALL_OFFSET**2 * spread[1])
    if len(offset):
        # Measured from one of its own values, a constant column has exactly no spread.
        origin = columns[0, offset]
        spread[:, offset] = _about_mean(
            column_totals(columns[:, offset] - origin, chunk.weight), weight
        )
        spread[0, offset] += origin
    return np.vstack([spread, totals.minimum, totals.maximum])


def _about_mean(totals: Totals, weight: float) -> Floats:
    means = totals.sums / weight
    return np.array([means, totals.squares - weight * means**2])


def _merge(a: _Tally, b: _Tally) -> _Tally:
    if not (a.rows and b.rows):
        return a if a.rows else b
    weight, gap = a.weight + b.weight, b.means - a.means
    return _Tally(
        a.rows + b.rows,
        a.categorical_columns,
        weight,
        a.log_weight + b.log_weight,
        a.means + gap * (b.weight / weight),
        a.squares + b.squares + gap**2 * (a.weight * (b.weight / weight)),
        np.minimum(a.lows, b.lows),
        np.maximum(a.highs, b.highs),
        a.class_weights + b.class_weights,
        a.level_weights + b.level_weights,
    )
