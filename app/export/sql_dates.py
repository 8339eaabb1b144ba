"""Reads a date in SQL, as the service would. A spelling that is not read here gives NULL.

The three databases share no date function and no regular expression. So a cell is cast to text,
which turns a DATE or TIMESTAMP into ISO 8601, and is taken apart with LTRIM and SUBSTR.
"""

import string
from itertools import accumulate, pairwise
from typing import NamedTuple

from app.export.date_shapes import MONTH_WORD, date_shapes
from app.export.sql_query import Query
from app.export.sql_reading import trimmed
from app.export.sql_text import DOUBLE, case, text, when_any
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import (
    EPOCH_ORDINAL,
    FIRST_SHORT_YEAR,
    MONTH_LENGTHS,
    MONTHS,
    SECONDS_A_DAY,
)
from models_core.columns.parsing import MISSING_WORDS

DIGITS = text(string.digits)
WORD_CHARACTERS = text(string.digits + string.ascii_lowercase)
SEPARATORS = text("-/., ")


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
    for characters in (WORD_CHARACTERS, SEPARATORS, WORD_CHARACTERS, SEPARATORS, DIGITS):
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
        (has_fraction, f"LTRIM(SUBSTR({clock}, 10), {DIGITS})"),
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
    return f"LTRIM({expression}, {DIGITS}) = ''"
