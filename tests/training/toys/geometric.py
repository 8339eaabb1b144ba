"""A toy family, whole in one file: counts whose variance is mean × (1 + mean)."""

import numpy as np
from scipy.special import xlogy

from models_core.families import SOLVER_OPTIONS, Glm
from models_core.losses import Derivatives, Loss


class GeometricLoss(Loss):
    link = "log"

    def deviance(self, y, mean):
        return 2 * (xlogy(y, y / mean) - (1 + y) * np.log((1 + y) / (1 + mean)))

    def derivatives(self, y, score):
        mean = np.exp(score)
        return Derivatives((mean - y) / (1 + mean), mean / (1 + mean))


class Geometric(Glm):
    name = "geometric"
    title = "Geometric regression"
    task = "regression"
    link = "log"
    options = SOLVER_OPTIONS
    validation_loss = "deviance"

    def loss(self, options):
        return GeometricLoss()
