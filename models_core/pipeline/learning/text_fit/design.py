"""Lays every input's terms side by side in one sparse matrix, and reads the weights back out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from scipy import sparse

from models_core.arrays import Floats, Ints, Mask
from models_core.features.builder import DesignBuilder
from models_core.features.rows import Rows
from models_core.inputs.text import TextInput, taking_turns
from models_core.matrix.design import Design
from models_core.matrix.moments import moments
from models_core.pipeline.learning.problem import class_weights
from models_core.pipeline.learning.text_fit.loops import Singles
from models_core.pipeline.learning.text_fit.monotone import Ramps
from models_core.pipeline.learning.text_fit.shards import Matrix, Shard
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.schema.option_checks import not_applicable

TERMS_IN_A_CHARACTER = 4
INTERCEPT_VARIANCE = 1.0
OTHERS_VARIANCE = 4.0
"""The prior variance of the other columns' joint effect. It is a weak penalty, and is not tuned."""


@dataclass(frozen=True)
class TextDesign:
    """The terms are a constant, the other columns' terms, and then each text column's.

    The other columns' dense terms are standardised, as is a regression's target, and the row
    weights have mean 1. So single precision holds them all, whatever their units.
    """

    builder: DesignBuilder
    ramps: Ramps
    texts: Sequence[TextInput]
    centers: Floats
    scales: Floats
    class_weights: Floats | None
    mean_weight: float
    shares: Floats
    """Each class's share of the weight; empty for regression."""
    target_center: float
    target_scale: float
    has_intercept: bool

    @classmethod
    def of(cls, data: Dataset, fitted_inputs: FittedInputs, texts: Sequence[TextInput]) -> Self:
        names = {text.name for text in texts}
        others = [column for column in fitted_inputs.inputs if column.name not in names]
        builder = DesignBuilder(others, data.spec.transform, data.is_complete)
        weights, ramps = class_weights(data, fitted_inputs), Ramps.of(builder)
        if ramps.curves and len(data.classes or []) > 2:
            raise not_applicable(
                "`monotone` needs a number or two classes to predict. Leave it out."
            )
        rows = data.pieces(fitted_inputs.part, [c.name for c in others], builder.dense_terms)
        found = moments(
            Design(
                rows.derive(partial(builder.block, weights)).derive(ramps.applied),
                builder.dense_terms,
                builder.indicator_terms,
                len(data.classes or []),
                standardize=True,
            )
        )
        means, scales = found.means[: builder.dense_terms], found.scales[: builder.dense_terms]
        has_intercept = data.spec.options.intercept
        # A term that is mostly 0 has a small mean, and stays sparse by not being centred.
        is_centred = (np.abs(means) > scales / 2) | (found.variances[: len(means)] == 0)
        target_center, target_scale = 0.0, 1.0
        if not data.classes:
            target_center = found.target_mean if has_intercept else 0.0
            offset = found.target_mean - target_center
            target_scale = math.hypot(math.sqrt(found.target_variance), offset) or 1.0
        return cls(
            builder=builder,
            ramps=ramps,
            texts=texts,
            centers=np.where(is_centred & has_intercept, means, 0.0),
            scales=scales,
            class_weights=weights,
            mean_weight=found.weight / found.rows,
            shares=found.class_weights / found.weight if data.classes else np.zeros(0),
            target_center=target_center,
            target_scale=target_scale,
            has_intercept=has_intercept,
        )

    @property
    def scores(self) -> int:
        return len(self.shares) if len(self.shares) > 2 else 1

    @property
    def first_text_term(self) -> int:
        return 1 + len(self.builder.terms)

    @property
    def text_slots(self) -> list[slice]:
        """The terms of each text column."""
        edges = accumulate((text.term_count for text in self.texts), initial=self.first_text_term)
        return [slice(start, end) for start, end in pairwise(edges)]

    @property
    def terms(self) -> int:
        return self.first_text_term + sum(text.term_count for text in self.texts)

    @property
    def cells_in_a_row(self) -> float:
        """About how many numbers the solver holds for one row."""
        in_texts = TERMS_IN_A_CHARACTER * sum(text.mean_length for text in self.texts)
        return in_texts + self.builder.dense_terms + len(self.builder.one_hot) + self.scores + 4

    def floored_terms(self) -> Mask:
        """Of the constant and the dense terms: which must not have a negative weight."""
        return np.append(False, self.ramps.mask(self.builder.dense_terms))

    def other_variances(self) -> Floats:
        """The prior variances of the constant and the other columns' terms.

        Each column, and each set of columns that are multiplied, gets an equal share.
        """
        builder = self.builder
        owners = builder.encoder.owners
        groups = [str(np.unique(owners[builder.terms[at]])) for at in builder.order]
        _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        variances = np.full(len(groups), OTHERS_VARIANCE / max(len(sizes), 1))
        # A row has one of a category's indicators, but may have all of a column's dense terms.
        variances[: builder.dense_terms] /= sizes[group_of[: builder.dense_terms]]
        return np.concatenate([[INTERCEPT_VARIANCE if self.has_intercept else 0.0], variances])

    def shard(self, rows: Rows) -> Shard:
        block = self.ramps.applied(self.builder.block(self.class_weights, rows))
        count = len(rows.target)
        dense = np.column_stack([np.ones(count), (block.dense - self.centers) / self.scales])
        in_rows, in_columns = np.nonzero(block.indicators >= 0)
        indicators = sparse.csr_array(
            (np.ones(len(in_rows), np.float32), (in_rows, block.indicators[in_rows, in_columns])),
            shape=(count, self.builder.indicator_terms),
        )
        parts = [sparse.csr_array(dense.astype(np.float32)), indicators]
        with taking_turns(self.texts):
            parts += [_vectors(text, rows) for text in self.texts]
        return Shard.of(
            sparse.hstack(parts, format="csr"),
            target=(rows.target - self.target_center) / self.target_scale,
            weight=np.ones(count) if block.weight is None else block.weight / self.mean_weight,
            serials=rows.serials,
        )

    def intercepts_and_coefficients(
        self, weights: Singles, offsets: Floats
    ) -> tuple[Floats, Floats]:
        """In the columns' own units. The coefficients are scores × the builder's `terms`."""
        coefficients = weights[1 : self.first_text_term].T.astype(np.float64)
        dense = coefficients[:, : self.builder.dense_terms]
        dense /= self.scales
        intercepts = offsets + weights[0] - dense @ self.centers
        self.ramps.undo(coefficients)
        in_order: Ints = np.argsort(self.builder.order)
        scale = self.target_scale
        return self.target_center + scale * intercepts, scale * coefficients[:, in_order]


def _vectors(text: TextInput, rows: Rows) -> Matrix:
    """Rows × the column's terms."""
    starts, terms, values = [0], [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]
    for cell in text.values(rows.table).tolist():
        own_terms, own_values = text.terms.vector(cell)
        starts.append(starts[-1] + len(own_terms))
        terms.append(own_terms.astype(np.int32))
        values.append(own_values.astype(np.float32))
    arrays = np.concatenate(values), np.concatenate(terms), np.array(starts, dtype=np.int32)
    return sparse.csr_array(arrays, shape=(len(starts) - 1, text.term_count))
