"""Ranks all pairs of variables by how much each would raise the marginal likelihood.

It is a score test on coarse grids, in one pass. Components are treated as independent of one
another and of the model, which the next fit then puts right.
"""

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from models_core.additive.components import components_of
from models_core.additive.fitter import Fitter
from models_core.additive.variables import Side

COARSE_KNOTS = 8
BINS = COARSE_KNOTS + 2
"""With one for a blank, and one for a row that has no slot."""
TRIAL_VARIANCES = np.geomspace(1e-6, 3, 14)
"""In units of the scores' own variance."""


class Candidate(NamedTuple):
    first: Side
    second: Side
    gain: float
    """In units of log-likelihood."""
    variance: float
    """The prior variance that gives that gain."""


def rank_pairs(fitter: Fitter, sides: Sequence[Side]) -> list[Candidate]:
    """The best first. The fitter must be laid out on rows."""
    coarse = [side.coarsened(COARSE_KNOTS) for side in sides]
    shapes = np.zeros((len(sides), BINS, BINS))
    for side, padded in zip(coarse, shapes, strict=True):
        found = components_of(side.axis)
        slots, count = found.shapes.shape
        padded[:slots, :count] = found.shapes * np.exp(-found.log_roughness / 2)
    firsts, seconds = np.triu_indices(len(sides), 1)
    down, across = shapes[firsts].swapaxes(1, 2), shapes[seconds]

    work = partial(fitter.layout.cell_sums, fitter.values(), coarse, BINS)
    variances, dispersion = fitter.unit * TRIAL_VARIANCES, fitter.dispersion
    gains = np.zeros((len(variances), len(firsts)))
    for sums in fitter.blocks.aggregate(work, add):
        gradient, curvature, squares = np.moveaxis(sums, -1, 0)
        pulls = (down @ gradient @ across / dispersion) ** 2
        information = down**2 @ curvature @ across**2 / dispersion
        # Where residuals are larger than the model expects, they must not pass for signal.
        spread = down**2 @ squares @ across**2 / dispersion**2
        pulls *= np.minimum(1, information / np.maximum(spread, 1e-300))
        for gain, variance in zip(gains, variances, strict=True):
            signal = variance * information
            gain += (pulls * variance / (1 + signal) - np.log1p(signal)).sum(axis=(1, 2)) / 2
    best, at_best = gains.max(axis=0), variances[gains.argmax(axis=0)]
    return [
        Candidate(sides[firsts[at]], sides[seconds[at]], float(best[at]), float(at_best[at]))
        for at in np.argsort(-best.round(6), kind="stable")
    ]
