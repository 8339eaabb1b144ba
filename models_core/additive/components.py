"""The shapes from which an effect along one axis is built, from the smoothest to the roughest.

Penalising the differences between neighbouring knots is the same as a random-walk prior. In the
eigenvectors of that penalty the prior is independent, with variances of one over the eigenvalues.
A fit can then learn how fast the variances fall, and leave out shapes that the data cannot see.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from models_core.arrays import Floats
from models_core.inputs.axis import Axis

VALUE_SHARE = 0.5
"""The distance between two knots is so much their gap in value, and the rest their gap in rank."""
BLANK_SIZE = 2.0
"""A blank may differ from the other values by about this many times the smoothest shape."""
FULL_YEAR = 366


@dataclass(frozen=True)
class Components:
    shapes: Floats
    """Slots × components. Each has a mean of 0 over the training rows."""
    log_roughness: Floats
    """For each component; 0 for the smoothest."""


def components_of(axis: Axis) -> Components:
    """Scaled so that, with variances of one over the roughness, the effect's variance is 1."""
    if axis.groups or axis.part == "weekday":
        shapes, roughness = np.eye(axis.size), np.ones(axis.size)
    else:
        shapes, roughness = _random_walk(tuple(axis.knots), axis.part)
    if axis.has_blank:
        shapes = np.pad(shapes, ((0, 1), (0, 1)))
        shapes[-1, -1], roughness = BLANK_SIZE, np.append(roughness, 1.0)
    shapes = centred(axis, shapes)
    variance = (axis.shares @ shapes**2) @ (1 / roughness)
    return Components(shapes / (np.sqrt(variance) or 1.0), np.log(roughness))


@lru_cache(maxsize=32)
def _random_walk(places: tuple[float, ...], part: str | None) -> tuple[Floats, Floats]:
    """A job asks for the same axes in each trial, so the arrays are shared: do not edit them."""
    knots, count = np.array(places), len(places)
    if count < 2:
        return np.zeros((count, 0)), np.zeros(0)
    gaps = np.diff(knots) / (knots[-1] - knots[0])
    gaps = VALUE_SHARE * gaps + (1 - VALUE_SHARE) / (count - 1)
    steps = np.diff(np.eye(count), axis=0)
    if part in ("season", "hour"):
        # The end of a cycle is next to its beginning.
        steps = np.vstack([steps, -steps.sum(axis=0)])
        gaps = np.append(gaps, _closing_gap(knots, part))
    root_mass = np.sqrt(gaps @ np.abs(steps) / 2)
    values, vectors = np.linalg.eigh((steps.T / gaps) @ steps / np.outer(root_mass, root_mass))
    return (vectors / root_mass[:, None])[:, 1:], values[1:] / values[1]


def _closing_gap(knots: Floats, part: str) -> float:
    """From the last knot round to the first, as a share of the cycle."""
    period = FULL_YEAR if part == "season" else 24
    return max(1 - float(knots[-1] - knots[0]) / period, 1e-3)


def standardised_line(axis: Axis) -> Floats:
    """Slots × 1: the number itself, with a mean of 0 and a variance of 1. A blank is 0."""
    knots, shares = np.array(axis.knots), np.array(axis.shares[: len(axis.knots)])
    line = (knots - knots[0]) / (knots[-1] - knots[0])
    line -= shares @ line / (shares.sum() or 1.0)
    line /= np.sqrt(shares @ line**2) or 1.0
    return np.asarray(np.pad(line, (0, axis.size - len(knots)))[:, None])


def standardised_indicators(axis: Axis) -> Floats:
    """Slots × all levels but the first, as a plain model standardises them."""
    shares = np.array(axis.shares[1:])
    spreads = np.sqrt(np.maximum(shares * (1 - shares), 1e-300))
    return centred(axis, np.eye(axis.size)[:, 1:] / spreads)


def centred(axis: Axis, shapes: Floats) -> Floats:
    centred_shapes: Floats = shapes - axis.shares @ shapes
    return centred_shapes
