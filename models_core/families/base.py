"""What the rest of the library may ask of a family of models."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.fitting.request import Request
from models_core.fitting.result import Fit
from models_core.matrix.design import Design
from models_core.records.options import Options
from models_core.solvers.row_loss import Derivatives

__all__ = ["CLASSIFIER_OPTIONS", "SOLVER_OPTIONS", "Derivatives", "Family", "Glm"]

SOLVER_OPTIONS = frozenset(
    {"solver", "learning_rate", "max_iterations", "tolerance", "initial", "l2", "l1"}
)
CLASSIFIER_OPTIONS = frozenset({"class_weight", "threshold", "costs"})


class Family(ABC):
    """A kind of model. It holds no state, and imports its fitter only when it is asked to fit."""

    name: ClassVar[str]
    """The value of `algorithm` that asks for it."""
    title: ClassVar[str]
    """Its name for people, such as "Logistic regression"."""
    task: ClassVar[Literal["regression", "classification"]]
    link: ClassVar[str]
    """The link of a fit with one score. With more classes, `Fit.link` may be "softmax"."""
    options: ClassVar[frozenset[str]]
    """The fields of `Options` that apply to it, beside `intercept`."""
    validation_loss: ClassVar[Literal["mse", "log_loss", "error_rate", "deviance"]]
    """What cross-validation compares."""
    is_sequential: ClassVar[bool] = False
    """Whether it learns from one row after another, so that blocks cannot work side by side."""
    ratio: ClassVar[Literal["odds_ratio", "rate_ratio"] | None] = None
    """What exp(coefficient) is, if it means anything."""
    takes_exposure: ClassVar[bool] = False
    target_rule: ClassVar[str] = "a number"
    """What `invalid_targets` asks of a value, in words that follow "must be"."""

    def option_clashes(self, options: Options) -> Iterator[str]:
        """A message with a remedy for each of its options that cannot be honoured as given."""
        yield from ()

    def invalid_targets(self, y: Floats) -> Mask:
        """Which rows break `target_rule`. The values are finite."""
        return np.zeros(len(y), dtype=np.bool_)

    @abstractmethod
    def fit(self, design: Design, request: Request) -> Fit:
        """The coefficients of the design's terms."""

    def largest_l1(self, design: Design, options: Options) -> float:
        """The weakest `l1` that leaves every coefficient at zero, if the family takes `l1`."""
        raise NotImplementedError(f"{self.title} takes no penalty.")

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        """Each row's unit deviance. Every regression family has one."""
        raise NotImplementedError(f"{self.title} has no deviance.")


class Glm(Family):
    """A generalised linear model: a link, a row's loss, and the derivatives of that loss."""

    @abstractmethod
    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        """Each row's unit deviance, which is 0 where the mean equals y."""

    @abstractmethod
    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        """The derivatives of half the unit deviance by the score, which includes any offset."""
