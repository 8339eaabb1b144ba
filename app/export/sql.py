"""A model as one SELECT that SQLite, PostgreSQL and DuckDB all run alike.

The query is a stack of subqueries, each computing named columns from the one inside it: the
inputs, their levels, the scores, the probabilities, the prediction.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from app.export.parts import (
    Weights,
    arrange_weights,
    as_number,
    cannot_express,
    label_type,
    spellings,
)
from app.export.sql_text import (
    DOUBLE,
    case,
    identifier,
    literal,
    lookup,
    number,
    total,
    weighted,
    when_any,
)
from models_core.data.table import Label
from models_core.errors import DataError, quote
from models_core.features.encoding import UNSEEN, LevelIndex
from models_core.inputs.numerals import MISSING_WORDS
from models_core.schema.predictor import (
    CategoryInput,
    KernelMap,
    NumberInput,
    Predictor,
    Term,
    encoded_columns,
)

MAX_COLUMNS = 1_600
"""PostgreSQL's limit, and the lowest of the three."""
MAX_NAME_BYTES = 63
"""PostgreSQL cuts longer names short."""
MAX_CONSTANTS = 50_000
"""Past this, SQLite and DuckDB spend minutes on planning the query."""
EXP_LIMIT = 500
"""PostgreSQL raises an error where EXP, or a product with its result, overflows or underflows."""
FENCE = "LIMIT 1000000000000000000 OFFSET 0"
"""Keeps a planner from pasting a subquery's expressions into every place that uses them."""


def to_sql(predictor: Predictor, table: str, keep: Sequence[str] = ()) -> str:
    """The query over `table`. It returns the `keep` columns, `prediction` and the probabilities."""
    _check_size(predictor)
    query = _Query(table, keep)
    _read_inputs(query, predictor)
    scores = _scores(query, predictor)
    if predictor.classes is None:
        return query.finish({"prediction": scores[0]})
    scores = query.select("score", scores)
    if not predictor.has_probabilities:
        return query.finish({"prediction": _prediction(predictor.classes, scores, cut=0)})
    probabilities = _probabilities(query, predictor, scores)
    prediction = _prediction(predictor.classes, probabilities, predictor.threshold)
    names = _probability_names(predictor.classes)
    return query.finish({"prediction": prediction, **dict(zip(names, probabilities, strict=True))})


class _Query:
    """Builds the query from the inside out. Only the two ends use the user's column names."""

    def __init__(self, table: str, keep: Sequence[str]) -> None:
        self._source = ".".join(map(identifier, table.split("."))) + " AS source"
        self._kept = {name: _source_column(name) for name in keep}

    def select(self, stem: str, expressions: Sequence[str]) -> list[str]:
        """Adds a subquery, and returns the names of its columns."""
        names = [f"{stem}{n}" for n in range(1, len(expressions) + 1)]
        kept = {name: f"kept{n}" for n, name in enumerate(self._kept, 1)}
        columns = zip([*kept.values(), *names], [*self._kept.values(), *expressions], strict=True)
        self._source = f"(\n{self._statement(dict(columns))}\n{FENCE}\n) AS {stem}_step"
        self._kept = kept
        return names

    def finish(self, results: dict[str, str]) -> str:
        taken = {name.lower() for name in results}
        for name in self._kept:
            if name.lower() in taken:
                detail = f"`keep` names {quote(name)}, which is also a column of the result."
                raise DataError("invalid_keep", detail)
        columns = self._kept | results
        return self._statement({identifier(name): sql for name, sql in columns.items()}) + "\n"

    def _statement(self, columns: dict[str, str]) -> str:
        if len(columns) > MAX_COLUMNS:
            raise cannot_express("SQL", f"more than {MAX_COLUMNS:,} columns or kernel components")
        listed = ",\n".join(f"  {sql} AS {name}" for name, sql in columns.items())
        return f"SELECT\n{listed or '  1 AS one'}\nFROM {self._source}"


def _check_size(predictor: Predictor) -> None:
    constants = np.count_nonzero(predictor.coefficients)
    if predictor.kernel:
        constants += len(predictor.kernel.landmarks) * len(predictor.terms)
    if constants > MAX_CONSTANTS:
        raise cannot_express("SQL", f"a model of more than {MAX_CONSTANTS:,} coefficients")


def _source_column(name: str) -> str:
    # Unqualified, SQLite would read the name of an absent column as a string.
    return f"source.{identifier(name)}"


def _read_inputs(query: _Query, predictor: Predictor) -> None:
    """Leaves x1, x2 and so on: a number's value, or a category's level index."""
    inputs = predictor.inputs
    cells = [_number(c) if isinstance(c, NumberInput) else _trimmed(c.name) for c in inputs]
    if any(isinstance(column, CategoryInput) for column in inputs):
        cells = [
            _level(column, cell) if isinstance(column, CategoryInput) else cell
            for column, cell in zip(inputs, query.select("cell", cells), strict=True)
        ]
    query.select("x", cells)


def _trimmed(name: str) -> str:
    return f"TRIM(COALESCE(CAST({_source_column(name)} AS TEXT), ''), ' \t')"


def _number(column: NumberInput) -> str:
    # Other text gives NULL: SQLite's CAST would quietly make 0 of "about 5" and 1 of "1,200".
    cell = f"LOWER({_trimmed(column.name)})"
    return case(
        *when_any(cell, sorted(MISSING_WORDS), number(column.mean)),
        (
            f"LTRIM({cell}, '0123456789+-.e') = ''",
            f"CAST({_source_column(column.name)} AS {DOUBLE})",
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
    find = LevelIndex(column).find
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


def _scores(query: _Query, predictor: Predictor) -> list[str]:
    if predictor.kernel:
        similarities = _similarities(query, predictor.kernel, _products(predictor, predictor.terms))
        sums = [weighted(row, similarities) for row in predictor.coefficients]
    else:
        weights = arrange_weights(predictor)
        products = _products(predictor, weights.products)
        sums = [
            [*_main_effects(weights, at), *weighted(row, products)]
            for at, row in enumerate(weights.by_product.T)
        ]
    return [
        total([f"CAST({number(intercept)} AS {DOUBLE})", *parts])
        for intercept, parts in zip(predictor.intercepts, sums, strict=True)
    ]


def _main_effects(weights: Weights, score: int) -> list[str]:
    parts = []
    for n, table in enumerate(weights.by_input, 1):
        values = table[:, score]
        if len(values) == 1:
            parts += weighted(values, [f"x{n}"])
        elif values.any():
            by_level = {level: value for level, value in enumerate(values[:UNSEEN]) if value}
            parts.append(lookup(f"x{n}", by_level | {UNSEEN: values[UNSEEN]}))
    return parts


def _products(predictor: Predictor, terms: Iterable[Term]) -> list[str]:
    factors = []
    for at, level in encoded_columns(predictor.inputs):
        column, name = predictor.inputs[at], f"x{at + 1}"
        if isinstance(column, CategoryInput):
            name = lookup(name, {level: 1, UNSEEN: column.shares[level]})
        factors.append(name)
    return ["(" + " * ".join(factors[index] for index in term) + ")" for term in terms]


def _similarities(query: _Query, kernel: KernelMap, terms: list[str]) -> list[str]:
    scaled = [
        f"(CAST({term} AS {DOUBLE}) - {number(center)}) / {number(scale)}"
        for term, center, scale in zip(terms, kernel.center, kernel.scale, strict=True)
    ]
    point = query.select("u", scaled)
    gamma = number(kernel.gamma)
    if kernel.type == "polynomial":
        dots = [total(weighted(landmark, point)) for landmark in kernel.landmarks]
        return query.select("k", [f"POWER({gamma} * ({dot}) + 1, {kernel.degree})" for dot in dots])
    distances = [
        total([f"POWER({u} - {number(v)}, 2)" for u, v in zip(point, landmark, strict=True)])
        for landmark in kernel.landmarks
    ]
    exponents = query.select("d", [f"-{gamma} * ({distance})" for distance in distances])
    return query.select("k", [_decay(exponent) for exponent in exponents])


def _decay(exponent: str) -> str:
    """EXP of a value that is not above zero."""
    return case((f"{exponent} < -{EXP_LIMIT}", "0"), otherwise=f"EXP({exponent})")


def _probabilities(query: _Query, predictor: Predictor, scores: list[str]) -> list[str]:
    if calibration := predictor.calibration:
        lines = zip(scores, calibration.slopes, calibration.offsets, strict=True)
        scores = query.select("z", [f"{z} * {number(a)} + {number(b)}" for z, a, b in lines])
    if len(scores) == 1:
        return query.select("p", [_sigmoid(f"(-{scores[0]})"), _sigmoid(scores[0])])
    if predictor.link == "logistic":
        scores = query.select("log", [_log_sigmoid(score) for score in scores])
    *scores, top = query.select("s", [*scores, _at_largest(scores, scores)])
    odds = query.select("odds", [_decay(f"{score} - {top}") for score in scores])
    *odds, whole = query.select("o", [*odds, total(odds)])
    return query.select("p", [f"{part} / {whole}" for part in odds])


def _sigmoid(z: str) -> str:
    return _within_exp_limit(z, below="0", between=f"1 / (1 + EXP(-{z}))", above="1")


def _log_sigmoid(z: str) -> str:
    return _within_exp_limit(z, below=z, between=f"-LN(1 + EXP(-{z}))", above="0")


def _within_exp_limit(z: str, *, below: str, between: str, above: str) -> str:
    return case((f"{z} < -{EXP_LIMIT}", below), (f"{z} > {EXP_LIMIT}", above), otherwise=between)


def _at_largest(values: Sequence[str], results: Sequence[str]) -> str:
    """The result beside the first largest value. SQLite has no GREATEST, PostgreSQL no such MAX."""
    # The last value is compared too, so that a NULL gives a NULL.
    rivals = [values[at + 1 :] or values[:1] for at in range(len(values))]
    tests = [
        " AND ".join(f"{value} >= {other}" for other in others)
        for value, others in zip(values, rivals, strict=True)
    ]
    return case(*zip(tests, results, strict=True))


def _prediction(classes: list[Label], values: list[str], cut: float | None) -> str:
    kind = label_type(classes, "SQL")
    labels = [literal(kind(label)) for label in classes]
    if cut is None or len(classes) > 2:
        return _at_largest(values, labels)
    return case(
        (f"{values[-1]} >= {number(cut)}", labels[1]), (f"{values[-1]} < {number(cut)}", labels[0])
    )


def _probability_names(classes: list[Label]) -> list[str]:
    """By label, or by position where a database could not tell two of those names apart."""
    names = [f"probability_{str(c).lower() if isinstance(c, bool) else c}" for c in classes]
    if len({name.lower().encode()[:MAX_NAME_BYTES] for name in names}) < len(names):
        return [f"probability_{n}" for n in range(1, len(names) + 1)]
    return names
