"""Warns of values that a model can score only by a stand-in, or by reaching far past its data."""

import numpy as np

from models_core.arrays import Mask
from models_core.data.table import BLANK, Table
from models_core.errors import Notice, listing, quote
from models_core.features.encoding import UNSEEN, Encoded, Encoder

LISTED_ROWS = 20
NAMED_COLUMNS = 3


class InputChecker:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        lows = np.array([column.minimum for column in encoder.numeric])
        highs = np.array([column.maximum for column in encoder.numeric])
        with np.errstate(over="ignore"):
            # "Far" is more than the training range's own width beyond either end.
            self.lows = lows - (highs - lows)
            self.highs = highs + (highs - lows)

    def encode(self, table: Table) -> tuple[Encoded, list[Notice]]:
        encoded = self._encoder.encode(table, complete=True)
        numbers = encoded.numbers
        found = []
        # NaN fails both comparisons, so clean rows cost one test.
        if not ((numbers >= self.lows) & (numbers <= self.highs)).all():
            encoded = Encoded(
                np.where(np.isnan(numbers), self._encoder.means, numbers), encoded.levels
            )
            found += self._missing_numbers(np.isnan(numbers))
            found += self._far_numbers((numbers < self.lows) | (numbers > self.highs))
        if encoded.levels.size and encoded.levels.min() == UNSEEN:
            found += self._unseen_levels(table, encoded.levels == UNSEEN)
        return encoded, found

    def _missing_numbers(self, cells: Mask) -> list[Notice]:
        return _notice(
            "missing_values",
            cells,
            self._encoder.number_names,
            "Missing numbers",
            "The training mean stands in for each. Send the values if you have them.",
        )

    def _far_numbers(self, cells: Mask) -> list[Notice]:
        if not cells.any():
            return []
        first = self._encoder.numeric[int(cells.any(axis=0).argmax())]
        return _notice(
            "out_of_range",
            cells,
            self._encoder.number_names,
            "Values far outside the training range",
            f"In training, {quote(first.name)} ran from {first.minimum:g} to {first.maximum:g}. "
            "Check the values and their units.",
        )

    def _unseen_levels(self, table: Table, cells: Mask) -> list[Notice]:
        names = [column.name for column in self._encoder.categorical]
        row, at = np.argwhere(cells)[0]
        column = table.categories(names[at])
        code = column.codes[row]
        example = "a blank" if code == BLANK else quote(column.levels[code])
        return _notice(
            "unseen_category",
            cells,
            names,
            f"Categories not seen in training, such as {example},",
            "The average over the column's levels stands in for each. "
            "Check the spelling, or train again with them.",
        )


def _notice(code: str, cells: Mask, names: list[str], what: str, remedy: str) -> list[Notice]:
    rows = np.flatnonzero(cells.any(axis=1)) + 1
    if not len(rows):
        return []
    columns = [names[at] for at in np.flatnonzero(cells.any(axis=0))]
    where = f"{len(rows):,} rows, from row {rows[0]}" if len(rows) > 1 else f"row {rows[0]}"
    message = f"{what} in {listing(columns, NAMED_COLUMNS)} ({where}). {remedy}"
    return [Notice(code=code, message=message, columns=columns, rows=rows[:LISTED_ROWS].tolist())]
