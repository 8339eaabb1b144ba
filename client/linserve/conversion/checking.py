"""The rows on which an import is checked, and the comparison of the two sets of answers."""

import math
import random
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from linserve.conversion.algebra import NUMBER, Column, Conversion, level_name
from linserve.replies import ClientError, Predictions
from linserve.tables import plain

MADE_UP_ROWS = 100
"""And more, where a category has more levels than that."""
MOST_CELLS = 200_000
TOLERANCE = 1e-6
"""Multiplying out a polynomial of scaled columns costs some digits, so this is not stricter."""
TIE = 1e-9

Row = dict[str, Any]
"""By column: a cell as the object takes it, but None for a blank."""


def sample_rows(conversion: Conversion, given: Sequence[Row]) -> list[Row]:
    """The `given` rows that the object takes, and made-up ones with every level and each blank."""
    columns, generator = conversion.columns, random.Random(0)
    most = max(MOST_CELLS // len(columns), MADE_UP_ROWS)
    count = min(MADE_UP_ROWS + max(len(column.levels) for column in columns), most)
    steepest = [1.0] * len(columns)
    for term, weight in (pair for score in conversion.scores for pair in score.items()):
        for factor in term:
            if factor.kind == NUMBER:
                steepest[factor.column] = max(steepest[factor.column], abs(weight))
    cells = [_made_up(own, count, 1 / steepest[own.at], generator) for own in columns]
    names = [column.name for column in columns]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]
    read = (
        {own.name: _as_known(own, row.get(own.name)) for own in columns} for row in given[:most]
    )
    return [row for row in read if all(_takes(own, row[own.name]) for own in columns)] + rows


def _made_up(column: Column, count: int, spread: float, generator: random.Random) -> list[Any]:
    if column.is_category:
        choices = [level for name, level in column.levels.items() if name]
        if column.takes_unseen and all(isinstance(level, str) for level in choices):
            choices.append("an unseen level")
        elif column.takes_unseen and all(type(level) in (int, float) for level in choices):
            choices.append(max(choices) + 1)
        choices += [None] * column.takes_blank
        cells = [choices[at % len(choices)] for at in range(count)]
    else:
        spread = column.spread or spread
        cells = [column.centre + spread * generator.uniform(-2, 2) for _ in range(count)]
        if column.takes_blank and column.knows_blank:
            cells[: count // 5] = [None] * (count // 5)
    generator.shuffle(cells)
    return cells


def _as_known(column: Column, cell: Any) -> Any:
    if not column.is_category:
        # No step minds what is in a column that the model leaves out.
        is_read = column.knows_blank or not column.takes_blank
        return cell if is_read else column.centre
    return column.levels.get(level_name(cell), cell) if level_name(cell) else None


def _takes(column: Column, cell: Any) -> bool:
    if cell is None:
        return column.takes_blank
    if column.is_category:
        return column.takes_unseen or level_name(cell) in column.levels
    return isinstance(cell, int | float)


def own_answers(conversion: Conversion, rows: Sequence[Row]) -> list[Any]:
    """What the object answers. Its own library has loaded NumPy and, for names, a frame's."""
    cells = {
        own.name: [own.blank_cell if row[own.name] is None else row[own.name] for row in rows]
        for own in conversion.columns
    }
    try:
        # It warns of the unseen levels, which are there on purpose.
        with warnings.catch_warnings(action="ignore"):
            answers: list[Any] = conversion.answer(_table(conversion, cells)).tolist()
    except Exception as error:
        detail = f"The import could not be checked, as the object failed on sample rows: {error}"
        raise ClientError("import_mismatch", detail) from error
    return answers


def _table(conversion: Conversion, cells: dict[str, list[Any]]) -> Any:
    if not conversion.has_names:
        is_numeric = all(isinstance(c, int | float) for own in cells.values() for c in own)
        return import_module("numpy").array([*cells.values()], float if is_numeric else object).T
    if not find_spec("pandas"):
        blanked = {name: [None if c != c else c for c in own] for name, own in cells.items()}
        return import_module("polars").DataFrame(blanked)
    pandas = import_module("pandas")
    # Only a column of objects keeps None apart from NaN.
    types = {name: object if None in own else None for name, own in cells.items()}
    return pandas.DataFrame({n: pandas.Series(own, dtype=types[n]) for n, own in cells.items()})


def compare(rows: Sequence[Row], expected: list[Any], found: Predictions, body: Row) -> None:
    """Raises an error that shows the first row on which the answers differ."""
    classes = body.get("classes")
    sizes = [] if classes else sorted(abs(_flat(own)[0]) for own in expected)
    floor = sizes[len(sizes) // 2] if sizes else 1e-3
    for at, own in enumerate(map(_flat, expected)):
        if found.probabilities:
            served: Any = found.probabilities[at][-len(own) :]
        else:
            served = [found.predictions[at]]
        if classes and not found.probabilities:
            scores = [0.0, *own] if len(own) == 1 else own
            best = max(scores)
            # Rounding decides between classes that all but tie.
            own = [classes[scores.index(best)]]
            agrees = best - scores[classes.index(served[0])] <= TIE * max(map(abs, scores))
        else:
            agrees = all(
                math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=TOLERANCE * floor)
                for a, b in zip(own, served, strict=True)
            )
        if not agrees:
            raise ClientError(
                "import_mismatch",
                f"Nothing was imported, as the server answered {served} where the object answers "
                f"{own}, for the row {str(plain(rows[at]))[:500]}. A step may have been changed by "
                "a subclass, or a high power of a column far from 0 may have lost its digits.",
            )


def _flat(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer]
