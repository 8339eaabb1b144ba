"""Links: how a model's scores become its answers, in NumPy and in the exports."""

from typing import Literal

import numpy as np

from models_core.arrays import Floats
from models_core.writer import Scores, Writer

LinkName = Literal["identity", "log", "sign", "logistic", "softmax"]
Task = Literal["regression", "classification"]

# How compiled code knows each link.
IDENTITY, LOG, SIGN, LOGISTIC, SOFTMAX = range(5)


class Link:
    """The identity. Its subclasses are the other links."""

    code = IDENTITY
    task: Task = "regression"
    has_probabilities = False

    def inverse(self, scores: Floats) -> Floats:
        """From rows × scores to the mean as rows × 1, or to probabilities as rows × classes."""
        return scores

    def export(self, writer: Writer[Scores], scores: Scores, count: int) -> Scores:
        """Writes `inverse` of `count` scores."""
        return scores


class LogLink(Link):
    code = LOG

    def inverse(self, scores: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(scores)

    def export(self, writer: Writer[Scores], scores: Scores, count: int) -> Scores:
        return writer.exp(scores)


class SignLink(Link):
    """Scores that only choose a class."""

    code = SIGN
    task = "classification"


class SoftmaxLink(Link):
    code = SOFTMAX
    task = "classification"
    has_probabilities = True

    def inverse(self, scores: Floats) -> Floats:
        return softmax(scores)

    def export(self, writer: Writer[Scores], scores: Scores, count: int) -> Scores:
        return writer.softmax(scores)


class LogisticLink(Link):
    """One score for two classes. Several scores are one class against the rest, normalised."""

    code = LOGISTIC
    task = "classification"
    has_probabilities = True

    def inverse(self, scores: Floats) -> Floats:
        if scores.shape[1] > 1:
            return softmax(-np.logaddexp(0, -scores))
        # Each side has its own exponential, as 1 − p would lose a small probability's digits.
        small = np.exp(-np.abs(scores[:, 0]))
        is_later, total = scores[:, 0] >= 0, 1 + small
        sides = np.empty((len(scores), 2))
        # The likelier side's numerator is 1. `where` is several times slower on mixed signs.
        np.divide(np.maximum(small, ~is_later), total, out=sides[:, 0])
        np.divide(np.maximum(small, is_later), total, out=sides[:, 1])
        return sides

    def export(self, writer: Writer[Scores], scores: Scores, count: int) -> Scores:
        if count > 1:
            return writer.softmax(writer.log_sigmoid(scores))
        return writer.both_sigmoids(scores)


LINKS: dict[str, Link] = {
    "identity": Link(),
    "log": LogLink(),
    "sign": SignLink(),
    "logistic": LogisticLink(),
    "softmax": SoftmaxLink(),
}


def softmax(scores: Floats) -> Floats:
    """Rows × classes of probabilities, from as many scores."""
    with np.errstate(over="ignore"):
        relative = np.exp(scores - scores.max(axis=1, keepdims=True))
    probabilities: Floats = relative / relative.sum(axis=1, keepdims=True)
    return probabilities
