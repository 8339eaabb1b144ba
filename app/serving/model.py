"""A ready model, with all that requests would otherwise work out again and again."""

import pickle
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import orjson

from app.tables.names import find_columns
from app.tables.options import ReadOptions
from app.tables.scoring_input.rows import overridden
from models_core.columns.category import packed_inputs
from models_core.columns.text import text_inputs
from models_core.drift.counting import RowCounter
from models_core.drift.reference import Reference
from models_core.predictor import Predictor
from models_core.scoring.explain import Explainer, measured_against
from models_core.scoring.input_checker import InputChecker
from models_core.scoring.reading import CellReader, Picker
from models_core.scoring.scorer import Scorer
from models_core.scoring.words import MOST_WORDS, WORD_BYTES
from models_core.table import Label

NUMBER_BYTES = 24
"""The longest that a number gets in a reply."""

# How many of a minute's rows the monitor bins in full: about a tenth of a second's work.
MOST_IN_FULL = 10_000
CELLS_IN_FULL = 200_000
PRODUCTS_IN_FULL = 10_000_000
TEXTS_IN_FULL = 300

# Callers send few different headers and `read` options, so what follows from each is kept.
MOST_REMEMBERED = 4
SPARE_HEADER_CHARACTERS = 1_000

# What a model takes in memory, at most, once it has built all its parts.
BASE_BYTES = 40_000
BYTES_PER_PICKLED_BYTE = 30
BYTES_PER_INPUT = 6_000
BYTES_PER_TEXT_TERM = 250
BYTES_PER_LEVEL = 500


class ServedModel:
    def __init__(
        self, model_id: str, predictor: Predictor, reference: Reference | None = None
    ) -> None:
        self.id = model_id
        self.predictor = predictor
        self.reference = reference
        self.features = features = predictor.features
        self.contributors = predictor.contributors
        self.scorer = scorer = Scorer(predictor)
        self.checker = InputChecker(scorer.encoder)
        # orjson hands out the same object for a key that it has seen, and that compares fastest.
        keys = orjson.loads(orjson.dumps(dict.fromkeys(features)))
        self.by_name = Picker(scorer.variables, list(keys))
        """For rows that are objects with the model's own names."""
        self._pickers: dict[tuple[str, ...], Picker] = {}
        self._own_reader = CellReader(scorer.variables, predictor.inputs)
        self._readers: dict[tuple[object, ...], CellReader] = {}
        self.by_position = self.picker(predictor.array_columns)
        """For rows that are arrays."""

        self.texts = text_inputs(predictor.inputs)
        for column in self.texts:
            # This builds the indexes, so that the first request does not wait for them.
            column.terms.vector(column.example())
        self.measured_against = measured_against(predictor)
        self.products_per_row = scorer.products_a_row
        self.rows_in_full = self._rows_in_full()
        self.label_bytes = max(map(text_bytes, predictor.classes or []), default=NUMBER_BYTES)
        names = ["score", "baseline", *self.contributors]
        one = self.label_bytes + sum(text_bytes(name) + NUMBER_BYTES for name in names)
        self.explanation_bytes = one * len(predictor.intercepts)
        self.explanation_bytes += len(self.texts) * MOST_WORDS * WORD_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        return ServedModel, (self.id, self.predictor, self.reference)

    @cached_property
    def pickled(self) -> bytes:
        """What a helper needs to build the model for itself."""
        return pickle.dumps(self)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.scorer)

    @cached_property
    def row_counter(self) -> RowCounter | None:
        return RowCounter(self.scorer, self.reference) if self.reference else None

    @cached_property
    def nbytes(self) -> int:
        """An estimate from above of the memory that the model keeps alive."""
        size = BASE_BYTES + BYTES_PER_INPUT * len(self.features) + self.scorer.lowered.cells.nbytes
        packed = 0
        for text in self.texts:
            size += text.term_count * BYTES_PER_TEXT_TERM + text.term_weights.levels.nbytes
            packed += len(pickle.dumps(text))
        for column in packed_inputs(self.predictor.inputs):
            size += (len(column.levels) + len(column.pooled)) * BYTES_PER_LEVEL
            packed += len(pickle.dumps(column))
        return size + 2 * packed + BYTES_PER_PICKLED_BYTE * max(len(self.pickled) - packed, 0)

    def picker(self, names: Sequence[str]) -> Picker:
        """For rows that are arrays under this header. It refuses one that lacks an input."""
        header = tuple(names)
        if found := self._pickers.get(header):
            return found
        places = {name: at for at, name in enumerate(header)}
        own = find_columns(self.features, places)
        found = Picker(self.scorer.variables, [places[name] for name in own.values()])
        if _length(header) <= _length(self.features) + SPARE_HEADER_CHARACTERS:
            _remember(self._pickers, header, found)
        return found

    def reader(self, read: ReadOptions | None) -> CellReader:
        """Reads cells by the model's rules, as far as a request's options leave them."""
        if read is None or not read.changes_cells:
            return self._own_reader
        key = (read.decimal, repr(read.date_format), *map(repr, read.missing_values))
        if key not in self._readers:
            inputs = [overridden(column, read) for column in self.predictor.inputs]
            reader = CellReader(self.scorer.variables, inputs)
            if _length(key[1:]) > SPARE_HEADER_CHARACTERS:
                return reader
            _remember(self._readers, key, reader)
        return self._readers[key]

    def _rows_in_full(self) -> int:
        most = min(
            MOST_IN_FULL,
            CELLS_IN_FULL // max(len(self.features), 1),
            PRODUCTS_IN_FULL // max(self.products_per_row, 1),
        )
        return min(most, TEXTS_IN_FULL) if self.texts else max(most, TEXTS_IN_FULL)


def text_bytes(value: Label) -> int:
    """About how long a name or a label is in a reply."""
    return len(str(value).encode(errors="replace")) + 4


def _length(texts: Sequence[Any]) -> int:
    return len(texts) + sum(map(len, texts))


def _remember(memo: dict[Any, Any], key: object, value: object) -> None:
    if len(memo) >= MOST_REMEMBERED:
        del memo[next(iter(memo))]
    memo[key] = value
