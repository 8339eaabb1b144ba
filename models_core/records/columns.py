"""What a request says about one column."""

from models_core.records.options import Strict


class ColumnOptions(Strict):
    reference: bool | int | float | str | None = None
    """For a category: the baseline level, against which the others are measured."""

    @property
    def stated(self) -> set[str]:
        """The names of the options that were given."""
        return {name for name in ColumnOptions.model_fields if getattr(self, name) is not None}
