"""Coefficients that were fitted elsewhere: what an import states, and the model that they make."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Annotated, Any

from pydantic import Field

from app.documents import Name
from app.services.requests import Labels
from app.settings import Settings
from models_core.columns.base import Input
from models_core.columns.imported import ImportedCategory, ImportedExposure, ImportedNumber
from models_core.columns.levels import class_finder, exact_number, in_class_order
from models_core.columns.parsing import PADDING, ReadingRules
from models_core.errors import DataError, Notice, listing, quote
from models_core.families import family_of
from models_core.links import LINKS, LinkName
from models_core.model import Model
from models_core.options import DEFAULT_THRESHOLD, Strict
from models_core.predictor import MOST_NAME_CHARACTERS, Predictor, Term, name_length
from models_core.records import Imported, Metrics, Summary, TermEstimate
from models_core.spec import MOST_NAMES, Algorithm, Names, Sentinels, Spec
from models_core.table import Label, level_name, match_key

INTERCEPT = "(intercept)"
MOST_FACTORS = 20
MOST_CHOSEN_FACTORS = 10
"""What `transform.interactions` takes."""
EXAMPLE = {
    "algorithm": "logistic",
    "target": "churn",
    "classes": ["no", "yes"],
    "baselines": {"plan": "basic"},
    "parameters": [{"intercept": -1.2, "coefficients": {"months": -0.03, "plan=pro": 0.4}}],
}

Factor = tuple[str, str | None]
"""A column and one of its levels, or None for its number. The level "" is the blank."""

_POWER = re.compile(r"(.+)\^([1-9][0-9]?)", re.DOTALL)
_INTERCEPT_NAMES = {INTERCEPT, "intercept", "const"}
_NO_DATASET = Notice(
    code="no_dataset",
    message="The model was imported with no dataset, so it has no metrics, intervals, effects, "
    "explanations or drift reference, and refuses a blank or an unseen level that it has no rule "
    "for. To gain those, import it again with `dataset_id`.",
)

_StatedFactors = Annotated[
    list[Name | Annotated[list[Name], Field(min_length=2, max_length=2)]],
    Field(min_length=1, max_length=MOST_FACTORS, fail_fast=True),
]


class GivenParameters(Strict):
    label: Label | None = Field(None, alias="class")
    """The class whose score this is. Without it, the entries are in the order of `classes`."""
    intercept: float = 0.0
    """The score where every term is 0."""
    coefficients: dict[Name, float] = Field(fail_fast=True)
    """By term: `age`, `age^2`, `plan=pro`, `age*plan=pro`, or `age=` for its being blank."""


class Coefficients(Labels):
    """A model that was fitted elsewhere."""

    algorithm: Algorithm
    """The family of model."""
    target: Name = "y"
    """The column that it predicts."""
    parameters: list[GivenParameters] = Field(min_length=1, fail_fast=True)
    """In the columns' own units: one entry for regression or two classes, else one a class."""
    classes: list[Label] | None = Field(None, min_length=2, fail_fast=True)
    """The labels in order. Of two, the coefficients speak for the later."""
    link: LinkName | None = None
    """By default the algorithm's own. With many classes, `logistic` is one against the rest."""
    baselines: dict[Name, Label] = Field({}, max_length=MOST_NAMES, fail_fast=True)
    """For each category, the level that has no coefficient."""
    blanks: dict[Name, Label | None] = Field({}, max_length=MOST_NAMES, fail_fast=True)
    """By column, the number or level that a blank counts as. Null refuses a blank number."""
    unseen: dict[Name, Label | None] = Field({}, max_length=MOST_NAMES, fail_fast=True)
    """By category, the level that an unseen one counts as. Null refuses it."""
    match_case: Names = []
    """The categories in which a level in another letter case is an unseen one."""
    sentinels: dict[Name, Sentinels] = Field({}, max_length=MOST_NAMES, fail_fast=True)
    """By column, the numbers that stand for a blank, such as -999."""
    features: Names | None = None
    """What each position of an array row is. By default, the columns in the terms' order."""
    terms: dict[Name, _StatedFactors] = Field({}, fail_fast=True)
    """The factors of any term whose name would be misread, as `["age", ["plan", "a*b"]]`."""
    exposure: Name | None = None
    """Under the log link, a column that multiplies the mean."""
    power: float | None = Field(None, gt=1, lt=2)
    """For tweedie, the power by which its deviance is measured."""
    threshold: float | None = Field(None, ge=0, le=1)
    """The later of two classes is predicted from this probability up; 0.5 by default."""
    source: str | None = Field(None, max_length=200)
    """What made the model, for its report."""
    dataset_id: Name | None = None
    """Rows that give it averages and a drift reference and, with the target, metrics and
    intervals."""
    held_out: bool = False
    """States that the model was not fitted on those rows, so that they count as its test rows."""
    owns_dataset: bool = False
    """Makes the dataset the model's own. It leaves the lists, and is deleted with the model."""


def model_of_coefficients(given: Coefficients, settings: Settings) -> Model:
    """The model as it is with no dataset."""
    if given.dataset_id is None and (given.held_out or given.owns_dataset):
        raise _invalid("`held_out` and `owns_dataset` need a `dataset_id`.")
    names = list(dict.fromkeys(chain.from_iterable(own.coefficients for own in given.parameters)))
    if not names:
        raise _invalid("`parameters` has no coefficients. Give at least one.")
    check_sizes(settings, classes=len(given.classes or given.parameters), terms=len(names))
    reader = _TermReader(given)
    factors = {name: reader.factors(name) for name in names}
    inputs = _inputs(given, list(chain.from_iterable(factors.values())), settings)
    terms, scores, link = _terms(inputs, factors), _scores(given), _link(given)
    if name_length(inputs, terms) * len(scores) > MOST_NAME_CHARACTERS:
        raise _invalid("The names of the terms are too long in all. Shorten the columns' names.")
    has_threshold = link == "logistic" and len(scores) == 1
    if given.threshold is not None and not has_threshold:
        raise _invalid("`threshold` needs two classes and probabilities. Leave it out.")
    threshold = DEFAULT_THRESHOLD if given.threshold is None else given.threshold
    predictor = Predictor(
        inputs=inputs,
        array_columns=list(dict.fromkeys([*(given.features or []), *(own.name for own in inputs)])),
        terms=terms,
        intercepts=[own.intercept for own in scores],
        coefficients=[[own.coefficients.get(name, 0.0) for name in names] for own in scores],
        classes=given.classes,
        link=link,
        threshold=threshold if has_threshold else None,
    )
    spec = _spec(given, predictor, list(factors.values()))
    reason = "The model was fitted elsewhere, and only its coefficients were imported."
    return Model(
        spec=spec,
        predictor=predictor,
        imported=Imported(source=given.source),
        metrics=Metrics(train=None, test=None),
        prior=[],
        convergence=None,
        summary=plain_summary(spec, predictor, reason),
        warnings=[_NO_DATASET],
    )


def check_sizes(settings: Settings, **sizes: int) -> None:
    """Refuses more `classes`, `columns` or `terms` than the settings allow."""
    for what, size in sizes.items():
        if size > (limit := getattr(settings, f"max_{what}")):
            detail = f"The model has {size:,} {what}; LINSERVE_MAX_{what.upper()} is {limit:,}."
            raise DataError(f"too_many_{what}", detail)


def plain_summary(spec: Spec, predictor: Predictor, reason: str) -> Summary:
    """Gives as much of the coefficient table as the predictor alone tells."""
    ratio = None if predictor.link == "identity" or predictor.kernel else spec.family.ratio
    terms = []
    for each in predictor.parameters():
        intercept = [(INTERCEPT, each.intercept)] * bool(spec.options.intercept or each.intercept)
        for term, estimate in (*intercept, *each.coefficients.items()):
            row: dict[str, Any] = {"label": each.label, "term": term, "estimate": estimate}
            if ratio and estimate < math.log(1e308):
                row[ratio] = math.exp(estimate)
            terms.append(TermEstimate(**row))
    levels = {column.name: column.baseline() for column in predictor.inputs}
    baselines = {name: level for name, level in levels.items() if level is not None}
    return Summary(terms=terms, baselines=baselines, reason=reason)


def _invalid(detail: str) -> DataError:
    return DataError("invalid_model", detail)


def _level(label: Label) -> str:
    return level_name(label).strip(PADDING)


class _TermReader:
    """Reads a term's name. A name in `features` may hold any sign, and a level any but `*`."""

    def __init__(self, given: Coefficients) -> None:
        self._given, self._listed = given, set(given.features or [])
        self._known = self._listed | set(given.baselines)

    def factors(self, name: str) -> list[Factor]:
        if stated := self._given.terms.get(name):
            return [(f, None) if isinstance(f, str) else (f[0], _level(f[1])) for f in stated]
        if name.lower() in _INTERCEPT_NAMES and name not in self._listed:
            raise _invalid(
                f"The term {quote(name)} looks like the intercept. Give it as `intercept`, or "
                "list it in `features` if it is a column."
            )
        pieces = [name] if name in self._listed else name.split("*")
        found = list(chain.from_iterable(map(self._powers, pieces)))
        # No column is called 4, so `size=2*4` is not a product.
        is_misread = len(pieces) > 1 and any(
            column not in self._known and not re.search(r"[^\d.]", column) for column, _ in found
        )
        if is_misread or len(found) > MOST_FACTORS:
            raise _invalid(
                f"The term {quote(name)} is not a product of up to {MOST_FACTORS} columns. If a "
                "name or a level holds `*`, spell out the term's factors in `terms`."
            )
        return found

    def _powers(self, piece: str) -> list[Factor]:
        if piece in self._listed:
            return [(piece, None)]
        for sign in re.finditer("=", piece):
            if piece[: sign.start()] in self._known:
                return [(piece[: sign.start()], _level(piece[sign.end() :]))]
        if "=" in piece:
            column, _, level = piece.partition("=")
            return [(column, _level(level))]
        power = _POWER.fullmatch(piece)
        return [(power[1], None)] * int(power[2]) if power else [(piece, None)]


def _inputs(given: Coefficients, factors: list[Factor], settings: Settings) -> list[Input]:
    levels: dict[str, dict[str | None, None]] = {}
    for name, level in factors:
        levels.setdefault(name, {})[level] = None
    if given.features is None:
        _check_level_terms(given, levels)
    levels |= {name: {} for name in given.baselines if name not in levels}
    exposure = [] if given.exposure is None else [given.exposure]
    columns = list(levels) if given.features is None else given.features
    check_sizes(settings, columns=len({*columns, *exposure}))
    if unlisted := sorted(set(levels) - set(columns)):
        raise _invalid(f"`features` lacks {listing(unlisted)}, which the model reads.")
    _check_names([*(c for c in columns if c in levels or c not in exposure), *exposure], given)
    for field in ("blanks", "sentinels", "unseen", "match_case"):
        allowed = levels if field in ("blanks", "sentinels") else given.baselines
        if strays := [name for name in getattr(given, field) if name not in allowed]:
            what = "column" if allowed is levels else "category"
            raise _invalid(f"`{field}` names {listing(strays)}, which is no {what} of the model.")
    inputs: list[Input] = [
        (_category if name in given.baselines else _number)(given, name, list(levels[name]))
        for name in columns
        if name in levels
    ]
    return [*inputs, *(ImportedExposure(name=name, reading=ReadingRules()) for name in exposure)]


def _check_level_terms(given: Coefficients, read: Collection[str]) -> None:
    """R names a level's term `planpro`, and patsy `plan[T.pro]`, which would pass for columns."""
    if category := next((name for name in given.baselines if name not in read), None):
        numbers = (name for name in read if name not in given.baselines)
        if term := next((n for n in numbers if n.removeprefix("C(").startswith(category)), None):
            raise _invalid(
                f"The category {quote(category)} has no term. If {quote(term)} is one of its "
                f"levels, write it as `{category}=LEVEL`. If it is a column, give `features`."
            )


def _check_names(columns: list[str], given: Coefficients) -> None:
    if odd := [name for name in columns if not name or name != name.strip(PADDING)]:
        raise _invalid(f"The column name {quote(odd[0])} is empty, or has space around it.")
    if twice := [name for name, count in Counter([*columns, given.target]).items() if count > 1]:
        raise _invalid(
            f"{quote(twice[0])} comes twice among the features, the exposure and the target. A "
            "column can be only one of them."
            + " Give `target`, which is y by default."
            * (twice[0] == given.target == "y")
        )


def _rules(given: Coefficients, name: str) -> ReadingRules:
    codes = list(map(level_name, given.sentinels.get(name, [])))
    return ReadingRules(missing_values=codes, flags=name not in given.baselines)


def _number(given: Coefficients, name: str, levels: list[str | None]) -> ImportedNumber:
    if named := [level for level in levels if level]:
        raise _invalid(
            f"{quote(name)} has a term for the level {quote(named[0])}, but no baseline. Name the "
            "level that has no coefficient in `baselines`. If all have one, any other name will do."
        )
    fill = given.blanks.get(name)
    if isinstance(fill, str) or (fill is None and "" in levels):
        raise _invalid(f"`blanks` must give the number that a blank {quote(name)} counts as.")
    return ImportedNumber(
        name=name,
        reading=_rules(given, name),
        fill=None if fill is None else float(fill),
        marks_blank="" in levels,
    )


def _category(given: Coefficients, name: str, named: list[str | None]) -> ImportedCategory:
    baseline = _level(given.baselines[name])
    if None in named:
        raise _invalid(f"{quote(name)} is in `baselines`, but a term takes it for a number.")
    if baseline in named:
        raise _invalid(
            f"The baseline {quote(baseline)} of {quote(name)} has a coefficient. Leave that out, "
            "or if every level has one, give any other name as the baseline."
        )
    levels = [baseline, *(level for level in named if level is not None)]
    if name not in given.match_case:
        _check_spellings(name, levels)

    def place(field: str) -> int | None:
        label = getattr(given, field).get(name)
        if label is not None and _level(label) not in levels:
            detail = f"`{field}` gives {quote(label)} for {quote(name)}"
            raise _invalid(f"{detail}, whose levels are {listing(levels)}. Choose one of those.")
        return None if label is None else levels.index(_level(label))

    blank, unseen = place("blanks"), place("unseen")
    if name in given.blanks and (blank is None or "" in levels):
        raise _invalid(
            f"`blanks` can give {quote(name)} only a level, and only if the blank has no term. "
            "With neither, a blank is an unseen level."
        )
    return ImportedCategory(
        name=name,
        reading=_rules(given, name),
        levels=levels,
        shares=[0.0] * len(levels),
        blank=blank,
        unseen="refuse" if unseen is None else unseen,
        matches_case=name in given.match_case,
    )


def _check_spellings(name: str, levels: list[str]) -> None:
    """A row has one level, so of two spellings of it, the terms of one would never count."""
    spellings: dict[object, str] = {}
    for level in levels:
        number = exact_number(level)
        first = spellings.setdefault(match_key(level) if number is None else number, level)
        if first != level:
            raise _invalid(
                f"{quote(name)} has both {quote(first)} and {quote(level)}. Spell one level in "
                "one way. If they are two, list the column in `match_case`."
            )


def _encoded_factors(column: Input) -> Iterator[Factor]:
    levels = column.levels[1:] if isinstance(column, ImportedCategory) else [None, ""]
    return ((column.name, level) for level in levels[: column.width])


def _terms(inputs: list[Input], factors: dict[str, list[Factor]]) -> list[Term]:
    encoded = chain.from_iterable(map(_encoded_factors, inputs))
    places = {factor: at for at, factor in enumerate(encoded)}
    names: dict[tuple[int, ...], str] = {}
    for name, own in factors.items():
        marked = [column for column, level in own if level is not None]
        if len(set(marked)) < len(marked):
            raise _invalid(f"The term {quote(name)} multiplies two levels of one column.")
        if (other := names.setdefault(tuple(sorted(map(places.__getitem__, own))), name)) != name:
            raise _invalid(f"{quote(other)} and {quote(name)} are the same term. Give it once.")
    return [[places[factor] for factor in own] for own in factors.values()]


def _scores(given: Coefficients) -> list[GivenParameters]:
    """In the order of the classes. One of many classes may be left out, and then scores 0."""
    classes, entries = given.classes or [], given.parameters
    if family_of(given.algorithm).task == "regression":
        if classes or len(entries) > 1 or entries[0].label is not None:
            raise _invalid(f"{given.algorithm} has no classes, and one entry in `parameters`.")
        return entries
    if not classes:
        raise _invalid(f"{given.algorithm} needs `classes`: the labels, in order.")
    if len({match_key(level_name(label)) for label in classes} - {""}) < len(classes):
        raise _invalid("`classes` must not be blank, and must differ in more than letter case.")
    wanted = [1] if len(classes) == 2 else list(range(len(classes)))
    finder = class_finder(classes)
    found = [finder.find(own.label) for own in entries if own.label is not None] or wanted
    is_reference_left_out = _link(given) == "softmax" and len(found) == len(wanted) - 1
    if not (
        len(entries) == len(set(found)) == len(found)
        and (sorted(found) == wanted or (is_reference_left_out and set(found) < set(wanted)))
    ):
        raise _invalid(
            f"`parameters` must have one entry for {'each of ' * (len(wanted) > 1)}"
            f"{listing([classes[at] for at in wanted])}, with that `class` or none."
        )
    by_class = dict(zip(found, entries, strict=True))
    return [by_class.get(at) or GivenParameters(coefficients={}) for at in wanted]


def _link(given: Coefficients) -> LinkName:
    family = family_of(given.algorithm)
    allowed: list[Any] = [family.link]
    if family.link == "logistic" and len(given.classes or []) > 2:
        allowed.insert(0, "softmax")
    elif LINKS[family.link].task == "regression":
        allowed.append("log" if family.link == "identity" else "identity")
    link: LinkName = given.link or allowed[0]
    if link not in allowed:
        raise _invalid(f"The `link` of this {given.algorithm} model can be {listing(allowed)}.")
    if given.exposure is not None and not (link == "log" and family.takes_exposure):
        raise _invalid("`exposure` needs poisson, gamma or tweedie, with the log link.")
    if given.power is not None and "power" not in family.options:
        raise _invalid("`power` is only for tweedie. Leave it out.")
    return link


def _spec(given: Coefficients, predictor: Predictor, terms: list[list[Factor]]) -> Spec:
    """What a training `like` this model needs, to have the same columns and the same products."""
    products = [[name for name, _ in factors] for factors in terms if len(factors) > 1]
    transform: dict[str, Any] = {}
    if any(len(set(own)) < len(own) or len(own) > MOST_CHOSEN_FACTORS for own in products):
        transform["degree"] = max(map(len, products))
    elif products:
        transform["interactions"] = [*{frozenset(own): own for own in products}.values()][:5_000]
    classes = given.classes or []
    is_ovr = given.algorithm == predictor.link == "logistic" and len(classes) > 2
    options = {
        "power": given.power,
        "threshold": given.threshold,
        "multiclass": "ovr" if is_ovr else None,
    }
    is_reversed = len(classes) == 2 and in_class_order(classes) != classes
    fields = {
        "algorithm": given.algorithm,
        "target": given.target,
        "features": [column.name for column in predictor.inputs if column.is_feature],
        "categorical": list(given.baselines),
        "sentinels": given.sentinels,
        "positive": classes[1] if is_reversed else None,
        "exposure": given.exposure,
        "transform": transform,
        "options": {name: value for name, value in options.items() if value is not None},
    }
    stated = {name: value for name, value in fields.items() if value not in (None, [], {})}
    return Spec.model_validate(stated)
