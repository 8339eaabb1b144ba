"""Training a model, and waiting for it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from linserve.cells import to_json
from linserve.errors import ClientError
from linserve.methods.base import Model, model_path, name_of, reporter, with_plain_data
from linserve.methods.models import ModelMethods
from linserve.progress import progress_bar
from linserve.replies import DatasetInfo, ModelInfo
from linserve.tables import as_upload


class TrainingMethods(ModelMethods):
    def fit(
        self,
        data: Any = None,
        target: str | None = None,
        algorithm: str | None = None,
        *,
        progress: bool | None = None,
        idempotency_key: str | None = None,
        **request: Any,
    ) -> ModelInfo:
        """Trains on a table, a file or a dataset, and returns the ready model. Ctrl-C cancels.

        `request` holds other fields of `POST /models`, such as `dataset_id` in place of `data`.
        With `like`, the target, the algorithm and the rest default to those of that model.
        """
        named = _given(algorithm=algorithm, target=target)
        if isinstance(data, DatasetInfo):
            data, request["dataset_id"] = None, data.id
        with progress_bar(progress) as show:
            if data is None:
                queued = self._queue(named | request, idempotency_key)
            else:
                queued = self._queue_upload(data, named, request, idempotency_key)
            try:
                return self.wait(queued, reporter(show) if show else None)
            except KeyboardInterrupt:
                with suppress(ClientError):
                    self.cancel(queued)
                raise

    def train(
        self, algorithm: str | None = None, *, idempotency_key: str | None = None, **request: Any
    ) -> ModelInfo:
        """Queues a training. `request` holds the data and any other fields of `POST /models`."""
        return self._queue(_given(algorithm=algorithm) | request, idempotency_key)

    def upload(
        self,
        file: Any,
        algorithm: str | None = None,
        target: str | None = None,
        /,
        *,
        idempotency_key: str | None = None,
        **spec: Any,
    ) -> ModelInfo:
        """Queues a training from a file or a table, which is streamed."""
        form = _given(algorithm=algorithm, target=target)
        return self._queue_upload(file, form, spec, idempotency_key)

    def wait(
        self, model: Model, on_progress: Callable[[ModelInfo], None] | None = None
    ) -> ModelInfo:
        """The model once it is ready. Raises if it fails or is cancelled."""
        return self._until_ready(partial(self.model, model), "training", on_progress)

    def cancel(self, model: Model) -> None:
        self._server.send("POST", model_path(model, "cancel"))

    def _queue(self, request: dict[str, Any], key: str | None) -> ModelInfo:
        return self._server.create(
            ModelInfo, "/models", key, json=with_plain_data(_with_ids(request))
        )

    def _queue_upload(
        self, data: Any, form: Mapping[str, Any], spec: dict[str, Any], key: str | None
    ) -> ModelInfo:
        fields = {**form, "spec": to_json(_with_ids(spec)).decode()}
        with as_upload(data) as file:
            return self._server.create(
                ModelInfo, "/models/upload", key, data=fields, files={"file": file}
            )


def _given(**fields: str | None) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value is not None}


def _with_ids(request: dict[str, Any]) -> dict[str, Any]:
    return request | {"like": name_of(request["like"])} if request.get("like") else request
