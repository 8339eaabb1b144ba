"""A start for two classes and many uncorrelated terms, where a Hessian would cost many passes.

The coefficients are then nearly a multiple of the gradient at zero. A small sample finds that
multiple and the intercept; across that plane, every direction curves about alike.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.matrix.chunks import Chunker
from models_core.matrix.design import Design, DesignBlock
from models_core.matrix.standardizer import Standardizer
from models_core.solvers.losses import PassLoss
from models_core.solvers.newton import newton
from models_core.solvers.objective import Objective, Run

# Enough for a strong signal, and too few to run far out where the sample is separable.
STEPS = 8
TOLERANCE = 1e-2


def scaled_start(
    loss: PassLoss, l2: Floats, variances: Floats, pilot: Design
) -> tuple[Floats, Floats]:
    """The start and its Hessian. There must be an intercept. `variances` are by parameter."""
    direction = -loss.value_and_gradient(np.zeros(len(l2)))[1]
    direction[0] = 0
    direction /= np.linalg.norm(direction) or 1
    plane = np.column_stack([np.eye(len(l2), 1), direction])

    score = partial(_scored, loss.standardizer.chunker, loss.standardizer.for_chunks(direction))
    with pilot.blocks.derive(score).kept() as blocks:
        line = Design(blocks, 1, 0, pilot.classes, standardize=False)
        standardizer = Standardizer(np.arange(2), np.zeros(2), np.ones(2), Chunker.of(line))
        along = replace(loss, design=line, standardizer=standardizer)
        objective = Objective(along, np.zeros(2), l2 @ plane**2)
        in_plane = newton(objective, np.zeros(2), Run("newton", STEPS, TOLERANCE, None)).theta
        within = along.hessian(in_plane)

    across = within[0, 0] * variances
    correction = within - np.diag(across @ plane**2)
    return plane @ in_plane, np.diag(across + l2) + plane @ correction @ plane.T


def _scored(chunker: Chunker, coefficients: Floats, block: DesignBlock) -> DesignBlock:
    scores = np.hstack([chunk.scores(coefficients) for chunk in chunker(block)])
    return replace(block, dense=scores.T, indicators=block.indicators[:, :0])
