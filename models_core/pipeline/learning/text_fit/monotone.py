"""Rewrites each monotone curve in terms whose weights need only stay at or above 0."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.features.builder import DesignBuilder
from models_core.matrix.design import DesignBlock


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
