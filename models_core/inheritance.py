"""`like`: a spec from what a request states and, where it is silent, an earlier model's spec."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from models_core.columns.date import DateCells
from models_core.columns.date_parsing import ISO
from models_core.columns.kinds import KINDS
from models_core.columns.names import is_named_like_code
from models_core.errors import DataError, Notice, listing
from models_core.families import Glm, family_of
from models_core.options import Limits
from models_core.predictor import Predictor
from models_core.spec import ColumnSpec, Spec
from models_core.spec_checks import check_spec
from models_core.table import ColumnProfile, match_key

Json = dict[str, Any]

GROUPS = ("transform", "options", "validation")
"""The objects whose fields are inherited one by one."""
OF_THE_ALGORITHM = ("options.initial", "options.learning_rate", "options.max_iterations")
"""Several algorithms take these, but a value that suits one does not suit another."""
OF_THE_TARGET = (
    "positive",
    "options.initial",
    "options.class_weight",
    "options.threshold",
    "options.costs",
)


@dataclass(frozen=True)
class Precedent:
    """What a new training takes from a model."""

    spec: Spec
    kinds: dict[str, str]
    """Each input's kind, whether it was stated or guessed."""
    formats: dict[str, str]
    """The format of each input of dates that are not in ISO 8601."""

    @classmethod
    def of(cls, spec: Spec, predictor: Predictor) -> Self:
        dates = [column for column in predictor.inputs if isinstance(column, DateCells)]
        return cls(
            spec,
            {column.name: column.kind for column in predictor.inputs if column.is_feature},
            {column.name: column.format for column in dates if column.format != ISO},
        )


class _Setting(NamedTuple):
    """Something that is inherited or left behind as a whole."""

    path: str
    value: Any


def inherit(
    stated: Json, precedent: Precedent, limits: Limits, profiles: Sequence[ColumnProfile] = ()
) -> tuple[Spec, list[Notice]]:
    """`stated` has only the fields that the request gave. An inherited one gives way to those.

    Given the new table's `profiles`, a column keeps its kind where a guess would now differ.
    """
    old = precedent.spec
    stated = {"algorithm": old.algorithm, "target": old.target} | stated
    unsuited = {*(OF_THE_ALGORITHM if stated["algorithm"] != old.algorithm else ())}
    if match_key(stated["target"]) != match_key(old.target):
        unsuited.update(OF_THE_TARGET)
    offered = list(_settings(stated, precedent, profiles))
    spec, taken = _most_that_fit(stated, [s for s in offered if s.path not in unsuited], limits)
    notices = []
    if left := [setting.path for setting in offered if setting not in taken]:
        message = (
            f"{', '.join(f'`{path}`' for path in dict.fromkeys(left))} of the model in `like` "
            "would not work with what this request states, and did not carry over."
        )
        notices.append(Notice(code="not_inherited", message=message))
    present = {match_key(profile.name) for profile in profiles}
    if profiles and (absent := _absent(precedent, spec, present)):
        message = (
            f"The model in `like` read {listing(absent)}, which this data lacks. The new model "
            "does without. If a column was renamed, give it its old name."
        )
        notices.append(Notice(code="not_inherited", message=message, columns=absent))
    return spec, notices


class _Names:
    """What the request and the new table say of each column, however its name is spelled."""

    def __init__(self, stated: Json, old: Spec, profiles: Sequence[ColumnProfile]) -> None:
        asked = Spec.model_validate(stated)
        self._present = {match_key(profile.name) for profile in profiles}
        self._kinds = _by_key(asked.stated_kinds)
        self._spellings = {match_key(name): name for name in asked.columns}
        self._old_target = match_key(old.target)
        is_same_target = match_key(asked.target) == self._old_target
        self._is_target_as_it_was = is_same_target and asked.is_classifier == old.is_classifier
        self._roles = set(map(match_key, asked.value_roles.values()))
        self._keys = {match_key(n) for f, n in asked.roles.items() if f != "validation.time"}
        self._wanted = set(map(match_key, asked.features or []))
        features = stated.get("features", old.features)
        self._features = None if features is None else set(map(match_key, features))
        self._excluded = set(map(match_key, asked.exclude))

    def as_stated(self, name: str) -> str:
        return self._spellings.get(match_key(name), name)

    def stated_kind(self, name: str) -> str | None:
        return self._kinds.get(match_key(name))

    def has_new_role(self, name: str) -> bool:
        return match_key(name) in self._roles - {self._old_target}

    def is_present(self, name: str) -> bool:
        return not self._present or match_key(name) in self._present

    def is_kept(self, name: str) -> bool:
        """Whether it is in the table, as far as is known, with the role that it had."""
        return self.is_present(name) and not self.has_new_role(name)

    def keeps_its_kind(self, name: str) -> bool:
        """The kind of the old target spoke only of the old task."""
        is_old_target = match_key(name) == self._old_target
        return self.is_kept(name) and (self._is_target_as_it_was or not is_old_target)

    def may_stay_out(self, name: str) -> bool:
        return self.is_kept(name) and match_key(name) not in self._roles | self._wanted

    def is_feature(self, name: str) -> bool:
        key = match_key(name)
        is_offered = key not in self._keys if self._features is None else key in self._features
        return is_offered and self.is_kept(name) and key not in self._excluded


def _absent(precedent: Precedent, spec: Spec, present: set[str]) -> list[str]:
    if spec.features is not None:
        return []
    return [name for name in precedent.kinds if match_key(name) not in present]


def _most_that_fit(
    stated: Json, offered: list[_Setting], limits: Limits
) -> tuple[Spec, list[_Setting]]:
    """All of them if that is a valid spec. Otherwise each in turn that leaves it valid."""

    def merged(settings: list[_Setting]) -> Spec:
        return check_spec(Spec.model_validate(_merge(stated, settings)), None, limits)

    def fits(settings: list[_Setting]) -> bool:
        try:
            merged(settings)
        except DataError:
            return False
        return True

    taken = offered if fits(offered) else []
    # One may need another that comes later, as `threshold` needs a perceptron's `calibrate`.
    for setting in offered * 2:
        if setting not in taken and fits([*taken, setting]):
            taken.append(setting)
    return merged(taken), taken


def _merge(stated: Json, settings: list[_Setting]) -> Json:
    merged = {k: dict(value) if isinstance(value, dict) else value for k, value in stated.items()}
    for path, value in settings:
        field, _, part = path.partition(".")
        if field == "columns":
            own = merged.setdefault("columns", {})
            own |= {name: column | own.get(name, {}) for name, column in value.items()}
        elif part:
            merged.setdefault(field, {})[part] = value
        else:
            merged[field] = value
    return merged


def _settings(
    stated: Json, precedent: Precedent, profiles: Sequence[ColumnProfile]
) -> Iterator[_Setting]:
    """All that the request leaves unsaid, without the names that have no place any more."""
    old = precedent.spec
    fields = old.model_dump(exclude_defaults=True, exclude={"columns"})
    if old.validation.dataset_id is not None:
        # That test set is of the old data's time, and the new data may even hold its rows.
        for field in ("dataset_id", "test_fraction"):
            fields["validation"].pop(field, None)
    if stated.get("transform", {}).get("auto") is False:
        fields.get("transform", {}).pop("joint", None)
    names = _Names(stated, old, profiles)
    if old.features is not None:
        fields["features"] = [name for name in old.features if not names.has_new_role(name)]
    # An old target that became a feature would most likely give the new one away.
    left_out = [*old.exclude, *([old.target] if profiles else [])]
    fields["exclude"] = [name for name in left_out if names.may_stay_out(name)]
    fields["categorical"] = [
        name
        for name in old.categorical
        if names.keeps_its_kind(name) and not names.stated_kind(name)
    ]
    if sentinels := {n: codes for n, codes in old.sentinels.items() if names.is_present(n)}:
        fields["sentinels"] = sentinels
    else:
        fields.pop("sentinels", None)
    if products := [p for p in old.transform.interactions if all(map(names.is_feature, p))]:
        fields["transform"]["interactions"] = products
    elif old.transform.interactions:
        del fields["transform"]["interactions"]
    for field, value in fields.items():
        if field in GROUPS:
            own = stated.get(field, {})
            yield from (_Setting(f"{field}.{k}", v) for k, v in value.items() if k not in own)
        elif field not in stated and value != []:
            yield _Setting(field, value)
    by_kind: dict[str | None, Json] = {}
    for name, column in _columns(stated, precedent, names, profiles).items():
        entries = by_kind.setdefault(column.chosen_kind, {})
        entries[names.as_stated(name)] = column.model_dump(exclude_none=True)
    yield from (_Setting("columns", entries) for entries in by_kind.values())


def _columns(
    stated: Json, precedent: Precedent, names: "_Names", profiles: Sequence[ColumnProfile]
) -> dict[str, ColumnSpec]:
    old = precedent.spec
    columns = {
        name: column
        for name, column in old.columns.items()
        if names.keeps_its_kind(name) and names.stated_kind(name) in (None, column.chosen_kind)
    }
    is_auto = stated.get("transform", {}).get("auto", old.transform.auto)
    is_auto &= isinstance(family_of(stated["algorithm"]), Glm)
    types, old_kinds = {match_key(p.name): p.type for p in profiles}, old.stated_kinds
    for name, kind in precedent.kinds.items():
        found, asked = types.get(match_key(name)), names.stated_kind(name) or old_kinds.get(name)
        if found is None or not names.is_feature(name):
            continue
        if name in precedent.formats and (asked == kind or (is_auto and not asked)):
            # The new dates alone may leave day and month in doubt.
            column = columns.get(name, ColumnSpec())
            columns[name] = column.model_copy(update={"format": precedent.formats[name]})
        elif not asked and found == "number" and is_named_like_code(name):
            # The name alone makes these levels, so only a model that had a slope must say so.
            if KINDS[kind].holds_numbers:
                columns[name] = ColumnSpec(kind=kind if is_auto else "number")
        elif not asked and KINDS[kind].is_one_hot and found in ("number", "date"):
            # These are codes such as 007, from which only the letters are missing this time.
            columns[name] = ColumnSpec(kind="category")
        elif not asked and KINDS[kind].holds_numbers and found == "text":
            columns[name] = ColumnSpec(kind=kind if is_auto else "number")
    return columns


def _by_key(by_name: Mapping[str, str]) -> dict[str, str]:
    return {match_key(name): value for name, value in by_name.items()}
