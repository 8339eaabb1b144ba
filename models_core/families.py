"""The algorithms: each one's task, link, options and loss, and the fitter that it calls."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal, TypeVar

import numpy as np

from models_core import losses
from models_core.arrays import Floats, Mask
from models_core.errors import DataError, listing, quote
from models_core.fit.base import Fit, Request
from models_core.fit.design import Design
from models_core.links import Task
from models_core.options import Options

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

    def loss(self, options: Options) -> losses.Loss:
        """The loss of one score. Every regression family has one."""
        raise NotImplementedError(f"{self.title} has no deviance.")


class Glm(Family):
    """A generalised linear model. Given its link and its `loss`, `fit/glm.py` fits it."""

    task: ClassVar[Task] = "regression"
    options = GLM_OPTIONS
    validation_loss: ClassVar[ValidationLoss] = "deviance"

    @abstractmethod
    def loss(self, options: Options) -> losses.Loss: ...

    def option_clashes(self, options: Options) -> Iterator[str]:
        if options.solver == "exact":
            yield (
                f"`options.solver` exact does not apply to {self.name}, which has no closed form. "
                "Use auto."
            )

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fit.glm import fit_glm

        return fit_glm(self.loss(request.options), design, request, self._takes_zero)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fit.glm import largest_l1

        return largest_l1(self.loss(options), design, options)

    @property
    def _takes_zero(self) -> bool:
        return not self.invalid_targets(np.zeros(1))[0]


class LogLinkGlm(Glm):
    """A model in which each term, and any exposure, multiplies the mean."""

    link = "log"
    ratio = "rate_ratio"
    takes_exposure = True
    target_rule = "0 or more"

    def invalid_targets(self, y: Floats) -> Mask:
        return y < 0


F = TypeVar("F", bound=Family)

_FAMILIES: dict[str, Family] = {}


def register(family: type[F]) -> type[F]:
    """A class decorator that offers the family as an `algorithm`, wherever it is defined."""
    _FAMILIES[family.name] = family()
    return family


def unregister(name: str) -> None:
    """Withdraws a family that was registered from outside this module."""
    del _FAMILIES[name]


def family_of(name: str) -> Family:
    """The family that a request's `algorithm` names."""
    if name not in _FAMILIES:
        raise DataError(
            "invalid_option",
            f"There is no algorithm {quote(name)}. Use one of {listing(family_names(), 20)}.",
        )
    return _FAMILIES[name]


def family_names() -> list[str]:
    """The name of every family, in alphabetical order."""
    return sorted(_FAMILIES)


@register
class LinearRegression(Glm):
    """Least squares, fitted in `fit/least_squares.py`."""

    name = "linear"
    title = "Linear regression"
    link = "identity"
    validation_loss = "mse"

    def option_clashes(self, options: Options) -> Iterator[str]:
        """Least squares has a closed form, so it alone takes `solver: exact`."""
        yield from ()

    def loss(self, options: Options) -> losses.Loss:
        return losses.Squared()

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fit.least_squares import fit_linear, is_matrix_free

        if is_matrix_free(design, request):
            return replace(super().fit(design, request), dispersion=None)
        return fit_linear(design, request)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fit.least_squares import largest_l1

        return largest_l1(design, options)


@register
class LogisticRegression(Glm):
    """Two or more classes by their log loss, fitted in `fit/logistic.py`."""

    name = "logistic"
    title = "Logistic regression"
    task = "classification"
    link = "logistic"
    options = GLM_OPTIONS | CLASSIFIER_OPTIONS | {"multiclass", "firth"}
    validation_loss = "log_loss"
    ratio = "odds_ratio"

    def option_clashes(self, options: Options) -> Iterator[str]:
        yield from super().option_clashes(options)
        if options.firth and options.wants_sandwich:
            yield "`options.firth` does not work with `covariance` or `cluster`. Leave one out."
        if options.firth and (options.l1 or options.l2):
            yield "`options.firth` is a penalty of its own. Leave out `l1` and `l2`."

    def loss(self, options: Options) -> losses.Loss:
        return losses.Binomial()

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fit.logistic import fit_logistic

        return fit_logistic(design, request)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fit.logistic import largest_l1

        return largest_l1(design, options)


@register
class PoissonRegression(LogLinkGlm):
    """Counts, whose variance is their mean."""

    name = "poisson"
    title = "Poisson regression"

    def loss(self, options: Options) -> losses.Loss:
        return losses.Poisson()


@register
class GammaRegression(LogLinkGlm):
    """Positive amounts, whose spread is in proportion to their mean."""

    name = "gamma"
    title = "Gamma regression"
    target_rule = "above 0"

    def invalid_targets(self, y: Floats) -> Mask:
        return y <= 0

    def loss(self, options: Options) -> losses.Loss:
        return losses.Gamma()


@register
class TweedieRegression(LogLinkGlm):
    """Amounts that are often exactly 0, such as the cost of claims."""

    name = "tweedie"
    title = "Tweedie regression"
    options = LogLinkGlm.options | {"power"}

    def loss(self, options: Options) -> losses.Loss:
        return losses.Tweedie(options.chosen_power)


@register
class Lda(Family):
    """Normal classes with one covariance, fitted in `fit/lda.py`."""

    name = "lda"
    title = "Linear discriminant analysis"
    task = "classification"
    link = "logistic"
    options = CLASSIFIER_OPTIONS
    validation_loss = "log_loss"

    def option_clashes(self, options: Options) -> Iterator[str]:
        if not options.intercept:
            yield (
                "`options.intercept` cannot be false for lda, whose class means and shares set it."
            )

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fit.lda import fit_lda

        return fit_lda(design, request)


@register
class Perceptron(Family):
    """Learns from its mistakes one row at a time, in `fit/perceptron.py`."""

    name = "perceptron"
    title = "Perceptron"
    task = "classification"
    link = "sign"
    options = CLASSIFIER_OPTIONS | {
        "learning_rate",
        "max_iterations",
        "initial",
        "multiclass",
        "calibrate",
        "shuffle",
    }
    validation_loss = "error_rate"
    is_sequential = True

    def option_clashes(self, options: Options) -> Iterator[str]:
        if options.multiclass == "multinomial":
            yield "`options.multiclass` can only be ovr for a perceptron."
        for option in ("threshold", "costs"):
            if getattr(options, option) is not None and not options.calibrate:
                yield (
                    f"`options.{option}` needs probabilities: for a perceptron, set "
                    "`options.calibrate`."
                )

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fit.perceptron import fit_perceptron

        return fit_perceptron(design, request)
