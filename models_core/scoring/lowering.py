"""Lowers a predictor to the flat arrays that the scoring kernel reads.

A category, a curve, a part of a date and a pair are all one thing here: a table over k axes. Each
axis runs along a *variable*, which is an input's value or a part of a date.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.columns.axis import Axis, DatePart
from models_core.columns.base import Input, Values
from models_core.features.encoding import Encoded, Encoder
from models_core.predictor import Predictor, Term

# The fields of a row of `Lowered.axes`.
VARIABLE, FIRST_KNOT, KNOTS, BLANK_SLOT, AVERAGE_SLOT, HAS_LEVELS = range(6)
NO_EXPOSURE = -1

# What `kernel.flag_cells` finds of one flag: how many rows have it, the input of its first cell,
# its first rows, and for each input whether it has it.
LISTED_ROWS = 20
FLAGGED_ROWS, FIRST_PLACE, FIRST_ROWS, FLAGGED_INPUTS = 0, 1, 2, 2 + LISTED_ROWS


class InputValues(NamedTuple):
    """The variables of some rows. They are in two matrices, so that neither has to be copied."""

    leading: Floats
    """Rows × the first variables, which include every plain number."""
    rest: Floats
    """Rows × the other variables."""
    texts: dict[int, Values]
    """The texts of each text input, by its place among the inputs."""


class Variables:
    """The order of a model's variables: plain numbers, other numbers, and then those of labels."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        inputs = encoder.inputs
        others = sorted(encoder.other_places, key=lambda place: not inputs[place].holds_numbers)
        self.order = [*encoder.numbers.places, *others]
        """The places of the inputs, in this order."""
        self.parts = {place: parts_of(inputs[place]) for place in others}
        keys = [(place, part) for place in self.order for part in self.parts.get(place, [None])]
        self.index = {key: at for at, key in enumerate(keys)}
        """Where each variable is, by its input's place and its part."""
        self.places = np.array([place for place, _ in keys], dtype=np.intp)
        """The input that each variable comes from."""

    def stack(self, encoded: Encoded, check_words: bool = True) -> InputValues:
        """A text's variable only says whether a word is known, which is slow to find out."""
        encoder, texts = self.encoder, {}
        plain = encoded.numbers.shape[1]
        rest = np.zeros((len(self.places) - plain, len(encoded)))
        for place, column, values in zip(
            encoder.other_places, encoder.others, encoded.others, strict=True
        ):
            if column.has_words:
                texts[place] = values
            if check_words or not column.has_words:
                for part in self.parts[place]:
                    rest[self.index[place, part] - plain] = column.variable(values, part)
        return InputValues(encoded.numbers, rest.T, texts)

    def of_input(self, values: InputValues, place: int) -> Values:
        """What `Input.values` would give."""
        if place in values.texts:
            return values.texts[place]
        at, width = self.index[place, None], values.leading.shape[1]
        own = values.leading[:, at] if at < width else values.rest[:, at - width]
        return own.astype(np.int32) if self.encoder.inputs[place].is_one_hot else own

    def unstack(self, values: InputValues) -> Encoded:
        """The inverse of `stack`, with each plain number's mean for a blank."""
        group = self.encoder.numbers
        others = [self.of_input(values, place) for place in self.encoder.other_places]
        return Encoded(group.filled(values.leading[:, : len(group.places)]), others)


def parts_of(column: Input) -> list[DatePart | None]:
    """The variables of an input. None is its own value."""
    return [None, *(axis.part for axis in column.own_axes() if axis.part)]


@dataclass(frozen=True)
class Weights:
    """A predictor's coefficients, arranged so that each input scores its own share."""

    by_column: Floats
    """Encoded columns × scores, for the terms that are one encoded column."""
    product_terms: list[Term]
    """The terms that mix inputs: the products or, under a kernel, all of them."""
    products: Floats
    """Those terms, or the kernel's landmarks, × scores."""


def arrange_weights(predictor: Predictor, encoder: Encoder) -> Weights:
    by_term = np.array(predictor.coefficients).T
    by_column = np.zeros((len(encoder.owners), len(predictor.intercepts)))
    if predictor.kernel:
        return Weights(by_column, predictor.terms, by_term)
    is_single = np.array([len(term) == 1 for term in predictor.terms], dtype=bool)
    columns = [term[0] for term in predictor.terms if len(term) == 1]
    np.add.at(by_column, columns, by_term[is_single])
    products = [term for term in predictor.terms if len(term) > 1]
    return Weights(by_column, products, by_term[~is_single])


class TermTable(NamedTuple):
    """What some variables add to the scores, interpolated along each one's axis."""

    sides: list[tuple[int, Axis]]
    """For each axis: the place of its input, and the axis."""
    cells: Floats
    """Slots of each axis, `Axis.extended`, × scores. The very last slot is the average."""

    @classmethod
    def of(cls, sides: list[tuple[int, Axis]], cells: Floats) -> "TermTable":
        for along, (_, axis) in enumerate(sides):
            cells = axis.extended(cells, along)
        return cls(sides, cells)

    @property
    def average(self) -> Floats:
        average: Floats = self.cells[(-1,) * len(self.sides)]
        return average


def own_tables(encoder: Encoder, weights: Weights) -> list[TermTable]:
    """The tables of each input that is more than a plain number."""
    return [
        TermTable.of([(place, axis)], cells)
        for place, column in zip(encoder.other_places, encoder.others, strict=True)
        if column.own_axes()
        for axis, cells in zip(
            column.own_axes(),
            column.slot_tables(weights.by_column[encoder.slots[place]]),
            strict=True,
        )
    ]


def shared_tables(predictor: Predictor) -> list[TermTable]:
    """The tables that several inputs, or several parts of a date, have together."""
    places = {name: place for place, name in enumerate(predictor.features)}
    return [
        TermTable.of(
            [(places[name], axis) for name, axis in zip(pair.columns, pair.axes, strict=True)],
            np.moveaxis(np.array(pair.values), 0, -1),
        )
        for pair in predictor.pairs
    ]


class Lowered(NamedTuple):
    """A model, as `kernel.add_scores` takes it."""

    intercepts: Floats
    slopes: int
    """How many of the first cells are the slopes of plain numbers."""
    means: Floats
    """What stands in for a blank, for each plain number."""
    places: Ints
    """The input that each variable comes from."""
    axes: Ints
    """A row for each distinct axis, with the fields above. Tables often share an axis."""
    knots: Floats
    """Each axis's knots with their `Axis.rates`, or each of its levels' slots, end to end."""
    tables: Ints
    """For each table: its first cell, its first side, and how many sides it has."""
    sides: Ints
    """For each side of a table: its axis, and how many cells lie between two of its slots."""
    cells: Floats
    """The slopes, and then every table's cells end to end, × scores."""
    exposure: int
    """The variable whose logarithm is added to the score, or NO_EXPOSURE."""


def lower(
    variables: Variables, intercepts: Floats, weights: Weights, tables: Sequence[TermTable]
) -> Lowered:
    encoder, scores = variables.encoder, len(intercepts)
    known: dict[tuple[object, ...], int] = {}
    axes: list[tuple[int, ...]] = []
    knots, first_knot = [np.zeros((0, 2))], 0
    sides: list[tuple[int, int]] = []
    slopes = weights.by_column[encoder.number_slots]
    heads, first_cell = [], len(slopes)
    for table in tables:
        heads.append((first_cell, len(sides), len(table.sides)))
        first_cell += table.cells.size // scores
        stride = table.cells.size // scores
        for (place, axis), slots in zip(table.sides, table.cells.shape, strict=False):
            variable = variables.index[place, axis.part]
            key = (variable, axis.size, *axis.knots, None, *axis.groups)
            if known.setdefault(key, len(axes)) == len(axes):
                own = _knots_of(axis)
                fields = (first_knot, len(own), axis.blank_slot, axis.size, bool(axis.groups))
                axes.append((variable, *fields))
                knots.append(own)
                first_knot += len(own)
            stride //= slots
            sides.append((known[key], stride))
    exposures = [place for place in encoder.other_places if not encoder.inputs[place].is_feature]
    cells = [slopes, *(table.cells.reshape(-1, scores) for table in tables)]
    return Lowered(
        intercepts=intercepts,
        slopes=len(slopes),
        means=encoder.numbers.stand_ins,
        places=variables.places,
        axes=np.array(axes, dtype=np.intp).reshape(-1, 6),
        knots=np.concatenate(knots),
        tables=np.array(heads, dtype=np.intp).reshape(-1, 3),
        sides=np.array(sides, dtype=np.intp).reshape(-1, 2),
        cells=np.ascontiguousarray(np.concatenate(cells)),
        exposure=variables.index[exposures[0], None] if exposures else NO_EXPOSURE,
    )


def _knots_of(axis: Axis) -> Floats:
    if axis.groups:
        return np.column_stack([axis.groups, np.zeros(len(axis.groups))])
    return np.column_stack([axis.knots, axis.rates])
