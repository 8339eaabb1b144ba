"""Scoring tables and files in requests."""

import json
from collections.abc import Sequence
from os import PathLike
from typing import Any

from linserve.errors import ClientError
from linserve.methods.base import Methods, Model, file_body, model_path, name_of, with_kept_list
from linserve.progress import ShowProgress, progress_bar
from linserve.replies import Notice, Predictions, ScoredFile
from linserve.scoring import answer_columns, issue_warnings, score_in_pieces
from linserve.tables import File, Table, as_table, to_records


class ScoringMethods(Methods):
    def score(
        self,
        model: Model,
        data: Any,
        *,
        keep: Sequence[str] = (),
        probability: bool | None = None,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        """A table of the kind given, or records for a file, with a row for each row of `data`.

        It has probabilities if the model does, unless `probability` says otherwise. Each of the
        server's warnings is issued as a `DataWarning`.
        """
        keep = [keep] if isinstance(keep, str) else list(keep)
        table = None if isinstance(data, str | PathLike) else as_table(data)

        def ask(action: str) -> Predictions:
            if table is None:
                body = file_body(data, {"keep": keep, **options})
                return self._server.call(Predictions, "POST", model_path(model, action), **body)
            with progress_bar(progress) as show:
                return self._score(model, action, table, options, show)

        try:
            answers = ask("predict" if probability is False else "probability")
        except ClientError as error:
            if probability or error.code != "no_probabilities":
                raise
            answers = ask("predict")
        issue_warnings(answers.warnings)
        columns = answer_columns(answers, keep)
        if table is None:
            kept = {name: [row[name] for row in answers.kept or []] for name in keep}
            return to_records(kept | columns)
        return table.result(keep, columns)

    def predict(self, model: Model, rows: Any, **options: Any) -> Predictions:
        """`options` are those beside `rows` in the API, such as `interval` and `explain`."""
        return self._score(model, "predict", as_table(rows), options)

    def probability(self, model: Model, rows: Any, **options: Any) -> Predictions:
        return self._score(model, "probability", as_table(rows), options)

    def predict_file(
        self, model: Model, file: File, /, *, probability: bool = False, **options: Any
    ) -> ScoredFile:
        """Scores a file of any format that trains. `options` may also hold those of `read`."""
        path = model_path(model, "probability" if probability else "predict")
        reply = self._server.send("POST", path, **file_body(file, options, accept="text/csv"))
        if not reply.headers.get("Content-Type", "").startswith("text/csv"):
            raise self._server.unexpected(reply)
        notices = json.loads(reply.headers.get("X-Warnings", "[]"))
        return ScoredFile(reply.text, [Notice(**notice) for notice in notices])

    def _score(
        self,
        model: Model,
        action: str,
        table: Table,
        options: dict[str, Any],
        show: ShowProgress | None = None,
    ) -> Predictions:
        def score_piece(name: str, rows: list[Any]) -> Predictions:
            body = {"rows": rows, **with_kept_list(options)}
            return self._server.call(Predictions, "POST", model_path(name, action), json=body)

        return score_in_pieces(score_piece, name_of(model), table, show)
