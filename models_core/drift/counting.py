"""Turns rows into one vector of sums. Vectors add up, so they can be kept by block or by hour."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from models_core.arrays import Floats
from models_core.columns.base import Values, Watched
from models_core.columns.exposure import LOG_OF_ZERO
from models_core.drift.reference import LARGEST, Bins, Reference, compares_classes
from models_core.features.encoding import Encoded
from models_core.scoring.explain import Explainer
from models_core.scoring.scorer import Scorer
from models_core.table import BLANK, Coded, Label, Table

EXPLAINED_CELLS = 1 << 20
"""How many contributions exist at once."""


@dataclass(frozen=True)
class Observation:
    """Its sums are weighted by `weights`."""

    weights: Floats
    numbers: Floats
    """Rows × plain numbers, with NaN for a blank."""
    values: Callable[[int], Values]
    """From an input's place to its values, with their blanks."""
    watch: Callable[[int], Watched]
    """From an input's place to what is compared of it."""
    predictions: Watched
    contributions: Floats
    """Inputs × scores: the sums over the rows. Under a kernel there are no scores."""
    answers: Floats
    """The sum of the predictions, or the weight that is predicted to be of each class."""
    confidence: float
    """The sum of the probabilities of the predicted classes."""


class Observer:
    def __init__(self, scorer: Scorer, *, explain: bool = True) -> None:
        """Without `explain`, every contribution is given as 0."""
        self.scorer = scorer
        self.explained_scores = 0 if scorer.predictor.kernel else len(scorer.intercepts)
        self._explainer = Explainer(scorer) if explain and self.explained_scores else None
        self._by_class = compares_classes(scorer.predictor)
        self._dates = {
            at: column.typical_value()
            for at, column in enumerate(scorer.encoder.others)
            if column.is_time
        }

    def observe(self, table: Table, weights: Floats) -> Observation:
        encoder = self.scorer.encoder
        with_blanks = encoder.encode(table, complete=True)
        encoded = Encoded(encoder.numbers.filled(with_blanks.numbers), with_blanks.others)
        scores, weights, contributions = self._explain(encoded, weights)

        values = partial(encoder.values, with_blanks)

        def watch(place: int) -> Watched:
            # The values are read several times, which is quicker once they lie together.
            return encoder.inputs[place].watch(np.ascontiguousarray(values(place)), table)

        predictions = self._watch_scores(self._with_dates_still(encoded, scores))
        answers = self._answers(scores, weights)
        return Observation(
            weights, with_blanks.numbers, values, watch, predictions, contributions, *answers
        )

    def _explain(self, encoded: Encoded, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The scores, the weights of the rows that count, and the sums of their contributions."""
        totals = np.zeros((len(self.scorer.encoder.inputs), self.explained_scores))
        if not self._explainer:
            scores = self.scorer.scores_of(encoded)
            return scores, self._exposed(scores, weights), totals
        scores, weights = np.empty((len(encoded), self.explained_scores)), weights.copy()
        step = max(EXPLAINED_CELLS // max(totals.size, 1), 1)
        for rows in (slice(start, start + step) for start in range(0, len(encoded), step)):
            explanation = self._explainer.explain(encoded.take(rows))
            contributions = explanation.contributions
            contributions.clip(-LARGEST, LARGEST, out=contributions)
            # Contributions add up to the score, so no text has to be read twice.
            scores[rows] = explanation.baselines + contributions.sum(axis=2)
            weights[rows] = self._exposed(scores[rows], weights[rows])
            totals += np.einsum("r,rsi->is", weights[rows], contributions[:, :, : len(totals)])
        return scores, weights, totals

    def _exposed(self, scores: Floats, weights: Floats) -> Floats:
        """Training leaves out the rows with no exposure, so they have nothing to be held to."""
        if self.scorer.predictor.inputs and not self.scorer.predictor.inputs[-1].is_feature:
            return np.where(scores[:, 0] < LOG_OF_ZERO / 2, 0.0, weights)
        return weights

    def _with_dates_still(self, encoded: Encoded, scores: Floats) -> Floats:
        """New rows are later, and of one season or weekday. What that does is no drift."""
        if not self._dates:
            return scores
        others = [
            np.full(len(values), self._dates[at]) if at in self._dates else values
            for at, values in enumerate(encoded.others)
        ]
        return self.scorer.scores_of(Encoded(encoded.numbers, others))

    def _watch_scores(self, scores: Floats) -> Watched:
        none = np.zeros(len(scores), dtype=np.bool_)
        if not self._by_class:
            return Watched(scores[:, 0], none, none)
        classes = self.scorer.class_indices(scores).astype(np.int32)
        return Watched(Coded(classes, range(max(scores.shape[1], 2))), none, none)

    def _answers(self, scores: Floats, weights: Floats) -> tuple[Floats, float]:
        scorer, classes = self.scorer, self.scorer.predictor.classes
        if classes is None:
            return np.array([total(scorer.link.inverse(scores)[:, 0], weights)]), 0.0
        probabilities, predicted = scorer.outcomes(scores)
        by_class = np.bincount(predicted, weights, len(classes)).astype(np.float64)
        if not scorer.link.has_probabilities:
            return by_class, 0.0
        return by_class, total(probabilities[np.arange(len(scores)), predicted], weights)


def total(values: Floats, weights: Floats) -> float:
    """A weighted sum that is finite. NaN must have no weight."""
    # Unlike clipping, `fmax` also replaces NaN. Unlike a dot product, einsum wakes no thread.
    return float(np.einsum("r,r", np.fmin(np.fmax(values, -LARGEST), LARGEST), weights))


@dataclass(frozen=True)
class BinCounts:
    """The weight of some rows, in one column or in the predictions."""

    blank: float
    unseen: float
    total: float
    """For numbers, their sum."""
    counts: Floats

    @classmethod
    def of(cls, bins: Bins, watched: Watched, weights: Floats) -> "BinCounts":
        present = np.where(watched.is_blank, 0.0, weights)
        cells = watched.cells
        return cls(
            blank=float(weights[watched.is_blank].sum()),
            unseen=float(weights[watched.is_unseen].sum()),
            total=total(cells, present) if isinstance(cells, np.ndarray) else 0.0,
            counts=bins.count(watched, present),
        )


@dataclass(frozen=True)
class DriftCounts:
    """A vector of sums, taken apart. See `Observation` for its last three fields."""

    weight: float
    rows: float
    """How many rows of equal weight would tell as much as these."""
    tallies: list[BinCounts]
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
            tally = BinCounts.of(own.bins, watched, seen.weights)
            parts += [np.array([tally.blank, tally.unseen, tally.total]), tally.counts]
        return np.concatenate(parts)

    def read(self, sums: Floats) -> DriftCounts:
        head, answers, contributions, *columns = np.split(sums, self._ends[:-1])
        weight, squares, confidence = head.tolist()
        return DriftCounts(
            weight=weight,
            rows=weight**2 / squares if squares else 0.0,
            tallies=[BinCounts(own[0], own[1], own[2], own[3:]) for own in columns],
            contributions=contributions.reshape(self._explained),
            answers=answers,
            confidence=confidence,
        )


def compacted(table: Table) -> Table:
    """Without the levels that no row has. Some rows of a block would carry all the block's."""
    coded = {name: _in_use(column) for name, column in table.coded.items()}
    exact = {name: _in_use(column) for name, column in table.long_integers.items()}
    return replace(table, coded=coded, long_integers=exact)


def _in_use(column: Coded) -> Coded:
    used = np.unique(column.codes[column.codes != BLANK])
    codes = np.where(column.codes == BLANK, BLANK, np.searchsorted(used, column.codes))
    return Coded(codes.astype(np.int32), [column.levels[code] for code in used.tolist()])


def layout_of(table: Table) -> Hashable:
    """Tables can be joined if this is the same for them."""
    return table.names, tuple(table.coded), tuple(table.long_integers)


def joined(tables: Sequence[Table]) -> Table:
    """The rows of tables of one layout. A label may come several times among a column's levels."""
    if len(tables) == 1:
        return tables[0]
    numbers = np.concatenate([table.numbers for table in tables])
    coded = _joined_columns([table.coded for table in tables])
    exact = _joined_columns([table.long_integers for table in tables])
    return Table(tables[0].names, numbers, coded, long_integers=exact)


def _joined_columns(parts: Sequence[Mapping[str, Coded]]) -> dict[str, Coded]:
    return {name: _joined_column([part[name] for part in parts]) for name in parts[0]}


def _joined_column(parts: Sequence[Coded]) -> Coded:
    levels: list[Label] = [level for part in parts for level in part.levels]
    sizes = np.array([len(part.levels) for part in parts])
    offsets = np.repeat(np.cumsum(sizes) - sizes, [len(part.codes) for part in parts])
    codes = np.concatenate([part.codes for part in parts])
    return Coded(np.where(codes == BLANK, BLANK, codes + offsets).astype(np.int32), levels)
