"""Builds a SELECT in steps, from SQL that means the same in SQLite, PostgreSQL and DuckDB."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from app.export.spellings import cannot_express
from models_core.arrays import Floats
from models_core.errors import DataError, quote
from models_core.table import Label

MAX_COLUMNS = 1_600
"""PostgreSQL's limit, and the lowest of the three."""
_QUOTED_OR_NAME = re.compile(r"""'[^']*'|"[^"]*"|\b([a-z]+[0-9]+)\b""")
DOUBLE = "DOUBLE PRECISION"
GROUP_SIZE = 50
"""Of a long sum. SQLite and DuckDB refuse an expression more than 1,000 levels deep."""
SHORT_LIST, LONG_LIST = 4, 50
LINE_WIDTH = 100
NEW_LINE = "\n    "

MOST_BRANCHES = 1_000
"""Up to so many levels are written out, which is easier to read."""
IN_A_STRING = 100
FAN_OUT = 16
DEEPEST = 5
"""SQLite's parser has a small stack."""
COMPARED_CHARACTERS = 40
INDEX_DIGITS = 7


@dataclass
class _QueryColumn:
    expression: str
    step: int
    """The subquery that computes it, counted from the innermost."""
    last_step: int
    """The outermost subquery that must still pass it on."""


class Query:
    """Only the innermost subquery and the result use the user's column names."""

    def __init__(self, table: str, keep: Sequence[str]) -> None:
        self._source = ".".join(map(identifier, table.split("."))) + " AS source"
        self._columns: dict[str, _QueryColumn] = {}
        self._counts: Counter[str] = Counter()
        self._last_source = ""
        self._kept = {name: self.define("kept", self.source(name)) for name in keep}

    def source(self, name: str) -> str:
        """The table's own column of this name."""
        # Unqualified, SQLite would read the name of an absent column as a string.
        self._last_source = f"source.{identifier(name)}"
        return self._last_source

    def define(self, stem: str, expression: str) -> str:
        """Names an expression of either the table's columns or names that were defined before."""
        self._counts[stem] += 1
        name = f"{stem}{self._counts[stem]}"
        used = self._used_by(expression)
        step = 1 + max((column.step for column in used), default=0)
        self._pass_on(used, step - 1)
        self._columns[name] = _QueryColumn(expression, step, step)
        return name

    def define_each(self, stem: str, expressions: Sequence[str]) -> list[str]:
        return [self.define(stem, expression) for expression in expressions]

    def finish(self, results: dict[str, str]) -> str:
        taken = {name.lower() for name in results}
        for name in self._kept:
            if name.lower() in taken:
                detail = f"`keep` names {quote(name)}, which is also a column of the result."
                raise DataError("invalid_keep", detail)
        # A filter on a result must stay outside the steps, where it would be pasted in whole,
        # and no planner moves one past RANDOM().
        results = self._kept | {
            name: f"CASE WHEN RANDOM() IS NOT NULL THEN {sql} END" for name, sql in results.items()
        }
        steps = max((column.step for column in self._columns.values()), default=0)
        for expression in results.values():
            self._pass_on(self._used_by(expression), steps)
        source, named = self._source + _without_jit(self._last_source), []
        for step in range(1, steps + 1):
            columns = {
                name: column.expression if column.step == step else name
                for name, column in self._columns.items()
                if column.step <= step <= column.last_step
            }
            named.append(f"linserve_step_{step} AS (\n{_fenced(columns, source)}\n)")
            source = f"linserve_step_{step}"
        if named:
            # The steps are named, as SQLite's parser overflows on about ten nested subqueries.
            source = f"(\nWITH {', '.join(named)}\nSELECT * FROM {source}\n) AS steps"
        return _select({identifier(name): sql for name, sql in results.items()}, source) + "\n"

    def _used_by(self, expression: str) -> list[_QueryColumn]:
        names = set(_QUOTED_OR_NAME.findall(expression))
        return [self._columns[name] for name in names if name in self._columns]

    def _pass_on(self, columns: list[_QueryColumn], step: int) -> None:
        for column in columns:
            column.last_step = max(column.last_step, step)


def _fenced(columns: dict[str, str], source: str) -> str:
    """A step that planners keep apart, though they pass a filter on a kept column into it.

    Merged, each expression would be pasted into every place that uses it. The idle WITH stops
    PostgreSQL from merging, and the empty UNION stops SQLite. LIMIT would also stop the filter.
    """
    nothing = f"SELECT {', '.join(['NULL'] * len(columns))} WHERE 1 = 0"
    return f"WITH linserve_fence AS (SELECT 1)\n{_select(columns, source)}\nUNION ALL {nothing}"


def _without_jit(column: str) -> str:
    """A filter that all rows pass, but that PostgreSQL expects only 1 in 200 to.

    Its JIT compiler takes seconds over these expressions, and so waits for a table that repays it.
    """
    return f"\nWHERE CASE WHEN {column} IS NULL THEN 1 ELSE 1 END = 1" if column else ""


def _select(columns: dict[str, str], source: str) -> str:
    if len(columns) > MAX_COLUMNS:
        raise cannot_express("SQL", f"more than {MAX_COLUMNS:,} columns or kernel components")
    listed = [name if sql == name else f"{sql} AS {name}" for name, sql in columns.items()]
    return "SELECT\n  " + ",\n  ".join(listed) + f"\nFROM {source}"


def identifier(name: str) -> str:
    if not name:
        raise cannot_express("SQL", "an empty name")
    return _quoted(name, '"')


def text(value: str) -> str:
    r"""A string that is the same to every driver and under every setting.

    psycopg may take % for a parameter, SQLAlchemy :name, and PostgreSQL \ for an escape. Each is
    written twice, and the database drops the second if it gets that far.
    """
    marks = [mark for mark in "%\\" if mark in value]
    marks += [":"] if re.search(r"(?<!\w):", value) else []
    sql = _quoted(value.translate({ord(mark): mark * 2 for mark in marks}), "'")
    for mark in marks:
        sql = f"REPLACE({sql}, '{mark * 2}', SUBSTR('{mark * 2}', 1, 1))"
    return sql


def like(value: str, *patterns: str) -> str:
    """Whether the value fits any pattern. A doubled % means the same, and gets past psycopg."""
    tests = (f"{value} LIKE '{pattern.replace('%', '%%')}'" for pattern in patterns)
    return f"({' OR '.join(tests)})"


def code_point(value: str) -> str:
    """Of the first character. SQLite has only UNICODE for this, and PostgreSQL only ASCII.

    Comments nest in PostgreSQL and DuckDB but not in SQLite, so each sees one of the two calls.
    `value` must hold no mark of a comment, even in a string.
    """
    return f"(1 /* /* */ * UNICODE({value}) */* ASCII({value}) * /* */ 1)"


def _quoted(value: str, mark: str) -> str:
    if "\0" in value:
        raise cannot_express("SQL", f"the NUL character in {quote(value)}")
    return mark + value.replace(mark, mark * 2) + mark


def number(value: float) -> str:
    """With an exponent, since DuckDB takes a plain 0.1 for a decimal of fixed precision."""
    if value != value:
        return f"CAST(NULL AS {DOUBLE})"
    digits = repr(float(value))
    digits = digits if "e" in digits else digits + "e0"
    # In brackets, a minus sign can never follow another and start a comment.
    return f"({digits})" if digits.startswith("-") else digits


def literal(label: Label) -> str:
    if isinstance(label, str):
        return text(label)
    if isinstance(label, float):
        return f"CAST({number(label)} AS {DOUBLE})"
    return str(label).upper()


def case(*branches: tuple[str, str], otherwise: str | None = None, subject: str = "") -> str:
    whens = (f"WHEN {test} THEN {result}" for test, result in branches)
    ending = ["END"] if otherwise is None else [f"ELSE {otherwise} END"]
    return _joined(chain([f"CASE {subject}".strip()], whens, ending), "")


def searched(value: str, cuts: Sequence[float], results: Sequence[str]) -> str:
    """The result at the count of rising cuts that the value has reached."""
    branches = [(f"{value} < {number(cut)}", r) for cut, r in zip(cuts, results, strict=False)]
    return case(*branches, otherwise=results[-1]) if branches else results[-1]


def when_any(key: str, values: Sequence[str], result: str) -> list[tuple[str, str]]:
    """Branches of a CASE that give `result` for any of these texts."""
    # DuckDB makes a join of each longer list: right for a very long one, but slow by the hundred.
    size = SHORT_LIST if len(values) <= LONG_LIST else len(values)
    lists = (values[start : start + size] for start in range(0, len(values), size))
    return [(f"{key} IN ({', '.join(map(text, some))})", result) for some in lists]


def lookup(level: str, values: Mapping[int, float]) -> str:
    """The value listed for a level's index, or else zero. A NULL index gives NULL."""
    branches = [(str(index), number(value)) for index, value in values.items()]
    return case(*branches, otherwise=f"{number(0)} * {level}", subject=level)


def at_largest(values: Sequence[str], results: Sequence[str]) -> str:
    """The result beside the first largest value. SQLite has no GREATEST, PostgreSQL no such MAX."""
    # The last value is compared too, so that a NULL gives a NULL.
    rivals = [values[at + 1 :] or values[:1] for at in range(len(values))]
    tests = [
        " AND ".join(f"{value} >= {other}" for other in others)
        for value, others in zip(values, rivals, strict=True)
    ]
    return case(*zip(tests, results, strict=True))


def weighted(weights: Iterable[float], values: Sequence[str]) -> list[str]:
    pairs = zip(weights, values, strict=True)
    return [f"{number(weight)} * {value}" for weight, value in pairs if weight]


def total(parts: Sequence[str]) -> str:
    if len(parts) > GROUP_SIZE:
        starts = range(0, len(parts), GROUP_SIZE)
        return total([f"({total(parts[start : start + GROUP_SIZE])})" for start in starts])
    return _joined(parts or [number(0)], "+ ")


def _joined(parts: Iterable[str], operator: str) -> str:
    listed = list(parts)
    fits = sum(map(len, listed)) < LINE_WIDTH
    return ((" " if fits else NEW_LINE) + operator).join(listed)


# Look-ups among very many levels
#
# A CASE with a branch for each would be searched one by one, and SQLite's planning grows with the
# square of its constants. A join could change the rows' order. So a short CASE picks one of many
# strings, and the answer is cut out of that.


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
