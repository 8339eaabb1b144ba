"""What a request says about one column."""

from typing import Literal

from pydantic import Field

from models_core.records.options import Strict


class ColumnOptions(Strict):
    reference: bool | int | float | str | None = None
    """For a category: the baseline level, against which the others are measured."""
    monotone: Literal["increasing", "decreasing"] | None = None
    """For a curve: the only direction in which it may move the prediction."""
    format: str | None = Field(None, min_length=2, max_length=60)
    """For a date: its `strptime` format, such as `%d/%m/%Y`, where day and month are in doubt."""

    @property
    def stated(self) -> set[str]:
        """The names of the options that were given."""
        return {name for name in ColumnOptions.model_fields if getattr(self, name) is not None}
