"""What a training or an evaluation reads from a stored dataset."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from app.tables.names import find_columns, name_key
from app.tables.profile import DatasetProfile, StoredColumn, number_field, text_field
from app.tables.scoring_input.rows import RequiredColumns
from app.tables.scoring_input.values import are_numbers
from app.tables.store.loading import Field, Levels, StoredFile, load_block
from models_core.data.table import ColumnProfile, Table
from models_core.errors import DataError, Notice, quote
from models_core.model import Model
from models_core.schema.spec import Spec

LEAST_CLASS_SHARE = 0.1
"""Among numeric labels, words that are rarer than this are mistakes and not classes."""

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
    columns = columns_of(profile)
    for name, column in _used(columns, spec).items():
        invalid = column.stored.invalid_cells
        if not invalid:
            continue
        is_class = name == spec.target and spec.is_classifier
        is_common = invalid.count >= LEAST_CLASS_SHARE * profile.rows
        if not invalid.nested and (name in spec.categorical or (is_class and is_common)):
            continue
        remedy = ""
        if name not in (spec.target, spec.weight):
            remedy = " To train without the column, list the others in `features`."
            if not invalid.nested:
                remedy += " To use it as categories, list it in `categorical`."
        raise DataError(invalid.problem.code, invalid.problem.message + remedy)


def training_notices(profile: DatasetProfile, spec: Spec) -> list[Notice]:
    """The reader's warnings that bear on this training."""
    columns = _used(columns_of(profile), spec)
    used = columns.keys()
    categories = _categories(spec)
    notices = []
    for notice in profile.warnings:
        about = set(notice.columns)
        is_moot = (notice.code in _ABOUT_NUMBERS and about & categories) or (
            notice.code in _ABOUT_MIXTURES and about & set(spec.categorical)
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


def block_loaders(url: str, profile: DatasetProfile, spec: Spec) -> list[Callable[[], Table]]:
    """Gives a loader for each block. The features come first, so that they lie side by side."""
    categories = _categories(spec)
    fields = [
        field_of(name, column, name in categories, is_target=name == spec.target)
        for name, column in _used(columns_of(profile), spec).items()
    ]
    return loaders_of(url, profile, fields)


def evaluation_loaders(
    url: str, profile: DatasetProfile, model: Model
) -> list[Callable[[], Table]]:
    """The model's columns, under the model's names."""
    columns = columns_of(profile)
    wanted = RequiredColumns.by(model.predictor, model.spec)
    wanted.add_weight_if_in(columns)
    fields = []
    for name, found in find_columns(wanted.names, columns).items():
        column, is_category = columns[found], name in wanted.categories
        invalid = column.stored.invalid_cells
        if invalid and (invalid.nested or not is_category):
            raise DataError(invalid.problem.code, invalid.problem.message)
        if not is_category and column.profile.type != "number":
            levels = column.profile.top_levels
            example = f", such as {quote(levels[0].level)}" if levels else ""
            raise DataError(
                "not_a_number",
                f"Column {quote(found)} holds text{example}, but the model needs numbers there.",
            )
        field = field_of(name, column, is_category, is_target=name == model.spec.target)
        if is_category and field.levels != "integer":
            field = field._replace(words_are_blank=are_numbers(wanted.categories[name]))
        fields.append(field)
    return loaders_of(url, profile, fields)


def columns_of(profile: DatasetProfile) -> dict[str, DatasetColumn]:
    pairs = enumerate(zip(profile.columns, profile.layout.columns, strict=True))
    return {column.name: DatasetColumn(at, column, stored) for at, (column, stored) in pairs}


def _used(columns: dict[str, DatasetColumn], spec: Spec) -> dict[str, DatasetColumn]:
    roles = [spec.weight, spec.target] if spec.weight else [spec.target]
    last = find_columns(roles, columns, "unknown_column")
    features = find_columns(spec.features or list(columns), columns, "unknown_column")
    found = {name: own for name, own in features.items() if own not in last.values()} | last
    return {name: columns[own] for name, own in found.items()}


def _categories(spec: Spec) -> set[str]:
    return {*spec.categorical, spec.target} if spec.is_classifier else set(spec.categorical)


def field_of(name: str, column: DatasetColumn, is_category: bool, is_target: bool) -> Field:
    kind, stored = column.profile.type, column.stored
    if kind == "number" and not is_category:
        return Field(name, number_field(column.at), None)
    if kind == "number" and (not stored.spelled or stored.labels == "float"):
        return Field(name, number_field(column.at), stored.labels)
    if kind == "number":
        spelling: Levels = "code" if stored.labels == "text" and not is_target else stored.labels
        return Field(name, text_field(column.at), spelling, words_are_blank=True)
    if is_target:
        return Field(name, text_field(column.at), stored.labels)
    # As a feature, a file's TRUE is the same level as JSON's true.
    return Field(name, text_field(column.at), "boolean" if kind == "boolean" else "level")


def loaders_of(
    url: str, profile: DatasetProfile, fields: Collection[Field]
) -> list[Callable[[], Table]]:
    file, shared = StoredFile(url, profile.layout.seal), tuple(fields)
    return [partial(load_block, file, shared, at, rows) for at, rows in enumerate(profile.blocks)]
