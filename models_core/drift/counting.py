"""Turns rows into one vector of sums. Vectors add up, so they can be kept by block or by hour."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import Table
from models_core.drift.bins import Bins
from models_core.drift.observing import Observer, total
from models_core.drift.reference import Reference
from models_core.inputs.watched import Watched
from models_core.scoring.scorer import Scorer


@dataclass(frozen=True)
class Tally:
    """The weight of some rows, in one column or in the predictions."""

    blank: float
    unseen: float
    total: float
    """For numbers, their sum."""
    counts: Floats

    @classmethod
    def of(cls, bins: Bins, watched: Watched, weights: Floats) -> "Tally":
        present = np.where(watched.is_blank, 0.0, weights)
        cells = watched.cells
        return cls(
            blank=float(weights[watched.is_blank].sum()),
            unseen=float(weights[watched.is_unseen].sum()),
            total=total(cells, present) if isinstance(cells, np.ndarray) else 0.0,
            counts=bins.count(watched, present),
        )


@dataclass(frozen=True)
class Counts:
    """A vector of sums, taken apart. See `Observation` for its last three fields."""

    weight: float
    rows: float
    """How many rows of equal weight would tell as much as these."""
    tallies: list[Tally]
    """Each input's, and then the predictions'."""
    contributions: Floats
    answers: Floats
    confidence: float


class RowCounter:
    """The order of a vector's sums is a stored format: hours of traffic are kept in it."""

    def __init__(self, scorer: Scorer, reference: Reference) -> None:
        self.predictor = scorer.predictor
        self.encoder = scorer.encoder
        self.reference = reference
        self._observer = Observer(scorer)
        self._explained = len(reference.columns), self._observer.explained_scores
        sizes = [3, len(reference.answers), self._explained[0] * self._explained[1]]
        self._ends = np.cumsum([*sizes, *(3 + own.bins.size for own in reference.distributions)])

    def count(self, table: Table, weights: Floats | None = None) -> Floats:
        """A row of a sample has as its weight the number of rows that it stands for."""
        seen = self._observer.observe(table, np.ones(len(table)) if weights is None else weights)
        parts = [
            np.array([seen.weights.sum(), np.square(seen.weights).sum(), seen.confidence]),
            seen.answers,
            seen.contributions.ravel(),
        ]
        columns = map(seen.watch, range(len(self.reference.columns)))
        every = chain(columns, [seen.predictions])
        for own, watched in zip(self.reference.distributions, every, strict=True):
            tally = Tally.of(own.bins, watched, seen.weights)
            parts += [np.array([tally.blank, tally.unseen, tally.total]), tally.counts]
        return np.concatenate(parts)

    def read(self, sums: Floats) -> Counts:
        head, answers, contributions, *columns = np.split(sums, self._ends[:-1])
        weight, squares, confidence = head.tolist()
        return Counts(
            weight=weight,
            rows=weight**2 / squares if squares else 0.0,
            tallies=[Tally(own[0], own[1], own[2], own[3:]) for own in columns],
            contributions=contributions.reshape(self._explained),
            answers=answers,
            confidence=confidence,
        )
