"""Every input's terms in one sparse matrix, cut into shards of which only one need be in memory.

A solver that takes one row after another needs them in random order, and a file is often sorted
by class. A row's shard depends on its serial alone, so the blocks cannot change the model.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import IO, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from models_core.arrays import Codes, Floats, Ints, Mask, consecutive_slices
from models_core.blocks import Blocks, draws
from models_core.columns.text import TextInput, taking_turns
from models_core.features.rows import Rows
from models_core.features.terms import DesignBuilder
from models_core.fit.design import Design, DesignBlock
from models_core.fit.moments import moments
from models_core.fit.text.loops import Singles
from models_core.options import Options

SHARD_CELLS = 1 << 23

TERMS_IN_A_CHARACTER = 4
INTERCEPT_VARIANCE = 1.0
OTHERS_VARIANCE = 4.0
"""The prior variance of the other columns' joint effect. It is a weak penalty, and is not tuned."""


@dataclass(frozen=True)
class Ramps:
    """A ramp climbs from 0 to 1 between two knots, and stays there. Its weight is that rise."""

    curves: list[tuple[Ints, int]]
    """For each monotone curve: the dense term of each knot but the first, and 1 or −1."""

    @classmethod
    def of(cls, builder: DesignBuilder) -> Self:
        places, encoder = np.argsort(builder.order), builder.encoder
        return cls(
            [
                (places[slots][: len(column.own_axes()[0].knots) - 1], column.direction)
                for column, slots in zip(encoder.inputs, encoder.slots, strict=True)
                if column.direction
            ]
        )

    def applied(self, block: DesignBlock) -> DesignBlock:
        """The block with ramps in place of those terms. A falling curve's ramps go down."""
        if not self.curves:
            return block
        dense = block.dense.copy()
        for terms, direction in self.curves:
            dense[:, terms[::-1]] = direction * np.cumsum(dense[:, terms[::-1]], axis=1)
        return replace(block, dense=dense)

    def undo(self, coefficients: Floats) -> None:
        """Turns the rises in scores × terms into the curves' heights at their knots."""
        for terms, direction in self.curves:
            coefficients[:, terms] = direction * np.cumsum(coefficients[:, terms], axis=1)

    def mask(self, dense_terms: int) -> Mask:
        """Which of the dense terms are ramps."""
        is_ramp = np.zeros(dense_terms, dtype=np.bool_)
        for terms, _ in self.curves:
            is_ramp[terms] = True
        return is_ramp


Matrix: TypeAlias = "sparse.csr_array[np.float32]"


@dataclass(frozen=True)
class Shard:
    """Some rows in CSR form, in the order of their serials."""

    starts: Ints
    terms: Codes
    values: Singles
    target: Floats
    weight: Floats
    serials: Ints

    @classmethod
    def of(cls, matrix: Matrix, target: Floats, weight: Floats, serials: Ints) -> Self:
        starts, terms = matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32, copy=False)
        return cls(starts, terms, matrix.data, target, weight, serials)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        lengths = np.concatenate([[0], *(np.diff(piece.starts) for piece in pieces)])
        return cls(
            starts=np.cumsum(lengths),
            terms=np.concatenate([piece.terms for piece in pieces]),
            values=np.concatenate([piece.values for piece in pieces]),
            target=np.concatenate([piece.target for piece in pieces]),
            weight=np.concatenate([piece.weight for piece in pieces]),
            serials=np.concatenate([piece.serials for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.target)

    @property
    def arrays(self) -> tuple[Ints, Codes, Singles, Floats, Floats]:
        """The rows as the solvers' loops take them."""
        return self.starts, self.terms, self.values, self.target, self.weight

    def take(self, rows: Ints, terms: int) -> Self:
        matrix = self.matrix(terms)[rows]
        return self.of(matrix, self.target[rows], self.weight[rows], self.serials[rows])

    def matrix(self, terms: int) -> Matrix:
        return sparse.csr_array((self.values, self.terms, self.starts), shape=(len(self), terms))


class ArrayStore:
    """Arrays by key, held in memory or, given a file, in that."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._held: dict[tuple[str, int], NDArray[Any]] = {}
        self._positions: dict[tuple[str, int], int] = {}

    def write(self, name: str, shard: int, array: NDArray[Any]) -> None:
        """An array that replaces another must have the same shape and type."""
        if self._file is None:
            self._held[name, shard] = array
            return
        self._file.seek(self._positions.setdefault((name, shard), self._file.seek(0, 2)))
        np.save(self._file, array, allow_pickle=False)

    def read(self, name: str, shard: int) -> NDArray[Any]:
        if self._file is None:
            return self._held[name, shard]
        self._file.seek(self._positions[name, shard])
        array: NDArray[Any] = np.load(self._file, allow_pickle=False)
        return array


@dataclass(frozen=True)
class Shards:
    """The encoded rows, read a shard at a time."""

    store: ArrayStore
    """It also holds what a solver keeps for each shard."""
    count: int

    def __getitem__(self, at: int) -> Shard:
        return Shard(**{field.name: self.store.read(field.name, at) for field in fields(Shard)})

    def __iter__(self) -> Iterator[Shard]:
        return (self[at] for at in range(self.count))


@contextmanager
def sharded(
    blocks: Blocks[Rows],
    encode: Callable[[Rows], Shard],
    cells: float,
    seed: int,
    on_progress: Callable[[float], None],
) -> Iterator[Shards]:
    """Encodes each row once, wherever its block lives. `cells` is about how many numbers result.

    Several shards go to a temporary file that has no name, so even a killed job leaves nothing.
    """
    count = max(math.ceil(cells / SHARD_CELLS), 1)

    def filled(store: ArrayStore) -> Shards:
        for at in range(count):
            shard = Shard.joined(list(blocks.map(partial(_piece, encode, seed, at, count))))
            for field in fields(Shard):
                store.write(field.name, at, getattr(shard, field.name))
            on_progress((at + 1) / count)
        return Shards(store, count)

    if count == 1:
        yield filled(ArrayStore(None))
    else:
        with tempfile.TemporaryFile(buffering=0) as file:
            yield filled(ArrayStore(file))


def _piece(encode: Callable[[Rows], Shard], seed: int, at: int, count: int, rows: Rows) -> Shard:
    return encode(rows.take(np.flatnonzero(draws(rows.serials, seed) % np.uint64(count) == at)))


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
    counts_copies_once: bool
    """Whether rows that repeat beyond chance share one row's weight."""
    level_variances: Mapping[str, float]
    """By column: the prior variance of each level, where one was learnt."""

    @classmethod
    def of(
        cls,
        builder: DesignBuilder,
        texts: Sequence[TextInput],
        rows: Blocks[Rows],
        weights: Floats | None,
        classes: int,
        options: Options,
        level_variances: Mapping[str, float],
    ) -> Self:
        """`builder` makes the other columns' terms from `rows`. `weights` are the classes'."""
        ramps, has_intercept = Ramps.of(builder), options.intercept
        found = moments(
            Design(
                rows.derive(partial(builder.block, weights)).derive(ramps.applied),
                builder.dense_terms,
                builder.indicator_terms,
                classes,
                standardize=True,
            )
        )
        means, scales = found.means[: builder.dense_terms], found.scales[: builder.dense_terms]
        # A term that is mostly 0 has a small mean, and stays sparse by not being centred.
        is_centred = (np.abs(means) > scales / 2) | (found.variances[: len(means)] == 0)
        target_center, target_scale = 0.0, 1.0
        if not classes:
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
            shares=found.class_weights / found.weight if classes else np.zeros(0),
            target_center=target_center,
            target_scale=target_scale,
            has_intercept=has_intercept,
            # A stated penalty is for the rows as they are given.
            counts_copies_once=options.l2 in (None, "auto"),
            level_variances=level_variances,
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
        return consecutive_slices((text.term_count for text in self.texts), self.first_text_term)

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
        owners = builder.encoder.owners.tolist()
        groups = [str(sorted({owners[c] for c in builder.terms[at]})) for at in builder.order]
        _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        variances = np.full(len(groups), OTHERS_VARIANCE / max(len(sizes), 1))
        # A row has one of a category's indicators, but may have all of a column's dense terms.
        variances[: builder.dense_terms] /= sizes[group_of[: builder.dense_terms]]
        places = np.argsort(builder.order)
        for column, slots in zip(builder.encoder.inputs, builder.encoder.slots, strict=True):
            if column.name in self.level_variances:
                variances[places[slots]] = self.level_variances[column.name]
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
        weight = np.ones(count) if block.weight is None else block.weight / self.mean_weight
        if self.counts_copies_once and rows.copies is not None:
            weight = weight / rows.copies
        return Shard.of(
            sparse.hstack(parts, format="csr"),
            target=(rows.target - self.target_center) / self.target_scale,
            weight=weight,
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
