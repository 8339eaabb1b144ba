"""Reads rows as a model does, and notes what its columns and its answers were."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import Coded, Table
from models_core.drift.reference import LARGEST, compares_classes
from models_core.features.encoding import Encoded
from models_core.inputs.exposure import LOG_OF_ZERO
from models_core.inputs.watched import Watched
from models_core.scoring.explain import Explainer
from models_core.scoring.scorer import Scorer

EXPLAINED_CELLS = 1 << 20
"""How many contributions exist at once."""


@dataclass(frozen=True)
class Observation:
    """Its sums are weighted by `weights`."""

    weights: Floats
    numbers: Floats
    """Rows × plain numbers, with NaN for a blank."""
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

        def watch(place: int) -> Watched:
            # The values are read several times, which is quicker once they lie together.
            values = np.ascontiguousarray(encoder.values(with_blanks, place))
            return encoder.inputs[place].watch(values, table)

        predictions = self._watch_scores(self._with_dates_still(encoded, scores))
        answers = self._answers(scores, weights)
        return Observation(
            weights, with_blanks.numbers, watch, predictions, contributions, *answers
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
            totals += np.einsum("r,rsi->is", weights[rows], contributions)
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
        probabilities = scorer.probabilities(scores) if scorer.link.has_probabilities else None
        predicted = scorer.class_indices(scores, None, probabilities)
        by_class = np.bincount(predicted, weights, len(classes)).astype(np.float64)
        if probabilities is None:
            return by_class, 0.0
        return by_class, total(probabilities[np.arange(len(scores)), predicted], weights)


def total(values: Floats, weights: Floats) -> float:
    """A weighted sum that is finite. NaN must have no weight."""
    # Unlike clipping, `fmax` also replaces NaN. Unlike a dot product, einsum wakes no thread.
    return float(np.einsum("r,r", np.fmin(np.fmax(values, -LARGEST), LARGEST), weights))
