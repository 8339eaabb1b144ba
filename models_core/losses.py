"""Each family's loss for one row, as a function of its target y and its score z.

The plain, additive and text fits, selection, calibration and the metrics all take them from here.
A loss is half the unit deviance d(y, μ), where the link turns z into the mean μ (McCullagh and
Nelder 1989). `fit/compiled/losses.py` has the forms that compiled loops call.

Rows run along the last axis of every array, and no function here applies row weights.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.links import LINKS, LinkName

TINY = float(np.finfo(np.float64).tiny)
LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
"""A reported log loss takes no probability to be smaller, so that one row cannot make it ∞."""


class Derivatives(NamedTuple):
    """The derivatives of each row's loss by its score."""

    gradient: Floats
    weight: Floats
    """The working weight of IRLS, which is the expected second derivative."""


class Loss(ABC):
    """A loss of `score_count` scores. With one, scores may have any shape that ends in the rows."""

    link: ClassVar[LinkName]
    has_free_dispersion: ClassVar[bool] = True
    """Whether the variance has a factor that is estimated from the residuals, not fixed at 1."""
    score_count: int = 1

    @abstractmethod
    def deviance(self, y: Floats, mean: Floats) -> Floats:
        """The unit deviance d(y, μ), which is 0 where the mean equals y."""

    @abstractmethod
    def derivatives(self, y: Floats, score: Floats) -> Derivatives:
        """Both have the shape of `score`, which includes any offset."""

    def value(self, y: Floats, score: Floats) -> Floats:
        """The loss, d(y, μ) / 2."""
        return self.deviance(y, self.mean(score)) / 2

    def value_and_gradient(self, y: Floats, score: Floats) -> tuple[Floats, Floats]:
        """The loss and its derivative by the score, which some losses find faster together."""
        return self.value(y, score), self.derivatives(y, score).gradient

    def curvature(self, y: Floats, score: Floats) -> Floats:
        """The observed second derivative, which under a canonical link is the working weight.

        Under another link it makes Newton's method faster, and robust errors are defined by it.
        """
        return self.derivatives(y, score).weight

    def log_likelihood(
        self, y: Floats, mean: Floats, weight: Floats, dispersion: float
    ) -> Floats | None:
        """Each row's weighted log-likelihood, for the AIC; or None if it has no closed form."""
        return None

    def mean(self, score: Floats) -> Floats:
        """The inverse of the link. Under the logistic link, it is the later class's probability."""
        return LINKS[self.link].inverse(score.reshape(-1, 1))[:, -1].reshape(score.shape)

    def score(self, mean: Floats) -> Floats:
        """The link. It is not finite for a mean that the link cannot reach."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(mean) if self.link == "log" else mean

    @property
    def is_of_classes(self) -> bool:
        return LINKS[self.link].task == "classification"


class Squared(Loss):
    """Least squares: (z − y)² / 2."""

    link = "identity"

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return (y - mean) ** 2

    def derivatives(self, y: Floats, score: Floats) -> Derivatives:
        return Derivatives(score - y, np.ones_like(score))


class Binomial(Loss):
    """Logistic regression of two classes: log(1 + eᶻ) − yz, where y is 0 or 1.

    All is worked out from e^−|z|, so nothing overflows and no small probability loses its digits.
    """

    link = "logistic"
    has_free_dispersion = False

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return 2 * log_losses(np.column_stack([1 - mean, mean]), y)

    def value(self, y: Floats, score: Floats) -> Floats:
        return self.value_and_gradient(y, score)[0]

    def value_and_gradient(self, y: Floats, score: Floats) -> tuple[Floats, Floats]:
        decay, misses, gradient = self._parts(y, score)
        return np.log1p(decay) + score * misses, gradient

    def derivatives(self, y: Floats, score: Floats) -> Derivatives:
        decay, _, gradient = self._parts(y, score)
        return Derivatives(gradient, decay / (1 + decay) ** 2)

    def score(self, mean: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.log(mean) - np.log1p(-mean))

    @staticmethod
    def _parts(y: Floats, score: Floats) -> tuple[Floats, Floats, Floats]:
        """e^−|z|, the likelier class less y, and p − y. `where` would be several times slower."""
        decay, likelier = np.exp(-np.abs(score)), (score > 0).astype(np.float64)
        misses = likelier - y
        return decay, misses, misses + (1 - 2 * likelier) * (decay / (1 + decay))


@dataclass
class Multinomial(Loss):
    """Logistic regression of more classes: log Σₖ exp(zₖ) − z_y, where y is the class's index.

    Scores and means are classes × rows, and the loss has one value for each row. The second
    derivatives are the Hessian's diagonal: what ties one class's score to another's is left out.
    """

    link = "softmax"
    has_free_dispersion = False
    score_count: int

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return 2 * log_losses(mean.T, y)

    def value(self, y: Floats, score: Floats) -> Floats:
        return self.value_and_gradient(y, score)[0]

    def value_and_gradient(self, y: Floats, score: Floats) -> tuple[Floats, Floats]:
        score = np.subtract(score, score.max(axis=0), order="C")
        truth = y.astype(np.intp) * len(y) + np.arange(len(y))
        true_scores = score.take(truth)
        gradient = np.exp(score, out=score)
        # The true class's p − 1 is minus the others' sum, which keeps a tiny error's digits.
        true_odds = gradient.take(truth)
        gradient.put(truth, 0)
        other_odds = gradient.sum(axis=0)
        gradient.put(truth, -other_odds)
        totals = true_odds + other_odds
        gradient /= totals
        return np.log(totals) - true_scores, gradient

    def derivatives(self, y: Floats, score: Floats) -> Derivatives:
        return Derivatives(self.value_and_gradient(y, score)[1], self.curvature(y, score))

    def curvature(self, y: Floats, score: Floats) -> Floats:
        chances = self.mean(score)
        # Where the likeliest class's chance rounds to 1, the others' sum still has its digits.
        is_likeliest = chances > 0.5
        others = chances.sum(axis=0, where=~is_likeliest)
        return chances * np.where(is_likeliest, others, 1 - chances)

    def mean(self, score: Floats) -> Floats:
        return LINKS[self.link].inverse(score.T).T

    def score(self, mean: Floats) -> Floats:
        """The scores that sum to 0. A class with no share gets a very low one."""
        logs: Floats = np.log(np.maximum(mean, 1e-12))
        return np.asarray(logs - logs.mean(axis=0))


class Poisson(Loss):
    """Counts, with the variance μ: y log(y / μ) − y + μ."""

    link = "log"
    has_free_dispersion = False

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        # y log(y / μ) tends to 0 with y. Adding the least double lets it do so with no branch.
        return np.asarray(2 * (y * np.log(y / (mean + TINY) + TINY) - y + mean))

    def derivatives(self, y: Floats, score: Floats) -> Derivatives:
        mean = np.exp(score)
        return Derivatives(mean - y, mean)

    def log_likelihood(self, y: Floats, mean: Floats, weight: Floats, dispersion: float) -> Floats:
        return np.asarray(weight * (y * np.log(mean + TINY) - mean - _log_factorials(y)))


class Gamma(Loss):
    """Positive amounts, with the variance φμ²: y / μ − 1 − log(y / μ)."""

    link = "log"

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        ratio = y / mean
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    def derivatives(self, y: Floats, score: Floats) -> Derivatives:
        return Derivatives(1 - self.curvature(y, score), np.ones_like(score))

    def curvature(self, y: Floats, score: Floats) -> Floats:
        return y * np.exp(-score)

    def log_likelihood(self, y: Floats, mean: Floats, weight: Floats, dispersion: float) -> Floats:
        from scipy.special import gammaln

        shape = weight / dispersion
        scaled = shape * y / mean
        return np.asarray(shape * np.log(scaled) - scaled - gammaln(shape) - np.log(y))


@dataclass
class Tweedie(Loss):
    """Amounts that may be 0, with the variance φμᵖ for a power p between 1 and 2.

    The loss is y²⁻ᵖ / ((1 − p)(2 − p)) − yμ¹⁻ᵖ / (1 − p) + μ²⁻ᵖ / (2 − p). The density is an
    infinite series, so as in R there is no AIC.
    """

    link = "log"
    power: float

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        power = self.power
        # The floor keeps 0 × ∞ out of a row whose y and mean are both 0.
        mean = np.maximum(mean, TINY)
        factor = mean ** (1 - power)
        saturated = y ** (2 - power) / ((1 - power) * (2 - power))
        return np.asarray(2 * (saturated - y * factor / (1 - power) + mean * factor / (2 - power)))

    def derivatives(self, y: Floats, score: Floats) -> Derivatives:
        expected, observed = self._scaled(y, score)
        return Derivatives(expected - observed, expected)

    def curvature(self, y: Floats, score: Floats) -> Floats:
        expected, observed = self._scaled(y, score)
        return (2 - self.power) * expected + (self.power - 1) * observed

    def _scaled(self, y: Floats, score: Floats) -> tuple[Floats, Floats]:
        """μ and y, each times μ¹⁻ᵖ."""
        power = self.power
        return np.exp((2 - power) * score), y * np.exp((1 - power) * np.where(y > 0, score, 0))


def log_losses(probabilities: Floats, target: Floats) -> Floats:
    """For each row, −log of the probability of its actual class, from rows × classes."""
    first_cells = np.arange(0, probabilities.size, probabilities.shape[1])
    own = probabilities.take(first_cells + target.astype(np.intp))
    losses: Floats = -np.log(np.maximum(own, LEAST_PROBABILITY))
    return losses


def _log_factorials(y: Floats) -> Floats:
    """Small counts repeat, so each is worked out once."""
    from scipy.special import gammaln

    if y.max(initial=0) < len(y) and ((counts := y.astype(np.intp)) == y).all():
        return np.asarray(gammaln(np.arange(counts.max() + 1) + 1).take(counts))
    return np.asarray(gammaln(y + 1))
