"""Scores the pairs of a model: tables over two axes, interpolated along both."""

from typing import Any

from models_core.arrays import Floats
from models_core.columns.axis import Position


def bilinear(table: Floats, first: Position, second: Position) -> Floats:
    """Rows × scores."""
    across = second.fraction[:, None]

    def along_second(row: Any) -> Floats:
        start = table[row, second.lower]
        values: Floats = start + across * (table[row, second.lower + 1] - start)
        return values

    near = along_second(first.lower)
    return near + first.fraction[:, None] * (along_second(first.lower + 1) - near)
