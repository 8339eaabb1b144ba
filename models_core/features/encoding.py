"""Applies what was learnt about the columns to some rows: encodings, products and kernels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats, Ints, consecutive_slices
from models_core.columns.base import Input, Values
from models_core.columns.number import NumberGroup
from models_core.fit.doubled import two_product
from models_core.predictor import KernelMap, Term
from models_core.table import Table
from models_core.writer import Scores, Value, Writer


@dataclass(frozen=True)
class Encoded:
    """The values of a model's inputs in some rows."""

    numbers: Floats
    """Rows × plain numbers."""
    others: list[Values]
    """The values of each other input."""

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: slice | Ints) -> "Encoded":
        return Encoded(self.numbers[rows], [values[rows] for values in self.others])


class Encoder:
    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = list(inputs)
        self.numbers = NumberGroup(inputs)
        in_group = set(self.numbers.places)
        self.other_places = [at for at in range(len(inputs)) if at not in in_group]
        self.others = [inputs[at] for at in self.other_places]
        self.takes_only_numbers = all(column.holds_numbers for column in inputs)
        self._number_index = {place: at for at, place in enumerate(self.numbers.places)}
        self._other_index = {place: at for at, place in enumerate(self.other_places)}

        widths = np.array([column.width for column in inputs], dtype=np.intp)
        self.owners = np.repeat(np.arange(len(inputs)), widths)
        """The input that each encoded column comes from."""
        self.slots = consecutive_slices(widths.tolist())
        """The encoded columns of each input."""
        self.number_slots = (np.cumsum(widths) - widths)[self.numbers.places]

    def encode(self, table: Table, complete: bool = False) -> Encoded:
        """With `complete`, a missing number is not looked for, and would stay NaN."""
        numbers = self.numbers.values(table)
        others = [column.values(table) for column in self.others]
        return Encoded(numbers if complete else self.numbers.filled(numbers), others)

    def values(self, encoded: Encoded, place: int) -> Values:
        """A view of the values of the input at this place."""
        if place in self._number_index:
            return encoded.numbers[:, self._number_index[place]]
        return encoded.others[self._other_index[place]]

    def typical(self, rows: int) -> Encoded:
        """Rows that all hold each input's typical value."""
        numbers = np.tile(self.numbers.means, (rows, 1))
        return Encoded(numbers, [np.full(rows, column.typical_value()) for column in self.others])


class TermValues:
    """Computes some terms. It writes out only the encoded columns of inputs that they involve."""

    def __init__(self, encoder: Encoder, terms: Sequence[Term]) -> None:
        self._encoder = encoder
        used = set(encoder.owners[[column for term in terms for column in term]].tolist())
        self._others = [at for at, place in enumerate(encoder.other_places) if place in used]
        others = [encoder.other_places[at] for at in self._others]
        every = np.arange(len(encoder.owners))
        written = np.concatenate(
            [encoder.number_slots, *(every[encoder.slots[place]] for place in others)]
        )
        self.owners = encoder.owners[written]
        """The input that each of `factors` comes from."""
        position = dict(zip(written.tolist(), range(len(written)), strict=True))
        self.terms = [[position[column] for column in term] for term in terms]
        """The terms, as indices of `factors`."""
        self.products = Products(self.terms)

    def __call__(self, encoded: Encoded) -> Floats:
        """Rows × terms."""
        return self.products(self.factors(encoded))

    def factors(self, encoded: Encoded) -> Floats:
        """Rows × the encoded columns that the terms multiply."""
        if not self._others:
            return encoded.numbers
        inputs = self._encoder.others
        parts = [inputs[at].encode(encoded.others[at]).to_dense() for at in self._others]
        matrix = np.empty((len(encoded), len(self.owners)), order="F")
        return np.concatenate([encoded.numbers, *parts], axis=1, out=matrix)

    def average_factors(self) -> Floats:
        """One row of `factors`, at their training means."""
        others = (self._encoder.others[at].average() for at in self._others)
        return np.concatenate([self._encoder.numbers.means, *others])[None, :]

    def export_factors(self, writer: Writer[Scores], values: Sequence[Value]) -> list[Value]:
        """Writes `factors`, given each input's value as written."""
        return [
            factor
            for place in dict.fromkeys(self.owners.tolist())
            for factor in self._encoder.inputs[place].export_columns(writer, values[place])
        ]


class Products:
    """Computes terms from encoded columns, one factor at a time for all of them."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self._first = np.array([term[0] for term in terms], dtype=np.intp)
        self._later = []
        """For each further factor: the terms that have one, and its column in each of them."""
        for depth in range(1, max(map(len, terms), default=0)):
            deep = [at for at, term in enumerate(terms) if len(term) > depth]
            self._later.append((np.array(deep), np.array([terms[at][depth] for at in deep])))

    def __call__(self, columns: Floats) -> Floats:
        """Rows × terms, from rows × encoded columns."""
        values = columns[:, self._first]
        for terms, factors in self._later:
            values[:, terms] *= columns[:, factors]
        return values

    def rounding_error(self, columns: Floats) -> Floats:
        """The exact products less the computed ones, to working precision."""
        values = columns[:, self._first]
        errors = np.zeros_like(values)
        for terms, factors in self._later:
            factor = columns[:, factors]
            values[:, terms], lost = two_product(values[:, terms], factor)
            errors[:, terms] = errors[:, terms] * factor + lost
        return errors


class Similarities:
    """Computes a `KernelMap` of terms."""

    def __init__(self, kernel: KernelMap) -> None:
        self._kernel = kernel
        self._center = np.array(kernel.center)
        self._scale = np.array(kernel.scale)
        self._landmarks = np.array(kernel.landmarks)

    def __call__(self, terms: Floats) -> Floats:
        """Rows × landmarks, from rows × terms."""
        points = (terms - self._center) / self._scale
        if self._kernel.type == "polynomial":
            dots: Floats = points @ self._landmarks.T
            return (self._kernel.gamma * dots + 1) ** self._kernel.degree
        return np.exp(-self._kernel.gamma * squared_distances(points, self._landmarks))


def squared_distances(points: Floats, landmarks: Floats) -> Floats:
    """Rows × landmarks, as ‖u‖² − 2 u·v + ‖v‖², in the precision of its arguments."""
    squares: Floats = points @ (-2 * landmarks.T)
    squares += (points**2).sum(axis=1)[:, None]
    squares += (landmarks**2).sum(axis=1)
    return np.maximum(squares, 0, out=squares)
