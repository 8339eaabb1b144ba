"""What a model keeps of its training rows, to compare later ones with: counts, and no rows."""

from collections import Counter
from itertools import pairwise
from typing import Annotated, Self
from zlib import crc32

import numpy as np
from pydantic import Field, model_validator

from models_core.arrays import Floats, Ints, Mask
from models_core.columns.base import Scale, Watched
from models_core.columns.text import text_inputs
from models_core.predictor import Predictor
from models_core.records import Record
from models_core.table import Coded

QUANTILES = 20
NAMED_LEVELS = 16
LEAST_LEVEL_ROWS = 20
LEAST_LEVEL_SHARE = 0.02
HASHED_BINS = 8
OTHER_LEVELS = "(other)"


LARGEST = 1e290
"""Larger values are counted as this, so that sums over any number of rows stay finite."""

Count = Annotated[int, Field(ge=0, le=10**9)]
Mean = Annotated[float, Field(ge=-2 * LARGEST, le=2 * LARGEST)]


class Bins(Record):
    """With neither `edges` nor `levels`, there are no bins."""

    edges: list[float] | None = Field(None, max_length=QUANTILES + 1)
    """For numbers: where one bin ends and the next begins."""
    is_discrete: bool = False
    """Whether every second bin is a narrow one around a flag, a count or the like."""
    levels: list[str] | None = Field(None, max_length=NAMED_LEVELS)
    """For labels: those with a bin of their own. The rest go to further bins by their hash."""

    @model_validator(mode="after")
    def _check_that_there_is_one_scale(self) -> Self:
        if self.edges is not None and (self.levels is not None or self.edges != sorted(self.edges)):
            raise ValueError("bins have either `edges` in rising order, or `levels`")
        return self

    @property
    def scale(self) -> Scale:
        if self.edges is not None:
            return "numbers"
        return None if self.levels is None else "levels"

    @property
    def size(self) -> int:
        if self.edges is not None:
            return len(self.edges) + 1
        return 0 if self.levels is None else len(self.levels) + HASHED_BINS

    def count(self, watched: Watched, weights: Floats) -> Floats:
        """The weight in each bin. `weights` must be 0 for a blank."""
        if watched.cells is None:
            return np.zeros(0)
        return np.bincount(self.locate(watched.cells), weights, self.size).astype(np.float64)

    def locate(self, cells: Floats | Coded) -> Ints:
        """Each row's bin."""
        if not isinstance(cells, Coded):
            return np.searchsorted(np.array(self.edges), cells)
        levels = self.levels or []
        named = {level: at for at, level in enumerate(levels)}
        places = [
            named[label] if label in named else len(levels) + _hash(label) % HASHED_BINS
            for label in map(str, cells.levels)
        ]
        return np.array([*places, 0])[cells.codes]

    def labels(self) -> list[str]:
        """A name for each bin. The hashed ones share theirs."""
        if self.levels is not None:
            return [*self.levels, *[OTHER_LEVELS] * HASHED_BINS]
        if not self.edges:
            return ["any value"] * self.size
        inner = [
            f"{low / 2 + high / 2:g}"
            if self.is_discrete and at % 2 == 0
            else f"{low:.12g} to {high:.12g}"
            for at, (low, high) in enumerate(pairwise(self.edges))
        ]
        return [f"below {self.edges[0]:.12g}", *inner, f"above {self.edges[-1]:.12g}"]


def level_counts(cells: Coded, rows: Mask) -> Counter[str]:
    """How many of these rows have each label."""
    counts: Counter[str] = Counter()
    for code, count in zip(*np.unique(cells.codes[rows], return_counts=True), strict=True):
        counts[str(cells.levels[code])] += int(count)
    return counts


def common_levels(counts: Counter[str]) -> list[str]:
    """Of many rare levels, the commonest are only the luckiest, and would seem to fall later."""
    ranked = sorted(counts, key=lambda level: (-counts[level], level))
    if len(ranked) <= NAMED_LEVELS:
        return ranked
    least = max(LEAST_LEVEL_ROWS, LEAST_LEVEL_SHARE * counts.total())
    return [level for level in ranked[:NAMED_LEVELS] if counts[level] >= least]


def compares_classes(predictor: Predictor) -> bool:
    """Whether predictions are compared by their class, and not by their score.

    A model of text is held to another fit's predictions, whose scores may be on another scale.
    """
    has_text = bool(text_inputs(predictor.inputs))
    return len(predictor.intercepts) > 1 or (predictor.classes is not None and has_text)


class Distribution(Record):
    """How a sample of the training rows fell, in one column or in the predictions."""

    bins: Bins
    """The bins."""
    counts: list[Count]
    """The rows in each bin."""
    rows: Annotated[Count, Field(ge=1)]
    """The size of the sample."""
    blank: Count = 0
    """How many of them are blank."""
    unseen: Count | None = None
    """How many of as many new rows would be unlike any in training; null if that is not known."""
    mean: Mean | None = None
    """For numbers, their mean."""
    contributions: list[Mean] = []
    """The column's mean contribution to each score. It is empty under a kernel."""
    persistence: float = Field(0.0, ge=0, le=1)
    """The share of its variance that rows close in time have in common."""
    is_clock: bool = False
    """Whether it only moves on with time, as a year or a row number does."""
    is_recurring: bool = False
    """Whether it moves with time but comes back, so that training has seen its whole range."""

    def quantiles(self, shares: list[float]) -> list[float] | None:
        """For numbers: the values below which these shares lie, taking each bin as even."""
        below = np.cumsum(self.counts[:-1])
        if not self.bins.edges or not below[-1]:
            return None
        found: list[float] = np.interp(shares, below / below[-1], self.bins.edges).tolist()
        return found

    def spread(self) -> float:
        """For numbers: the standard deviation, taking each bin as even. A long tail inflates it."""
        edges, counts = np.array(self.bins.edges or []), np.array(self.counts[1:-1])
        if len(edges) < 2 or not counts.any() or edges[0] == edges[-1]:
            return 0.0
        # As fractions of the range, no square overflows.
        width = edges[-1] - edges[0]
        places, shares = (edges - edges[0]) / width, counts / counts.sum()
        middles = (places[1:] + places[:-1]) / 2
        squares = (middles - middles @ shares) ** 2 + np.diff(places) ** 2 / 12
        return float(width * np.sqrt(squares @ shares))

    @model_validator(mode="after")
    def _check_that_counts_fit(self) -> Self:
        fits = len(self.counts) == self.bins.size and (self.unseen or 0) <= self.rows
        if not fits or sum(self.counts) + self.blank > self.rows:
            raise ValueError("the counts do not fit the bins or the rows")
        return self


class Reference(Record):
    columns: list[Distribution]
    """One for each of the predictor's inputs."""
    predictions: Distribution
    """Of the score or the predicted class, with dates held still."""
    answers: list[Mean]
    """The mean prediction, or the share of the rows predicted to be of each class."""
    score_spread: Annotated[Mean, Field(ge=0)] | None = None
    """The score's standard deviation, where `predictions` counts it. Null in release 1.1.0."""
    leeway: float = Field(ge=0, le=1)
    """The distance that new rows' predictions may show only because the fit never saw them."""
    groups: Annotated[Count, Field(ge=1)] | None = None
    """Where rows came in groups, how many there were. No more rows than that are independent."""
    is_calibrated: bool
    """Whether the model has probabilities, and nothing shows that they are off."""

    @property
    def distributions(self) -> list[Distribution]:
        return [*self.columns, self.predictions]

    def fits(self, predictor: Predictor) -> bool:
        explained = 0 if predictor.kernel else len(predictor.intercepts)
        shapes: list[tuple[Scale, int]] = [(c.drift_scale, explained) for c in predictor.inputs]
        shapes.append(("levels" if compares_classes(predictor) else "numbers", 0))
        return (
            [(own.bins.scale, len(own.contributions)) for own in self.distributions] == shapes
            and len(self.answers) == len(predictor.classes or [None])
            and (predictor.has_probabilities or not self.is_calibrated)
        )


def _hash(label: str) -> int:
    return crc32(label.encode(errors="replace"))
