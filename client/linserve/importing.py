"""Registering a model that was made elsewhere."""

from collections.abc import Mapping
from pathlib import Path

from linserve.datasets import Datasets
from linserve.models import tag_parameters
from linserve.replies import ModelInfo
from linserve.tables import File


class Importing(Datasets):
    def import_model(
        self,
        export: bytes | File,
        name: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
    ) -> ModelInfo:
        """Registers a JSON export, or the file that holds one, as a new model."""
        return self._server.call(
            ModelInfo,
            "POST",
            "/models/import",
            content=export if isinstance(export, bytes) else Path(export).read_bytes(),
            headers={"Content-Type": "application/json"},
            params={"name": name, "tag": tag_parameters(tags)},
            idempotent=False,
        )
