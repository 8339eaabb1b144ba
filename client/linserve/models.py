"""Reading, labelling, exporting and deleting models."""

from collections.abc import Mapping
from typing import Any, Literal

from linserve.calls import Calls, Model, model_path
from linserve.replies import Effects, ModelInfo, Summary


class Models(Calls):
    def model(self, model: Model, wait: float = 0) -> ModelInfo:
        """The model now, or after up to `wait` seconds if it is still training."""
        return self._server.call(ModelInfo, "GET", model_path(model), params={"wait": wait})

    def models(self, *, limit: int | None = None, **filters: Any) -> list[ModelInfo]:
        """The newest first. `filters` are those of `GET /models`, such as `status`.

        `tags={"team": "risk"}` is another way to write `tag="team:risk"`.
        """
        if tags := filters.pop("tags", None):
            given = filters.get("tag") or []
            filters["tag"] = [
                *([given] if isinstance(given, str) else given),
                *tag_parameters(tags),
            ]
        return self._server.list_all(ModelInfo, "/models", limit, filters)

    def update(
        self, model: Model, *, name: str | None = None, tags: Mapping[str, str] | None = None
    ) -> ModelInfo:
        """Renames the model, or replaces all its tags. What is not given stays."""
        body = {"name": name, "tags": tags}
        return self._server.call(ModelInfo, "PATCH", model_path(model), json=body)

    def delete(self, model: Model, *, force: bool = False) -> None:
        """Deletes a model. One whose answers are in an alias's log needs `force`."""
        self._server.send("DELETE", model_path(model), params={"force": force or None})

    def summary(self, model: Model, *, limit: int | None = None, offset: int = 0) -> Summary:
        """The coefficient table. With no `limit`, only that of a model with text is cut short."""
        params = {"limit": limit, "offset": offset}
        return self._server.call(Summary, "GET", model_path(model, "summary"), params=params)

    def effects(self, model: Model) -> Effects:
        """How each column or pair moves the score, the most important first."""
        return self._server.call(Effects, "GET", model_path(model, "effects"))

    def schema(self, model: Model) -> dict[str, Any]:
        """The JSON Schema of a scoring request for this model."""
        return dict(self._server.send("GET", model_path(model, "schema")).json())

    def report(self, model: Model) -> str:
        """The model's report, as one page of HTML."""
        return self._server.send("GET", model_path(model, "report")).text

    def export(
        self, model: Model, format: Literal["json", "sql", "onnx"] = "json", **options: Any
    ) -> bytes:
        """The model as a file to score with elsewhere. SQL's `options` are `table` and `keep`."""
        params = {"format": format, **options}
        return self._server.send("GET", model_path(model, "export"), params=params).content


def tag_parameters(tags: Mapping[str, str] | None) -> list[str]:
    return [f"{name}:{value}" for name, value in (tags or {}).items()]
