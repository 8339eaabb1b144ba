"""Weighted means, spreads and covariances, safe with large offsets."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.errors import DataError
from models_core.fit.compiled.passes import ColumnTotals
from models_core.fit.design import Design, DesignBlock
from models_core.fit.matrix import (
    SMALL_OFFSET,
    Chunk,
    Chunker,
    ColumnMoments,
    DenseMatrix,
    about_mean,
    reduce_chunks,
    sum_chunks,
    weighted_gram,
)

# Variation below this share of a term's size is rounding, as between 0.1 + 0.2 and 0.3.
ROUNDING = 1e-15


@dataclass(frozen=True)
class Moments:
    """A design's totals, and an entry for each term in `means`, `scales` and `variances`."""

    weight: float
    means: Floats
    scales: Floats
    """Standard deviations, with the total weight as divisor; 1 for a constant term."""
    variances: Floats
    """Exactly 0 for a constant term."""
    reaches: Floats
    """For each dense term, the furthest that a value lies from the mean."""
    rows: int
    categories: int
    """How many categorical columns there are."""
    log_weight: float
    """Σ log w."""
    target_mean: float
    target_variance: float
    mean_exposure: float
    class_weights: Floats


@dataclass(frozen=True)
class _PartialMoments:
    """The moments of some of the rows, in a form that can be merged."""

    rows: int
    categories: int
    weight: float
    log_weight: float
    exposure: float
    class_weights: Floats
    columns: ColumnMoments
    target: ColumnMoments


def moments(design: Design) -> Moments:
    """One pass. Refuses values whose squares overflow."""
    with np.errstate(all="ignore"):
        total = _of_all_rows(design)
        variances = _variances(total.columns, total.weight)[1:]
        target_variance = _variances(total.target, total.weight)[0]
    means, _, minimum, maximum = (figures[1:] for figures in total.columns)
    return Moments(
        weight=total.weight,
        means=means,
        scales=np.where(variances > 0, np.sqrt(variances), 1.0),
        variances=variances,
        reaches=np.maximum(maximum - means, means - minimum)[: design.dense_terms],
        rows=total.rows,
        categories=total.categories,
        log_weight=total.log_weight,
        target_mean=float(total.target.means[0]),
        target_variance=float(target_variance),
        mean_exposure=total.exposure / total.weight,
        class_weights=total.class_weights,
    )


def offer_dense_totals(design: Design, totals: ColumnTotals, weight: float) -> None:
    """Spares `moments` the reading of the dense terms, unless offsets have cost these digits."""
    with np.errstate(all="ignore"):
        means, squares = about_mean(totals, weight)
        if (weight * means**2 <= SMALL_OFFSET**2 * squares).all():
            known = ColumnMoments(means, squares, totals.minimum, totals.maximum)
            design.stats[ColumnMoments] = known


def covariance(design: Design) -> Floats:
    """The terms' covariance matrix, with the total weight as divisor."""
    totals = moments(design)
    (gram,) = sum_chunks(design, centering_chunker(design, totals), weighted_gram)
    means = gram[0, 1:] / totals.weight
    varies = totals.variances > 0
    centred = gram[1:, 1:] / totals.weight - np.outer(means, means)
    return np.where(np.outer(varies, varies), centred, 0)


def centering_chunker(design: Design, totals: Moments) -> Chunker:
    """Chunks are centred, at the cost of a copy, only where some offset calls for it."""
    means, variances = totals.means[: design.dense_terms], totals.variances[: design.dense_terms]
    return Chunker.of(design, means if (means**2 > SMALL_OFFSET**2 * variances).any() else None)


def _of_all_rows(design: Design) -> _PartialMoments:
    dense: ColumnMoments | None = design.stats.get(ColumnMoments)
    if dense:
        design = replace(design, blocks=design.blocks.derive(_without_dense), dense_terms=0)
    work = partial(_chunk_moments, design.classes)
    total = reduce_chunks(design, Chunker.of(design).whole(), work, _merge)
    assert total is not None, "A design has at least one row."
    if not dense:
        return total
    columns = (np.insert(rest, 1, own) for rest, own in zip(total.columns, dense, strict=True))
    return replace(total, columns=ColumnMoments(*columns))


def _without_dense(block: DesignBlock) -> DesignBlock:
    return replace(block, dense=block.dense[:, :0])


def _variances(columns: ColumnMoments, weight: float) -> Floats:
    if not np.isfinite(columns.squares + weight * columns.means**2).all():
        raise DataError(
            "overflow",
            "Some values or weights are too large to square. Rescale them, or lower `degree`.",
        )
    variances = columns.squares / weight
    return np.where(variances > (ROUNDING * columns.means) ** 2, variances, 0)


def _chunk_moments(classes: int, chunk: Chunk) -> _PartialMoments | None:
    if not chunk.rows:
        return None
    block = chunk.block
    class_weights = np.bincount(block.class_indices(classes), chunk.weight, classes)
    weight = float(class_weights.sum())
    return _PartialMoments(
        rows=chunk.rows,
        categories=block.indicators.shape[1],
        weight=weight,
        log_weight=0.0 if chunk.weight is None else float(np.log(chunk.weight).sum()),
        exposure=weight if block.exposure is None else float(chunk.weighted(block.exposure).sum()),
        class_weights=class_weights.astype(np.float64),
        columns=chunk.column_moments(chunk.weight),
        target=DenseMatrix(chunk.target[:, None]).column_moments(chunk.weight),
    )


def _merge(a: _PartialMoments | None, b: _PartialMoments | None) -> _PartialMoments | None:
    if a is None or b is None:
        return a or b
    return _PartialMoments(
        rows=a.rows + b.rows,
        categories=a.categories,
        weight=a.weight + b.weight,
        log_weight=a.log_weight + b.log_weight,
        exposure=a.exposure + b.exposure,
        class_weights=a.class_weights + b.class_weights,
        columns=_merge_columns(a.columns, a.weight, b.columns, b.weight),
        target=_merge_columns(a.target, a.weight, b.target, b.weight),
    )


def _merge_columns(
    a: ColumnMoments, a_weight: float, b: ColumnMoments, b_weight: float
) -> ColumnMoments:
    """Chan's pairwise update, which needs no sum of raw squares."""
    gap, b_share = b.means - a.means, b_weight / (a_weight + b_weight)
    return ColumnMoments(
        means=a.means + gap * b_share,
        squares=a.squares + b.squares + gap**2 * (a_weight * b_share),
        minimum=np.minimum(a.minimum, b.minimum),
        maximum=np.maximum(a.maximum, b.maximum),
    )
