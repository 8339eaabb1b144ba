"""The replies of /drift and /monitor."""

from pydantic import ConfigDict

from app.api.replies import Reply, Time
from app.services import evaluations
from app.services.context import Context
from app.services.drift import NO_REFERENCE, live_drift
from app.services.evaluations import EvaluationResult
from app.services.monitor import HOUR_SECONDS
from app.services.scoring import ServedModel
from models_core.drift.records import Drift
from models_core.errors import Notice

_MONITOR_OFF = Notice(
    code="monitor_off",
    message="This server does not count the rows that it scores. Set LINSERVE_MONITOR=true, or "
    "send rows to /drift.",
)


class DriftReply(Drift):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    model_id: str
    """The model that was compared with, even if the request gave an alias."""


class HourOfTraffic(Reply):
    start: Time
    """When the hour began, in UTC."""
    rows: int
    """How many rows the model scored in it."""


class RecordedEvaluation(EvaluationResult):
    recorded_at: Time
    """When it was recorded, in UTC."""


class MonitorReply(DriftReply):
    hours: int
    """How many whole hours are covered, besides the present one. No more are than are kept."""
    since: Time
    """When the first of them began, in UTC."""
    hourly: list[HourOfTraffic]
    """The hours that had traffic, oldest first."""
    history: list[RecordedEvaluation]
    """The latest results of /evaluate with `record`, of any age, oldest first."""


def monitor_reply(context: Context, model: ServedModel, hours: int) -> MonitorReply:
    hours = min(hours, 24 * context.settings.monitor_days)
    live = live_drift(context, model, hours)
    warnings = [] if context.settings.monitor else [_MONITOR_OFF]
    if model.reference is None:
        warnings.append(Notice(code="no_reference", message=NO_REFERENCE))
    hourly = [{"start": _start_of(hour), "rows": rows} for hour, rows in live.rows_by_hour.items()]
    history = [
        {**dict(own), "recorded_at": at} for at, own in evaluations.history(context, model.id)
    ]
    fields = dict(live.drift) | {
        "model_id": model.id,
        "warnings": warnings,
        "hours": hours,
        "since": _start_of(live.first_hour),
        "hourly": hourly,
        "history": history,
    }
    if not live.drift.rows and not context.settings.monitor:
        fields["summary"] = _MONITOR_OFF.message
    return MonitorReply.model_validate(fields)


def _start_of(hour: int) -> float:
    return float(hour * HOUR_SECONDS)
