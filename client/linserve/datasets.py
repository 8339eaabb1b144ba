"""Stored datasets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from linserve.calls import Calls, Dataset, name_of
from linserve.replies import DatasetInfo, cleaning_up
from linserve.tables import as_upload, to_json
from linserve.transport import route


class Datasets(Calls):
    def create_dataset(
        self, data: Any, *, idempotency_key: str | None = None, **read: Any
    ) -> DatasetInfo:
        """Stores a table or a file, to train on many times. `read` says how to read a file."""
        fields = {"read": to_json(read).decode()}
        with as_upload(data) as file:
            return self._server.create(
                DatasetInfo, "/datasets", idempotency_key, data=fields, files={"file": file}
            )

    def dataset(self, dataset_id: Dataset) -> DatasetInfo:
        """A stored dataset, with the profile of its columns."""
        return self._server.call(DatasetInfo, "GET", route("datasets", name_of(dataset_id)))

    def datasets(self, *, limit: int | None = None) -> list[DatasetInfo]:
        """The stored datasets, the newest first."""
        return self._server.list_all(DatasetInfo, "/datasets", limit, {})

    def delete_dataset(self, dataset_id: Dataset) -> None:
        """Deletes a stored dataset."""
        self._server.send("DELETE", route("datasets", name_of(dataset_id)))

    @contextmanager
    def _stored(self, data: Any, **read: Any) -> Iterator[DatasetInfo]:
        """Stores a table or a file for the length of the block."""
        dataset = self.create_dataset(data, **read)
        try:
            yield dataset
        finally:
            with cleaning_up(f"dataset {dataset.id}"):
                self.delete_dataset(dataset)
