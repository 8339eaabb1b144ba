"""Matches the columns that a request names with a table's, and checks that each has one role."""

from collections import Counter
from collections.abc import Sequence

from models_core.data.table import match_key
from models_core.errors import DataError, did_you_mean, listing, quote
from models_core.inputs.kinds import KINDS
from models_core.schema.option_checks import not_applicable
from models_core.schema.spec import Spec


def match_columns(spec: Spec, names: Sequence[str]) -> Spec:
    """The spec with its columns spelled as in `names`."""
    spellings = {match_key(name): name for name in names} | {name: name for name in names}

    def match(name: str, field: str) -> str:
        found = spellings.get(name, spellings.get(match_key(name)))
        if found is None:
            raise DataError(
                "unknown_column",
                f"`{field}` names {quote(name)}, but the columns are {listing(names, 20)}."
                + did_you_mean(name, names),
            )
        return found

    def match_all(some: Sequence[str], field: str) -> list[str]:
        return [match(name, field) for name in some]

    def match_optional(name: str | None, field: str) -> str | None:
        return None if name is None else match(name, field)

    interactions = [match_all(n, "transform.interactions") for n in spec.transform.interactions]
    validation = {
        "time": match_optional(spec.validation.time, "validation.time"),
        "group": match_optional(spec.validation.group, "validation.group"),
    }
    options = {"cluster": match_optional(spec.options.cluster, "options.cluster")}
    matched = spec.model_copy(
        update={
            "target": match(spec.target, "target"),
            "weight": match_optional(spec.weight, "weight"),
            "exposure": match_optional(spec.exposure, "exposure"),
            "validation": spec.validation.model_copy(update=validation),
            "options": spec.options.model_copy(update=options),
            "features": spec.features and match_all(spec.features, "features"),
            "exclude": match_all(spec.exclude, "exclude"),
            "categorical": match_all(spec.categorical, "categorical"),
            "columns": {match(name, "columns"): column for name, column in spec.columns.items()},
            "transform": spec.transform.model_copy(update={"interactions": interactions}),
        }
    )
    if len(matched.columns) < len(spec.columns):
        raise DataError("column_used_twice", "`columns` names a column twice. Keep one entry.")
    _check_roles(matched, names)
    _check_kinds(matched)
    _check_interactions(matched, names)
    return matched


def _check_roles(spec: Spec, names: Sequence[str]) -> None:
    roles = spec.value_roles
    for name, uses in Counter([*roles.values(), *(spec.features or [])]).items():
        if uses > 1:
            fields = ", ".join(f"`{field}`" for field in roles)
            raise DataError(
                "column_used_twice",
                f"Column {quote(name)} is named twice among {fields} and `features`. "
                "Give it one role.",
            )
    for field, name in roles.items():
        if name in spec.exclude:
            detail = f"`exclude` names {quote(name)}, which is the `{field}`. Give it one role."
            raise DataError("column_used_twice", detail)
    for field, name in spec.roles.items():
        if name == spec.target and field != "target":
            detail = f"`{field}` names {quote(name)}, which is the `target`. Name another column."
            raise DataError("column_used_twice", detail)
    if not spec.feature_names(names):
        raise DataError(
            "no_features", "There is no column to learn from. Give `features` beside the target."
        )


def _check_kinds(spec: Spec) -> None:
    kinds, categorical = spec.stated_kinds, set(spec.categorical)
    for name, column in spec.columns.items():
        kind = kinds.get(name)
        if name in categorical and kind != "category":
            raise not_applicable(f"{quote(name)} is in `categorical`, but has the kind {kind}.")
        if wrong := sorted(column.stated - (KINDS[kind].options if kind else frozenset())):
            fitting = " or ".join(k for k, found in KINDS.items() if wrong[0] in found.options)
            raise not_applicable(
                f"For {quote(name)}, `{wrong[0]}` needs the kind {fitting}, and no option of "
                "another kind. Change `kind`, or leave one out."
            )
    for field, name in spec.value_roles.items():
        is_class = field == "target" and spec.is_classifier
        wanted = "category" if is_class else "number"
        options = spec.columns.get(name)
        if options and options.stated:
            remedy = " To choose the class of interest, set `positive`." if is_class else ""
            raise not_applicable(f"{quote(name)} is the `{field}`, and takes no options.{remedy}")
        if kinds.get(name, wanted) != wanted:
            named_in = "categorical" if name in categorical else "columns"
            raise not_applicable(f"`{named_in}` names {quote(name)}, which must be a {wanted}.")


def _check_interactions(spec: Spec, names: Sequence[str]) -> None:
    features = set(spec.feature_names(names))
    for product in spec.transform.interactions:
        if outside := [name for name in product if name not in features]:
            raise not_applicable(
                f"`transform.interactions` names {quote(outside[0])}, which is not a feature."
            )
        if len(set(product)) < len(product):
            raise not_applicable(
                f"A product in `transform.interactions` repeats a column: {listing(product)}. "
                "For powers, use `transform.degree`."
            )
