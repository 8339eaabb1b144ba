"""Reads a table's cells in SQL, as the service would. A cell that SQL cannot read gives NULL.

The three databases share no regular expressions, so a cell's form is tested by trimming it.
"""

from collections.abc import Callable

from app.export.spellings import alphabet, moment_spellings, spellings
from app.export.sql_query import Query, source_column
from app.export.sql_text import DOUBLE, case, number, text, when_any
from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput
from models_core.columns.number import NumericInput
from models_core.columns.parsing import FLAGS, MISSING_WORDS

DIGITS = "0123456789"
LARGEST_EXPONENT = 299
"""PostgreSQL stops the query at a number that overflows or underflows."""


def read_number(query: Query, column: NumericInput, blank: float) -> str:
    """The name of the column's value, which is `blank` for a missing one."""
    return query.define("x", _number(column, number(blank), lambda value: value))


def is_blank(query: Query, column: NumericInput) -> str:
    """The name of a column that is 1 for a missing number, and 0 for any other."""
    return query.define("blank", _number(column, "1", lambda value: "0"))


def read_level(query: Query, column: CategoryInput) -> str:
    """The name of the level's index."""
    return query.define("x", _level(column, query.define("cell", trimmed(column.name))))


def trimmed(name: str) -> str:
    return f"TRIM(COALESCE(CAST({source_column(name)} AS TEXT), ''), ' \t')"


def _number(column: NumericInput, if_blank: str, if_filled: Callable[[str], str]) -> str:
    """Only a plain numeral is cast: SQLite would make 10 of 10-20, and the others would fail."""
    rules, written = column.rules, trimmed(column.name)
    cell = f"LOWER({written})"
    # PostgreSQL has no cast from a boolean to a double.
    value = f"CAST({cell if rules.flags else source_column(column.name)} AS {DOUBLE})"

    def result(value: str) -> str:
        codes = [(f"{value} = {number(code)}", if_blank) for code in sorted(rules.blank_codes)]
        return case(*codes, otherwise=if_filled(value)) if codes else if_filled(value)

    branches = when_any(written, rules.missing_values, if_blank)
    if rules.flags:
        branches += [(f"{cell} = '{word}'", result(number(flag))) for word, flag in FLAGS.items()]
    plain = result(value)
    if rules.decimal == ",":
        whole = result(f"CAST(REPLACE({cell}, '.', '') AS {DOUBLE})")
        plain = case((_has_thousands_point(column.name), whole), otherwise=plain)
    exponent = f"LTRIM(LTRIM({cell}, '+-.{DIGITS}'), 'e+-')"
    in_range = f"CAST(NULLIF({exponent}, '') AS {DOUBLE}) <= {LARGEST_EXPONENT}"
    return case(
        *branches,
        (_is_plain_numeral(cell), plain),
        *when_any(cell, sorted(MISSING_WORDS), if_blank),
        (_has_exponent(cell), case((in_range, result(value)))),
    )


def _is_plain_numeral(cell: str) -> str:
    """Digits with at most one point among them, and at most one sign before them."""
    return (
        f"TRIM(LTRIM({cell}, '+-'), '{DIGITS}') IN ('', '.') "
        f"AND LTRIM(SUBSTR(RTRIM({cell}, '.'), 1, 2), '+-') <> ''"
    )


def _has_exponent(cell: str) -> str:
    """A plain numeral and then an exponent. The capital S marks the start of the lowered text."""
    middle = f"TRIM(LTRIM({cell}, '+-'), '{DIGITS}')"
    return (
        f"LTRIM(REPLACE('S' || {middle}, 'S.', ''), 'S{DIGITS}') IN ('e', 'e+', 'e-') "
        f"AND LTRIM({cell}, '+-.') NOT LIKE 'e%' AND LTRIM(SUBSTR({cell}, 1, 2), '+-') <> ''"
    )


def _has_thousands_point(name: str) -> str:
    """Whether a plain numeral is text such as 1.200, and not a stored number that prints so."""
    source, cell = source_column(name), trimmed(name)
    unsigned = f"LTRIM({cell}, '+-')"
    # There is no common test of a type. Only a text column leaves the literal '01' as it is, but
    # for SQLite's, which have no fixed type. There, every number sorts before every text.
    is_text = (
        f"CAST(CASE WHEN 1 = 1 THEN '01' ELSE {source} END AS TEXT) = '01' "
        f"AND (COALESCE({source}, {source}) >= ' 0' OR CAST({source} AS TEXT) <> {cell})"
    )
    return (
        f"{unsigned} LIKE '%_.___' AND LENGTH({unsigned}) <= 7 AND {unsigned} NOT LIKE '0%' "
        f"AND {is_text}"
    )


def _level(column: CategoryInput, cell: str) -> str:
    known, moments, lowered = spellings(column), moment_spellings(column), f"LOWER({cell})"
    branches = _matches(cell, known.exact) + _matches(lowered, moments | known.lowered)
    if known.numerals:
        branches += _numeral_branches(lowered, known.numerals)
    if moments:
        is_moment = f"{cell} LIKE '%:%' AND {_is_made_of(lowered, '+-.:tz ' + DIGITS)}"
        is_usual = f"{cell} LIKE '____-__-__ __:__:__' OR {cell} LIKE '__:__:__'"
        branches.append((f"{is_moment} AND NOT ({is_usual})", "NULL"))
    # A cell may still be a level, in a Unicode form or with padding that is not listed.
    stable, folded = alphabet(column)
    may_fold = f"{_is_made_of(lowered, stable + folded)} AND NOT {_is_made_of(lowered, stable)}"
    return case(*branches, (may_fold, "NULL"), otherwise=str(UNSEEN))


def _numeral_branches(cell: str, numerals: dict[str, int]) -> list[tuple[str, str]]:
    """Matches numbers as text, without their padding zeros. A rarer way to write one gives NULL."""
    decimals = case((f"{cell} LIKE '%._%'", f"RTRIM(RTRIM({cell}, '0'), '.')"), otherwise=cell)
    unpadded = {numeral.lstrip("0"): level for numeral, level in numerals.items()}
    level = case(*_matches(f"LTRIM({decimals}, '0')", unpadded), otherwise=str(UNSEEN))
    is_rare = (
        f"{cell} LIKE '+%' OR {cell} LIKE '%.' OR {cell} LIKE '-.%' "
        f"OR ({decimals} LIKE '-0%' AND {decimals} NOT LIKE '-0.%')"
    )
    marks = "+-−.,_e"
    is_range = f"LTRIM({cell}, '.{DIGITS}') LIKE '-%' AND {cell} NOT LIKE '-%'"
    may_be_number = (
        f"{_is_made_of(cell, marks + DIGITS)} AND NOT {_is_made_of(cell, marks)} "
        f"AND NOT ({is_range})"
    )
    return [(f"{_is_plain_numeral(cell)} AND NOT ({is_rare})", level), (may_be_number, "NULL")]


def _is_made_of(cell: str, characters: str) -> str:
    return f"LTRIM({cell}, {text(characters)}) = ''"


def _matches(key: str, levels: dict[str, int]) -> list[tuple[str, str]]:
    by_level: dict[int, list[str]] = {}
    for spelling, level in levels.items():
        by_level.setdefault(level, []).append(spelling)
    return [branch for at, names in by_level.items() for branch in when_any(key, names, str(at))]
