"""The export formats by name. The writers load only in the process that uses them."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Literal

from models_core.errors import DataError
from models_core.model import Model

Format = Literal["json", "sql", "onnx"]

MEDIA_TYPES: dict[Format, str] = {
    "json": "application/json",
    "sql": "text/plain",
    "onnx": "application/octet-stream",
}


def export(
    document: str,
    format: Format,
    table: str,
    keep: Sequence[str],
    labels: Mapping[str, object] | None = None,
) -> bytes:
    """The file for a stored model. `table` and `keep` are for SQL, and `labels` for JSON."""
    model = Model.from_json(document)
    if format == "json":
        return model.model_copy(update=labels).to_json().encode()
    if format == "sql":
        from app.export.sql import to_sql

        return to_sql(model.predictor, table, keep).encode()
    if find_spec("onnx") is None:
        raise DataError(
            "onnx_not_installed",
            "This server lacks the optional ONNX package. Install it there with "
            '`pip install "linserve[onnx]"`, or use format=json or format=sql.',
        )
    from app.export.onnx_model import to_onnx

    return to_onnx(model.predictor)
