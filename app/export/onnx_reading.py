"""Reads an ONNX graph's inputs, as the service reads cells. Each gives a value for each row."""

from onnx import TensorProto

from app.export.onnx_graph import Graph
from app.export.spellings import moment_spellings, numeral_spellings, spellings
from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput
from models_core.columns.number import NumericInput


def read_number(graph: Graph, name: str, column: NumericInput, blank: float) -> str:
    """The numbers of the input `name`, with `blank` for NaN and for each code for a blank."""
    value = graph.apply("Squeeze", graph.input(name, TensorProto.DOUBLE), [1])
    is_blank = graph.apply("IsNaN", value)
    for code in sorted(column.rules.blank_codes):
        is_blank = graph.apply("Or", is_blank, graph.apply("Equal", value, code))
    return graph.apply("Where", is_blank, blank, value)


def read_level(graph: Graph, name: str, column: CategoryInput) -> str:
    """The levels' indices."""
    return _levels(graph, column, graph.input(name, TensorProto.STRING))


def _levels(graph: Graph, column: CategoryInput, cells: str) -> str:
    known = spellings(column)
    # One extra cell, because the text operators fail on no rows, or on nothing but blanks.
    padded = graph.apply("Concat", graph.apply("Squeeze", cells, [1]), ["extra"], axis=0)
    # There is no Trim, but a split that may not split trims.
    pieces = graph.apply("StringSplit", padded, results=2, maxsplit=0)
    trimmed = graph.apply("Reshape", pieces, [-1])
    # The default locale, en_US, is absent from slim containers.
    lowered = graph.apply("StringNormalizer", trimmed, case_change_action="LOWER", locale="C")
    listed = numeral_spellings(column, known.numerals) | moment_spellings(column) | known.lowered
    levels = _look_up(graph, lowered, listed)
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
