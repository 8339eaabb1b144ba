"""The loss of each row and its derivatives, for a GLM or for several classes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from models_core.arrays import Floats
from models_core.families import Glm
from models_core.links import LinkName
from models_core.options import Options


class RowDerivatives(NamedTuple):
    """Before row weights. The loss is half the deviance."""

    loss: Floats
    gradient: Floats
    """Scores × rows."""
    curvature: Floats
    """Scores × rows. What ties one class's score to another's is left out."""


@dataclass(frozen=True)
class Likelihood:
    family: Glm
    options: Options
    scores: int

    @property
    def link(self) -> LinkName:
        if self.family.task == "classification":
            return "softmax" if self.scores > 1 else "logistic"
        return "log" if self.family.link == "log" else "identity"

    def derivatives(self, target: Floats, scores: Floats) -> RowDerivatives:
        with np.errstate(all="ignore"):
            if self.link == "softmax":
                return _multinomial(target, scores)
            (score,) = scores
            gradient, curvature = self.family.derivatives(target, score, self.options)
            if self.link == "logistic":
                loss = np.logaddexp(0, score * (1 - 2 * target))
            else:
                loss = self.family.row_loss(target, self.family.mean(score), self.options) / 2
        return RowDerivatives(loss, gradient[None], np.broadcast_to(curvature, score.shape)[None])

    def constant_scores(self, prior: Floats) -> Floats:
        """The scores that always answer the target's mean, or the classes' shares."""
        if self.link == "softmax":
            logs: Floats = np.log(np.maximum(prior, 1e-12))
            return logs - float(logs.mean())
        return np.array([self.family.score(float(prior[-1]))])


def _multinomial(target: Floats, scores: Floats) -> RowDerivatives:
    log_chances = special.log_softmax(scores, axis=0)
    chances = np.exp(log_chances)
    truth = target.astype(np.intp), np.arange(len(target))
    gradient = chances.copy()
    gradient[truth] -= 1
    return RowDerivatives(-log_chances[truth], gradient, chances * (1 - chances))
