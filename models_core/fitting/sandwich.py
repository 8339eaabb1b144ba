"""Robust and clustered standard errors, which rest on the rows' scatter and not on the model's.

With H the Hessian of the total loss and s the gradient of one row's loss, or of one cluster's, the
covariance of θ is H⁻¹ (Σ s sᵀ) H⁻¹. Only the variances of the coefficients are formed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from models_core.arrays import Floats, Ints
from models_core.matrix.chunks import Chunk, Chunker, Sums, sum_chunks
from models_core.matrix.design import Design, DesignBlock
from models_core.matrix.standardizer import Standardizer

Keys = NDArray[np.int64]

# One pass holds the sums of only so many clusters × parameters. More clusters take more passes.
CLUSTER_CELLS = 1 << 23


@dataclass(frozen=True)
class Sandwich:
    design: Design
    standardizer: Standardizer
    gradients: Callable[[Chunk], Floats]
    """The derivative of each row's loss by each score, as scores × rows, before the row weights."""
    influence: Floats
    """Coefficients × parameters: how much a unit of gradient along each parameter moves each."""

    def robust_variances(self, *, weights_are_counts: bool) -> Floats:
        """White's HC0, for independent rows. A row that is a count stands for so many such rows."""
        work = partial(_outer_products, self.gradients, weights_are_counts)
        (products,) = sum_chunks(self.design, self.standardizer.chunker, work)
        size = self.influence.shape[1]
        by_pair = self.standardizer.project_gram(products.swapaxes(1, 2))
        meat = by_pair.swapaxes(1, 2).reshape(size, size)
        return np.asarray(np.maximum(((self.influence @ meat) * self.influence).sum(axis=1), 0))

    def precise_robust_variances(self) -> Floats:
        """HC0 with each row as a cluster. It is slower, but does not square the rounding error."""
        design = replace(self.design, blocks=self.design.blocks.derive(_rows_as_clusters))
        return replace(self, design=design).clustered_variances(cluster_keys(design))

    def clustered_variances(self, keys: Keys) -> Floats:
        """Liang and Zeger's variances, with no small-sample factor, given `cluster_keys`."""
        size, width = self.influence.shape[1], len(self.standardizer.scale)
        scores = size // len(self.standardizer)
        at_once = max(CLUSTER_CELLS // (scores * width), 1)
        variances = np.zeros(len(self.influence))
        for start in range(0, len(keys), at_once):
            some = keys[start : start + at_once]
            totals = np.zeros((len(some), scores, width))
            work = partial(_cluster_sums, self.standardizer.chunker, self.gradients, some)
            for pieces in self.design.blocks.map(work):
                for clusters, sums in pieces:
                    totals[clusters] += sums
            moves = self.standardizer.project(totals).reshape(len(some), size) @ self.influence.T
            variances += np.einsum("gj,gj->j", moves, moves)
        return variances


def cluster_keys(design: Design) -> Keys:
    """The distinct keys of the clusters, in ascending order."""
    return np.unique(np.concatenate(list(design.blocks.map(_distinct_keys))))


def cluster_factor(clusters: int, rows: int, parameters: int) -> float:
    """The small-sample factor on clustered variances that statsmodels and Stata's regress use."""
    return clusters / (clusters - 1) * (rows - 1) / (rows - parameters)


def _keys(block: DesignBlock) -> Keys:
    assert block.clusters is not None, "A fit with `cluster` is given each row's key."
    return block.clusters


def _distinct_keys(block: DesignBlock) -> Keys:
    return np.unique(_keys(block))


def _rows_as_clusters(block: DesignBlock) -> DesignBlock:
    return replace(block, clusters=block.rows.astype(np.int64))


def _outer_products(
    gradients: Callable[[Chunk], Floats], weights_are_counts: bool, chunk: Chunk
) -> Sums:
    factors = gradients(chunk)
    if chunk.weight is not None:
        factors = factors * (np.sqrt(chunk.weight) if weights_are_counts else chunk.weight)
    return (chunk.outer_gram(factors),)


def _cluster_sums(
    chunker: Chunker, gradients: Callable[[Chunk], Floats], keys: Keys, block: DesignBlock
) -> list[tuple[Ints, Floats]]:
    """For each chunk, the positions in `keys` of its clusters, and their gradients' sums."""
    is_wanted = (_keys(block) >= keys[0]) & (_keys(block) <= keys[-1])
    pieces = []
    for chunk in chunker(block if is_wanted.all() else block.take(np.flatnonzero(is_wanted))):
        present, members = np.unique(_keys(chunk.block), return_inverse=True)
        cells, shape = (members, np.arange(chunk.rows)), (len(present), chunk.rows)
        with np.errstate(all="ignore"):
            by_score = chunk.weighted(gradients(chunk))
        sums = [chunk.group_sums(csr_array((values, cells), shape=shape)) for values in by_score]
        pieces.append((np.searchsorted(keys, present), np.stack(sums, axis=1)))
    return pieces
