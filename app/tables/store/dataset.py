"""What a training or an evaluation reads from a stored dataset."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from app.tables.names import find_columns, name_key
from app.tables.profile import DatasetProfile, NumberReading, StoredColumn, number_field, text_field
from app.tables.store.loading import Field, Levels, StoredFile, load_block
from models_core.data.table import ColumnProfile, Table
from models_core.errors import DataError, Notice, quote
from models_core.inputs.reading import NO_RULES, ReadingRules
from models_core.schema.spec import Spec

LEAST_CLASS_SHARE = 0.1
"""Among numeric labels, words that are rarer than this are mistakes and not classes."""

MOST_CODE_CHARACTERS = 1 << 21

_ABOUT_THE_FILE = {"title_rows"}
_ABOUT_MIXTURES = {"mixed_values", "not_a_number"}
_ABOUT_NUMBERS = {
    "date_as_number",
    "leading_zeros",
    "mixed_decimal_marks",
    "percent_values",
    "sentinel_value",
}


class DatasetColumn(NamedTuple):
    at: int
    profile: ColumnProfile
    stored: StoredColumn


def check_columns(profile: DatasetProfile, spec: Spec) -> None:
    """Refuses a training that would use a column with cells that cannot be read."""
    labelled = spec.label_columns
    for name, column in _used(columns_of(profile), spec).items():
        invalid = column.stored.invalid_cells
        if not invalid:
            continue
        is_common = invalid.count >= LEAST_CLASS_SHARE * profile.rows
        is_asked_for = name != spec.target or name in spec.declared_kinds
        if name in labelled and not invalid.nested and (is_asked_for or is_common):
            continue
        remedy = ""
        if name not in spec.roles.values():
            remedy = " To train without the column, list it in `exclude`."
            if not invalid.nested:
                remedy += " To use it as categories, list it in `categorical`."
        raise DataError(invalid.problem.code, invalid.problem.message + remedy)


def training_notices(profile: DatasetProfile, spec: Spec) -> list[Notice]:
    """The reader's warnings that bear on this training."""
    columns = _used(columns_of(profile), spec)
    used = columns.keys()
    categories = spec.label_columns
    notices = []
    for notice in profile.warnings:
        about = set(notice.columns)
        is_moot = (notice.code in _ABOUT_NUMBERS and about & categories) or (
            notice.code in _ABOUT_MIXTURES and about & categories & spec.declared_kinds.keys()
        )
        if notice.code not in _ABOUT_THE_FILE and about <= used and not is_moot:
            notices.append(notice)
    spellings = columns[spec.target].stored.spellings
    if spec.is_classifier and spellings and spellings.alike:
        alike = "; ".join(" and ".join(map(quote, texts)) for texts in spellings.alike)
        message = (
            f"The target {quote(spec.target)} spells one number in several ways, which count as "
            f"different classes: {alike}. If they are the same class, spell them alike."
        )
        notices.append(Notice(code="similar_levels", message=message, columns=[spec.target]))
    return notices


def column_profiles(profile: DatasetProfile, spec: Spec) -> list[ColumnProfile]:
    """The profiles as this training sees them: as labels, 1.1 and 1.10 are two values."""
    target = name_key(spec.target) if spec.is_classifier else None
    return [
        column.model_copy(update={"distinct": stored.spellings.distinct})
        if stored.spellings and name_key(column.name) == target
        else column
        for column, stored in zip(profile.columns, profile.layout.columns, strict=True)
    ]


def reading_rules(profile: DatasetProfile, spec: Spec) -> dict[str, ReadingRules]:
    """How each column of this training was read. A dataset of version 1 did not record it."""
    if profile.layout.version == 1:
        return {}
    columns = _used(columns_of(profile), spec)
    codes = NO_RULES.overridden(None, profile.missing_values).missing_values
    if len(columns) * sum(map(len, codes)) > MOST_CODE_CHARACTERS:
        raise DataError(
            "too_many_codes",
            f"A model keeps `read.missing_values` for each of its {len(columns)} columns, which "
            f"may take {MOST_CODE_CHARACTERS} characters in all. Upload the file with fewer codes.",
        )
    rules = {}
    for name, column in columns.items():
        reading = column.stored.reading or NumberReading()
        rules[name] = ReadingRules(
            # A mark that was only assumed still counts if a value rests on it.
            decimal=reading.decimal if reading.decimal_is_known or reading.ambiguous else None,
            unit=reading.unit,
            missing_values=codes,
            flags=column.profile.type == "boolean",
        )
    return rules


def block_loaders(url: str, profile: DatasetProfile, spec: Spec) -> list[Callable[[], Table]]:
    return loaders_of(url, profile, training_fields(profile, spec))


def training_fields(profile: DatasetProfile, spec: Spec) -> list[Field]:
    """The features come first, so that they lie side by side in a block."""
    labelled = spec.label_columns
    return [
        field_of(name, column, name in labelled, is_target=name == spec.target)
        for name, column in _used(columns_of(profile), spec).items()
    ]


def columns_of(profile: DatasetProfile) -> dict[str, DatasetColumn]:
    pairs = enumerate(zip(profile.columns, profile.layout.columns, strict=True))
    return {column.name: DatasetColumn(at, column, stored) for at, (column, stored) in pairs}


def _used(columns: dict[str, DatasetColumn], spec: Spec) -> dict[str, DatasetColumn]:
    """The features, and then the columns that have other roles, as the spec spells them."""
    roles = find_columns(list(dict.fromkeys(spec.roles.values())), columns, "unknown_column")
    offered = find_columns(spec.feature_names(list(columns)), columns, "unknown_column")
    features = {n: own for n, own in offered.items() if n in roles or own not in roles.values()}
    return {name: columns[own] for name, own in (features | roles).items()}


def field_of(name: str, column: DatasetColumn, is_category: bool, is_target: bool) -> Field:
    is_numeric, stored = column.profile.type == "number", column.stored
    if is_numeric and not is_category:
        return Field(name, number_field(column.at), None)
    if is_numeric and (not stored.spelled or stored.labels == "float"):
        return Field(name, number_field(column.at), stored.labels)
    if is_numeric:
        spelling: Levels = "code" if stored.labels == "text" and not is_target else stored.labels
        return Field(name, text_field(column.at), spelling, words_are_blank=True)
    if is_target:
        return Field(name, text_field(column.at), stored.labels)
    # As a feature, a file's TRUE is the same level as JSON's true.
    is_boolean = column.profile.type == "boolean"
    return Field(name, text_field(column.at), "boolean" if is_boolean else "level")


def loaders_of(
    url: str, profile: DatasetProfile, fields: Collection[Field]
) -> list[Callable[[], Table]]:
    file, shared = StoredFile(url, profile.layout.seal), tuple(fields)
    return [partial(load_block, file, shared, at, rows) for at, rows in enumerate(profile.blocks)]
