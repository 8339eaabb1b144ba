"""Scores the pairs of a model: tables over two axes, interpolated along both."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from models_core.arrays import Floats
from models_core.columns.axis import Axis, Position
from models_core.columns.base import Input
from models_core.features.encoding import Encoded, Encoder
from models_core.predictor import Pair
from models_core.writer import Scores, Value, Writer


class PairScorer:
    """Pairs often share an axis, so each axis is located once."""

    def __init__(self, pairs: Sequence[Pair], encoder: Encoder) -> None:
        self._encoder = encoder
        self.axes: list[tuple[int, Axis]] = []
        """Each distinct axis, after the place of its input."""
        places = {column.name: at for at, column in enumerate(encoder.inputs)}
        known: dict[tuple[str, str], int] = {}

        def index(name: str, axis: Axis) -> int:
            at = known.setdefault((name, axis.model_dump_json()), len(self.axes))
            if at == len(self.axes):
                self.axes.append((places[name], axis))
            return at

        self.sides = [tuple(map(index, pair.columns, pair.axes)) for pair in pairs]
        """The two indices in `axes` of each pair."""
        self.tables = [_extended(pair) for pair in pairs]
        """For each pair, extended slots × extended slots × scores."""

    def locate(self, encoded: Encoded) -> list[Position]:
        inputs = self._encoder.inputs
        return [
            axis.locate(inputs[place].variable(self._encoder.values(encoded, place), axis.part))
            for place, axis in self.axes
        ]

    def add_scores(self, encoded: Encoded, scores: Floats) -> None:
        positions = self.locate(encoded)
        for (first, second), table in zip(self.sides, self.tables, strict=True):
            scores += bilinear(table, positions[first], positions[second])

    def baseline(self) -> Floats | int:
        """The pairs' share of the score where every axis is at its average."""
        return sum(table[-1, -1] for table in self.tables)

    def add_contributions(self, encoded: Encoded, contributions: Floats) -> None:
        """Gives each side its Shapley value: its effect alone, and half of the rest."""
        positions = self.locate(encoded)
        for (first, second), table in zip(self.sides, self.tables, strict=True):
            averages = [
                Position(np.full(len(encoded), size - 2), np.zeros(len(encoded)))
                for size in table.shape[:2]
            ]
            both = bilinear(table, positions[first], positions[second]) - table[-1, -1]
            lead = bilinear(table, positions[first], averages[1])
            lead -= bilinear(table, averages[0], positions[second])
            contributions[:, :, self.axes[first][0]] += (both + lead) / 2
            contributions[:, :, self.axes[second][0]] += (both - lead) / 2

    def row_scorer(
        self, cell_places: Sequence[int]
    ) -> Callable[[Sequence[Any], list[float]], None] | None:
        """`add_scores` for one row's clean cells, in plain Python and to the same last digit.

        `cell_places` tells where each input's cell is.
        """
        inputs = self._encoder.inputs
        readers = {place: inputs[place].row_reader() for place, _ in self.axes}
        if not all(readers.values()):
            return None
        reads = [(cell_places[place], read) for place, read in readers.items() if read]
        order = list(readers)
        locators = [
            (order.index(place), _row_locator(inputs[place], axis)) for place, axis in self.axes
        ]
        by_score = [
            [
                (first, second, table[:, :, score].tolist())
                for (first, second), table in zip(self.sides, self.tables, strict=True)
            ]
            for score in range(self.tables[0].shape[2])
        ]

        def add(cells: Sequence[Any], scores: list[float]) -> None:
            values = [read(cells[at]) for at, read in reads]
            positions = [locate(values[at]) for at, locate in locators]
            for score, pairs in enumerate(by_score):
                total = scores[score]
                for first, second, table in pairs:
                    row, down = positions[first]
                    column, across = positions[second]
                    cells_here = table[row]
                    near = cells_here[column]
                    near += across * (cells_here[column + 1] - near)
                    if down:
                        cells_below = table[row + 1]
                        far = cells_below[column]
                        near += down * (far + across * (cells_below[column + 1] - far) - near)
                    total += near
                scores[score] = total

        return add

    def export(self, writer: Writer[Scores], values: Sequence[Value]) -> list[Scores]:
        inputs = self._encoder.inputs
        located = [
            (inputs[place].export_variable(writer, values[place], axis.part), axis)
            for place, axis in self.axes
        ]
        return [
            writer.interpolate([located[first], located[second]], table)
            for (first, second), table in zip(self.sides, self.tables, strict=True)
        ]


def bilinear(table: Floats, first: Position, second: Position) -> Floats:
    """Rows × scores."""
    across = second.fraction[:, None]

    def along_second(row: Any) -> Floats:
        start = table[row, second.lower]
        values: Floats = start + across * (table[row, second.lower + 1] - start)
        return values

    near = along_second(first.lower)
    return near + first.fraction[:, None] * (along_second(first.lower + 1) - near)


def _extended(pair: Pair) -> Floats:
    first, second = pair.axes
    return second.extended(first.extended(np.moveaxis(np.array(pair.values), 0, -1)), along=1)


def _row_locator(column: Input, axis: Axis) -> Callable[[Any], tuple[int, float]]:
    locate, variable = axis.row_locator(), column.row_variable(axis.part)
    if variable is None:
        return locate
    return lambda value: locate(variable(value))
