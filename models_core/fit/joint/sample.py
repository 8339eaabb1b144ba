"""The rows from which a joint term is learnt, with the additive model's scores as their offset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from models_core.arrays import Floats, Ints, RowArrays
from models_core.columns.axis import Axis
from models_core.losses import TINY, Derivatives, Loss

MOST_VARIABLES = 200
RATED_ROWS, RATED_BINS = 20_000, 8
LEVELLING_STEPS = 8
LEAST_INTEREST = 0.3
"""Even a row that is predicted exactly is drawn this often, beside one with an average error."""


class Variable(NamedTuple):
    """A column, or one part of a date, that the term may read."""

    column: str
    axis: Axis


@dataclass(frozen=True)
class Sample(RowArrays):
    """Some rows, as the variables' values and the additive model's scores."""

    values: Floats
    """Variables × rows: a number with NaN for a blank, or a level's index."""
    offset: Floats
    """Scores × rows."""
    target: Floats
    weight: Floats
    count: Floats
    """How many independent observations each row stands for."""
    clusters: Floats
    """A key that rows share if they may err together."""

    def __len__(self) -> int:
        return len(self.target)

    def standardised(self, loss: Loss) -> tuple[Self, float]:
        """The same problem in numbers near 1, as single precision needs, and its unit of score."""
        rows, unit = self, 1.0
        if loss.link == "identity":
            errors = self.target - self.offset[0]
            unit = math.sqrt(np.average(errors**2, weights=self.weight)) or 1.0
            rows = replace(self, target=errors / unit, offset=np.zeros_like(self.offset))
        curvature = rows.derivatives(loss).weight.mean()
        return replace(rows, weight=rows.weight / curvature), unit

    def derivatives(self, loss: Loss, added: Floats | float = 0.0) -> Derivatives:
        """Of each row's weighted loss, at the offset plus `added`."""
        gradient, curvature = loss.derivatives(self.target, self.offset + added)
        return Derivatives(gradient * self.weight, curvature * self.weight)

    def levelled(self, loss: Loss) -> Self:
        """With about the best constant added to each score, by Newton's method."""
        shift = np.zeros((len(self.offset), 1))
        for _ in range(LEVELLING_STEPS):
            gradient, curvature = (own.sum(axis=1) for own in self.derivatives(loss, shift))
            step = gradient / (curvature + TINY)
            shift[:, 0] -= step if loss.link == "identity" else step.clip(-1, 1) / 2
        return replace(self, offset=self.offset + shift)

    def interest(self, loss: Loss) -> Floats:
        """How much each row has to teach, which grows with its error."""
        errors = np.linalg.norm(self.derivatives(loss).gradient, axis=0)
        interest: Floats = errors / (errors.mean() or 1.0) + LEAST_INTEREST
        return interest

    def thinned(self, loss: Loss, size: int, random: np.random.Generator) -> Self:
        """About so many rows, drawn by their interest and weighted to stand for them all."""
        if len(self) <= size:
            return self
        interest = self.interest(loss)
        chances = np.minimum(interest * (size / interest.sum()), 1.0)
        kept = np.flatnonzero(random.random(len(self)) < chances)
        return replace(self, weight=self.weight / chances).take(kept)


def strongest(variables: Sequence[Variable], rows: Sample, loss: Loss) -> dict[int, float]:
    """The places of the variables to use, each with how far it alone moves the target.

    That is the spread of the target's mean between its bins, less what chance could give. The
    additive model's own effects would not do: it chose them with the held-out rows in sight.
    """
    rows = rows.take(slice(RATED_ROWS))
    gradient = rows.derivatives(loss, rows.offset.mean(axis=1)[:, None] - rows.offset).gradient
    gradient -= gradient.mean(axis=1, keepdims=True)
    gradient /= np.linalg.norm(gradient) or 1.0
    excess = np.zeros(len(variables))
    for at, (variable, values) in enumerate(zip(variables, rows.values, strict=True)):
        if not variable.axis.groups:
            # A blank sorts last.
            values = np.searchsorted(np.sort(values)[:: len(values) // RATED_BINS + 1], values)
        _, bins, counts = np.unique(values, return_inverse=True, return_counts=True)
        between = sum(float(np.bincount(bins, own) ** 2 @ (1 / counts)) for own in gradient)
        freedom = len(counts) - 1
        excess[at] = between - (freedom + 2 * math.sqrt(2 * freedom)) / len(rows)
    order = np.argsort(-excess.astype(np.float32), kind="stable")[:MOST_VARIABLES].tolist()
    return {at: math.sqrt(max(excess[at], 0)) for at in order}


def weighted_order(weights: Floats, random: np.random.Generator) -> Ints:
    """The order of drawing without replacement, with chances in proportion to the weights."""
    return np.argsort(random.exponential(size=len(weights)) / weights)


def rounded(values: Floats, digits: int) -> Floats:
    """With so many digits of the largest value, which makes the model's JSON much shorter."""
    values = values.astype(np.float64)
    largest = float(np.abs(values).max(initial=0)) or 1.0
    places = digits - 1 - math.floor(math.log10(largest))
    return np.asarray(values.round(places), dtype=np.float64)
