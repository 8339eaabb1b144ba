"""Warnings about columns that give the target away, repeat one another or have a poor baseline."""

import json
from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
from scipy.sparse.csgraph import connected_components

from models_core.arrays import Floats
from models_core.errors import Notice, listing, quote
from models_core.features.builder import DesignBuilder
from models_core.fitting.result import Fit, Level
from models_core.inputs.base import Input
from models_core.pipeline.reporting.diagnostics import Sample
from models_core.schema.predictor import Predictor
from models_core.schema.spec import Spec

MIN_ROWS = 30
LEAK_MISMATCH = 0.05
LEAK_VARIANCE = 0.001
LEAST_CHANCE_CHANGES = 12
"""With fewer, one rare class could sit at the end of some column by luck."""
COLLINEAR_INFLATION = 500
"""The variance inflation of a column of which others explain 99.8%."""
ROWS_PER_COLUMN = 4
TINY_BASELINE_ROWS = 10
TINY_BASELINE_RATIO = 10
"""A baseline is tiny only beside a level that is this many times larger."""


def leak_advice(spec: Spec, sample: Sample) -> Iterator[Notice]:
    """A column gives the target away if rows that are neighbours in it agree on the target.

    That holds for a copy, a recoding, a curved function, and a blank that marks one class.
    """
    target = sample.target
    if len(target) < MIN_ROWS:
        return
    values, ranks, counts = np.unique(target, return_inverse=True, return_counts=True)
    features = [at for at, column in enumerate(sample.inputs) if column.is_feature]
    order = np.argsort(sample.columns[features], axis=1, kind="stable")
    by_chance = len(target) - (counts**2).sum() / len(target)
    if by_chance < LEAST_CHANCE_CHANGES + (len(values) if spec.is_classifier else 0):
        return
    if spec.is_classifier or len(values) * 10 <= len(target):
        changes = np.count_nonzero(np.diff(ranks[order]), axis=1) - (len(values) - 1)
        leaks = changes <= LEAK_MISMATCH * by_chance
    else:
        # Each step up to the next value is unavoidable, and costs 1.
        roughness = (np.diff(ranks[order]) ** 2).sum(axis=1) - (len(values) - 1)
        leaks = roughness <= LEAK_VARIANCE * 2 * len(target) * ranks.var()
    # Where every feature predicts so well, the problem is easy and there is none to leave out.
    if leaks.any() and not leaks.all():
        columns = [sample.inputs[features[at]].name for at in np.flatnonzero(leaks)]
        message = (
            f"The target {quote(spec.target)} can be read almost exactly from {listing(columns)} "
            "alone. If that is known only after the outcome, it is a leak: list it in "
            "`exclude`."
        )
        yield Notice(code="target_leak", message=message, columns=columns)


def fit_advice(fit: Fit, predictor: Predictor, builder: DesignBuilder) -> Iterator[Notice]:
    """Puts names to what the algorithm found. The fit must be on the terms themselves."""
    names = predictor.coefficient_names()

    def terms(indices: Iterable[int]) -> list[str]:
        return [names[at] for at in sorted(builder.order[list(indices)])]

    def inputs(indices: Iterable[int]) -> list[Input]:
        encoded = [factor for at in indices for factor in builder.terms[builder.order[at]]]
        return [predictor.inputs[at] for at in np.unique(builder.encoder.owners[encoded])]

    def columns(indices: Iterable[int]) -> list[str]:
        return [column.name for column in inputs(indices)]

    def level_name(level: Level) -> str:
        if not level.is_baseline:
            return terms(level.terms)[0]
        column = inputs(level.terms)[0]
        return f"{column.name}={column.baseline()}"

    for notice in fit.notices:
        if notice.code == "separation" and fit.separation:
            levels = [level_name(level) for level in fit.separation.levels]
            yield fit.separation.notice(levels, columns(fit.separation.terms))
        else:
            yield notice
    if constant := [at for at, sources in fit.dropped.items() if not sources]:
        message = (
            f"Dropped {listing(terms(constant))}, with coefficient 0: such a term never varies in "
            "these rows, as when two levels never occur together. Add rows in which it does."
        )
        yield Notice(code="constant_term", message=message, columns=columns(constant))
    if repeats := [at for at, sources in fit.dropped.items() if sources]:
        sources = {source for at in repeats for source in fit.dropped[at]}
        remedy = "List the redundant columns in `exclude`."
        if all(len(builder.terms[builder.order[at]]) > 1 for at in repeats):
            remedy = "The columns themselves all stay; only these products of them add nothing."
        message = (
            f"Dropped {listing(terms(repeats))}, with coefficient 0, as collinear with "
            f"{listing(terms(sources))}. Predictions are unaffected, but the terms kept carry the "
            f"whole group's effect. {remedy}"
        )
        named = dict.fromkeys(columns(repeats) + columns(sources))
        yield Notice(code="collinear_columns", message=message, columns=[*named])


def baseline_advice(spec: Spec, predictor: Predictor, rows: int) -> Iterator[Notice]:
    """Every level's standard error includes the baseline's, so a tiny one spoils them all."""
    faults, references = {}, {}
    for column in predictor.inputs:
        baseline, shares = column.baseline(), column.level_shares()
        options = spec.columns.get(column.name)
        # With two levels, the other baseline gives the same comparison.
        if baseline is None or len(shares) < 3 or (options and options.reference is not None):
            continue
        share, commonest = shares[baseline], column.example()
        is_tiny = round(share * rows) < TINY_BASELINE_ROWS
        is_tiny &= TINY_BASELINE_RATIO * share <= shares[str(commonest)]
        if commonest != baseline and (is_tiny or not baseline):
            level = quote(baseline) if baseline else "the blank"
            size = f"{share:.2%} of the weight"
            if spec.weight is None:
                size = "1 row" if round(share * rows) == 1 else f"{round(share * rows):,} rows"
            faults[column.name] = f"The baseline of {quote(column.name)} is {level}, with {size}"
            references[column.name] = {"reference": commonest}
    if faults:
        first, *others = faults
        example = json.dumps({first: references[first]}, ensure_ascii=False)
        also = f" The same goes for {listing(others)}." if others else ""
        message = (
            f"{faults[first]}. The other levels' coefficients and p-values compare them with it, "
            f"and so may say little; predictions are unaffected.{also} Name a common level as "
            f"`reference`, such as `columns`: {example}."
        )
        yield Notice(code="weak_baseline", message=message, columns=[*faults])


def collinearity_advice(sample: Sample, names: set[str]) -> Iterator[Notice]:
    """Finds groups of these numeric columns that all but repeat one another."""
    chosen = [
        at
        for at, column in enumerate(sample.inputs)
        if column.is_feature and column.holds_numbers and column.name in names
    ]
    typical = np.array([sample.inputs[at].typical_value() for at in chosen])[:, None]
    values = np.where(np.isnan(sample.columns[chosen]), typical, sample.columns[chosen])
    medians = np.sort(values)[:, [len(sample.target) // 2]]
    # Two columns that are nearly always one value may agree in a sample by luck.
    varies = ((values != medians).sum(axis=1) >= LEAST_CHANCE_CHANGES) & (values.std(axis=1) > 0)
    chosen, values = list(compress(chosen, varies)), values[varies]
    if len(chosen) < 2 or len(sample.target) < MIN_ROWS + ROWS_PER_COLUMN * len(chosen):
        return
    for group in _collinear_groups(np.corrcoef(values)):
        columns = [sample.inputs[chosen[at]].name for at in group]
        message = (
            f"Columns {listing(columns)} are collinear, or nearly: one follows from the rest, so "
            "their separate coefficients mean little. List one of them in `exclude`."
        )
        yield Notice(code="collinear_columns", message=message, columns=columns)


def _collinear_groups(correlations: Floats) -> list[list[int]]:
    """Columns of high variance inflation, grouped by their partial correlations."""
    # The ridge keeps an exact dependence invertible.
    inverse = np.linalg.inv(correlations + 1e-9 * np.eye(len(correlations)))
    inflation = inverse.diagonal()
    suspects = np.flatnonzero(inflation > COLLINEAR_INFLATION / 10)
    if not len(suspects):
        return []
    partial = (inverse / np.sqrt(np.outer(inflation, inflation)))[np.ix_(suspects, suspects)]
    count, labels = connected_components(np.abs(partial) > 0.5)
    groups = [suspects[labels == label] for label in range(count)]
    return [g.tolist() for g in groups if len(g) > 1 and inflation[g].max() > COLLINEAR_INFLATION]
