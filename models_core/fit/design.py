"""Where the pipeline meets the algorithms: terms go in, and coefficients come out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Codes, Floats, Ints
from models_core.blocks import Blocks
from models_core.table import take_rows

# With more terms than this, a penalised fit forms no square matrix unless its solver needs one.
WIDTH_LIMIT = 2_000


@dataclass(frozen=True)
class DesignBlock:
    """Some rows as terms, in their own units and with no missing value. It may have no rows."""

    dense: Floats
    """Rows × dense terms. It may be a strided view of the caller's data: never write to it."""
    indicators: Codes
    """Rows × categorical columns: which indicator term is 1, or −1 for none.

    Indicator terms are counted from 0 and follow the dense ones. A one-hot matrix is never formed.
    """
    target: Floats
    """For classifiers, the class's index."""
    weight: Floats | None
    """Positive row weights, class weights included. None is all 1."""
    rows: Ints
    """Each row's number among the usable rows, for seeded choices."""
    dense_error: Callable[[], Floats] | None = None
    """What rounding took from `dense`, where its terms are products."""
    exposure: Floats | None = None
    """A positive factor on each row's mean, under the log link. None is all 1."""
    clusters: NDArray[np.int64] | None = None
    """A key for each row, equal for the rows of one cluster in whatever block they lie."""

    def take(self, rows: slice | Ints) -> "DesignBlock":
        """Some of the rows, without `dense_error`. A slice copies nothing."""
        return DesignBlock(
            dense=take_rows(self.dense, rows),
            indicators=take_rows(self.indicators, rows),
            target=self.target[rows],
            weight=None if self.weight is None else self.weight[rows],
            rows=self.rows[rows],
            exposure=None if self.exposure is None else self.exposure[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
        )

    def class_indices(self, classes: int) -> Ints:
        """Each row's class, where a target with no classes counts as one."""
        return self.target.astype(np.intp) if classes > 1 else np.zeros(len(self.target), np.intp)

    @property
    def nbytes(self) -> int:
        return sum(own.nbytes for own in vars(self).values() if isinstance(own, np.ndarray))


@dataclass(frozen=True)
class Design:
    """The rows of a plain model as terms, in blocks: the dense terms, then the indicators."""

    blocks: Blocks[DesignBlock]
    dense_terms: int
    indicator_terms: int
    classes: int
    """How many classes the target has, each of which occurs in the rows; 0 for a number."""
    standardize: bool
    """Whether penalties, gradient descent and the perceptron see the terms standardised."""
    sparse_terms: ClassVar[int] = 0
    preference: Ints | None = None
    """Every term's index, in the order in which to keep terms that repeat one another.

    None is the design's own order.
    """
    is_large: bool = False
    """Whether the rows are enough to repay the loading of compiled loops."""
    stats: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What fits have learnt of these rows, so that a path of penalties learns it once."""

    @property
    def terms(self) -> int:
        return self.dense_terms + self.indicator_terms

    @property
    def is_wide(self) -> bool:
        return self.terms > WIDTH_LIMIT
