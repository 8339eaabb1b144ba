"""A toy family, whole in one file: counts whose variance is mean × (1 + mean)."""

import numpy as np
from scipy.special import xlogy

from models_core.families import SOLVER_OPTIONS, Derivatives, Glm


class Geometric(Glm):
    name = "geometric"
    title = "Geometric regression"
    task = "regression"
    link = "log"
    options = SOLVER_OPTIONS
    validation_loss = "deviance"

    def row_loss(self, y, mean, options):
        return 2 * (xlogy(y, y / mean) - (1 + y) * np.log((1 + y) / (1 + mean)))

    def derivatives(self, y, score, options):
        mean = np.exp(score)
        return Derivatives((mean - y) / (1 + mean), mean / (1 + mean))
