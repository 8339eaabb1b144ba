"""The algorithms: each one's task, link, options and loss, and the fitter that it calls."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal, TypeVar

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.errors import DataError, listing, quote
from models_core.fit.base import Fit, Request
from models_core.fit.design import Design
from models_core.fit.objective import Derivatives
from models_core.links import LINKS, Task
from models_core.options import Options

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
        from models_core.fit.glm import fit_glm

        return fit_glm(self, design, request)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fit.glm import largest_l1

        return largest_l1(self, design, options)


class LogLinkGlm(Glm):
    """A model in which each term, and any exposure, multiplies the mean."""

    link = "log"
    ratio = "rate_ratio"
    takes_exposure = True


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
class Linear(Glm):
    name = "linear"
    title = "Linear regression"
    link = "identity"
    validation_loss = "mse"

    def option_clashes(self, options: Options) -> Iterator[str]:
        """Least squares has a closed form, so it alone takes `solver: exact`."""
        yield from ()

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        return (y - mean) ** 2

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        return Derivatives(gradient=score - y, weight=np.ones_like(score))

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fit.least_squares import fit_linear, is_matrix_free

        if is_matrix_free(design, request):
            return replace(super().fit(design, request), dispersion=None)
        return fit_linear(design, request)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fit.least_squares import largest_l1

        return largest_l1(design, options)


@register
class Logistic(Glm):
    """`row_loss` and `derivatives` are those of two classes, where y is 0 or 1."""

    name = "logistic"
    title = "Logistic regression"
    task = "classification"
    link = "logistic"
    options = GLM_OPTIONS | CLASSIFIER_OPTIONS | {"multiclass", "firth"}
    validation_loss = "log_loss"
    ratio = "odds_ratio"
    has_free_dispersion = False

    def option_clashes(self, options: Options) -> Iterator[str]:
        yield from super().option_clashes(options)
        if options.firth and options.wants_sandwich:
            yield "`options.firth` does not work with `covariance` or `cluster`. Leave one out."
        if options.firth and (options.l1 or options.l2):
            yield "`options.firth` is a penalty of its own. Leave out `l1` and `l2`."

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        chance_of_truth = np.where(y > 0, mean, 1 - mean)
        return -2 * np.log(np.maximum(chance_of_truth, np.finfo(np.float64).tiny))

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        # Working from the smaller probability keeps its digits where the larger rounds to 1.
        odds = np.exp(-np.abs(score))
        smaller = odds / (1 + odds)
        gradient = np.where(score > 0, (1 - y) - smaller, smaller - y)
        return Derivatives(gradient, weight=smaller * (1 - smaller))

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fit.logistic import fit_logistic

        return fit_logistic(design, request)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fit.logistic import largest_l1

        return largest_l1(design, options)


@register
class Poisson(LogLinkGlm):
    name = "poisson"
    title = "Poisson regression"
    target_rule = "0 or more"
    has_free_dispersion = False
    has_poisson_loss = True

    def invalid_targets(self, y: Floats) -> Mask:
        return y < 0

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        # y log(y / mean) tends to 0 with y. Adding the least double lets it do so with no branch.
        tiny = np.finfo(np.float64).tiny
        log_ratio = np.log(y / (mean + tiny) + tiny)
        return np.asarray(2 * (y * log_ratio - y + mean))

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        mean = np.exp(score)
        return Derivatives(gradient=mean - y, weight=mean)

    def log_likelihood(self, y: Floats, mean: Floats, weight: Floats, dispersion: float) -> Floats:
        log_mean = np.log(mean + np.finfo(np.float64).tiny)
        return np.asarray(weight * (y * log_mean - mean - _log_factorials(y)))


def _log_factorials(y: Floats) -> Floats:
    """Small counts repeat, so each is worked out once."""
    from scipy.special import gammaln

    if y.max(initial=0) < len(y) and ((counts := y.astype(np.intp)) == y).all():
        return np.asarray(gammaln(np.arange(counts.max() + 1) + 1).take(counts))
    return np.asarray(gammaln(y + 1))


@register
class Gamma(LogLinkGlm):
    name = "gamma"
    title = "Gamma regression"
    target_rule = "above 0"

    def invalid_targets(self, y: Floats) -> Mask:
        return y <= 0

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        ratio = y / mean
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        return Derivatives(gradient=1 - y * np.exp(-score), weight=np.ones_like(score))

    def curvature(self, y: Floats, score: Floats, options: Options) -> Floats:
        return y * np.exp(-score)

    def log_likelihood(self, y: Floats, mean: Floats, weight: Floats, dispersion: float) -> Floats:
        from scipy.special import gammaln

        shape = weight / dispersion
        scaled = shape * y / mean
        return np.asarray(shape * np.log(scaled) - scaled - gammaln(shape) - np.log(y))


@register
class Tweedie(LogLinkGlm):
    """Its density is an infinite series, so as in R there is no AIC."""

    name = "tweedie"
    title = "Tweedie regression"
    options = LogLinkGlm.options | {"power"}
    target_rule = "0 or more"

    def invalid_targets(self, y: Floats) -> Mask:
        return y < 0

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        power = options.chosen_power
        # The floor keeps 0 × ∞ out of a row whose y and mean are both 0.
        mean = np.maximum(mean, np.finfo(np.float64).tiny)
        factor = mean ** (1 - power)
        saturated = y ** (2 - power) / ((1 - power) * (2 - power))
        return np.asarray(2 * (saturated - y * factor / (1 - power) + mean * factor / (2 - power)))

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        expected, observed = _pulls(y, score, options.chosen_power)
        return Derivatives(gradient=expected - observed, weight=expected)

    def curvature(self, y: Floats, score: Floats, options: Options) -> Floats:
        power = options.chosen_power
        expected, observed = _pulls(y, score, power)
        return (2 - power) * expected + (power - 1) * observed


def _pulls(y: Floats, score: Floats, power: float) -> tuple[Floats, Floats]:
    """The mean and y, each times mean ** (1 − power)."""
    return np.exp((2 - power) * score), y * np.exp((1 - power) * np.where(y > 0, score, 0))


@register
class Lda(Family):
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
