"""What the rest of the library may ask of a family of models."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.fitting.request import Request
from models_core.fitting.result import Fit
from models_core.links import LINKS, Task
from models_core.matrix.design import Design
from models_core.records.options import Options
from models_core.solvers.glm_family import Derivatives

__all__ = ["CLASSIFIER_OPTIONS", "GLM_OPTIONS", "Derivatives", "Family", "Glm", "LogLinkGlm"]

ValidationLoss = Literal["mse", "log_loss", "error_rate", "deviance"]

SOLVER_OPTIONS = frozenset({"solver", "learning_rate", "max_iterations", "tolerance", "initial"})
GLM_OPTIONS = SOLVER_OPTIONS | {"l2", "l1", "covariance", "cluster"}
CLASSIFIER_OPTIONS = frozenset({"class_weight", "threshold", "costs"})


class Family(ABC):
    """A kind of model. It holds no state, and imports its fitter only when it is asked to fit."""

    name: ClassVar[str]
    """The value of `algorithm` that asks for it."""
    title: ClassVar[str]
    """Its name for people, such as "Logistic regression"."""
    task: ClassVar[Task]
    link: ClassVar[str]
    """The link of a fit with one score. With more classes, `Fit.link` may be "softmax"."""
    options: ClassVar[frozenset[str]]
    """The fields of `Options` that apply to it, beside `intercept`."""
    validation_loss: ClassVar[ValidationLoss]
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
    """A generalised linear model. Given a link, `row_loss` and `derivatives`, the driver fits it.

    The link is "identity", "log" or "logistic".
    """

    task: ClassVar[Task] = "regression"
    options = GLM_OPTIONS
    validation_loss: ClassVar[ValidationLoss] = "deviance"
    has_free_dispersion: ClassVar[bool] = True
    """Whether the variance has a factor that is estimated from the residuals, not fixed at 1."""
    has_poisson_loss: ClassVar[bool] = False
    """Whether the compiled pass for Poisson's loss under the log link gives its gradient."""

    @abstractmethod
    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        """Each row's unit deviance, which is 0 where the mean equals y."""

    @abstractmethod
    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        """The derivatives of half the unit deviance by the score, which includes any offset."""

    def curvature(self, y: Floats, score: Floats, options: Options) -> Floats:
        """The observed second derivative, which under a canonical link is the working weight.

        Under another link it makes Newton's method faster, and robust errors are defined by it.
        """
        return self.derivatives(y, score, options).weight

    def log_likelihood(
        self, y: Floats, mean: Floats, weight: Floats, dispersion: float
    ) -> Floats | None:
        """Each row's weighted log-likelihood, for the AIC; or None if it has no closed form."""
        return None

    def mean(self, score: Floats) -> Floats:
        """The inverse of the link. Under the logistic link, it is the later class's probability."""
        return LINKS[self.link].inverse(score[:, None])[:, -1]

    def score(self, mean: float) -> float:
        """The link. It is not finite for a mean that the link cannot reach."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.link == "logistic":
                return float(np.log(mean) - np.log1p(-mean))
            return float(np.log(mean)) if self.link == "log" else mean

    def option_clashes(self, options: Options) -> Iterator[str]:
        if options.solver == "exact":
            yield (
                f"`options.solver` exact does not apply to {self.name}, which has no closed form. "
                "Use auto."
            )

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fitting.glm import fit_glm

        return fit_glm(self, design, request)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fitting.glm import largest_l1

        return largest_l1(self, design, options)


class LogLinkGlm(Glm):
    """A model in which each term, and any exposure, multiplies the mean."""

    link = "log"
    ratio = "rate_ratio"
    takes_exposure = True
