"""Reads a table's numbers, levels and dates in SQL, as the service would, or else gives NULL.

The three databases share no regular expression and no date function. So a cell is cast to text, and
is tested and taken apart with LTRIM and SUBSTR.
"""

import re
import string
import unicodedata
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

from app.export.spellings import (
    MONTH_WORD,
    LevelSpellings,
    alike_numerals,
    alphabet,
    boolean_spellings,
    date_shapes,
    moment_spellings,
    spellings,
)
from app.export.sql_query import (
    DOUBLE,
    Query,
    case,
    code_point,
    like,
    matches,
    number,
    text,
    when_any,
)
from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import (
    EPOCH_ORDINAL,
    MONTH_LENGTHS,
    MONTHS,
    OFFSET_STEPS,
    SECONDS_A_DAY,
)
from models_core.columns.levels import exact_moment
from models_core.columns.number import NumericInput
from models_core.columns.parsing import FLAGS, MISSING_WORDS, SECONDS
from models_core.columns.time_of_day import TimeInput
from models_core.table import match_key

DIGITS = "0123456789"
LARGEST_EXPONENT = 299
"""PostgreSQL stops the query at a number that overflows or underflows."""
PRINTED_DIGITS = 15
"""SQLite prints no more of a double."""
CODE_PAGES = ("ascii", "latin-1", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1257")
BLOCK_BITS = 4
"""Code points that differ only in their last bits are in one block, and mostly of one script."""
PLAIN_ASCII = string.ascii_letters + DIGITS + ": !#&'()*+,-./<=>?@_"
"""Without the characters that tools act on, such as the semicolon."""
LOADED_AS_NULL = MISSING_WORDS | {"none", "#n/a"}
"""pandas and others load these as NULL. If training saw one and no blank, a NULL may be either."""
MOMENT_CHARACTERS = DIGITS + "+-.:tz "
MOST_ZONE_HOURS = 16
"""PostgreSQL stops the query at an offset this large."""
QUOTED_DIGITS = text(DIGITS)
WORD_CHARACTERS = text(string.digits + string.ascii_lowercase)
SEPARATORS = text("-/., ")

_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d\d|[a-z]{3,9} \d\d?,? \d{4}",
    re.IGNORECASE,
)
_DATE_OR_TIME = re.compile(rf"{_DATE.pattern}|\d\d?:\d\d", re.IGNORECASE)


def read_number(query: Query, column: NumericInput, blank: float) -> str:
    """The name of the column's value, which is `blank` for a missing one."""
    source = query.source(column.name)
    return query.define("x", _number(source, column, number(blank), lambda value: value))


def is_blank(query: Query, column: NumericInput) -> str:
    """The name of a column that is 1 for a missing number, and 0 for any other."""
    return query.define("blank", _number(query.source(column.name), column, "1", lambda value: "0"))


def _trimmed(source: str) -> str:
    return f"TRIM(COALESCE(CAST({source} AS TEXT), ''), ' \t')"


def _as_stored(source: str, value: str) -> str:
    """How the column would print this text. It shows the column's type, which no function does.

    PostgreSQL refuses the query unless the type can hold the text. SQLite leaves it as it is.
    """
    return f"CAST(CASE WHEN 1 = 1 THEN {text(value)} ELSE {source} END AS TEXT)"


def _is_text(source: str) -> str:
    """Whether a numeral is held as text, and not as a number."""
    # In SQLite, every number sorts before every text.
    return (
        f"{_as_stored(source, '01')} = '01' AND "
        f"(COALESCE({source}, {source}) >= ' 0' OR CAST({source} AS TEXT) <> {_trimmed(source)})"
    )


# Numbers


def _number(
    source: str, column: NumericInput, if_blank: str, if_filled: Callable[[str], str]
) -> str:
    """Only a plain numeral is cast: SQLite would make 10 of 10-20, and the others would fail."""
    rules, written = column.rules, _trimmed(source)
    cell = f"LOWER({written})"
    may_be_boolean = rules.flags or {column.minimum, column.maximum} <= {0, 1}
    # PostgreSQL has no cast to a double from a boolean, an interval or a time.
    value = f"CAST({cell if may_be_boolean or rules.unit == SECONDS else source} AS {DOUBLE})"

    def result(value: str) -> str:
        codes = [(f"{value} = {number(code)}", if_blank) for code in sorted(rules.blank_codes)]
        return case(*codes, otherwise=if_filled(value)) if codes else if_filled(value)

    branches = when_any(written, rules.missing_values, if_blank)
    if may_be_boolean:
        is_flag = "1 = 1" if rules.flags else f"{_as_stored(source, '1')} = 'true'"
        for word, flag in FLAGS.items():
            branches.append((f"{cell} = '{word}'", case((is_flag, result(number(flag))))))
    plain = result(value)
    if rules.decimal == ",":
        whole = result(f"CAST(REPLACE({cell}, '.', '') AS {DOUBLE})")
        plain = case((_has_thousands_point(source), whole), otherwise=plain)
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
        f"AND SUBSTR(LTRIM({cell}, '+-.'), 1, 1) <> 'e' AND LTRIM(SUBSTR({cell}, 1, 2), '+-') <> ''"
    )


def _has_thousands_point(source: str) -> str:
    """Whether a plain numeral is text such as 1.200, and not a stored number that prints so."""
    unsigned = f"LTRIM({_trimmed(source)}, '+-')"
    return (
        f"{like(unsigned, '%_.___')} AND LENGTH({unsigned}) <= 7 "
        f"AND NOT {like(unsigned, '0%')} AND {_is_text(source)}"
    )


# Levels


def read_level(query: Query, column: CategoryInput) -> str:
    """The name of the level's index, which is UNSEEN only where the service's is sure to be."""
    source, known = query.source(column.name), spellings(column)
    names = (*column.levels, *column.pooled)
    has_dates = any(map(_DATE.match, names))
    written = _iso_text(source) if has_dates else _trimmed(source)
    if "" not in names and any(name.lower() in LOADED_AS_NULL for name in names):
        written = case((f"{source} IS NOT NULL", written))
    cell = query.define("cell", _boolean_as_level(source, written, column, known))
    lowered, moments, page = f"LOWER({cell})", moment_spellings(column), _code_page(column)

    branches = [(f"{cell} IS NULL", "NULL")]
    if alike := sorted(numeral.lstrip("0") for numeral in alike_numerals(column)):
        # A numeric column no longer shows which of them it was given.
        is_text = query.define("text", case((_is_text(source), "1"), otherwise="0"))
        is_alike = case(*when_any(_unpadded(cell), alike, "1"), otherwise="0")
        branches.append((f"{is_text} = 0 AND {is_alike} = 1", "NULL"))
    keys = moments | known.lowered
    # The test of the locale takes time, so only a spelling with an i waits for it.
    with_i = {key: keys.pop(key) for key in list(keys) if {"i", "ı"} & set(key)}
    branches += _matches(query, cell, known.exact, page) + _matches(query, lowered, keys, page)
    others = _numeral_branches(query, lowered, known.numerals, alike) if known.numerals else []
    doubts = [_may_fold(cell, known, page), f"LOWER(REPLACE({cell}, 'I', 'i')) <> {lowered}"]
    if moments:
        is_usual = like(lowered, "__:__", "__:__:__", "____-__-_____:__", "____-__-_____:__:__")
        is_moment = f"{like(cell, '%__:__%')} AND {_is_made_of(lowered, MOMENT_CHARACTERS)}"
        doubts.append(f"{is_moment} AND NOT {is_usual}")
    if any(_DATE_OR_TIME.match(name) and not exact_moment(name) for name in names):
        # A loader turns 31/01/2024 into a DATE and 9:00 into a TIME, which print otherwise.
        doubts.append(like(cell, "____-__-__%", "__:__:__%"))
    level = case(*others, *((doubt, "NULL") for doubt in doubts), otherwise=str(UNSEEN))
    if branches_with_i := _matches(query, lowered, with_i, page):
        level = f"COALESCE({case((_lowers_alike(cell), case(*branches_with_i)))}, {level})"
    return query.define("x", case(*branches, otherwise=level))


def _lowers_alike(cell: str) -> str:
    """False where LOWER makes i of İ, as most locales do, or ı of I, as a Turkish one does."""
    without_i = f"LOWER(REPLACE(REPLACE({cell}, 'I', ''), 'i', ''))"
    return f"NOT {like(without_i, '%i%')} AND LOWER(REPLACE({cell}, 'I', 'i')) = LOWER({cell})"


def _boolean_as_level(source: str, cell: str, column: CategoryInput, known: LevelSpellings) -> str:
    """The cell, but a BOOLEAN as the level that was loaded into it.

    It is NULL if several could be, or if the service would not take the boolean for that level.
    """
    by_word = boolean_spellings(column)
    others = [name for names in by_word.values() for name in names if name.lower() not in FLAGS]
    if not others:
        return cell
    # An ENUM can hold only its own labels, and a numeric column only numbers.
    probe = min(others) if min(others).isdigit() or not known.numerals else "1"
    is_boolean = f"{_as_stored(source, probe)} IN ('true', 'false')"
    branches = []
    for word, names in by_word.items():
        if levels := set(map(column.find, names)):
            level = text(names[0]) if levels == {column.read(word == "true")} else "NULL"
            branches.append((text(word), case((is_boolean, level), otherwise=text(word))))
    return case(*branches, otherwise=cell, subject=f"CAST({source} AS TEXT)")


def _numeral_branches(
    query: Query, cell: str, numerals: dict[str, int], alike: list[str]
) -> list[tuple[str, str]]:
    """Matches numbers as text, without their padding zeros. A rarer way to write one gives NULL."""
    unpadded = {numeral.lstrip("0"): level for numeral, level in numerals.items()}
    branches = when_any(_unpadded(cell), alike, "NULL") + _matches(query, _unpadded(cell), unpadded)
    if any("." in numeral and len(numeral) > PRINTED_DIGITS for numeral in numerals):
        branches.append((f"LENGTH({cell}) > {PRINTED_DIGITS}", "NULL"))
    decimals = _without_last_zeros(cell)
    is_rare = (
        f"{like(cell, '+%', '%.', '-.%')} "
        f"OR ({like(decimals, '-0%')} AND NOT {like(decimals, '-0.%')})"
    )
    marks = "+-.,_e"
    after_digits = f"LTRIM({cell}, '.{DIGITS}')"
    may_be_number = (
        f"{_is_made_of(cell, marks + DIGITS)} AND NOT {_is_made_of(cell, marks)} "
        f"AND NOT ({like(after_digits, '-%')} AND NOT {like(cell, '-%')})"
    )
    level = case(*branches, otherwise=str(UNSEEN))
    return [(f"{_is_plain_numeral(cell)} AND NOT ({is_rare})", level), (may_be_number, "NULL")]


def _without_last_zeros(cell: str) -> str:
    return case((like(cell, "%._%"), f"RTRIM(RTRIM({cell}, '0'), '.')"), otherwise=cell)


def _unpadded(cell: str) -> str:
    return f"LTRIM({_without_last_zeros(cell)}, '0')"


def _code_page(column: CategoryInput) -> str:
    """The narrowest encoding that holds the levels. The query keeps to its characters.

    PostgreSQL refuses a query with any character that its database's encoding lacks.
    """
    names = "".join((*column.levels, *column.pooled, *column.rules.missing_values))
    return next(page for page in (*CODE_PAGES, "utf-8") if _fits(names, page))


def _fits(value: str, page: str) -> bool:
    return value.encode(page, "replace").decode(page) == value


def _may_fold(cell: str, known: LevelSpellings, page: str) -> str:
    """Whether the cell may still be a level, in a Unicode form or with padding that is not listed.

    Within a code page, the odd characters cannot be named. A cell that has any is then in doubt if
    its plain start and its plain end are those of some level, unless it is in another script.
    """
    if page == "utf-8":
        stable, folded = alphabet(known)
        is_plain = _is_made_of(cell, stable + string.ascii_uppercase)
        return f"{_is_made_of(f'LOWER({cell})', stable + folded)} AND NOT {is_plain}"
    keys = set(map(match_key, (*known.exact, *known.lowered)))
    letters = {c for c in bytes(range(128, 256)).decode(page, "ignore") if match_key(c) == c}
    # PostgreSQL's LIKE would take a backslash for an escape.
    marks = set("".join(keys)) & set(string.punctuation) - {"\\", *PLAIN_ASCII}
    plain = PLAIN_ASCII + "".join(sorted(marks | set(filter(str.islower, letters))))
    start = f"SUBSTR({cell}, 1, LENGTH({cell}) - LENGTH(LTRIM({cell}, {text(plain)})))"
    end = f"SUBSTR({cell}, LENGTH(RTRIM({cell}, {text(plain)})) + 1)"
    start, end = f"LOWER(TRIM({start}))", f"LOWER(TRIM({end}))"
    # A letter may come apart from its accent, and so be the last of the plain start.
    keys |= {
        key[:at] + unicodedata.normalize("NFD", letter)[0]
        for key in keys
        for at, letter in enumerate(key)
        if not letter.isascii()
    }
    listed = text(f"|{'|'.join(sorted(keys))}|".encode(page, "replace").decode(page))
    fits = f"{listed} LIKE '%%|' || {start} || '%%' || {end} || '|%%'"
    if known.numerals or any(map(exact_moment, known.lowered)):
        fits += f" OR {_is_made_of(f'{start} || {end}', MOMENT_CHARACTERS + ',_e')}"
    is_foreign = _starts_in_another_script(f"LTRIM({cell}, {text(plain.replace('*', ''))})", known)
    return case((_is_made_of(cell, plain), "1 = 0"), (is_foreign, "1 = 0"), otherwise=fits)


def _starts_in_another_script(cell: str, known: LevelSpellings) -> str:
    """Whether no spelling of any level has a character from the block of the cell's first."""
    # In a code page, PostgreSQL gives a character's byte in place of its code point.
    points = {*range(256), *map(ord, "".join(alphabet(known)))}
    blocks = "|".join(map(str, sorted({point >> BLOCK_BITS for point in points})))
    block = f"CAST({code_point(cell)} >> {BLOCK_BITS} AS TEXT)"
    return f"'|{blocks}|' NOT LIKE '%%|' || {block} || '|%%'"


def _is_made_of(cell: str, characters: str) -> str:
    return f"LTRIM({cell}, {text(characters)}) = ''"


def _matches(
    query: Query, key: str, levels: dict[str, int], page: str = "utf-8"
) -> list[tuple[str, str]]:
    return matches(query, key, {s: at for s, at in levels.items() if _fits(s, page)})


# Dates


def _iso_text(source: str) -> str:
    """The trimmed cell. A date or timestamp is in ISO 8601, whatever PostgreSQL's DateStyle."""
    cell, probe = _trimmed(source), _as_stored(source, "20010203")

    def reordered(month: int, day: int) -> str:
        fields = (f"SUBSTR({cell}, {at}, {size})" for at, size in ((7, 4), (month, 2), (day, 2)))
        return " || '-' || ".join(fields) + f" || SUBSTR({cell}, 11)"

    return case(
        (like("CAST(CAST('2001-02-03' AS DATE) AS TEXT)", "2001%"), cell),
        (f"{cell} = '' OR {like(probe, '2001%')}", cell),
        # Such a style names a zone by letters, which do not say its offset.
        (like(probe, "%2001 __:__:__ %") + f" AND NOT {like(cell, '% UTC')}", "NULL"),
        (like(probe, "03_02_2001%"), reordered(month=4, day=1)),
        (like(probe, "02_03_2001%"), reordered(month=1, day=4)),
    )


class _DateWord(NamedTuple):
    """The names of one word's number, which may be a month's, and of its shape."""

    number: str
    shape: str


def read_date(query: Query, column: DateCells | TimeInput) -> tuple[str, str]:
    """The names of the days since 1970, NULL for a blank or unread cell, and of 1 for a blank."""
    source = query.source(column.name)
    is_sure = _lowers_alike(_trimmed(source))
    # A TIME prints alike in every DateStyle, and cannot hold the date that would show the style.
    written = _iso_text(source) if column.is_time else _trimmed(source)
    cell = query.define("cell", case((is_sure, f"LOWER({written})")))
    is_blank = query.define(
        "blank", case(*when_any(cell, sorted(MISSING_WORDS), "1"), otherwise="0")
    )
    if isinstance(column, DateCells):
        return query.define("days", _read_moment(query, column, source, cell)), is_blank
    clock, offset = _read_time(query, query.define("time", f"' ' || {cell}"))
    days = case((f"{offset} IS NOT NULL", f"CAST({clock} AS {DOUBLE}) / {SECONDS_A_DAY}"))
    return query.define("days", days), is_blank


def _read_moment(query: Query, column: DateCells, source: str, cell: str) -> str:
    if column.reader.order:
        cell = query.define("cell", _with_dashes(cell))
    day, time = _read_day(query, column, cell)
    if column.period_shapes:
        day = query.define("day", f"COALESCE({day}, {_read_period(query, column, cell)})")
    clock, offset = _read_time(query, time)
    seconds = f"CAST({day} AS {DOUBLE}) * {SECONDS_A_DAY} + {clock} - 60 * {offset}"
    if column.clock == "written":
        seconds += f" + CAST({offset} AS {DOUBLE}) / {OFFSET_STEPS}"
    days = f"({seconds}) / {SECONDS_A_DAY}"
    if column.needs_clock:
        as_printed = query.define("printed", f"CAST({source} AS TEXT)")
        is_valid = f"{day} + {clock} IS NOT NULL AND ABS({offset}) < {60 * MOST_ZONE_HOURS}"
        days = case((_has_lost_clock(as_printed, cell, is_valid), "NULL"), otherwise=days)
    return days


def _has_lost_clock(as_printed: str, cell: str, is_valid: str) -> str:
    """Whether the cell is just what a TIMESTAMPTZ prints, which is in the session's zone."""
    has_zone = like(
        cell, "____-__-__ __:__:__%+__%", "____-__-__ __:__:__%-__%", "____-__-__ __:__:__% utc"
    )
    is_printed = f"CAST(CAST({cell} AS TIMESTAMPTZ) AS TEXT) = {as_printed}"
    return case(
        (f"({has_zone}) AND {is_valid} AND NOT {like(cell, '% +%', '% -%')}", is_printed),
        otherwise="1 = 0",
    )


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
        years += when_any(shape, shapes, _full_year(words[roles.year], column.reader.first_year))
        months += when_any(shape, shapes, words[roles.month].number)
        first_of_month = case((f"{time} = ''", "1"))
        days += when_any(
            shape, shapes, first_of_month if roles.day is None else words[roles.day].number
        )
    year, month, day = query.define_each("field", [case(*years), case(*months), case(*days)])
    return query.define("day", _days_since_1970(year, month, day)), time


def _read_period(query: Query, column: DateCells, cell: str) -> str:
    """The first day of a month, quarter or ISO week that is spelled by its number."""
    shapes = column.period_shapes

    def field(letter: str) -> str:
        pieces = (
            (
                like(cell, re.sub("[YN]", "_", s)),
                f"SUBSTR({cell}, {s.index(letter) + 1}, {s.count(letter)})",
            )
            for s in shapes
        )
        piece = query.define("piece", case(*pieces))
        return query.define("field", case((_is_digits(piece), f"CAST({piece} AS INTEGER)")))

    year, count = field("Y"), field("N")
    if "w" not in shapes[0]:
        month = query.define("field", f"3 * {count} - 2" if "q" in shapes[0] else count)
        return _days_since_1970(year, month, "1")
    # A week is of the year that has its Thursday, as 1 January 1970 was.
    first, last = (
        query.define("day", _days_since_1970(year, *own)) for own in (("1", "1"), ("12", "31"))
    )
    thursday = query.define("day", f"{first} + MOD(7 - MOD({first}, 7), 7) + 7 * ({count} - 1)")
    return case((f"{thursday} BETWEEN {first} AND {last}", f"{thursday} - 3"))


def _read_word(query: Query, word: str) -> _DateWord:
    names = [(f"{word} = {text(name)}", str(month)) for name, month in MONTHS.items()]
    is_number = f"LENGTH({word}) <= 4 AND {_is_digits(word)}"
    number = case((f"{word} = ''", "NULL"), (is_number, f"CAST({word} AS INTEGER)"), *names)
    shape = case((is_number, f"SUBSTR('0000', 1, LENGTH({word}))"), otherwise=text(MONTH_WORD))
    return _DateWord(query.define("word", number), query.define("shape", shape))


def _full_year(word: _DateWord, first_year: int) -> str:
    in_century = f"MOD({word.number} + {100 - first_year % 100}, 100)"
    return case((f"{word.shape} = '00'", f"{first_year} + {in_century}"), otherwise=word.number)


def _days_since_1970(year: str, month: str, day: str) -> str:
    """In the Gregorian calendar; NULL for a day that does not exist."""

    def by_month(values: list[int]) -> str:
        return case(*((str(at), str(value)) for at, value in enumerate(values, 1)), subject=month)

    def leap_day_if(test: str) -> str:
        is_leap = f"MOD({year}, 4) = 0 AND (MOD({year}, 100) <> 0 OR MOD({year}, 400) = 0)"
        return case((f"{test} AND {is_leap}", "1"), otherwise="0")

    def whole_periods(years: int) -> str:
        # DuckDB's division keeps the fraction, and the others drop it.
        return f"({year} - 1 - MOD({year} - 1, {years})) / {years}"

    length = f"{by_month(list(MONTH_LENGTHS))} + {leap_day_if(f'{month} = 2')}"
    earlier_years = (
        f"365 * ({year} - 1) + {whole_periods(4)} - {whole_periods(100)} + {whole_periods(400)}"
    )
    earlier_months = by_month([0, *accumulate(MONTH_LENGTHS[:-1])])
    ordinal = f"{earlier_years} + {earlier_months} + {leap_day_if(f'{month} > 2')} + {day}"
    return case((f"{year} >= 1 AND {day} BETWEEN 1 AND {length}", f"{ordinal} - {EPOCH_ORDINAL}"))


def _read_time(query: Query, time: str) -> list[str]:
    """The names of the clock's seconds and the offset's minutes, from the text after the date."""
    clock = query.define(
        "clock",
        case(
            (f"{time} = ''", "'00:00'"),
            (like(time, ", %"), f"SUBSTR({time}, 3)"),
            (f"SUBSTR({time}, 1, 1) IN ('t', ' ')", f"SUBSTR({time}, 2)"),
        ),
    )
    clock = query.define(
        "clock",
        case((like(clock, "_:__%"), f"'0' || {clock}"), (like(clock, "__:__%"), clock)),
    )
    has_seconds = like(clock, "__:__:%")
    hour = query.define("hour", _two_digits(clock, 1, highest=23))
    second = case((has_seconds, _two_digits(clock, 7, highest=59)), otherwise="0")
    within_hour = query.define("second", f"60 * {_two_digits(clock, 4, highest=59)} + {second}")
    has_fraction = f"{like(clock, '__:__:__._%')} AND {_is_digits(f'SUBSTR({clock}, 10, 1)')}"
    after_clock = case(
        (has_fraction, f"LTRIM(SUBSTR({clock}, 10), {QUOTED_DIGITS})"),
        (has_seconds, f"SUBSTR({clock}, 9)"),
        otherwise=f"SUBSTR({clock}, 6)",
    )
    suffix = query.define("suffix", f"LTRIM({after_clock}, ' ')")
    zone_minutes = case(
        (like(suffix, "___"), "0"),
        (like(suffix, "_____"), _two_digits(suffix, 4, highest=59)),
        (like(suffix, "___:__"), _two_digits(suffix, 5, highest=59)),
    )
    zone = f"(60 * {_two_digits(suffix, 2, highest=23)} + {zone_minutes})"
    is_signed = like(suffix, "+%", "-%")
    hour = case(
        (f"{suffix} IN ('', 'z', 'utc', 'gmt') OR {is_signed}", hour),
        (f"{suffix} = 'am' AND {hour} <= 12", f"MOD({hour}, 12)"),
        (f"{suffix} = 'pm' AND {hour} <= 12", f"MOD({hour}, 12) + 12"),
    )
    offset = case((like(suffix, "+%"), zone), (like(suffix, "-%"), f"-{zone}"), otherwise="0")
    return query.define_each("second", [f"3600 * {hour} + {within_hour}", offset])


def _two_digits(name: str, start: int, highest: int) -> str:
    """The number at this place in the text, or NULL. A cast of other text would stop the query."""
    piece = f"SUBSTR({name}, {start}, 2)"
    is_valid = f"LENGTH({piece}) = 2 AND {_is_digits(piece)} AND {piece} <= '{highest}'"
    return case((is_valid, f"CAST({piece} AS INTEGER)"))


def _is_digits(expression: str) -> str:
    return f"LTRIM({expression}, {QUOTED_DIGITS}) = ''"
