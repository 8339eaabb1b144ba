"""Look-ups among very many levels.

A CASE with a branch for each would be searched one by one, and SQLite's planning grows with the
square of its constants. A join could change the rows' order. So a short CASE picks one of many
strings, and the answer is cut out of that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from app.export.sql_query import DOUBLE, Query, case, searched, text, when_any
from models_core.arrays import Floats

MOST_BRANCHES = 1_000
"""Up to so many levels are written out, which is easier to read."""
IN_A_STRING = 100
FAN_OUT = 16
DEEPEST = 5
"""SQLite's parser has a small stack."""
COMPARED_CHARACTERS = 40
INDEX_DIGITS = 7


def matches(query: Query, key: str, levels: Mapping[str, int]) -> list[tuple[str, str]]:
    """Branches of a CASE that give the level's index where `key` is one of these spellings."""
    listed: dict[str, int] = {}
    by_level = defaultdict(list)
    for spelling, level in levels.items():
        if len(levels) > MOST_BRANCHES and "|" not in spelling and "=" not in spelling:
            listed[spelling] = level
        else:
            by_level[level].append(spelling)
    branches = [branch for at, own in by_level.items() for branch in when_any(key, own, str(at))]
    if not listed:
        return branches
    key = query.define("key", key)
    entries = query.define("entries", _entries(key, listed, DEEPEST))
    # No entry has two bars in a row, so a cell that holds one cannot span two entries.
    wanted = query.define("wanted", f"'|' || REPLACE({key}, '|', '||') || '='")
    at = query.define("at", _position(entries, wanted))
    index = f"CAST(SUBSTR({entries}, {at} + LENGTH({wanted}), {INDEX_DIGITS}) AS INTEGER)"
    found = query.define("found", case((f"{at} > 0", index)))
    return [(f"{found} IS NOT NULL", found), *branches]


def _entries(key: str, levels: Mapping[str, int], depth: int) -> str:
    """The string `|spelling=index…` that would hold the key. Equality needs no collation."""
    spellings = list(levels)
    if len(spellings) > IN_A_STRING and depth:
        some = spellings[:: len(spellings) // IN_A_STRING]
        at = min(range(COMPARED_CHARACTERS), key=lambda at: _largest_group(some, at))
        groups: dict[str, dict[str, int]] = defaultdict(dict)
        for spelling, level in levels.items():
            groups[spelling[at : at + 1]][spelling] = level
        if len(groups) > 1:
            branches = ((text(c), _entries(key, own, depth - 1)) for c, own in groups.items())
            return case(*branches, subject=f"SUBSTR({key}, {at + 1}, 1)")
    return text("".join(f"|{name}={level:0{INDEX_DIGITS}}" for name, level in levels.items()))


def _largest_group(spellings: Sequence[str], at: int) -> int:
    return max(Counter(spelling[at : at + 1] for spelling in spellings).values())


def _position(whole: str, part: str) -> str:
    """SQLite has only INSTR, and PostgreSQL only STRPOS. `code_point` explains the comments."""
    return f"(1 /* /* */ * INSTR({whole}, {part}) */* STRPOS({whole}, {part}) * /* */ 1)"


def packed_lookup(query: Query, level: str, values: Floats) -> str:
    """The value at a level's index. The last is that of UNSEEN, and NULL or NaN gives NULL."""
    numerals = [repr(value) for value in [values[-1].item(), *values[:-1].tolist()]]
    width = max(map(len, numerals))
    starts = range(0, len(numerals), IN_A_STRING)
    strings = [
        text("".join(numeral.rjust(width) for numeral in numerals[start : start + IN_A_STRING]))
        for start in starts
    ]
    chosen = _bisected(level, [start - 1 for start in starts], strings)
    # The SQL for a remainder is %, which some drivers take for a parameter.
    place = f"{level} + 1 - {IN_A_STRING} * CAST(FLOOR(({level} + 1.5) / {IN_A_STRING}) AS INTEGER)"
    numeral = query.define("numeral", f"SUBSTR({chosen}, 1 + {width} * ({place}), {width})")
    if np.isnan(values).any():
        numeral = f"NULLIF(TRIM({numeral}), 'nan')"
    return f"CAST({numeral} AS {DOUBLE})"


def _bisected(level: str, firsts: Sequence[int], results: Sequence[str]) -> str:
    """The result of the last of the rising `firsts` that the level has reached."""
    if len(results) == 1:
        return results[0]
    step = math.ceil(len(results) / FAN_OUT)
    runs = [slice(start, start + step) for start in range(0, len(results), step)]
    inner = [_bisected(level, firsts[run], results[run]) for run in runs]
    return searched(level, firsts[step::step], inner)
