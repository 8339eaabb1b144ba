"""A preconditioner for many classes: the Hessian without the blocks that join two of them."""

from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.matrix.chunks import Chunk, Sums
from models_core.solvers.losses import PassLoss, RowLoss

# The blocks are renewed only if they fill no more numbers than this.
MAX_CELLS = 1 << 22
MIN_STEPS_BETWEEN_RENEWALS = 15
# Keeps a block invertible where terms repeat one another or a class is separable.
DAMPING = 1e-10


class ClassBlocks:
    """The classes start alike, from the standardised Gram matrix. `l2` is for one class."""

    def __init__(self, loss: PassLoss, gram: Floats, l2: Floats) -> None:
        self._loss = loss
        self._ridge = np.diag(l2 + DAMPING)
        self._inverses = np.linalg.inv(gram / loss.row_loss.score_count + self._ridge)[None]
        self._steps = 0

    def solve(self, gradient: Floats) -> Floats:
        by_class = gradient.reshape(-1, 1, len(self._ridge))
        steps = (by_class @ self._inverses)[:, 0]
        # A shift of all the classes alike changes no probability, so none is made.
        return np.asarray(steps - steps.mean(axis=0)).ravel()

    def notice_step(self, theta: Floats) -> None:
        """Renews the blocks once the steps since the last time have cost as much as that does."""
        loss, width = self._loss, len(self._ridge)
        self._steps += 1
        is_due = self._steps % max(MIN_STEPS_BETWEEN_RENEWALS, width // 3) == 0
        if is_due and len(theta) * width <= MAX_CELLS:
            (grams,) = loss.mean(partial(_class_grams, loss.row_loss, loss.coefficients(theta)))
            self._inverses = np.linalg.inv(loss.standardizer.project_gram(grams) + self._ridge)


def _class_grams(row_loss: RowLoss, coefficients: Floats, chunk: Chunk) -> Sums:
    curvatures = chunk.weighted(row_loss.curvatures(chunk.scores(coefficients), chunk))
    return (np.array([chunk.gram(weight) for weight in curvatures]),)
