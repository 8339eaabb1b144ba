"""The terms that an algorithm is fitted on: products of columns, and their PCA or kernel features.

No term holds two levels of one category: such a product is 0, or repeats the level.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from models_core.arrays import Codes, Floats, Ints
from models_core.columns.base import Input, Values
from models_core.errors import DataError
from models_core.features.encoding import (
    Encoded,
    Encoder,
    Similarities,
    TermValues,
    squared_distances,
)
from models_core.features.rows import Choice, Rows
from models_core.fit.design import DesignBlock
from models_core.predictor import KernelMap, Term
from models_core.records import PcaReport
from models_core.spec import Kernel, Transform
from models_core.table import Table, take_rows

NULL_VARIANCE = 1e-14
"""A direction with less, relative to the first, is rounding noise."""
NULL_SIMILARITY = 1e-10
"""The same floor for the kernel among the landmarks, whose inverse root would magnify noise."""
DEFAULT_KERNEL_DEGREE = 3
LANDMARK_SHARES = (0.6, 0.25, 0.15)
"""Unequal, so that three rows that are each other's nearest give three landmarks."""
BLENDED_AT_ONCE = 100


def list_terms(inputs: Sequence[Input], transform: Transform) -> list[Term]:
    """The terms by degree and then in column order (a, b, a^2, a*b, b^2), then any interactions."""
    owners = [at for at, column in enumerate(inputs) for _ in range(column.width)]
    # Factors never fall in order, and an input without powers gives a term at most one of them.
    after = {owner: column + 1 for column, owner in enumerate(owners)}
    next_factor = [
        column if inputs[owner].has_powers and not transform.interactions_only else after[owner]
        for column, owner in enumerate(owners)
    ]
    latest = [[column] for column in range(len(owners))]
    terms = list(latest)
    for _ in range(transform.degree - 1):
        latest = [
            [*term, column]
            for term in latest
            for column in range(next_factor[term[-1]], len(owners))
        ]
        terms += latest
    return _with_interactions(terms, [inputs[owner].name for owner in owners], transform)


@dataclass(frozen=True)
class Outline:
    """A block of a design but for its plain numbers, which stay in the table, not held twice."""

    block: DesignBlock
    table: Table
    chosen: Ints | None
    """Which of the table's rows the block has. None is all of them."""

    @property
    def nbytes(self) -> int:
        # The table counts too, as it may be held by nothing else.
        return self.block.nbytes + self.table.nbytes + self.block.rows.nbytes


class DesignBuilder:
    """The terms of some inputs. A design has the dense ones first, then the plain indicators."""

    def __init__(self, inputs: Sequence[Input], transform: Transform, complete: bool) -> None:
        self.encoder = Encoder(inputs)
        self.terms = list_terms(inputs, transform)
        self._complete = complete
        encoder, encoded = self.encoder, len(self.encoder.owners)
        is_one_hot = np.array([column.is_one_hot for column in inputs], dtype=bool)
        indicators = np.flatnonzero(is_one_hot[encoder.owners])
        dense = np.setdiff1d(np.arange(len(self.terms)), indicators)
        self.order = np.concatenate([dense, indicators])
        """For each of a design's terms, its place in `terms`."""
        self.indicator_terms = len(indicators)
        self.dense_terms = len(dense)
        self.is_expanded = len(dense) > len(encoder.number_slots)
        """Whether the dense terms are more than the plain numbers, and so have to be computed."""
        self._has_products = len(self.terms) > encoded
        self._dense = TermValues(encoder, [self.terms[at] for at in dense])
        self.one_hot = [at for at, column in enumerate(encoder.others) if column.is_one_hot]
        widths = np.array([encoder.others[at].width for at in self.one_hot], dtype=np.int32)
        self._offsets = np.cumsum(widths, dtype=np.int32) - widths - 1

    def values(self, rows: Rows) -> Floats:
        """Rows × `terms`."""
        return self._every(self._encode(rows))

    def block(self, class_weights: Floats | None, rows: Rows) -> DesignBlock:
        """The rows as a block of the design, in which a category is one code and not a matrix."""
        encoded = self._encode(rows)
        indicators = self._indicators([encoded.others[at] for at in self.one_hot], len(encoded))
        dense, error = encoded.numbers, None
        if self.is_expanded:
            factors = self._dense.factors(encoded)
            dense = self._dense.products(factors)
            if self._has_products:
                error = partial(self._dense.products.rounding_error, factors)
        return _design_block(rows, class_weights, dense, indicators, error)

    def outline(self, class_weights: Floats | None, choice: Choice) -> Outline:
        """The part of `block` that is small but slow to make. The terms must not be expanded."""
        columns = [self.encoder.others[at] for at in self.one_hot]
        rows = choice.take([column.name for column in columns])
        count = len(rows.target)
        indicators = self._indicators([column.values(rows.table) for column in columns], count)
        block = _design_block(rows, class_weights, np.empty((count, 0)), indicators)
        return Outline(block, choice.rows.table, choice.chosen)

    def filled_in(self, outline: Outline) -> DesignBlock:
        numbers = self.encoder.numbers.values(outline.table)
        if outline.chosen is not None:
            numbers = take_rows(numbers, outline.chosen)
        dense = numbers if self._complete else self.encoder.numbers.filled(numbers)
        return replace(outline.block, dense=dense)

    def _indicators(self, levels: Sequence[Values], rows: int) -> Codes:
        """Rows × one-hot inputs: the term of each row's level, or −1 for the baseline."""
        indicators = np.empty((rows, len(levels)), dtype=np.int32, order="F")
        for column, own, offset in zip(indicators.T, levels, self._offsets, strict=True):
            # Arithmetic is several times faster than `where` on levels in no order.
            column[:] = (own > 0) * (own + offset + 1) - 1
        return indicators

    @cached_property
    def _every(self) -> TermValues:
        return TermValues(self.encoder, self.terms)

    def _encode(self, rows: Rows) -> Encoded:
        return self.encoder.encode(rows.table, self._complete)


@dataclass(frozen=True)
class Projection:
    """The fit sees (values − center) @ matrix, where values are the terms or their similarities."""

    center: Floats
    matrix: Floats
    kernel: KernelMap | None = None

    def unfold(self, intercepts: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
        """The same scores, straight from the values."""
        unfolded = coefficients @ self.matrix.T
        return intercepts - unfolded @ self.center, unfolded


class Projector:
    """Makes the blocks of a design whose terms are a `Projection`'s."""

    def __init__(self, builder: DesignBuilder, projection: Projection) -> None:
        self._builder = builder
        self._center, self._matrix = projection.center, projection.matrix
        self._similarities = Similarities(projection.kernel) if projection.kernel else None

    def block(self, class_weights: Floats | None, rows: Rows) -> DesignBlock:
        values = self._builder.values(rows)
        if self._similarities:
            values = self._similarities(values)
        dense = (values - self._center) @ self._matrix
        indicators = np.empty((len(dense), 0), dtype=np.int32)
        return _design_block(rows, class_weights, dense, indicators)


def fitting_weight(rows: Rows, class_weights: Floats | None) -> Floats | None:
    """Each row's own weight times its class's, or None if all are 1."""
    if class_weights is None:
        return rows.weight
    by_class = class_weights[rows.target.astype(np.intp)]
    return by_class if rows.weight is None else by_class * rows.weight


def principal_components(
    covariance: Floats, center: Floats, scales: Floats, wanted: int | float
) -> tuple[Projection, PcaReport]:
    """The leading eigenvectors of the scaled terms' covariance, which is terms × terms.

    `wanted` is a count of components if it is an integer, and otherwise a share of the variance.
    """
    variances, directions = _leading(covariance / np.outer(scales, scales), NULL_VARIANCE)
    shares = variances / variances.sum()
    if isinstance(wanted, int):
        count = min(wanted, len(shares))
    else:
        count = min(int(np.searchsorted(np.cumsum(shares), wanted)) + 1, len(shares))
    report = PcaReport(components=count, variance_shares=shares[:count].tolist())
    return Projection(center, directions[:, :count] / scales[:, None]), report


def nystrom(
    kernel: Kernel, rows: Floats, center: Floats, scales: Floats, total_variance: float
) -> Projection:
    """Features whose dot products approximate the kernel (Williams and Seeger, 2001).

    They are K(x, landmarks) K(landmarks, landmarks)^−½, so an L2 penalty on their coefficients is
    the kernel's own norm. `rows` is a random sample, rows × terms, that the landmarks are made of.
    """
    points = blended_landmarks((rows - center) / scales, kernel.components)
    kernel_map = KernelMap(
        type=kernel.type,
        gamma=kernel.gamma or 1 / (total_variance or 1.0),
        degree=kernel.degree or DEFAULT_KERNEL_DEGREE,
        center=center.tolist(),
        scale=scales.tolist(),
        landmarks=points.tolist(),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        among_landmarks = Similarities(kernel_map)(points * scales + center)
    if not np.isfinite(among_landmarks).all():
        raise DataError(
            "not_finite",
            "The kernel's values are too large for a number. Lower its `gamma` or `degree`, or "
            "leave `transform.standardize` on.",
        )
    values, directions = _leading(among_landmarks, NULL_SIMILARITY)
    return Projection(np.zeros(len(points)), directions / np.sqrt(values), kernel_map)


def _with_interactions(terms: list[Term], owners: list[str], transform: Transform) -> list[Term]:
    """`owners` names each encoded column's input. A product needs all of its inputs."""
    if not transform.interactions:
        return terms
    columns = defaultdict(list)
    for column, name in enumerate(owners):
        columns[name].append(column)
    chosen = (
        tuple(sorted(term))
        for names in transform.interactions
        for term in product(*(columns[name] for name in names))
    )
    return [list(term) for term in dict.fromkeys([*map(tuple, terms), *chosen])]


def _design_block(
    rows: Rows,
    class_weights: Floats | None,
    dense: Floats,
    indicators: Codes,
    dense_error: Callable[[], Floats] | None = None,
) -> DesignBlock:
    return DesignBlock(
        dense=dense,
        indicators=indicators,
        target=rows.target,
        weight=fitting_weight(rows, class_weights),
        rows=rows.serials,
        dense_error=dense_error,
        exposure=rows.exposure,
        clusters=rows.clusters,
    )


def blended_landmarks(points: Floats, count: int) -> Floats:
    """Blends each of the first points with its two nearest, since a model must hold no row."""
    points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
    shares = np.array(LANDMARK_SHARES[: len(points)])
    scaled = points - points[0]
    scaled /= np.abs(scaled).max() or 1
    landmarks = np.zeros((min(count, len(points)), points.shape[1]))
    for start in range(0, len(landmarks), BLENDED_AT_ONCE):
        blends = landmarks[start : start + BLENDED_AT_ONCE]
        # Single precision keeps rounding, which depends on the blocks, from breaking ties.
        squares = squared_distances(scaled[start : start + len(blends)], scaled).astype(np.float32)
        for share in shares / shares.sum():
            nearest = squares.argmin(axis=1)
            blends += share * points[nearest]
            squares[np.arange(len(blends)), nearest] = np.inf
    return landmarks


def _leading(matrix: Floats, floor: float) -> tuple[Floats, Floats]:
    """The eigenvalues that are not negligible, largest first, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = np.flatnonzero(values > floor * values.max(initial=0.0))[::-1]
    return values[kept], vectors[:, kept]
