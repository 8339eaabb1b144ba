"""What the SQL and ONNX exports both refuse."""

from collections.abc import Sequence

from models_core.errors import DataError
from models_core.table import Label


def cannot_express(language: str, what: str) -> DataError:
    return DataError("not_exportable", f"{language} cannot express {what}. Use format=json.")


def label_type(classes: Sequence[Label], language: str) -> type[Label]:
    """The one type of a column that holds every class."""
    types = {type(label) for label in classes}
    if any(isinstance(label, int) and abs(label) >= 2**63 for label in classes):
        raise cannot_express(language, "class labels that are integers beyond 64 bits")
    if types == {int, float}:
        return float
    if len(types) > 1:
        raise cannot_express(language, "class labels of mixed types")
    return types.pop()
