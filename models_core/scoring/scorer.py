"""Scores rows with a fitted model. It needs NumPy alone."""

import math

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.data.table import Label, Table
from models_core.errors import DataError
from models_core.features.encoding import Encoded, Encoder
from models_core.features.expansion import Products, Similarities
from models_core.schema.predictor import Predictor

EXPANDED_CELLS = 1 << 20
"""How many term values exist at once, so that memory does not grow with rows × terms."""


class Scorer:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.encoder = Encoder(predictor.inputs)
        self.intercepts = np.array(predictor.intercepts)
        self.weights = np.array(predictor.coefficients).T
        """Terms, or landmarks, × scores."""
        self._labels = np.array(predictor.classes or [], dtype=object)
        self.products = Products(predictor.terms)
        self._similarities = Similarities(predictor.kernel) if predictor.kernel else None
        self.is_additive = not predictor.kernel and all(len(t) == 1 for t in predictor.terms)
        if self.is_additive:
            by_column = np.zeros((len(self.encoder.owners), len(self.intercepts)))
            np.add.at(by_column, [term[0] for term in predictor.terms], self.weights)
            self.number_weights = by_column[self.encoder.number_slots]
            self.weights_by_score = np.ascontiguousarray(self.number_weights.T)
            # The baseline goes first, and the average last, where UNSEEN, −1, finds it.
            self.level_weights = [
                np.vstack([0 * self.intercepts, by_column[at], column.shares[1:] @ by_column[at]])
                for column, at in zip(
                    self.encoder.categorical, self.encoder.level_slots, strict=True
                )
            ]

    def predict(self, table: Table, threshold: float | None = None) -> list[Label]:
        """A label or a number for each row."""
        return self.answers(self.scores(table), threshold)

    def probability(self, table: Table) -> Floats:
        """Rows × classes."""
        return self.probabilities(self.scores(table))

    def scores(self, table: Table) -> Floats:
        """Rows × scores: z = w·x + b."""
        return self.scores_of(self.encoder.encode(table), table.start)

    def scores_of(self, encoded: Encoded, start: int = 0, *, by_row: bool = False) -> Floats:
        """With `by_row`, an additive score's last digit does not depend on the rows around it.

        In a matrix product it does, as BLAS adds in an order that suits the matrix's shape.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            scores = (
                self._additive(encoded, by_row) if self.is_additive else self._expanded(encoded)
            )
        require_finite(scores, start)
        return scores

    def _additive(self, encoded: Encoded, by_row: bool) -> Floats:

        if by_row:
            numbers = np.ascontiguousarray(encoded.numbers)
            sums = np.vecdot(numbers[:, None, :], self.weights_by_score)
        else:
            sums = encoded.numbers @ self.number_weights
        scores: Floats = sums + self.intercepts
        for at, weights in enumerate(self.level_weights):
            scores += weights[encoded.levels[:, at]]
        return scores

    def _expanded(self, encoded: Encoded) -> Floats:
        scores = np.empty((len(encoded.numbers), len(self.intercepts)))
        for rows in self.chunks(len(scores)):
            values = self.products(self.encoder.dense(encoded.take(rows)))
            if self._similarities:
                values = self._similarities(values)
            scores[rows] = values @ self.weights + self.intercepts
        return scores

    def chunks(self, rows: int) -> list[slice]:
        width = max(len(self.encoder.owners), len(self.predictor.terms), len(self.weights), 1)
        step = max(EXPANDED_CELLS // width, 1)
        return [slice(start, start + step) for start in range(0, rows, step)]

    def probabilities(self, scores: Floats) -> Floats:
        predictor = self.predictor
        if not predictor.has_probabilities:
            raise DataError("no_probabilities", _why_no_probabilities(predictor))
        if predictor.calibration:
            scores = scores * predictor.calibration.slopes + predictor.calibration.offsets
        if scores.shape[1] == 1:
            # Each side from its own exponential: 1 − p would lose a small probability's digits.
            small = np.exp(-np.abs(scores[:, 0]))
            is_later, total = scores[:, 0] >= 0, 1 + small
            sides = np.empty((len(scores), 2))
            sides[:, 0] = np.where(is_later, small, 1.0) / total
            sides[:, 1] = np.where(is_later, 1.0, small) / total
            return sides
        if predictor.link == "logistic":
            scores = -np.logaddexp(0, -scores)
        with np.errstate(over="ignore"):
            relative = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities: Floats = relative / relative.sum(axis=1, keepdims=True)
        return probabilities

    def class_indices(
        self, scores: Floats, threshold: float | None = None, probabilities: Floats | None = None
    ) -> Ints:
        """Chosen from the probabilities where there are any, so that the two never disagree."""
        self.check_threshold(threshold)
        if not self.predictor.has_probabilities:
            is_binary = scores.shape[1] == 1
            return (scores[:, 0] >= 0).astype(np.intp) if is_binary else scores.argmax(axis=1)
        if probabilities is None:
            probabilities = self.probabilities(scores)
        cut = self.predictor.threshold if threshold is None else threshold
        if cut is None:
            likeliest: Ints = probabilities.argmax(axis=1)
            return likeliest
        return (probabilities[:, 1] >= cut).astype(np.intp)

    def answers(
        self, scores: Floats, threshold: float | None = None, probabilities: Floats | None = None
    ) -> list[Label]:
        classes = self.predictor.classes
        if classes is None:
            self.check_threshold(threshold)
            numbers: list[Label] = scores[:, 0].tolist()
            return numbers
        indices = self.class_indices(scores, threshold, probabilities)
        labels: list[Label] = self._labels[indices].tolist()
        return labels

    def check_threshold(self, threshold: float | None) -> None:
        if threshold is not None and self.predictor.threshold is None:
            raise DataError(
                "option_not_applicable",
                "`threshold` needs a model with two classes and probabilities. Leave it out.",
            )

    def nonconformity(self, scores: Floats, target: Floats) -> Floats:
        """How badly each row's true value, or class index, fits its scores."""
        if self.predictor.classes is None:
            return np.abs(target - scores[:, 0])
        return self._class_nonconformity(scores)[np.arange(len(scores)), target.astype(np.intp)]

    def _class_nonconformity(self, scores: Floats) -> Floats:
        if self.predictor.has_probabilities:
            return 1 - self.probabilities(scores)
        margins = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        # A perceptron's scale is arbitrary, and differs between the test fit and the served one.
        return -margins / self.predictor.margin_scale

    def intervals(self, scores: Floats, coverage: float) -> Floats:
        """Rows × (low, high), by split conformal prediction."""
        radius = self._conformal_bound(coverage)
        with np.errstate(over="ignore"):
            intervals: Floats = scores + np.array([-radius, radius])
        require_finite(intervals)
        return intervals

    def class_sets(self, scores: Floats, coverage: float) -> Mask:
        """Rows × classes: whether the class is in the row's conformal set."""
        return self._class_nonconformity(scores) <= self._conformal_bound(coverage)

    def _conformal_bound(self, coverage: float) -> float:
        known = self.predictor.nonconformity
        # The allowance keeps 0.9 × 10 from rounding up to rank 10.
        rank = max(math.ceil((len(known) + 1) * coverage - 1e-9), 1)
        if rank > len(known):
            needed = math.ceil(coverage / (1 - coverage) - 1e-9)
            raise DataError(
                "too_few_rows",
                f"Coverage {coverage} needs at least {needed} held-out rows, and this model keeps "
                f"{len(known)}. Ask for less, or train on more rows or a larger "
                "`validation.test_fraction`.",
            )
        return known[rank - 1]


def require_finite(values: Floats, start: int = 0) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row = start + int(np.argwhere(~finite)[0][0]) + 1
        raise DataError(
            "not_finite",
            f"Row {row} gives a result too large for a number. Check its values and their units.",
        )


def _why_no_probabilities(predictor: Predictor) -> str:
    if predictor.classes is None:
        return "Linear regression predicts a number, not a probability. Use /predict."
    return 'A perceptron has probabilities only if trained with "options": {"calibrate": true}.'
