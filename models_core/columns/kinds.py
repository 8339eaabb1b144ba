"""Finds the kinds of column. A module in this folder that defines an `Input` adds one."""

import pkgutil
from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from inspect import isabstract
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator

from models_core.columns.base import Input
from models_core.columns.imported import ImportedCategory, ImportedExposure, ImportedNumber

KINDS: dict[str, type[Input]] = {}
IMPORTED: dict[str, type[Input]] = {
    "number": ImportedNumber,
    "category": ImportedCategory,
    "exposure": ImportedExposure,
}
"""The forms that these kinds take in a model that was fitted elsewhere."""


def register_kind(kind: type[Input]) -> None:
    """Adds a kind under the default of its field `kind`."""
    KINDS[kind.model_fields["kind"].default] = kind


def default_kind(holds_numbers: bool) -> str:
    """The kind of a column of which the request says nothing."""
    return "number" if holds_numbers else "category"


def _defined_here() -> Iterator[type[Input]]:
    for found in pkgutil.iter_modules([str(Path(__file__).parent)]):
        module = import_module(f"{__package__}.{found.name}")
        for value in list(vars(module).values()):
            is_kind = isinstance(value, type) and issubclass(value, Input) and not isabstract(value)
            if is_kind and value.__module__ == module.__name__ != ImportedNumber.__module__:
                yield value


def _validate(value: Any, as_built_in: ValidatorFunctionWrapHandler) -> Input:
    """Kinds that were registered later are not in the schema's union."""
    if isinstance(value, Input):
        return value
    kind = value.get("kind") if isinstance(value, dict) else None
    if isinstance(kind, str) and kind in KINDS:
        forms = IMPORTED if "imported" in value and kind in IMPORTED else KINDS
        return forms[kind].model_validate(value)
    column: Input = as_built_in(value)
    return column


for _kind in _defined_here():
    register_kind(_kind)

if TYPE_CHECKING:
    AnyInput = Input
else:
    AnyInput = Annotated[
        reduce(or_, KINDS.values()),
        Field(discriminator="kind"),
        WrapValidator(
            _validate, json_schema_input_type=reduce(or_, [*KINDS.values(), *IMPORTED.values()])
        ),
        PlainSerializer(lambda column: column.model_dump()),
    ]
