"""Chooses the algorithm of a training that names none, from its target and its stated options."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from app.tables.names import name_key
from app.tables.profile import DatasetProfile, StoredColumn
from models_core.columns.kinds import KINDS
from models_core.columns.parsing import NO_RULES
from models_core.errors import DataError, quote
from models_core.families import Family, Glm, family_of
from models_core.inheritance import Json
from models_core.links import Task
from models_core.options import Limits
from models_core.spec import Spec
from models_core.spec_checks import check_spec
from models_core.table import ColumnProfile, level_name

MOST_IN_DOUBT = 10
"""From three whole numbers up to this many, a target is as likely to be classes as an amount."""

CLASSIFIERS = ("logistic", "perceptron")
REGRESSIONS = ("linear", "tweedie")
"""The second of each pair is chosen only by an option that the first does not take."""


class Readings(NamedTuple):
    """What a target can be."""

    tasks: tuple[Task, ...]
    """The likelier first."""
    doubt: str | None = None
    """What it holds, if neither is the likelier."""
    with_exposure: str = "poisson"
    """The algorithm that suits it as a rate."""


_CLASSES = Readings(("classification",))
_UNKNOWN = Readings(("regression", "classification"))


def chosen_spec(stated: Json, profile: DatasetProfile | None, limits: Limits) -> Spec:
    """The spec of a request, which has only the fields in `stated`. A named algorithm stays plain.

    Otherwise `transform.auto` and `.joint` are on, unless they clash with something stated.
    Raises `ambiguous_target`. With no `profile` the choice is provisional, to read the data by.
    """
    if "algorithm" in stated:
        return Spec.model_validate(stated)
    asked = _without_algorithm(stated)
    stated = stated | {"algorithm": _algorithm(asked, _readings_of(asked, profile))}
    transform = stated.get("transform", {})
    for defaults in _automatic_steps(family_of(stated["algorithm"]), transform):
        spec = Spec.model_validate(stated | {"transform": defaults | transform})
        with suppress(DataError):
            return check_spec(spec, None, limits)
    return Spec.model_validate(stated)


def algorithm_like(old: Spec, stated: Json, profile: DatasetProfile | None) -> str:
    """That of the model in `like`, unless a new target, or its stated kind, calls for another."""
    asked = _without_algorithm({"target": old.target} | stated)
    is_new = name_key(asked.target) != name_key(old.target)
    if not is_new and not _stated_kind(asked):
        return old.algorithm
    readings = _readings_of(asked, profile)
    # The joint term marks a model whose maker left the choices to the server.
    if old.family.task in readings.tasks and not (is_new and old.transform.joint):
        return old.algorithm
    if old.exposure is not None and readings.tasks[0] == "regression":
        asked = asked.model_copy(update={"exposure": old.exposure})
    return _algorithm(asked, readings)


def _readings_of(spec: Spec, profile: DatasetProfile | None) -> Readings:
    """What the spec's target can be, by its stated kind or else by its cells."""
    found = _UNKNOWN
    if profile and (column := _target_in(profile, spec.target)):
        codes = [
            code
            for name, listed in spec.sentinels.items()
            if name_key(name) == name_key(spec.target)
            for code in listed
        ]
        blanks = NO_RULES.overridden(None, [*codes, *profile.missing_values]).blank_codes
        found = _readings(*column, blanks)
    if kind := _stated_kind(spec):
        task: Task = "regression" if KINDS[kind].holds_numbers else "classification"
        return found._replace(tasks=(task,), doubt=None)
    return found


def _readings(column: ColumnProfile, stored: StoredColumn, blanks: frozenset[float]) -> Readings:
    if column.type != "number":
        return _CLASSES
    distinct, least, is_whole = column.distinct, column.minimum or 0, stored.is_whole
    if is_whole is None:
        is_whole = stored.labels == "integer"
    if (sentinels := stored.sentinels) and sentinels.are_sure:
        blanks |= frozenset(sentinels.values)
        distinct, least = distinct and distinct - len(sentinels.values), sentinels.minimum
    numbers = [number for number in stored.few_numbers or [] if number not in blanks]
    if numbers:
        distinct, least, is_whole = len(numbers), numbers[0], all(n % 1 == 0 for n in numbers)
    rate = "poisson" if is_whole else "gamma" if least > 0 else "tweedie"
    if stored.holds_codes or (distinct is not None and distinct <= 2):
        return Readings(("classification", "regression"), None, rate)
    has_unit = stored.reading and (stored.reading.unit or stored.reading.has_durations)
    if has_unit or not is_whole or distinct is None:
        return Readings(("regression",), None, rate)
    doubt = None
    if distinct <= MOST_IN_DOUBT:
        shown = f" ({', '.join(map(level_name, numbers))})" if numbers else ""
        doubt = f"{distinct} different whole numbers{shown}"
    return Readings(("regression", "classification"), doubt, rate)


def _algorithm(asked: Spec, readings: Readings) -> str:
    """The first that takes all that is stated. If none does, the checks refuse the likeliest."""
    tasks, regressions = readings.tasks, list(REGRESSIONS)
    if asked.exposure is not None:
        regressions[0] = readings.with_exposure
        tasks = ("regression",) if "regression" in tasks else tasks
    offered = [
        family_of(name)
        for task in tasks
        for name in (regressions if task == "regression" else CLASSIFIERS)
    ]
    fitting = [family for family in offered if _takes(family, asked)]
    if readings.doubt and len({family.task for family in fitting}) > 1:
        raise _ambiguous(asked.target, readings.doubt)
    return (fitting or offered)[0].name


def _takes(family: Family, asked: Spec) -> bool:
    given = {name for name, value in asked.options if value is not None} - {"intercept"}
    return (
        given <= family.options
        and (asked.positive is None or family.task == "classification")
        and (asked.options.solver != "exact" or family.name == "linear")
    )


def _automatic_steps(family: Family, transform: Json) -> Iterator[Json]:
    """The defaults of `transform`, the fullest first."""
    if transform.get("auto", True):
        if isinstance(family, Glm):
            yield {"auto": True, "joint": True}
        yield {"auto": True}


def _without_algorithm(stated: Json) -> Spec:
    """A spec from which to read the other fields. Its algorithm means nothing."""
    return Spec.model_validate(stated | {"algorithm": REGRESSIONS[0]})


def _stated_kind(spec: Spec) -> str | None:
    kinds = {name_key(name): kind for name, kind in spec.stated_kinds.items()}
    return kinds.get(name_key(spec.target))


def _target_in(profile: DatasetProfile, name: str) -> tuple[ColumnProfile, StoredColumn] | None:
    columns = zip(profile.columns, profile.layout.columns, strict=True)
    alike = [pair for pair in columns if name_key(pair[0].name) == name_key(name)]
    return min(alike, key=lambda pair: pair[0].name != name, default=None)


def _ambiguous(target: str, holds: str) -> DataError:
    return DataError(
        "ambiguous_target",
        f"The target {quote(target)} holds {holds}, which could be classes or an amount. Set "
        f"`columns.{target}.kind` to `category` to predict which one a row has (logistic), or to "
        "`number` to predict a number that may lie between them (linear).",
    )
