"""A stored dataset as the blocks that a model scores."""

from collections.abc import Callable

from app.tables.names import find_columns
from app.tables.profile import DatasetProfile
from app.tables.scoring_input.rows import RequiredColumns
from app.tables.store.dataset import columns_of, field_of, loaders_of
from models_core.data.table import Table
from models_core.errors import DataError, quote
from models_core.inputs.cells import are_numbers
from models_core.model import Model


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
        strays = column.stored.strays
        if strays and (strays.nested or not is_category):
            raise DataError(strays.problem.code, strays.problem.message)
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
