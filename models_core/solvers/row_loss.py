"""What the solvers ask of a generalised linear model, one row at a time."""

from typing import NamedTuple

from models_core.arrays import Floats


class Derivatives(NamedTuple):
    """For each row, the derivatives of half its unit deviance by its score, before row weights."""

    gradient: Floats
    weight: Floats
    """The working weight of IRLS, which is the expected second derivative."""
