"""A fitted model as polynomials in its input columns, and those as the body of an import.

Scaling, imputing, encoding and multiplying all keep a feature a polynomial in *factors*: a column's
number, the indicator of one of its levels, or that of its being blank. So is each score.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from linserve.replies import ClientError
from linserve.tables import plain

NUMBER, BLANK, LEVEL = range(3)
OTHER_LEVELS = "(other)"
"""The baseline, where every level has a coefficient and an unseen one has none."""


class Factor(NamedTuple):
    column: int
    kind: int
    level: str = ""


Term = tuple[Factor, ...]
Polynomial = dict[Term, float]
"""The coefficient of each product of factors. The empty product is the constant."""


def cannot_import(what: str, remedy: str = "") -> ClientError:
    remedy = remedy or "Fit the model without it, or apply it to the rows beforehand."
    return ClientError("not_importable", f"linserve cannot express {what}. {remedy}")


def class_names(fitted: object, library: str) -> list[str]:
    """The library's classes that the object is an instance of, the most specific first."""
    return [own.__name__ for own in type(fitted).__mro__ if own.__module__.split(".")[0] == library]


def level_name(level: object) -> str:
    """As the server spells a level. Every kind of blank is ""."""
    cell = plain(level)
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()


def combined(parts: Iterable[tuple[float, Polynomial]]) -> Polynomial:
    """Σ weight × polynomial. A term whose weight is 0 is kept, so that its column is."""
    total: Polynomial = defaultdict(float)
    for weight, polynomial in parts:
        for term, coefficient in polynomial.items():
            total[term] += float(weight) * coefficient
    return dict(total)


def product(*polynomials: Polynomial) -> Polynomial:
    """An indicator is its own square, and two different ones of a column multiply to 0."""
    result: Polynomial = {(): 1.0}
    for polynomial in polynomials:
        earlier, result = result, defaultdict(float)
        for left, a in earlier.items():
            for right, b in polynomial.items():
                marks = {factor for factor in left + right if factor.kind != NUMBER}
                if len({factor.column for factor in marks}) == len(marks):
                    numbers = [factor for factor in left + right if factor.kind == NUMBER]
                    result[tuple(sorted([*numbers, *marks]))] += a * b
    return dict(result)


@dataclass
class Column:
    """An input column, and what the steps that read it have shown."""

    at: int
    name: str
    levels: dict[str, Any] = field(default_factory=dict)
    """For a category: each level as the object holds it, by the server's spelling."""
    is_category: bool = False
    takes_unseen: bool = True
    takes_blank: bool = True
    knows_blank: bool = False
    """Whether a step has a rule for a blank, and does not just take it for an unseen level."""
    blank_cell: Any = math.nan
    """What the object takes for a blank."""
    fill: float | None = None
    """What its NUMBER factor is for a blank."""
    centre: float = 0.0
    spread: float | None = None
    """With `centre`, where its numbers lay, if a scaler tells."""

    @property
    def is_blank(self) -> Polynomial:
        return {(Factor(self.at, BLANK),): 1.0}

    def number(self, fill: float | None = None) -> Polynomial:
        """Its number, with `fill` for a blank. With none, the object refuses a blank."""
        number: Polynomial = {(Factor(self.at, NUMBER),): 1.0}
        if fill is None:
            self.takes_blank = False
        elif self.fill is None:
            self.fill = fill
        elif fill != self.fill:
            return combined([(1, number), (fill - self.fill, self.is_blank)])
        return number

    def indicator(self, level: Any) -> Polynomial:
        """1 where the cell is this level, which may be a blank."""
        self.is_category, name = True, level_name(level)
        known = self.levels.setdefault(name, level)
        if repr(known) != repr(level) and not (name and known == level):
            raise cannot_import(
                f"the levels {known!r} and {level!r} of {self.name!r}, which it reads as one",
                "Merge them, and fit the model again.",
            )
        if name:
            return {(Factor(self.at, LEVEL, name),): 1.0}
        self.knows_blank, self.blank_cell = True, level
        return self.is_blank


@dataclass
class Conversion:
    """What a converter makes of an object."""

    columns: list[Column]
    scores: list[Polynomial]
    fields: dict[str, Any]
    """Those of the import that the scores do not give, such as `algorithm`."""
    answer: Callable[[Any], Any]
    """The object's own answers to a table: probabilities if it has any, or else scores or means."""
    has_names: bool
    """Whether that table is a frame, and not an array."""

    def body(self) -> dict[str, Any]:
        """The body of `POST /models/import`."""
        scores, body = self.scores, defaultdict[str, dict[str, Any]](dict)
        used = {factor.column for factor in _factors(scores)}
        declared: list[Term] = []
        for column in self.columns:
            if column.at not in used:
                continue
            if not column.takes_blank:
                scores = _substituted(scores, Factor(column.at, BLANK), {})
            if column.is_category:
                scores = _as_category(column, scores, body, declared)
            else:
                _as_number(column, body, declared)
        # Every level has a term, if only of 0, as that is how the server learns of it.
        terms = {*declared, *chain.from_iterable(scores)} - {()}
        names = self._term_names(sorted(terms, key=lambda term: (len(term), term)), body["terms"])
        parameters = [
            {
                "intercept": score.get((), 0.0),
                "coefficients": {name: score.get(term, 0.0) for term, name in names.items()},
            }
            for score in scores
        ]
        target = self.fields.get("target")
        features = [own for own in self.columns if own.at in used or own.name != target]
        words = [own for own in features if any(isinstance(v, str) for v in own.levels.values())]
        return {
            **self.fields,
            **body,
            "parameters": parameters,
            "features": [column.name.strip() for column in features],
            "match_case": [column.name.strip() for column in words if column.at in used],
        }

    def _term_names(self, terms: Sequence[Term], stated: dict[str, Any]) -> dict[Term, str]:
        """Adds each term's factors to `stated`, so that no sign in a name can be misread."""
        names = {}
        for term in terms:
            spelled = [(self.columns[f.column].name.strip(), f.kind, f.level) for f in term]
            name = "*".join(
                f"{column}={level}" if kind != NUMBER else column + f"^{power}" * (power > 1)
                for (column, kind, level), power in Counter(spelled).items()
            )
            while name in stated:
                name += "'"
            stated[name] = [own if kind == NUMBER else [own, level] for own, kind, level in spelled]
            names[term] = name
        return names


def _factors(scores: Sequence[Polynomial]) -> set[Factor]:
    return {factor for score in scores for term in score for factor in term}


def _substituted(scores: list[Polynomial], factor: Factor, value: Polynomial) -> list[Polynomial]:
    def parts(score: Polynomial) -> Iterable[tuple[float, Polynomial]]:
        yield 1, {term: weight for term, weight in score.items() if factor not in term}
        for term, weight in score.items():
            if factor in term:
                rest = tuple(other for other in term if other != factor)
                yield weight, product({rest: 1.0}, *[value] * term.count(factor))

    return [combined(parts(score)) for score in scores]


def _effects(scores: list[Polynomial], column: int) -> dict[Factor, dict[object, float]]:
    """What each indicator of a column adds, by score and by the rest of the term."""
    effects: dict[Factor, dict[object, float]] = defaultdict(dict)
    for at, score in enumerate(scores):
        for term, weight in score.items():
            for factor in term:
                if factor.column == column and weight:
                    effects[factor][at, *(other for other in term if other != factor)] = weight
    return effects


def _as_number(column: Column, body: dict[str, dict[str, Any]], declared: list[Term]) -> None:
    name = column.name.strip()
    declared.append((Factor(column.at, NUMBER),))
    body["blanks"][name] = (column.fill or 0.0) if column.takes_blank else None
    if level_name(column.blank_cell):
        body["sentinels"][name] = [float(column.blank_cell)]


def _as_category(
    column: Column, scores: list[Polynomial], body: dict[str, dict[str, Any]], declared: list[Term]
) -> list[Polynomial]:
    """So far an unseen level has every indicator at 0. This chooses the baseline and the rules."""
    name, blank, number = column.name.strip(), Factor(column.at, BLANK), Factor(column.at, NUMBER)
    if number in _factors(scores):
        if column.takes_unseen:
            raise cannot_import(f"{column.name!r} as both a number and an open set of levels")
        values = [(float(v), column.indicator(v)) for key, v in column.levels.items() if key]
        values += [(column.fill or 0.0, column.is_blank)] * column.takes_blank
        scores = _substituted(scores, number, combined(values))
    if level_name(column.blank_cell):
        # The imputer's code for a blank, such as "?", is one more level.
        code = column.indicator(column.blank_cell)
        scores = _substituted(scores, blank, code | column.is_blank)
    effects = _effects(scores, column.at)
    levels = [Factor(column.at, LEVEL, level) for level in column.levels if level]
    if column.takes_blank and column.knows_blank:
        if twin := next((own for own in levels if effects[own] == effects[blank]), None):
            body["blanks"][name], scores = twin.level, _substituted(scores, blank, {})
        else:
            levels.append(blank)
    idle = next((level for level in levels if not effects[level]), None)
    if idle or not column.takes_unseen:
        baseline = idle or levels[0]
        levels.remove(baseline)
        rest: Polynomial = {} if idle else {(): 1.0} | {(level,): -1.0 for level in levels}
        scores, label = _substituted(scores, baseline, rest), baseline.level
    else:
        label = OTHER_LEVELS
        while label in column.levels:
            label += "'"
    declared += [(level,) for level in levels]
    body["baselines"][name], body["unseen"][name] = label, label if column.takes_unseen else None
    return scores


def columns_named(names: Sequence[str] | None, count: int, offered: Sequence[str]) -> list[Column]:
    """An object that was fitted on an array takes the names of the data, or else x1, x2 and on."""
    if names is None:
        names = offered if len(offered) == count else [f"x{n}" for n in range(1, count + 1)]
    return [Column(at, str(name)) for at, name in enumerate(names)]


def weighted_sum(intercept: Any, weights: Any, features: Sequence[Polynomial]) -> Polynomial:
    """One score."""
    if len(weights) != len(features):
        found = f"a model of {len(weights)} coefficients whose steps give {len(features)} features"
        raise cannot_import(found, "Import its coefficients by name.")
    return combined([(intercept, {(): 1.0}), *zip(weights, features, strict=True)])


def glm_fields(link: str, power: float | None, source: str) -> dict[str, Any]:
    """`power` is that of the mean to which the variance is proportional, where there is one."""
    if link == "logit":
        return {"algorithm": "logistic", "classes": [0, 1], "source": source}
    if link not in ("identity", "log"):
        raise cannot_import(f"the {link} link of {source}", "Use identity, log or logit.")
    fields: dict[str, Any] = {"algorithm": "linear", "link": link, "source": source}
    if power is not None and 1 < power < 2:
        return fields | {"algorithm": "tweedie", "power": float(power)}
    if power is not None and power >= 1:
        fields["algorithm"] = "poisson" if power == 1 else "gamma"
    return fields
