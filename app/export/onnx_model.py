"""A model as an ONNX graph in double precision, with an input of rows × 1 for each feature."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cache, partial, reduce

import numpy as np
from onnx import TensorProto

from app.export import onnx_reading
from app.export.onnx_reading import Graph
from app.export.spellings import cannot_express, label_type
from models_core.arrays import Floats
from models_core.columns.axis import Axis, DatePart
from models_core.columns.base import UNSEEN, Input
from models_core.columns.category import CategoryInput
from models_core.columns.date import DateCells
from models_core.columns.number import NumericInput
from models_core.predictor import KernelMap, Predictor, Term
from models_core.scoring.joint import JointScorer
from models_core.scoring.scorer import Scorer
from models_core.table import Label
from models_core.writer import Operator

OUTPUTS = ("prediction", "probabilities")
LABEL_TENSORS = {
    bool: TensorProto.BOOL,
    int: TensorProto.INT64,
    float: TensorProto.DOUBLE,
    str: TensorProto.STRING,
}
NO_LABEL: dict[type[Label], list[Label]] = {bool: [], int: [], float: [math.nan], str: [""]}
"""The prediction of a row with no answer. Any boolean or integer could pass for a class, so there
the run fails."""
OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}


def to_onnx(predictor: Predictor) -> bytes:
    """The serialised graph. Its outputs are `prediction` and any `probabilities`."""
    if not predictor.inputs:
        raise cannot_express("ONNX", "a model without features")
    names = _input_names(predictor.features)
    graph = Graph(reserved=[*names, *OUTPUTS])
    scorer = Scorer(predictor)
    writer = OnnxWriter(graph, dict(zip(predictor.features, names, strict=True)))
    scores = _scores(writer, scorer)
    if calibration := predictor.calibration:
        scaled = graph.apply("Mul", scores, calibration.slopes)
        scores = graph.apply("Add", scaled, calibration.offsets)
    answers = scorer.link.export(writer, scores, len(predictor.intercepts))
    classes = predictor.classes or []
    if predictor.task == "regression":
        graph.output("prediction", graph.apply("Squeeze", answers, [1]), TensorProto.DOUBLE)
    elif predictor.has_probabilities:
        _predict(graph, classes, answers, predictor.threshold)
        graph.output("probabilities", answers, TensorProto.DOUBLE, len(classes))
    else:
        _predict(graph, classes, answers, cut=0.0)
    return graph.serialise({"classes": json.dumps(predictor.classes)})


def _input_names(features: list[str]) -> list[str]:
    """The features' own names, but for one that an output has, or that is empty."""
    names = []
    for feature in features:
        name = feature
        while name in ("", *OUTPUTS) or (name != feature and name in features):
            name += "_"
        names.append(name)
    return names


class OnnxWriter:
    """The steps of `models_core.writer.Writer`. Scores are a tensor of rows × scores."""

    language = "ONNX"

    def __init__(self, graph: Graph, input_names: Mapping[str, str]) -> None:
        """`input_names` gives the graph's name for each of the model's columns."""
        self.graph = graph
        self._input_names = input_names
        self._unreadable: list[str] = []
        self._positions: dict[tuple[str, str], tuple[str, str]] = {}

    def read_number(self, column: NumericInput, blank: float) -> str:
        name = self._input_names[column.name]
        return self._noted(*onnx_reading.read_number(self.graph, name, column, blank))

    def read_level(self, column: CategoryInput) -> str:
        name = self._input_names[column.name]
        return self._noted(*onnx_reading.read_level(self.graph, name, column))

    def read_measure(self, column: NumericInput) -> str:
        return self.read_number(column, math.nan)

    def read_date(self, column: DateCells) -> str:
        name = self._input_names[column.name]
        return self._noted(*onnx_reading.read_date(self.graph, name, column))

    def _noted(self, values: str, is_unread: str) -> str:
        self._unreadable.append(is_unread)
        return values

    def without_unreadable(self, scores: str) -> str:
        """The scores, with NaN in each row that has a cell which the graph could not read."""
        is_unread = reduce(partial(self.graph.apply, "Or"), self._unreadable)
        return self.graph.apply("Where", self.as_column(is_unread), math.nan, scores)

    def arithmetic(self, operator: Operator, left: str, right: str | float) -> str:
        return self.graph.apply(OPERATORS[operator], left, right)

    def log(self, value: str, of_zero: float) -> str:
        apply = self.graph.apply
        return apply("Where", apply("Equal", value, 0.0), of_zero, apply("Log", value))

    def floor(self, value: str) -> str:
        return self.graph.apply("Floor", value)

    def derived(self, value: str, source: str) -> str:
        # A blank is NaN, which arithmetic keeps.
        return value

    def interpolate(self, sides: Sequence[tuple[str, Axis]], table: Floats) -> str:
        apply = self.graph.apply
        cells = self.graph.constant(table.reshape(-1, table.shape[-1]))
        strides = [table.shape[1], 1] if len(sides) == 2 else [1]
        positions = [self._locate(value, axis) for value, axis in sides]

        def along(side: int, start: str | int) -> str:
            """Interpolates along this side and those after it, from the cell `start` on."""
            if side == len(sides):
                return apply("Gather", cells, start)
            lower, fraction = positions[side]
            first = apply("Add", apply("Mul", lower, strides[side]), start)
            below, above = (
                along(side + 1, first),
                along(side + 1, apply("Add", first, strides[side])),
            )
            return apply("Add", below, apply("Mul", fraction, apply("Sub", above, below)))

        return along(0, 0)

    def _locate(self, value: str, axis: Axis) -> tuple[str, str]:
        """Each row's slot, and as rows × 1 its fraction of the way to the next."""
        key = value, axis.model_dump_json()
        if key in self._positions:
            return self._positions[key]
        apply = self.graph.apply
        if axis.groups:
            lower = apply("Gather", [*axis.groups, axis.blank_slot], value)
            fraction = apply("Gather", np.zeros(axis.size + 1), lower)
        else:
            knots, is_blank = np.array(axis.knots), apply("IsNaN", value)
            held = apply(
                "Min", apply("Max", apply("Where", is_blank, knots[0], value), knots[0]), knots[-1]
            )
            reached = apply("GreaterOrEqual", self.as_column(held), knots)
            count = apply(
                "ReduceSum", apply("Cast", reached, to=TensorProto.INT64), [1], keepdims=0
            )
            knot = apply("Sub", count, 1)
            past = apply("Sub", held, apply("Gather", knots, knot))
            fraction = apply("Mul", past, apply("Gather", axis.rates, knot))
            lower = apply("Where", is_blank, axis.blank_slot, knot)
        self._positions[key] = lower, self.as_column(fraction)
        return self._positions[key]

    def add(self, effects: Sequence[str]) -> str:
        return self.graph.apply("Sum", *effects)

    def indicators(self, level: str, average: Sequence[float]) -> list[str]:
        apply = self.graph.apply
        is_unseen = apply("Equal", level, UNSEEN)
        matches = (apply("Equal", level, at) for at in range(1, len(average) + 1))
        return [
            apply("Where", is_unseen, share, apply("Cast", match, to=TensorProto.DOUBLE))
            for share, match in zip(average, matches, strict=True)
        ]

    def scale(self, value: str, weights: Floats) -> str:
        return self.graph.apply("Mul", self.as_column(value), weights[None, :])

    def look_up(self, level: str, table: Floats) -> str:
        # Gather counts UNSEEN, −1, from the end, which is where its weights are.
        return self.graph.apply("Gather", table, level)

    def exp(self, scores: str) -> str:
        return self.graph.apply("Exp", scores)

    def both_sigmoids(self, score: str) -> str:
        return self.softmax(self.graph.apply("Pad", score, [0, 1, 0, 0]))

    def log_sigmoid(self, scores: str) -> str:
        """min(z, 0) − log(1 + e^−|z|), as plain σ gives 0/0 where every class is unlikely."""
        apply = self.graph.apply
        tail = apply("Exp", apply("Neg", apply("Abs", scores)))
        return apply("Sub", apply("Min", scores, 0.0), apply("Log", apply("Add", tail, 1.0)))

    def softmax(self, scores: str) -> str:
        return self.graph.apply("Softmax", scores, axis=1)

    def as_column(self, value: str) -> str:
        return self.graph.apply("Unsqueeze", value, [1])


def _scores(writer: OnnxWriter, scorer: Scorer) -> str:
    graph, predictor = writer.graph, scorer.predictor
    values = [column.export_value(writer) for column in predictor.inputs]
    effects = scorer.export_effects(writer, values)
    if len(scorer.weights.products):
        factors = scorer.product_values.export_factors(writer, values)
        terms = _products(graph, list(map(writer.as_column, factors)), scorer.product_values.terms)
        if predictor.kernel:
            terms = _similarities(graph, predictor.kernel, terms)
        effects.append(graph.apply("MatMul", terms, scorer.weights.products))
    if scorer.joint_term:
        effects += _joint_term(writer, scorer.joint_term, predictor.inputs, values)
    return writer.without_unreadable(graph.apply("Sum", predictor.intercepts, *effects))


def _joint_term(
    writer: OnnxWriter, joint: JointScorer, inputs: Sequence[Input], values: Sequence[str]
) -> list[str]:
    """The parts whose sum is the term."""
    graph = writer.graph

    @cache
    def variable(place: int, part: DatePart | None) -> str:
        return inputs[place].export_variable(writer, values[place], part)

    parts = [graph.constant(joint.intercepts)]
    if joint.tables:
        placed = [
            writer.interpolate([(variable(at, axis.part), axis) for at, axis in sides], cells)
            for sides, cells in joint.tables
        ]
        squares = _squared_distances(graph, writer.add(placed), joint.landmarks.T)
        distances = graph.apply("Sqrt", squares)
        decays = graph.apply("Exp", graph.apply("Neg", distances))
        similarities = graph.apply("Mul", graph.apply("Add", distances, 1.0), decays)
        parts.append(graph.apply("MatMul", similarities, joint.weights.T))
    if joint.rules:
        tested = [variable(joint.places[own.column], own.part) for own in joint.conditions]
        applies = _products(graph, [_conditions(writer, tested, joint.bounds)], joint.rules)
        parts.append(graph.apply("MatMul", applies, joint.rule_values.T))
    return parts


def _conditions(writer: OnnxWriter, tested: Sequence[str], bounds: Floats) -> str:
    """Rows × conditions: 1 where one holds, and otherwise 0. `tested` has each one's variable."""
    apply, (low, high, inside_passes, blank_passes) = writer.graph.apply, bounds.T
    places = {variable: at for at, variable in enumerate(dict.fromkeys(tested))}
    columns = (writer.as_column(apply("Cast", own, to=TensorProto.DOUBLE)) for own in places)
    values = apply("Gather", apply("Concat", *columns, axis=1), [*map(places.get, tested)], axis=1)
    is_inside = apply("And", apply("GreaterOrEqual", values, low), apply("Less", values, high))
    holds = apply("Where", is_inside, inside_passes, 1 - inside_passes)
    return apply("Where", apply("IsNaN", values), blank_passes, holds)


def _products(graph: Graph, columns: list[str], terms: list[Term]) -> str:
    # A last column of ones fills out the terms that have fewer factors than others.
    encoded = graph.apply("Pad", graph.apply("Concat", *columns, axis=1), [0, 0, 0, 1], 1.0)
    product = graph.apply("Gather", encoded, [term[0] for term in terms], axis=1)
    for depth in range(1, max(map(len, terms))):
        factors = [term[depth] if depth < len(term) else -1 for term in terms]
        product = graph.apply("Mul", product, graph.apply("Gather", encoded, factors, axis=1))
    return product


def _similarities(graph: Graph, kernel: KernelMap, terms: str) -> str:
    # The constants are rows, not scalars, which onnxruntime would fuse in single precision.
    gamma = np.full(len(kernel.landmarks), kernel.gamma)
    landmarks = np.array(kernel.landmarks)
    points = graph.apply("Div", graph.apply("Sub", terms, kernel.center), kernel.scale)
    if kernel.type == "polynomial":
        dots = graph.apply("MatMul", points, landmarks.T * gamma)
        return graph.apply("Pow", graph.apply("Add", dots, 1.0), float(kernel.degree))
    squares = _squared_distances(graph, points, landmarks)
    return graph.apply("Exp", graph.apply("Mul", squares, -gamma))


def _squared_distances(graph: Graph, points: str, landmarks: Floats) -> str:
    lengths = graph.apply("ReduceSumSquare", points, [1])
    cross = graph.apply("MatMul", points, -2 * landmarks.T)
    squares = graph.apply("Sum", lengths, (landmarks**2).sum(axis=1), cross)
    return graph.apply("Max", squares, 0.0)


def _predict(graph: Graph, classes: list[Label], values: str, cut: float | None) -> None:
    if cut is None or len(classes) > 2:
        chosen = graph.apply("ArgMax", values, axis=1, keepdims=0)
    else:
        is_later = graph.apply("GreaterOrEqual", graph.apply("Gather", values, -1, axis=1), cut)
        chosen = graph.apply("Cast", is_later, to=TensorProto.INT64)
    kind = label_type(classes, "ONNX")
    labels = np.array([*map(kind, classes), *NO_LABEL[kind]])
    is_unread = graph.apply("IsNaN", graph.apply("ReduceSum", values, [1], keepdims=0))
    chosen = graph.apply("Where", is_unread, len(classes), chosen)
    prediction = graph.apply("Gather", labels, chosen, name="fails where a cell is unreadable")
    graph.output("prediction", prediction, LABEL_TENSORS[kind])
