"""Scores rows with a fitted model, and turns the scores into answers."""

from collections.abc import Sequence
from functools import cache, cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.columns.axis import DatePart
from models_core.errors import DataError
from models_core.features.encoding import Encoded, Encoder, Similarities, TermValues
from models_core.links import LINKS
from models_core.predictor import Predictor
from models_core.scoring import intervals as conformal
from models_core.scoring.joint import JointScorer, load_joint_kernel
from models_core.scoring.lowering import (
    NO_EXPOSURE,
    InputValues,
    Lowered,
    TermTable,
    Variables,
    arrange_weights,
    lower,
    own_tables,
    shared_tables,
)
from models_core.table import Label, Table
from models_core.writer import Scores, Value, Writer

EXPANDED_CELLS = 1 << 20
"""How many term values exist at once, so that memory does not grow with rows × terms."""
TABLE_PRODUCTS = 20
"""Locating and interpolating a table takes about as long as so many multiplications."""

_NOT_EXPLAINED = np.empty((0, 0, 0))


@cache
def load_kernel() -> Any:
    """The compiled loops. The first call loads Numba, so a server makes it before it is ready."""
    load_joint_kernel()
    import_module("models_core.scoring.hash_kernel")
    return import_module("models_core.scoring.kernel")


class Outcomes(NamedTuple):
    """What the link makes of some rows' scores."""

    expected: Floats
    """Rows × 1 of a regression's predictions, or rows × classes of probabilities if it has any."""
    chosen: Ints
    """For a classifier, the index of each row's class."""


class Scorer:
    """A score is the intercept, plus slopes, plus tables, plus an offset.

    The kernel adds up the first three. The offset holds what has no table: text, products,
    kernel similarities and the joint term.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.link = LINKS[predictor.link]
        self.encoder = encoder = Encoder(predictor.inputs)
        self.variables = Variables(encoder)
        self.intercepts = np.array(predictor.intercepts)
        self.weights = weights = arrange_weights(predictor, encoder)
        self.shared_tables = shared_tables(predictor)
        self.tables = own_tables(encoder, weights) + self.shared_tables
        self.lowered = lower(self.variables, self.intercepts, weights, self.tables)
        self.slopes = self.lowered.cells[: self.lowered.slopes]
        """Plain numbers × scores."""
        self.product_values = TermValues(encoder, weights.product_terms)
        self.offset_effects = {
            place: column.effect(weights.by_column[encoder.slots[place]])
            for place, column in zip(encoder.other_places, encoder.others, strict=True)
            if column.is_feature and not column.own_axes()
        }
        """By its place, the effect of each input that has neither a slope nor a table."""
        self._has_product_terms = len(weights.products) > 0
        self._similarities = Similarities(predictor.kernel) if predictor.kernel else None
        self.joint_term = predictor.joint and JointScorer(predictor.joint, self.variables)
        self._labels = np.array(predictor.classes or [], dtype=object)
        self._width = len(predictor.intercepts)
        self._calibration = np.tile([1.0, 0.0], (self._width, 1))
        if (calibration := predictor.calibration) and self.link.has_probabilities:
            self._calibration[:] = np.transpose([calibration.slopes, calibration.offsets])

    @property
    def products_a_row(self) -> int:
        """About how many multiplications one row costs."""
        weights, kernel = self.weights, self.predictor.kernel
        count = self.slopes.size + sum(map(len, weights.product_terms)) + weights.products.size
        count += sum(TABLE_PRODUCTS + (self._width << len(table.sides)) for table in self.tables)
        if self._has_product_terms:
            count += len(self.product_values.owners)
        if self.joint_term:
            count += self.joint_term.products_a_row
        return count + (len(weights.product_terms) * len(kernel.landmarks) if kernel else 0)

    def predict(self, table: Table, threshold: float | None = None) -> list[Label]:
        """A label or a number for each row."""
        return self.predictions(self.outcomes(self.scores(table), threshold))

    def probability(self, table: Table) -> Floats:
        """Rows × classes."""
        return self.probabilities(self.scores(table))

    def scores(self, table: Table) -> Floats:
        """Rows × scores: z = w·x + b."""
        return self.scores_of_values(self.values(table), table.start)

    def values(self, table: Table) -> InputValues:
        """The table as the model's variables."""
        return self.variables.stack(self.encoder.encode(table, complete=True), check_words=False)

    def scores_of_values(
        self, values: InputValues, start: int = 0, contributions: Floats = _NOT_EXPLAINED
    ) -> Floats:
        """Rows × scores. `start` rows come before these.

        Given `contributions`, as rows × scores × `Predictor.contributors`, it adds there what each
        input's slope, tables and offset contribute, and any joint term.
        """
        scores = np.zeros((len(values.leading), self._width))
        return self._add_scores(values, scores, start, contributions, self.lowered)

    def scores_of(self, encoded: Encoded, start: int = 0) -> Floats:
        """Rows × scores of a large block, whose last digits may depend on its shape.

        The slopes enter as an offset, since BLAS is several times as fast on many rows.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            scores = np.ascontiguousarray(encoded.numbers @ self.slopes)
        values = self.variables.stack(encoded, check_words=False)
        return self._add_scores(values, scores, start, _NOT_EXPLAINED, self._without_slopes)

    @cached_property
    def _without_slopes(self) -> Lowered:
        return self.lowered._replace(slopes=0)

    def _add_scores(
        self, values: InputValues, scores: Floats, start: int, contributions: Floats, model: Lowered
    ) -> Floats:
        if self.offset_effects or self._has_product_terms:
            with np.errstate(over="ignore", invalid="ignore"):
                self._add_offset(values, scores, contributions)
        if self.joint_term:
            joint = self.joint_term.scores(values)
            scores += joint
            if contributions.size:
                contributions[:, :, -1] += joint
        if not load_kernel().add_scores(values.leading, values.rest, scores, contributions, *model):
            require_finite(scores, start)
        return scores

    def _add_offset(self, values: InputValues, scores: Floats, contributions: Floats) -> None:
        for place, effect in self.offset_effects.items():
            own = effect(self.variables.of_input(values, place))
            scores += own
            if contributions.size:
                contributions[:, :, place] += own
        if self._has_product_terms:
            encoded = self.variables.unstack(values)
            for rows in self.chunks(len(scores)):
                terms = self.product_values(encoded.take(rows))
                if self._similarities:
                    terms = self._similarities(terms)
                scores[rows] += terms @ self.weights.products

    def chunks(self, rows: int) -> list[slice]:
        """Runs of rows that are few enough to expand into the product terms."""
        widths = (self.product_values.owners, self.weights.product_terms, self.weights.products)
        step = max(EXPANDED_CELLS // max(*map(len, widths), 1), 1)
        return [slice(start, start + step) for start in range(0, rows, step)]

    def export_effects(self, writer: Writer[Scores], values: Sequence[Value]) -> list[Scores]:
        """Writes each input's own effect and each shared table, given the inputs as written."""
        inputs = self.predictor.inputs
        effects = [
            column.export_effect(writer, value, self.weights.by_column[slots])
            for column, value, slots in zip(inputs, values, self.encoder.slots, strict=True)
        ]

        @cache
        def variable(place: int, part: DatePart | None) -> Value:
            return inputs[place].export_variable(writer, values[place], part)

        for table in self.shared_tables:
            sides = [(variable(place, axis.part), axis) for place, axis in table.sides]
            effects.append(writer.interpolate(sides, table.cells))
        return effects

    def outcomes(self, scores: Floats, threshold: float | None = None, start: int = 0) -> Outcomes:
        """A class is chosen from the probabilities if there are any, so the two never disagree."""
        self.check_threshold(threshold)
        cut = self.predictor.threshold or 0.0 if threshold is None else threshold
        expected = np.empty((len(scores), len(self._labels) or 1))
        chosen = np.empty(len(scores), np.intp)
        link = self.link.code
        if not load_kernel().apply_link(scores, link, self._calibration, cut, expected, chosen):
            require_finite(expected, start)
        return Outcomes(expected, chosen)

    def predictions(self, outcomes: Outcomes) -> list[Label]:
        """A label or a number for each row."""
        expected, chosen = outcomes
        predictions: Any = self._labels.take(chosen) if len(self._labels) else expected.ravel()
        listed: list[Label] = predictions.tolist()
        return listed

    def means(self, scores: Floats) -> Floats:
        """A regression's prediction for each row, in the target's own units."""
        return self.outcomes(scores).expected[:, 0]

    def probabilities(self, scores: Floats) -> Floats:
        """Rows × classes."""
        self.check_probabilities()
        return self.outcomes(scores).expected

    def class_indices(self, scores: Floats, threshold: float | None = None) -> Ints:
        """The index of each row's predicted class."""
        return self.outcomes(scores, threshold).chosen

    def check_probabilities(self) -> None:
        if self.link.has_probabilities:
            return
        why = 'A perceptron has probabilities only if trained with "options": {"calibrate": true}.'
        if self.link.task == "regression":
            why = "A regression predicts a number, not a probability. Use /predict."
        raise DataError("no_probabilities", why)

    def check_threshold(self, threshold: float | None) -> None:
        if threshold is not None and self.predictor.threshold is None:
            raise DataError(
                "option_not_applicable",
                "`threshold` needs a model with two classes and probabilities. Leave it out.",
            )

    def quantiles(self, table: Table, levels: Sequence[float]) -> Floats:
        """Rows × levels, for a regression: the values that the target stays under so often."""
        values = self.values(table)
        return self.quantiles_of(values, self.outcomes(self.scores_of_values(values)), levels)

    def intervals(self, table: Table, coverage: float) -> Floats:
        """Rows × (low, high), for a regression."""
        values = self.values(table)
        return self.intervals_of(values, self.outcomes(self.scores_of_values(values)), coverage)

    def quantiles_of(
        self, values: InputValues, outcomes: Outcomes, levels: Sequence[float], start: int = 0
    ) -> Floats:
        """`quantiles`, for rows that are already scored."""
        return self._spread_out(values, outcomes, self.standard_quantiles(levels), False, start)

    def intervals_of(
        self, values: InputValues, outcomes: Outcomes, coverage: float, start: int = 0
    ) -> Floats:
        """`intervals`, for rows that are already scored. Each reaches at least its prediction."""
        standard = conformal.standard_interval(self.predictor, coverage)
        return self._spread_out(values, outcomes, standard, True, start)

    def standard_quantiles(self, levels: Sequence[float]) -> list[float]:
        """Refuses levels that the model cannot serve, whatever the rows."""
        if self.link.task != "regression":
            raise DataError(
                "option_not_applicable",
                "`quantiles` needs a model that predicts a number. Use /probability or `interval`.",
            )
        return conformal.standard_quantiles(self.predictor, levels)

    def _spread_out(
        self,
        values: InputValues,
        outcomes: Outcomes,
        standard: list[float],
        holds: bool,
        start: int,
    ) -> Floats:
        kernel, means, (tables, *spread) = load_kernel(), outcomes.expected, self._spread
        log_scales, out = np.zeros((len(means), 1)), np.empty((len(means), len(standard)))
        if len(tables.tables):
            kernel.add_scores(values.leading, values.rest, log_scales, _NOT_EXPLAINED, *tables)
        if not kernel.fill_quantiles(means, log_scales, np.array(standard), holds, out, *spread):
            require_finite(out, start)
        return out

    @cached_property
    def _spread(self) -> tuple[Lowered, bool, float, Floats, float]:
        """The spread's tables, and then the last arguments of `kernel.fill_quantiles`."""
        predictor, spread = self.predictor, self.predictor.spread or conformal.NO_SPREAD
        places = {name: place for place, name in enumerate(predictor.features)}
        tables = [
            TermTable.of([(places[table.column], table.axis)], np.array(table.values)[:, None])
            for table in spread.tables
        ]
        lowered = lower(self.variables, np.zeros(1), self.weights, tables)
        knots = np.column_stack([spread.predictions, spread.centres, spread.widths])
        lowered, is_log = lowered._replace(slopes=0, exposure=NO_EXPOSURE), predictor.link == "log"
        floor = 0.0 if spread.is_never_negative or is_log else -np.inf
        return lowered, is_log, predictor.spread_power, knots, floor

    def class_nonconformity(self, scores: Floats) -> Floats:
        """Rows × classes: how badly each class fits the row's scores."""
        if self.link.has_probabilities:
            return 1 - self.probabilities(scores)
        margins = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        # A perceptron's scale is arbitrary, and differs between the test fit and the served one.
        return -margins / self.predictor.margin_scale

    def class_sets(self, scores: Floats, coverage: float) -> Mask:
        """Rows × classes: whether the class is in the row's conformal set."""
        return conformal.class_sets(self.predictor, self.class_nonconformity(scores), coverage)


def require_finite(values: Floats, start: int = 0) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row = start + int(np.argwhere(~finite)[0][0]) + 1
        raise DataError(
            "not_finite",
            f"Row {row} gives a result too large for a number. Check its values and their units.",
        )
