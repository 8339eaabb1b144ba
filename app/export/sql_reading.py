"""Reads a table's cells in SQL, as the service would."""

from app.export.spellings import as_number, spellings
from app.export.sql_query import Query, source_column
from app.export.sql_text import DOUBLE, case, number, when_any
from models_core.inputs.category import CategoryInput
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.number import NumericInput
from models_core.inputs.numerals import MISSING_WORDS


def read_number(query: Query, column: NumericInput, blank: float) -> str:
    """The name of the column's value, which is `blank` for a missing one."""
    return query.define("x", _number(column, blank))


def read_level(query: Query, column: CategoryInput) -> str:
    """The name of the level's index."""
    return query.define("x", _level(column, query.define("cell", trimmed(column.name))))


def trimmed(name: str) -> str:
    return f"TRIM(COALESCE(CAST({source_column(name)} AS TEXT), ''), ' \t')"


def _number(column: NumericInput, blank: float) -> str:
    # Other text gives NULL: SQLite's CAST would quietly make 0 of "about 5" and 1 of "1,200".
    cell = f"LOWER({trimmed(column.name)})"
    return case(
        *when_any(cell, sorted(MISSING_WORDS), number(blank)),
        (
            f"LTRIM({cell}, '0123456789+-.e') = ''",
            f"CAST({source_column(column.name)} AS {DOUBLE})",
        ),
    )


def _level(column: CategoryInput, cell: str) -> str:
    known = spellings(column)
    # Numbers match without their padding zeros, as text: a cast of "1-2" would stop the query.
    decimals = case((f"{cell} LIKE '%._%'", f"RTRIM(RTRIM({cell}, '0'), '.')"), otherwise=cell)
    attempts = [
        (cell, known.exact),
        (f"LOWER({cell})", known.lowered),
        (f"LTRIM({decimals}, '0')", _unpadded_numbers(column)),
    ]
    branches = [branch for key, levels in attempts for branch in _matches(key, levels)]
    return case(*branches, otherwise=str(UNSEEN))


def _unpadded_numbers(column: CategoryInput) -> dict[str, int]:
    find = column.index.find
    numbers = [as_number(name) for name in (*column.levels, *column.pooled)]
    return {
        repr(value).removesuffix(".0").lstrip("0"): find(repr(value))
        for value in numbers
        if value is not None
    }


def _matches(key: str, levels: dict[str, int]) -> list[tuple[str, str]]:
    by_level: dict[int, list[str]] = {}
    for spelling, level in levels.items():
        by_level.setdefault(level, []).append(spelling)
    return [branch for at, names in by_level.items() for branch in when_any(key, names, str(at))]
