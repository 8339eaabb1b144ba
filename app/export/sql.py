"""A model as one SELECT that SQLite, PostgreSQL and DuckDB all run alike."""

from collections.abc import Sequence

import numpy as np

from app.export.parts import cannot_express, label_type
from app.export.sql_query import Query
from app.export.sql_text import DOUBLE, at_largest, case, literal, number, total, weighted
from app.export.sql_writer import SqlWriter, decay
from models_core.predictor import KernelMap, Predictor
from models_core.scoring.scorer import Scorer
from models_core.table import Label

MAX_NAME_BYTES = 63
"""PostgreSQL cuts longer names short."""
MAX_CONSTANTS = 50_000
"""Past this, SQLite and DuckDB spend minutes on planning the query."""


def to_sql(predictor: Predictor, table: str, keep: Sequence[str] = ()) -> str:
    """The query over `table`. It returns the `keep` columns, `prediction` and the probabilities."""
    _check_size(predictor)
    scorer, query = Scorer(predictor), Query(table, keep)
    writer = SqlWriter(query)
    scores = query.define_each("score", _scores(writer, scorer))
    if calibration := predictor.calibration:
        lines = zip(scores, calibration.slopes, calibration.offsets, strict=True)
        scores = query.define_each("z", [f"{z} * {number(a)} + {number(b)}" for z, a, b in lines])
    answers = scorer.link.export(writer, scores, len(scores))
    if predictor.task == "regression":
        return query.finish({"prediction": answers[0]})
    classes = predictor.classes or []
    if not predictor.has_probabilities:
        return query.finish({"prediction": _prediction(classes, answers, cut=0)})
    probabilities = dict(zip(_probability_names(classes), answers, strict=True))
    prediction = _prediction(classes, answers, predictor.threshold)
    return query.finish({"prediction": prediction, **probabilities})


def _check_size(predictor: Predictor) -> None:
    constants = np.count_nonzero(predictor.coefficients)
    constants += sum(np.size(pair.values) for pair in predictor.pairs)
    if predictor.kernel:
        constants += len(predictor.kernel.landmarks) * len(predictor.terms)
    if constants > MAX_CONSTANTS:
        raise cannot_express("SQL", f"a model of more than {MAX_CONSTANTS:,} coefficients")


def _scores(writer: SqlWriter, scorer: Scorer) -> list[str]:
    values = [column.export_value(writer) for column in scorer.predictor.inputs]
    effects = scorer.export_effects(writer, values)
    if len(scorer.weights.joint):
        factors = scorer.joint_values.export_factors(writer, values)
        terms = [f"({' * '.join(factors[at] for at in t)})" for t in scorer.joint_values.terms]
        if scorer.predictor.kernel:
            terms = _similarities(writer.query, scorer.predictor.kernel, terms)
        effects.append([total(weighted(row, terms)) for row in scorer.weights.joint.T])
    return [
        total([f"CAST({number(intercept)} AS {DOUBLE})", *(e[at] for e in effects if e[at])])
        for at, intercept in enumerate(scorer.predictor.intercepts)
    ]


def _similarities(query: Query, kernel: KernelMap, terms: list[str]) -> list[str]:
    scaled = [
        f"(CAST({term} AS {DOUBLE}) - {number(center)}) / {number(scale)}"
        for term, center, scale in zip(terms, kernel.center, kernel.scale, strict=True)
    ]
    point = query.define_each("u", scaled)
    gamma = number(kernel.gamma)
    if kernel.type == "polynomial":
        dots = [total(weighted(landmark, point)) for landmark in kernel.landmarks]
        return query.define_each(
            "k", [f"POWER({gamma} * ({dot}) + 1, {kernel.degree})" for dot in dots]
        )
    distances = [
        total([f"POWER({u} - {number(v)}, 2)" for u, v in zip(point, landmark, strict=True)])
        for landmark in kernel.landmarks
    ]
    exponents = query.define_each("d", [f"-{gamma} * ({distance})" for distance in distances])
    return query.define_each("k", [decay(exponent) for exponent in exponents])


def _prediction(classes: list[Label], values: list[str], cut: float | None) -> str:
    kind = label_type(classes, "SQL")
    labels = [literal(kind(label)) for label in classes]
    if cut is None or len(classes) > 2:
        return at_largest(values, labels)
    return case(
        (f"{values[-1]} >= {number(cut)}", labels[1]), (f"{values[-1]} < {number(cut)}", labels[0])
    )


def _probability_names(classes: list[Label]) -> list[str]:
    """By label, or by position where a database could not tell two of those names apart."""
    names = [f"probability_{str(c).lower() if isinstance(c, bool) else c}" for c in classes]
    if len({name.lower().encode()[:MAX_NAME_BYTES] for name in names}) < len(names):
        return [f"probability_{n}" for n in range(1, len(names) + 1)]
    return names
