"""A model as an ONNX graph in double precision, with an input of rows × 1 for each feature."""

import json

import numpy as np
from onnx import TensorProto

from app.export.onnx_graph import Graph
from app.export.onnx_writer import OnnxWriter
from app.export.parts import cannot_express, label_type
from models_core.predictor import KernelMap, Predictor, Term
from models_core.scoring.scorer import Scorer
from models_core.table import Label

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


def _scores(writer: OnnxWriter, scorer: Scorer) -> str:
    graph, predictor = writer.graph, scorer.predictor
    values = [column.export_value(writer) for column in predictor.inputs]
    effects = scorer.export_effects(writer, values)
    if len(scorer.weights.joint):
        factors = scorer.joint_values.export_factors(writer, values)
        terms = _products(graph, list(map(writer.as_column, factors)), scorer.joint_values.terms)
        if predictor.kernel:
            terms = _similarities(graph, predictor.kernel, terms)
        effects.append(graph.apply("MatMul", terms, scorer.weights.joint))
    return writer.without_unreadable(graph.apply("Sum", predictor.intercepts, *effects))


def _products(graph: Graph, columns: list[str], terms: list[Term]) -> str:
    # A last column of ones fills out the terms that have fewer factors than others.
    encoded = graph.apply("Pad", graph.apply("Concat", *columns, axis=1), [0, 0, 0, 1], 1.0)
    ones = len(columns)
    product = graph.apply("Gather", encoded, [term[0] for term in terms], axis=1)
    for depth in range(1, max(map(len, terms))):
        factors = [term[depth] if depth < len(term) else ones for term in terms]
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
    lengths = graph.apply("ReduceSumSquare", points, [1])
    cross = graph.apply("MatMul", points, -2 * landmarks.T)
    distances = graph.apply("Sum", lengths, (landmarks**2).sum(axis=1), cross)
    return graph.apply("Exp", graph.apply("Mul", graph.apply("Max", distances, 0.0), -gamma))


def _predict(graph: Graph, classes: list[Label], values: str, cut: float | None) -> None:
    if cut is None or len(classes) > 2:
        chosen = graph.apply("ArgMax", values, axis=1, keepdims=0)
    else:
        is_later = graph.apply("GreaterOrEqual", graph.apply("Gather", values, -1, axis=1), cut)
        chosen = graph.apply("Cast", is_later, to=TensorProto.INT64)
    kind = label_type(classes, "ONNX")
    labels = np.array([kind(label) for label in classes])
    graph.output("prediction", graph.apply("Gather", labels, chosen), LABEL_TENSORS[kind])
