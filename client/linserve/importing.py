"""Registering a model that was made elsewhere."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw

from linserve.calls import model_path
from linserve.conversion import checking, glms, scikit
from linserve.conversion.algebra import Conversion, cannot_import, class_names
from linserve.conversion.glms import Roles
from linserve.datasets import Datasets
from linserve.models import tag_parameters
from linserve.replies import ClientError, DatasetInfo, ModelInfo, Predictions, cleaning_up
from linserve.tables import as_table, plain, to_json

CHECKED_ROWS = 200
"""So many of the data's own rows are checked, beside the made-up ones."""


class Importing(Datasets):
    def import_model(
        self,
        export: Any,
        name: str | None = None,
        *,
        data: Any = None,
        target: Any = None,
        held_out: bool = False,
        exposure: str | None = None,
        offset: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> ModelInfo:
        """Registers a model that was fitted by scikit-learn, statsmodels or glum.

        The server's answers are first checked against the object's own. `export` may also be a
        mapping of coefficients, or a JSON export as bytes or a file.

        `data` is a table, a file or a stored dataset. It gives averages for `explain` and a drift
        reference and, with `target` (a column's name, or the values), metrics and intervals. Set
        `held_out` if the model was not fitted on it. `exposure` and `offset` name a GLM's columns.
        """
        labels = {"name": name, "tag": tag_parameters(tags)}
        roles = Roles(target if isinstance(target, str) else None, exposure, offset)
        if isinstance(export, bytes | str | PathLike):
            if data is not None or target is not None or held_out or roles != Roles():
                raise TypeError("A file is imported as it is. Give only `name` and `tags` with it.")
            content = export if isinstance(export, bytes) else Path(export).read_bytes()
            return self._import(content, labels)
        values = None if isinstance(target, str) else target
        target_name = roles.target or getattr(values, "name", None)
        named = {"target": target_name} if target_name and isinstance(target_name, str) else {}
        if isinstance(export, Mapping):
            if exposure or offset:
                raise TypeError("With coefficients, `exposure` is one of the mapping's own fields.")
            body = {**export, **named}
            data = _labelled(data, body.get("features"), body.get("target", "y"), values)
        else:
            conversion = _convert(export, data, roles, values)
            if not conversion.columns:
                raise cannot_import("a model with no columns", "Fit it on at least one.")
            names = [column.name for column in conversion.columns]
            unnamed = _unused_name([*names, *_names(data)])
            conversion.fields = {"target": unnamed} | conversion.fields | named
            data = _labelled(data, names, conversion.fields["target"], values)
            rows = _first_rows(data)
            body = _with_own_classes(conversion.body(), rows)
            self._check(conversion, body, rows)
        if held_out:
            body["held_out"] = True
        if data is None or isinstance(data, DatasetInfo):
            body |= {} if data is None else {"dataset_id": data.id}
            return self._import(to_json(body), labels)
        dataset = self.create_dataset(data)
        try:
            body |= {"dataset_id": dataset.id, "owns_dataset": True}
            return self._import(to_json(body), labels)
        except BaseException:
            with cleaning_up(f"dataset {dataset.id}"):
                self.delete_dataset(dataset)
            raise

    def _import(self, content: bytes, labels: Mapping[str, Any]) -> ModelInfo:
        return self._server.call(
            ModelInfo,
            "POST",
            "/models/import",
            content=content,
            headers={"Content-Type": "application/json"},
            params=labels,
            idempotent=False,
        )

    def _check(self, conversion: Conversion, body: dict[str, Any], given: list[Any]) -> None:
        """A copy is scored and then deleted, so that made-up rows never count as traffic."""
        rows = checking.sample_rows(conversion, given)
        expected = checking.own_answers(conversion, rows)
        action = "probability" if body["algorithm"] in ("logistic", "lda") else "predict"
        trial = self._import(to_json(body), {"name": "checking an import"})
        try:
            path = model_path(trial, action)
            found = self._server.call(Predictions, "POST", path, json={"rows": plain(rows)})
        finally:
            with cleaning_up(f"model {trial.id}"):
                self._server.send("DELETE", model_path(trial))
        checking.compare(rows, expected, found, body)


def _convert(fitted: Any, data: Any, roles: Roles, values: Any) -> Conversion:
    taken = (roles.target, roles.exposure, roles.offset)
    offered = [name for name in _names(data) if name not in taken]
    if class_names(fitted, "statsmodels"):
        return glms.of_statsmodels(fitted, offered, roles, data)
    if class_names(scikit.last_step(fitted), "glum"):
        return glms.of_glum(fitted, offered, roles, data, values)
    if not class_names(fitted, "sklearn"):
        remedy = "Pass a fitted model of scikit-learn, statsmodels or glum, or its coefficients."
        raise cannot_import(f"a {type(fitted).__name__}", remedy)
    if roles.exposure or roles.offset:
        raise TypeError("scikit-learn's models have no `exposure` or `offset`.")
    return scikit.convert(fitted, offered)


def _unused_name(names: Sequence[str]) -> str:
    """For a target that has none. A column that happens to be called y must not be taken for it."""
    name, taken = "y", {own.strip().casefold() for own in names}
    while name in taken:
        name += "_"
    return name


def _is_table(data: Any) -> bool:
    return not (data is None or isinstance(data, str | PathLike | DatasetInfo))


def _first_rows(data: Any) -> list[Any]:
    return as_table(data).rows(0, CHECKED_ROWS) if _is_table(data) else []


def _names(data: Any) -> list[str]:
    """The names of the data's columns, if it has any that are text."""
    if isinstance(data, DatasetInfo):
        return [column.name for column in data.columns or []]
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame.columns if all(isinstance(name, str) for name in frame.columns) else []
    first = as_table(data).rows(0, 1) if _is_table(data) else []
    return list(first[0]) if first and isinstance(first[0], dict) else []


def _labelled(data: Any, names: Sequence[str] | None, target: str, values: Any) -> Any:
    """The data with the model's `names`, if it has none, and with any `values` as its target."""
    if not _is_table(data):
        if values is not None:
            raise TypeError("`target` can be values only beside a table. Name its column instead.")
        return data
    has_names = bool(_names(data))
    if has_names and values is None:
        return data
    table = as_table(data)
    rows = table.rows(0, len(table))
    if not has_names:
        if names is None or table.width != len(names):
            detail = f"`data` has no column names, and not one column for each of {names}."
            raise ClientError("ragged_rows", f"{detail} Pass the target's values as `target`.")
        cells = (row.values() if isinstance(row, dict) else row for row in rows)
        rows = [dict(zip(names, own, strict=True)) for own in cells]
    if values is None:
        return rows
    labels = plain(values.to_numpy() if hasattr(values, "to_numpy") else values)
    if len(labels) != len(rows):
        detail = f"`target` has {len(labels):,} values, and `data` has {len(rows):,} rows."
        raise ClientError("ragged_rows", detail)
    flat = (own[0] if isinstance(own, list) and len(own) == 1 else own for own in labels)
    return [row | {target: label} for row, label in zip(rows, flat, strict=True)]


def _with_own_classes(body: dict[str, Any], rows: list[Any]) -> dict[str, Any]:
    """A binomial GLM knows its classes only as 0 and 1, where the data may have false and true."""
    is_flag = any(isinstance(row.get(body["target"]), bool) for row in rows)
    return body | {"classes": [False, True]} if is_flag and body.get("classes") == [0, 1] else body
