"""Reads a table's numbers, levels and dates in SQL, as the service would, or else gives NULL.

The three databases share no regular expression and no date function. So a cell is cast to text, and
is tested and taken apart with LTRIM and SUBSTR.
"""

import string
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

from app.export.spellings import MONTH_WORD, alphabet, date_shapes, moment_spellings, spellings
from app.export.sql_query import DOUBLE, Query, case, number, source_column, text, when_any
from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import (
    EPOCH_ORDINAL,
    FIRST_SHORT_YEAR,
    MONTH_LENGTHS,
    MONTHS,
    SECONDS_A_DAY,
)
from models_core.columns.number import NumericInput
from models_core.columns.parsing import FLAGS, MISSING_WORDS

DIGITS = "0123456789"
LARGEST_EXPONENT = 299
"""PostgreSQL stops the query at a number that overflows or underflows."""
QUOTED_DIGITS = text(DIGITS)
WORD_CHARACTERS = text(string.digits + string.ascii_lowercase)
SEPARATORS = text("-/., ")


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


class _Word(NamedTuple):
    """The names of one word's number, which may be a month's, and of its shape."""

    number: str
    shape: str


def read_date(query: Query, column: DateCells) -> tuple[str, str]:
    """The names of the days since 1970, NULL for a blank or unread cell, and of 1 for a blank."""
    cell = query.define("cell", f"LOWER({trimmed(column.name)})")
    is_blank = query.define(
        "blank", case(*when_any(cell, sorted(MISSING_WORDS), "1"), otherwise="0")
    )
    if column.reader.order:
        cell = query.define("cell", _with_dashes(cell))
    day, time = _read_day(query, column, cell)
    seconds = f"CAST({day} AS {DOUBLE}) * {SECONDS_A_DAY} + {_read_time(query, time)}"
    return query.define("days", f"({seconds}) / {SECONDS_A_DAY}"), is_blank


def _with_dashes(cell: str) -> str:
    """Turns 20240131 into 2024-01-31."""
    dashed = f"SUBSTR({cell}, 1, 4) || '-' || SUBSTR({cell}, 5, 2) || '-' || SUBSTR({cell}, 7)"
    return case((f"LENGTH({cell}) = 8 AND {_is_digits(cell)}", dashed), otherwise=cell)


def _read_day(query: Query, column: DateCells, cell: str) -> tuple[str, str]:
    """The names of the whole days since 1970, and of the text that follows the date."""
    rests, trimming = [cell], cell
    for characters in (WORD_CHARACTERS, SEPARATORS, WORD_CHARACTERS, SEPARATORS, QUOTED_DIGITS):
        trimming = f"LTRIM({trimming}, {characters})"
        rests.append(query.define("rest", trimming))
    first, first_gap, second, second_gap, third = (
        query.define("piece", f"SUBSTR({before}, 1, LENGTH({before}) - LENGTH({after}))")
        for before, after in pairwise(rests)
    )
    words = [_read_word(query, piece) for piece in (first, second, third)]
    pieces = (words[0].shape, first_gap, words[1].shape, second_gap, words[2].shape)
    shape = query.define("shape", " || ".join(pieces))

    years, months, days = [], [], []
    time = rests[-1]
    for roles, shapes in date_shapes(column, "SQL").items():
        years += when_any(shape, shapes, _full_year(words[roles.year]))
        months += when_any(shape, shapes, words[roles.month].number)
        first_of_month = case((f"{time} = ''", "1"))
        days += when_any(
            shape, shapes, first_of_month if roles.day is None else words[roles.day].number
        )
    year, month, day = query.define_each("field", [case(*years), case(*months), case(*days)])
    return query.define("day", _days_since_1970(year, month, day)), time


def _read_word(query: Query, word: str) -> _Word:
    names = [(f"{word} = {text(name)}", str(month)) for name, month in MONTHS.items()]
    is_number = f"LENGTH({word}) <= 4 AND {_is_digits(word)}"
    number = case((f"{word} = ''", "NULL"), (is_number, f"CAST({word} AS INTEGER)"), *names)
    shape = case((is_number, f"SUBSTR('0000', 1, LENGTH({word}))"), otherwise=text(MONTH_WORD))
    return _Word(query.define("word", number), query.define("shape", shape))


def _full_year(word: _Word) -> str:
    in_century = f"({word.number} + {100 - FIRST_SHORT_YEAR % 100}) % 100"
    return case(
        (f"{word.shape} = '00'", f"{FIRST_SHORT_YEAR} + {in_century}"), otherwise=word.number
    )


def _days_since_1970(year: str, month: str, day: str) -> str:
    """In the Gregorian calendar; NULL for a day that does not exist."""

    def by_month(values: list[int]) -> str:
        return case(*((str(at), str(value)) for at, value in enumerate(values, 1)), subject=month)

    def leap_day_if(test: str) -> str:
        is_leap = f"{year} % 4 = 0 AND ({year} % 100 <> 0 OR {year} % 400 = 0)"
        return case((f"{test} AND {is_leap}", "1"), otherwise="0")

    def whole_periods(years: int) -> str:
        # DuckDB's division keeps the fraction, and the others drop it.
        return f"({year} - 1 - ({year} - 1) % {years}) / {years}"

    length = f"{by_month(list(MONTH_LENGTHS))} + {leap_day_if(f'{month} = 2')}"
    earlier_years = (
        f"365 * ({year} - 1) + {whole_periods(4)} - {whole_periods(100)} + {whole_periods(400)}"
    )
    earlier_months = by_month([0, *accumulate(MONTH_LENGTHS[:-1])])
    ordinal = f"{earlier_years} + {earlier_months} + {leap_day_if(f'{month} > 2')} + {day}"
    return case((f"{year} >= 1 AND {day} BETWEEN 1 AND {length}", f"{ordinal} - {EPOCH_ORDINAL}"))


def _read_time(query: Query, time: str) -> str:
    """The name of the seconds from midnight UTC, given all the text that follows the date."""
    clock = query.define(
        "clock",
        case(
            (f"{time} = ''", "'00:00'"),
            (f"{time} LIKE ', %'", f"SUBSTR({time}, 3)"),
            (f"SUBSTR({time}, 1, 1) IN ('t', ' ')", f"SUBSTR({time}, 2)"),
        ),
    )
    clock = query.define(
        "clock",
        case((f"{clock} LIKE '_:__%'", f"'0' || {clock}"), (f"{clock} LIKE '__:__%'", clock)),
    )
    has_seconds = f"{clock} LIKE '__:__:%'"
    hour = query.define("hour", _two_digits(clock, 1, highest=23))
    second = case((has_seconds, _two_digits(clock, 7, highest=59)), otherwise="0")
    within_hour = query.define("second", f"60 * {_two_digits(clock, 4, highest=59)} + {second}")
    has_fraction = f"{clock} LIKE '__:__:__._%' AND {_is_digits(f'SUBSTR({clock}, 10, 1)')}"
    after_clock = case(
        (has_fraction, f"LTRIM(SUBSTR({clock}, 10), {QUOTED_DIGITS})"),
        (has_seconds, f"SUBSTR({clock}, 9)"),
        otherwise=f"SUBSTR({clock}, 6)",
    )
    suffix = query.define("suffix", f"LTRIM({after_clock}, ' ')")
    zone_minutes = case(
        (f"{suffix} LIKE '___'", "0"),
        (f"{suffix} LIKE '_____'", _two_digits(suffix, 4, highest=59)),
        (f"{suffix} LIKE '___:__'", _two_digits(suffix, 5, highest=59)),
    )
    zone = f"(60 * {_two_digits(suffix, 2, highest=23)} + {zone_minutes})"
    minutes = case(
        (f"{suffix} IN ('', 'z', 'utc', 'gmt')", f"60 * {hour}"),
        (f"{suffix} = 'am' AND {hour} <= 12", f"60 * ({hour} % 12)"),
        (f"{suffix} = 'pm' AND {hour} <= 12", f"60 * ({hour} % 12 + 12)"),
        (f"{suffix} LIKE '+%'", f"60 * {hour} - {zone}"),
        (f"{suffix} LIKE '-%'", f"60 * {hour} + {zone}"),
    )
    return query.define("second", f"60 * {minutes} + {within_hour}")


def _two_digits(name: str, start: int, highest: int) -> str:
    """The number at this place in the text, or NULL. A cast of other text would stop the query."""
    piece = f"SUBSTR({name}, {start}, 2)"
    is_valid = f"LENGTH({piece}) = 2 AND {_is_digits(piece)} AND {piece} <= '{highest}'"
    return case((is_valid, f"CAST({piece} AS INTEGER)"))


def _is_digits(expression: str) -> str:
    return f"LTRIM({expression}, {QUOTED_DIGITS}) = ''"
