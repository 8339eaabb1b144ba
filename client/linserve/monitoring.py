"""Checking a model against new rows."""

from os import PathLike
from typing import Any, TypeVar

from linserve.calls import (
    Model,
    file_body,
    is_small,
    model_path,
    name_of,
    split_read_options,
    with_plain_data,
)
from linserve.datasets import Datasets
from linserve.replies import ClientError, Comparison, DatasetInfo, Drift, Evaluation, Monitor
from linserve.tables import as_table, piece_rows

Shape = TypeVar("Shape", Evaluation, Comparison, Drift)


class Monitoring(Datasets):
    def evaluate(self, model: Model, data: Any = None, **request: Any) -> Evaluation:
        """The model's metrics on labelled rows. `record=True` keeps them in its monitor.

        Here, as in `compare` and `drift`, `data` is a table, a file or a dataset, of any size.
        """
        return self._ask(Evaluation, model_path(model, "evaluate"), data, request)

    def compare(self, first: Model, second: Model, data: Any = None, **request: Any) -> Comparison:
        """Which of two models is better on the same labelled rows, if either is."""
        request["models"] = [name_of(first), name_of(second)]
        return self._ask(Comparison, "/compare", data, request)

    def drift(self, model: Model, data: Any = None, **request: Any) -> Drift:
        """How these rows differ from the model's training rows. They need no labels."""
        return self._ask(Drift, model_path(model, "drift"), data, request)

    def monitor(self, model: Model, *, hours: int | None = None) -> Monitor:
        """The drift of the rows that the model has scored lately, and its recorded evaluations."""
        return self._server.call(
            Monitor, "GET", model_path(model, "monitor"), params={"hours": hours}
        )

    def _ask(self, shape: type[Shape], path: str, data: Any, request: dict[str, Any]) -> Shape:
        def send(**body: Any) -> Shape:
            # A repeat would record the same evaluation twice.
            is_repeatable = not request.get("record")
            return self._server.call(shape, "POST", path, idempotent=is_repeatable, **body)

        if data is None:
            return send(json=with_plain_data(request))
        if isinstance(data, DatasetInfo):
            return send(json=request | {"dataset_id": data.id})
        try:
            if isinstance(data, str | PathLike):
                if is_small(data):
                    return send(**file_body(data, request))
            elif len(table := as_table(data)) <= piece_rows(table) or not table.has_names:
                return send(json=with_plain_data(request | {"rows": data}))
        except ClientError as error:
            if error.status != 413:
                raise
        # The figures of pieces cannot be combined, so the server must hold all the rows.
        read, others = split_read_options(request)
        with self._stored(data, **read) as dataset:
            return send(json=others | {"dataset_id": dataset.id})
