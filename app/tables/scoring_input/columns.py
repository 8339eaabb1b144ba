"""Which columns a model needs from a request, and how it reads each."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from app.tables.names import spellings
from app.tables.options import ReadOptions
from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.columns.number import NumberInput
from models_core.predictor import Predictor
from models_core.spec import Spec
from models_core.table import Label, level_name


@dataclass(slots=True)
class RequiredColumns:
    """The model's inputs. To evaluate it, also its target, and any weight and group."""

    inputs: dict[str, Input]
    array_order: list[str]
    """What each position of a row without names is."""
    optional: list[Input]
    """The columns that are read only if the rows have them."""

    @classmethod
    def by(cls, predictor: Predictor, spec: Spec | None, read: ReadOptions | None = None) -> Self:
        """The options in `read` override the rules that the model has kept."""
        inputs, order, optional = predictor.inputs, predictor.array_columns, []
        if spec:
            classes = predictor.classes if spec.is_classifier else None
            inputs = [*inputs, _role(predictor, spec.target, classes)]
            order = [*order, spec.target]
            if spec.weight:
                optional.append(_role(predictor, spec.weight))
            # Rows of one group are not independent, which widens the metrics' intervals.
            if group := spec.validation.group or spec.options.cluster:
                optional.append(_role(predictor, group, [""]))
        if read:
            inputs = [_overridden(column, read) for column in inputs]
            optional = [_overridden(column, read) for column in optional]
        return cls({column.name: column for column in inputs}, order, optional)

    @property
    def numbers(self) -> list[str]:
        return [name for name, column in self.inputs.items() if column.holds_numbers]

    @property
    def labels(self) -> list[str]:
        return [name for name, column in self.inputs.items() if not column.holds_numbers]

    @property
    def names(self) -> list[str]:
        return [*self.numbers, *self.labels]

    def add_optional_in(self, present: Collection[str]) -> None:
        for column in self.optional:
            if spellings([column.name], present)[column.name]:
                self.inputs.setdefault(column.name, column)


def _role(predictor: Predictor, name: str, classes: Sequence[Label] | None = None) -> Input:
    """Stands in for a column that is no input of the model, so that it is read like one."""
    reading = predictor.role_readings.get(name)
    if classes is None:
        return NumberInput(name=name, reading=reading, mean=0, minimum=0, maximum=0)
    levels = [level_name(label) for label in classes]
    return CategoryInput(name=name, reading=reading, levels=levels, shares=[0.0] * len(levels))


def _overridden(column: Input, read: ReadOptions) -> Input:
    if not (read.decimal or read.missing_values):
        return column
    return column.with_reading(column.rules.overridden(read.decimal, read.missing_values))
