"""Scores rows with a fitted model. It needs NumPy alone."""

from collections.abc import Sequence

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.errors import DataError
from models_core.features.encoding import Encoded, Encoder, Similarities, TermValues
from models_core.links import LINKS
from models_core.predictor import Predictor
from models_core.scoring import intervals as conformal
from models_core.scoring.pairs import PairScorer
from models_core.scoring.weights import arrange_weights
from models_core.table import Label, Table
from models_core.writer import Scores, Value, Writer

EXPANDED_CELLS = 1 << 20
"""How many term values exist at once, so that memory does not grow with rows × terms."""
PAIR_PRODUCTS = 100
"""Locating and interpolating a pair takes about as long as so many multiplications."""


class Scorer:
    """A score is the intercept, plus each input's own effect, plus the terms that mix inputs."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.link = LINKS[predictor.link]
        self.encoder = encoder = Encoder(predictor.inputs)
        self.intercepts = np.array(predictor.intercepts)
        self.weights = weights = arrange_weights(predictor, encoder)
        self.slopes = np.ascontiguousarray(weights.by_column[encoder.number_slots].T)
        """Scores × plain numbers."""
        self.other_weights = [weights.by_column[encoder.slots[at]] for at in encoder.other_places]
        self.effects = [
            column.effect(own)
            for column, own in zip(encoder.others, self.other_weights, strict=True)
        ]
        self.joint_values = TermValues(encoder, weights.joint_terms)
        self.pairs = PairScorer(predictor.pairs, encoder)
        self._joint_weights = np.ascontiguousarray(weights.joint.T)
        self._similarities = Similarities(predictor.kernel) if predictor.kernel else None
        self._labels = np.array(predictor.classes or [], dtype=object)
        self._calibration: tuple[Floats, Floats] | None = None
        if calibration := predictor.calibration:
            self._calibration = np.array(calibration.slopes), np.array(calibration.offsets)

    @property
    def products_a_row(self) -> int:
        """About how many multiplications one row costs."""
        predictor = self.predictor
        count = sum(map(len, predictor.terms)) + sum(map(len, predictor.coefficients))
        count += PAIR_PRODUCTS * len(predictor.pairs) * len(predictor.intercepts)
        if predictor.kernel:
            count += len(predictor.terms) * len(predictor.kernel.landmarks)
        return count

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
        """With `by_row`, a score's last digit does not depend on the rows around it.

        In a matrix product it does, as BLAS adds in an order that suits the matrix's shape.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            scores: Floats = _times(encoded.numbers, self.slopes, by_row) + self.intercepts
            for effect, values in zip(self.effects, encoded.others, strict=True):
                scores += effect(values)
            self.pairs.add_scores(encoded, scores)
            if len(self.weights.joint):
                for rows in self.chunks(len(encoded)):
                    scores[rows] += self._joint_scores(encoded.take(rows), by_row)
        require_finite(scores, start)
        return scores

    def _joint_scores(self, encoded: Encoded, by_row: bool) -> Floats:
        values = self.joint_values(encoded)
        if self._similarities:
            values = self._similarities(values)
        return _times(values, self._joint_weights, by_row)

    def chunks(self, rows: int) -> list[slice]:
        """Runs of rows that are few enough to expand into the joint terms."""
        widths = (self.joint_values.owners, self.weights.joint_terms, self.weights.joint)
        step = max(EXPANDED_CELLS // max(*map(len, widths), 1), 1)
        return [slice(start, start + step) for start in range(0, rows, step)]

    def export_effects(self, writer: Writer[Scores], values: Sequence[Value]) -> list[Scores]:
        """Writes each input's own effect and each pair's, given the inputs' values as written."""
        own = [
            column.export_effect(writer, value, self.weights.by_column[slots])
            for column, value, slots in zip(
                self.predictor.inputs, values, self.encoder.slots, strict=True
            )
        ]
        return own + self.pairs.export(writer, values)

    def means(self, scores: Floats) -> Floats:
        """A regression's prediction for each row, in the target's own units."""
        means = self.link.inverse(scores)[:, 0]
        require_finite(means)
        return means

    def probabilities(self, scores: Floats) -> Floats:
        predictor = self.predictor
        if not self.link.has_probabilities:
            raise DataError("no_probabilities", _why_no_probabilities(predictor))
        return self.link.inverse(self.calibrated(scores))

    def calibrated(self, scores: Floats) -> Floats:
        if self._calibration is None:
            return scores
        slopes, offsets = self._calibration
        return scores * slopes + offsets

    def class_indices(
        self, scores: Floats, threshold: float | None = None, probabilities: Floats | None = None
    ) -> Ints:
        """Chosen from the probabilities where there are any, so that the two never disagree."""
        self.check_threshold(threshold)
        if not self.link.has_probabilities:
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
        if self.link.task == "regression":
            self.check_threshold(threshold)
            numbers: list[Label] = self.means(scores).tolist()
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
        if self.link.task == "regression":
            return conformal.residual_nonconformity(self.predictor, self.means(scores), target)
        return self._class_nonconformity(scores)[np.arange(len(scores)), target.astype(np.intp)]

    def _class_nonconformity(self, scores: Floats) -> Floats:
        if self.link.has_probabilities:
            return 1 - self.probabilities(scores)
        margins = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        # A perceptron's scale is arbitrary, and differs between the test fit and the served one.
        return -margins / self.predictor.margin_scale

    def intervals(self, scores: Floats, coverage: float) -> Floats:
        """Rows × (low, high)."""
        intervals = conformal.intervals(self.predictor, self.means(scores), coverage)
        require_finite(intervals)
        return intervals

    def class_sets(self, scores: Floats, coverage: float) -> Mask:
        """Rows × classes: whether the class is in the row's conformal set."""
        return conformal.class_sets(self.predictor, self._class_nonconformity(scores), coverage)


def _times(values: Floats, weights: Floats, by_row: bool) -> Floats:
    """Rows × scores, from rows × columns and scores × columns."""
    if by_row:
        return np.asarray(np.vecdot(np.ascontiguousarray(values)[:, None, :], weights))
    return values @ weights.T


def require_finite(values: Floats, start: int = 0) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row = start + int(np.argwhere(~finite)[0][0]) + 1
        raise DataError(
            "not_finite",
            f"Row {row} gives a result too large for a number. Check its values and their units.",
        )


def _why_no_probabilities(predictor: Predictor) -> str:
    if predictor.task == "regression":
        return "A regression predicts a number, not a probability. Use /predict."
    return 'A perceptron has probabilities only if trained with "options": {"calibrate": true}.'
