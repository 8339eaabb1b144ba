"""Where the pipeline meets the algorithms: terms go in, and coefficients come out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from models_core.arrays import Codes, Floats, Ints
from models_core.data.blocks import Blocks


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

    @property
    def nbytes(self) -> int:
        arrays = (self.dense, self.indicators, self.target, self.weight, self.rows)
        return sum(array.nbytes for array in arrays if array is not None)


@dataclass(frozen=True)
class Design:
    blocks: Blocks[DesignBlock]
    dense_terms: int
    indicator_terms: int
    classes: int
    """0 for regression. Otherwise at least 2, and each occurs in the rows."""
    standardize: bool
    """Whether penalties, gradient descent and the perceptron see the terms standardised."""
    stats: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What fits have learnt of these rows, so that a path of penalties learns it once."""

    @property
    def terms(self) -> int:
        return self.dense_terms + self.indicator_terms
