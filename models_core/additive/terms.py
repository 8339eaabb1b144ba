"""A term of an additive model: a table over one or two axes, built from components."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from models_core.additive.components import (
    components_of,
    standardised_indicators,
    standardised_line,
)
from models_core.additive.priors import FixedPrior, Prior, SlopePrior, SpectralPrior
from models_core.additive.variables import Side
from models_core.arrays import Floats

FIRST_WIGGLE = 0.4
"""The variance from which a wiggly part starts, as a share of its line's."""


@dataclass(eq=False)
class Term:
    sides: tuple[Side, ...]
    """None for the intercept, one for a column's own effect, and two for a pair."""
    shapes: Floats
    """Slots × components. A pair's slots run along its second axis first."""
    priors: list[Prior]
    """For consecutive runs of the components."""
    coefficients: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """Scores × components, from the latest fit."""
    freedom: float = 0.0
    """The effective degrees of freedom in that fit."""
    is_required: bool = False
    """Whether the request asked for it, so that it stays however little it does."""

    @property
    def size(self) -> int:
        return len(self.shapes)

    @property
    def lane_count(self) -> int:
        return prod(side.lane_count for side in self.sides)

    @property
    def is_pair(self) -> bool:
        return len(self.sides) == 2

    @property
    def is_penalised(self) -> bool:
        return not all(isinstance(p, FixedPrior) and not p.is_relative for p in self.priors)

    def variances(self, dispersion: float) -> Floats:
        return np.concatenate([prior.variances(dispersion) for prior in self.priors])

    def table(self) -> Floats:
        """The effect, as slots × scores; for a pair, as slots × slots × scores."""
        values = self.shapes @ self.coefficients.T
        return values.reshape(*(side.axis.size for side in self.sides), -1)


def intercept_term(variance: float) -> Term:
    return Term((), np.ones((1, 1)), [FixedPrior(1, variance)])


def plain_term(side: Side, variance: float, is_relative: bool) -> Term:
    """A number or a category, as a plain model has it."""
    axis = side.axis
    shapes = standardised_indicators(axis) if axis.groups else standardised_line(axis)
    return Term((side,), shapes, [FixedPrior(shapes.shape[1], variance, is_relative)])


def line_term(side: Side, variance: float) -> Term:
    return Term((side,), standardised_line(side.axis), [SlopePrior(variance)])


def smooth_term(side: Side, variance: float) -> Term:
    """A line and a wiggly part, each with a variance of its own; or a ridge on the levels."""
    axis, found = side.axis, components_of(side.axis)
    if axis.size == 2:
        shapes = standardised_indicators(axis)
        return Term((side,), shapes, [SlopePrior(variance)])
    wiggles = SpectralPrior(found.log_roughness[:, None], variance * FIRST_WIGGLE)
    if len(axis.knots) < 3 or axis.part not in (None, "trend"):
        return Term((side,), found.shapes, [wiggles])
    shapes = np.hstack([standardised_line(axis), found.shapes])
    return Term((side,), shapes, [SlopePrior(variance), wiggles])


def pair_term(first: Side, second: Side, variance: float) -> Term:
    """Every product of the two axes' components, so that it holds neither one's own effect."""
    down, across = components_of(first.axis), components_of(second.axis)
    grids = np.meshgrid(down.log_roughness, across.log_roughness, indexing="ij")
    log_roughness = np.column_stack([grid.ravel() for grid in grids])
    shapes = np.asarray(np.kron(down.shapes, across.shapes))
    return Term((first, second), shapes, [SpectralPrior(log_roughness, variance)])
