"""Turns rows into the terms that an algorithm is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.features.encoding import Encoded, Encoder
from models_core.features.expansion import Products, Similarities
from models_core.features.rows import Rows
from models_core.features.terms import list_terms
from models_core.matrix.design import DesignBlock
from models_core.schema.predictor import Input, KernelMap
from models_core.schema.spec import Transform


class DesignBuilder:
    """The terms of some inputs. A design has the dense ones first, then the plain indicators."""

    def __init__(self, inputs: Sequence[Input], transform: Transform, complete: bool) -> None:
        self.encoder = Encoder(inputs)
        self.terms = list_terms(inputs, transform)
        self._complete = complete
        numbers, encoded = self.encoder.number_slots, len(self.encoder.owners)
        indicators = np.setdiff1d(np.arange(encoded), numbers)
        self.order = np.concatenate([numbers, np.arange(encoded, len(self.terms)), indicators])
        """For each of a design's terms, its place in `terms`."""
        self.indicator_terms = len(indicators)
        self.dense_terms = len(self.terms) - len(indicators)
        self.has_products = len(self.terms) > encoded
        self._dense = Products([self.terms[at] for at in self.order[: self.dense_terms]])
        self._every = Products(self.terms)
        widths = np.array([len(c.levels) - 1 for c in self.encoder.categorical], dtype=np.int32)
        self._offsets = np.cumsum(widths, dtype=np.int32) - widths - 1

    def values(self, rows: Rows) -> Floats:
        """Rows × `terms`."""
        return self._every(self.encoder.dense(self._encode(rows)))

    def block(self, class_weights: Floats | None, rows: Rows) -> DesignBlock:
        encoded = self._encode(rows)
        indicators = np.where(encoded.levels > 0, encoded.levels + self._offsets, np.int32(-1))
        dense, error = encoded.numbers, None
        if self.has_products:
            columns = self.encoder.dense(encoded)
            dense, error = self._dense(columns), partial(self._dense.rounding_error, columns)
        weight = fitting_weight(rows, class_weights)
        return DesignBlock(dense, indicators, rows.target, weight, rows.serials, error)

    def _encode(self, rows: Rows) -> Encoded:
        return self.encoder.encode(rows.table, self._complete)


@dataclass(frozen=True)
class Projection:
    """Fitted on (values − center) @ matrix, where values are the terms or their similarities."""

    center: Floats
    matrix: Floats
    kernel: KernelMap | None = None

    def unfold(self, intercepts: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
        """The same scores, straight from the values."""
        unfolded = coefficients @ self.matrix.T
        return intercepts - unfolded @ self.center, unfolded


class Projector:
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
        weight = fitting_weight(rows, class_weights)
        return DesignBlock(dense, indicators, rows.target, weight, rows.serials)


def fitting_weight(rows: Rows, class_weights: Floats | None) -> Floats | None:
    if class_weights is None:
        return rows.weight
    by_class = class_weights[rows.target.astype(np.intp)]
    return by_class if rows.weight is None else by_class * rows.weight
