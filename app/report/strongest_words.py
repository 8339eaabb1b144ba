"""The report's table of each class's strongest words."""

from dataclasses import dataclass

from app.report import figures
from models_core.inputs.text import text_inputs
from models_core.schema.predictor import Predictor

WORDS_IN_A_ROW = 10


@dataclass(frozen=True)
class WordTable:
    column: str
    terms: int
    rows: list[tuple[str, list[str]]]
    """What some words point to, and those words, the strongest first."""


def word_tables(predictor: Predictor) -> list[WordTable]:
    """A table for each text column."""
    sides = [figures.label(label) for label in predictor.classes or ["Lower", "Higher"]]
    tables = []
    for text in text_inputs(predictor.inputs):
        strongest = text.strongest_words(WORDS_IN_A_ROW)
        lists = [[word for word, weight in own if weight > 0] for own in strongest]
        if len(strongest) == 1:
            lists.insert(0, [word for word, weight in reversed(strongest[0]) if weight < 0])
        tables.append(WordTable(text.name, text.term_count, list(zip(sides, lists, strict=True))))
    return tables
