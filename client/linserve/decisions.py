"""An alias's log: its decisions, their outcomes, and what those show."""

from datetime import datetime
from typing import Any
from urllib.parse import quote

from linserve.calls import Calls
from linserve.replies import Comparison, DatasetInfo, Label, Notice, Reply, Scores, Segment
from linserve.tables import as_upload, plain, to_json
from linserve.transport import route


class Decision(Reply):
    row: dict[str, Any]
    model_id: str
    prediction: Label
    classes: list[Label] | None = None
    probabilities: list[float] | None = None
    scored_at: datetime
    outcome: Label | None = None


class OutcomeCounts(Reply):
    matched: int
    unmatched: int
    """These are kept, and join their answers if those come later."""
    blank: int = 0


class PeriodQuality(Reply):
    start: datetime
    metrics: Scores
    uncertainty: dict[str, list[float]] = {}


class ModelQuality(Reply):
    model_id: str
    metrics: Scores
    uncertainty: dict[str, list[float]] = {}


class Performance(Reply):
    """Of the window's `answers`, so many `rows` have outcomes."""

    answers: int
    rows: int
    metrics: Scores | None = None
    uncertainty: dict[str, list[float]] = {}
    periods: list[PeriodQuality] = []
    models: list[ModelQuality] = []
    segments: list[Segment] = []
    comparison: Comparison | None = None
    warnings: list[Notice] = []


class Decisions(Calls):
    def decisions(self, name: str, row_id: Any, *, limit: int | None = None) -> list[Decision]:
        """The rows with this ID that were scored through the alias, the newest first."""
        return self._server.list_all(Decision, _path(name, row_id), limit, {})

    def erase_decisions(self, name: str, row_id: Any) -> None:
        """Erases an ID's rows and outcome from the alias's log."""
        self._server.send("DELETE", _path(name, row_id))

    def send_outcomes(self, name: str, data: Any, **read: Any) -> OutcomeCounts:
        """Sends a table or a file of any size, with the log's ID column and the target."""
        path, fields = route("aliases", name, "outcomes"), {"read": to_json(read).decode()}
        with as_upload(data) as file:
            return self._server.call(OutcomeCounts, "POST", path, data=fields, files={"file": file})

    def performance(
        self,
        name: str,
        *,
        days: float | None = None,
        by: str | None = None,
        period: str | None = None,
    ) -> Performance:
        """How good the alias's answers were, and whether its challenger does better."""
        path, params = route("aliases", name, "performance"), {"days": days, "by": by}
        return self._server.call(Performance, "GET", path, params=params | {"period": period})

    def dataset_from_log(
        self, name: str, *, days: float | None = None, idempotency_key: str | None = None
    ) -> DatasetInfo:
        """Stores the logged rows that have outcomes as a dataset, to train on."""
        path = route("aliases", name, "dataset")
        return self._server.create(DatasetInfo, path, idempotency_key, params={"days": days})


def _path(name: str, row_id: Any) -> str:
    # An ID of dots would otherwise be taken for a step in the path.
    escaped = quote(str(plain(row_id)), safe="").replace(".", "%2E")
    return route("aliases", name, "predictions", escaped)
