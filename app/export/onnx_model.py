"""A model as an ONNX graph in double precision, with an input of rows × 1 for each feature."""

import json

import numpy as np
from onnx import TensorProto

from app.export.onnx_graph import Graph
from app.export.parts import arrange_weights, cannot_express, label_type, spellings
from models_core.data.table import Label
from models_core.features.encoding import UNSEEN
from models_core.schema.predictor import (
    CategoryInput,
    Input,
    KernelMap,
    Predictor,
    Term,
    encoded_columns,
)

OUTPUTS = ("prediction", "probabilities")
LABEL_TENSORS = {
    bool: TensorProto.BOOL,
    int: TensorProto.INT64,
    float: TensorProto.DOUBLE,
    str: TensorProto.STRING,
}


def to_onnx(predictor: Predictor) -> bytes:
    if not predictor.inputs:
        raise cannot_express("ONNX", "a model without features")
    names = _input_names(predictor.features)
    graph = Graph(reserved=[*names, *OUTPUTS])
    values = [_read(graph, *pair) for pair in zip(predictor.inputs, names, strict=True)]
    scores = _scores(graph, predictor, values)
    if predictor.classes is None:
        graph.output("prediction", graph.apply("Squeeze", scores, [1]), TensorProto.DOUBLE)
    elif predictor.has_probabilities:
        probabilities = _probabilities(graph, predictor, scores)
        _predict(graph, predictor.classes, probabilities, predictor.threshold)
        graph.output("probabilities", probabilities, TensorProto.DOUBLE, len(predictor.classes))
    else:
        _predict(graph, predictor.classes, scores, cut=0.0)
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


def _read(graph: Graph, column: Input, name: str) -> str:
    """Rows × 1 numbers, with the mean for NaN; or a level's index for each row."""
    if isinstance(column, CategoryInput):
        return _levels(graph, column, graph.input(name, TensorProto.STRING))
    value = graph.input(name, TensorProto.DOUBLE)
    return graph.apply("Where", graph.apply("IsNaN", value), column.mean, value)


def _levels(graph: Graph, column: CategoryInput, cells: str) -> str:
    known = spellings(column)
    # One extra cell, because the text operators fail on no rows, or on nothing but blanks.
    padded = graph.apply("Concat", graph.apply("Squeeze", cells, [1]), ["extra"], axis=0)
    # There is no Trim, but a split that may not split trims.
    pieces = graph.apply("StringSplit", padded, results=2, maxsplit=0)
    trimmed = graph.apply("Reshape", pieces, [-1])
    # The default locale, en_US, is absent from slim containers.
    lowered = graph.apply("StringNormalizer", trimmed, case_change_action="LOWER", locale="C")
    levels = _look_up(graph, lowered, known.lowered)
    if known.exact:
        exact = _look_up(graph, trimmed, known.exact)
        levels = graph.apply("Where", graph.apply("Equal", exact, UNSEEN), levels, exact)
    return graph.apply("Slice", levels, [0], [-1])


def _look_up(graph: Graph, cells: str, levels: dict[str, int]) -> str:
    return graph.apply(
        "LabelEncoder",
        cells,
        domain="ai.onnx.ml",
        keys_strings=list(levels),
        values_int64s=list(levels.values()),
        default_int64=UNSEEN,
    )


def _scores(graph: Graph, predictor: Predictor, values: list[str]) -> str:
    if predictor.kernel:
        terms = _products(graph, predictor, values, predictor.terms)
        similarities = _similarities(graph, predictor.kernel, terms)
        parts = [graph.apply("MatMul", similarities, np.transpose(predictor.coefficients))]
    else:
        weights = arrange_weights(predictor)
        parts = [
            # Gather counts UNSEEN, −1, from the end, which is where its weights are.
            graph.apply("Gather", table, value)
            if isinstance(column, CategoryInput)
            else graph.apply("Mul", value, table)
            for column, value, table in zip(predictor.inputs, values, weights.by_input, strict=True)
        ]
        if weights.products:
            terms = _products(graph, predictor, values, weights.products)
            parts.append(graph.apply("MatMul", terms, weights.by_product))
    return graph.apply("Sum", predictor.intercepts, *parts)


def _products(graph: Graph, predictor: Predictor, values: list[str], terms: list[Term]) -> str:
    columns = [
        _indicators(graph, column, value) if isinstance(column, CategoryInput) else value
        for column, value in zip(predictor.inputs, values, strict=True)
    ]
    # A last column of ones fills out the terms that have fewer factors than others.
    encoded = graph.apply("Pad", graph.apply("Concat", *columns, axis=1), [0, 0, 0, 1], 1.0)
    ones = len(encoded_columns(predictor.inputs))
    product = graph.apply("Gather", encoded, [term[0] for term in terms], axis=1)
    for depth in range(1, max(map(len, terms))):
        factors = [term[depth] if depth < len(term) else ones for term in terms]
        product = graph.apply("Mul", product, graph.apply("Gather", encoded, factors, axis=1))
    return product


def _indicators(graph: Graph, column: CategoryInput, levels: str) -> str:
    levels = graph.apply("Unsqueeze", levels, [1])
    matches = graph.apply("Equal", levels, np.arange(1, len(column.levels), dtype=np.int64))
    one_hot = graph.apply("Cast", matches, to=TensorProto.DOUBLE)
    return graph.apply("Where", graph.apply("Equal", levels, UNSEEN), column.shares[1:], one_hot)


def _similarities(graph: Graph, kernel: KernelMap, terms: str) -> str:
    # The constants are rows, not scalars, which onnxruntime would fuse in single precision.
    gamma = np.full(len(kernel.landmarks), kernel.gamma)
    landmarks = np.array(kernel.landmarks)
    points = graph.apply("Div", graph.apply("Sub", terms, kernel.center), kernel.scale)
    if kernel.type == "polynomial":
        dots = graph.apply("MatMul", points, landmarks.T * gamma)
        return graph.apply("Pow", graph.apply("Add", dots, 1.0), float(kernel.degree))
    lengths = graph.apply("ReduceSumSquare", points, [1])
    cross = graph.apply("MatMul", points, -2 * landmarks.T)
    distances = graph.apply("Sum", lengths, (landmarks**2).sum(axis=1), cross)
    return graph.apply("Exp", graph.apply("Mul", graph.apply("Max", distances, 0.0), -gamma))


def _probabilities(graph: Graph, predictor: Predictor, scores: str) -> str:
    if calibration := predictor.calibration:
        scaled = graph.apply("Mul", scores, calibration.slopes)
        scores = graph.apply("Add", scaled, calibration.offsets)
    if len(predictor.intercepts) == 1:
        scores = graph.apply("Pad", scores, [0, 1, 0, 0])
    elif predictor.link == "logistic":
        # log σ(z) = min(z, 0) − log(1 + e^−|z|): plain σ gives 0/0 where every class is unlikely.
        tail = graph.apply("Exp", graph.apply("Neg", graph.apply("Abs", scores)))
        correction = graph.apply("Log", graph.apply("Add", tail, 1.0))
        scores = graph.apply("Sub", graph.apply("Min", scores, 0.0), correction)
    return graph.apply("Softmax", scores, axis=1)


def _predict(graph: Graph, classes: list[Label], values: str, cut: float | None) -> None:
    if cut is None or len(classes) > 2:
        chosen = graph.apply("ArgMax", values, axis=1, keepdims=0)
    else:
        is_later = graph.apply("GreaterOrEqual", graph.apply("Gather", values, -1, axis=1), cut)
        chosen = graph.apply("Cast", is_later, to=TensorProto.INT64)
    kind = label_type(classes, "ONNX")
    labels = np.array([kind(label) for label in classes])
    graph.output("prediction", graph.apply("Gather", labels, chosen), LABEL_TENSORS[kind])
