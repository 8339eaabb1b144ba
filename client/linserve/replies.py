"""What the server answers: its replies as types, its refusals and its warnings."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from html import escape
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field

Label = bool | int | float | str
MOST_TERMS = 30
MOST_CLASSES = 6


class ClientError(Exception):
    """The server refused, could not be reached, or failed to train the model."""

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        # All go into `args`, so that the error survives the trip between processes.
        super().__init__(code, detail, status)
        self.code = code
        self.detail = detail
        self.status = status

    def __str__(self) -> str:
        return self.detail


class DataWarning(UserWarning):
    """`Client.score` scored every row, but some deserve a look. Rows are counted from 1."""

    def __init__(self, code: str, message: str, columns: list[str], rows: list[int]) -> None:
        super().__init__(code, message, columns, rows)
        self.code = code
        self.message = message
        self.columns = columns
        self.rows = rows

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@contextmanager
def cleaning_up(what: str) -> Iterator[None]:
    """Turns a failure to delete into a warning, so that it hides no result and no other error."""
    try:
        yield
    except ClientError as error:
        warnings.warn(f"Could not delete {what}. {error}", RuntimeWarning, stacklevel=3)


class Reply(BaseModel):
    """A field that this release does not know is never an error. It becomes an attribute."""

    model_config = ConfigDict(extra="allow", validate_by_name=True, serialize_by_alias=True)


class Failure(Reply):
    code: str
    detail: str


class Notice(Reply):
    """A warning. `rows` are the first that it concerns, counted from 1."""

    code: str
    message: str
    columns: list[str] = []
    rows: list[int] = []


class Progress(Reply):
    stage: str
    fraction: float
    iteration: int | None = None
    cost: float | None = None


class Parameters(Reply):
    label: Label | None = Field(alias="class")
    intercept: float
    coefficients: dict[str, float]


class Convergence(Reply):
    converged: bool
    reason: str
    solver: str
    iterations: int
    cost: float | None
    history: list[float]


class Scores(Reply):
    """The figures depend on the kind of model, as `rmse` and `auc` do. Each is an attribute."""

    rows: int
    baseline: "Scores | None" = None

    if TYPE_CHECKING:

        def __getattr__(self, figure: str) -> Any: ...


class Metrics(Reply):
    train: Scores | None = None
    """For a model that was `imported` as coefficients: on its dataset, unless that is held out."""
    test: Scores | None = None


class TestedBy(Reply):
    """How the rows of `metrics.test` were set apart."""

    method: str
    """`random`, `time`, `group` or `dataset`."""
    column: str | None = None

    def describe(self) -> str:
        """The test rows, in words that follow "tested on"."""
        return {
            "random": "rows drawn at random",
            "time": f"the latest rows by {self.column}",
            "group": f"new groups of {self.column}",
            "dataset": "another dataset",
        }.get(self.method, self.method)


class Imported(Reply):
    """Marks a model that came as coefficients, and so has no training record."""

    source: str | None = None
    rows: int = 0
    held_out: bool = False


class Headline(Reply):
    """A model's main test figure."""

    name: str
    value: float


class ModelInfo(Reply):
    """A model in any state. What training measures is None until it is ready, and in lists."""

    id: str
    name: str | None = None
    status: str
    """`queued`, `running`, `ready`, `failed` or `cancelled`."""
    algorithm: str
    target: str
    dataset_id: str | None = None
    dataset_ids: list[str] = []
    """Every stored dataset that it was trained on. `dataset_id` is the first."""
    parent_id: str | None = None
    """The model that `like` named."""
    created_at: datetime | None = None
    tags: dict[str, str] = {}
    headline: Headline | None = None
    data_sha256: str | None = None
    linserve_version: str | None = None
    features: list[str] | None = None
    classes: list[Label] | None = None
    threshold: float | None = None
    parameters: list[Parameters] | None = None
    metrics: Metrics | None = None
    tested_by: TestedBy | None = None
    imported: Imported | None = None
    convergence: Convergence | None = None
    warnings: list[Notice] = []
    progress: Progress | None = None
    error: Failure | None = None
    spec: dict[str, Any] | None = None

    def __repr__(self) -> str:
        """Leaves out the coefficients, of which there may be thousands."""
        shown = ("id", "name", "status", "algorithm", "target")
        return f"ModelInfo({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def _repr_html_(self) -> str:
        return _model_html(self)


class TermEstimate(Reply):
    """`lower` and `upper` bound a 95% confidence interval."""

    label: Label | None = Field(alias="class")
    term: str
    estimate: float
    std_error: float | None = None
    p_value: float | None = None
    lower: float | None = None
    upper: float | None = None
    odds_ratio: float | None = None


class Summary(Reply):
    terms: list[TermEstimate]
    total: int | None = None
    """How many terms there are on all pages together."""
    reason: str | None = None
    """Why there are no standard errors, where there are none."""


class Effect(Reply):
    """The effect of one column, or of a pair. Its kind decides which of the last three it has."""

    columns: list[str]
    kind: str
    importance: float
    curves: list[dict[str, Any]] = []
    table: dict[str, Any] | None = None
    words: list[list[dict[str, Any]]] | None = None


class Effects(Reply):
    link: str
    effects: list[Effect]


class Predictions(Reply):
    """A field that the request did not ask for is None."""

    model_id: str
    predictions: list[Label]
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = None
    intervals: list[tuple[float, float]] | None = None
    quantiles: list[list[float]] | None = None
    sets: list[list[Label]] | None = None
    explanations: list[dict[str, Any]] | None = None
    kept: list[dict[str, Any]] | None = None
    warnings: list[Notice] = []


@dataclass(frozen=True)
class ScoredFile:
    csv: str
    warnings: list[Notice]


class Segment(Reply):
    """The rows that have one value of the column in `by`."""

    level: Label | None
    metrics: Scores
    uncertainty: dict[str, list[float]] = {}
    predicted_shares: dict[str, float] | None = None
    """For classes, the share of the rows that is predicted as each."""


class Evaluation(Reply):
    model_id: str
    metrics: Scores
    segments: list[Segment] | None = None
    warnings: list[Notice] = []


class ColumnProfile(Reply):
    name: str
    type: str
    missing: int
    distinct: int | None = None
    minimum: float | None = None
    maximum: float | None = None


class DatasetInfo(Reply):
    """In a list, `columns` is None."""

    id: str
    name: str | None = None
    rows: int
    size: int
    created_at: datetime | None = None
    columns: list[ColumnProfile] | None = None
    warnings: list[Notice] = []


class ScoringInfo(Reply):
    """A job that scores a dataset. `rows` and `columns` are None until it is ready."""

    id: str
    status: str
    """`queued`, `running`, `ready`, `failed` or `cancelled`."""
    model_id: str
    dataset_id: str
    rows: int | None = None
    columns: list[str] | None = None
    warnings: list[Notice] = []
    progress: Progress | None = None
    error: Failure | None = None
    created_at: datetime | None = None


class Comparison(Reply):
    """`difference` is the second model's loss less the first's, within `lower` and `upper`."""

    models: list[str]
    rows: int
    metric: str
    losses: list[float]
    difference: float
    lower: float | None = None
    upper: float | None = None
    better: str | None = None
    """The ID of the better model, or None if these rows cannot tell."""
    summary: str
    warnings: list[Notice] = []


class ColumnDrift(Reply):
    name: str
    drifted: bool
    distance: float
    """From 0 to 1."""
    impact: float | None = None
    """How far the change moves the model's score."""
    since: datetime | None = None
    """In a monitor, when the change began."""
    message: str


class PredictionDrift(Reply):
    drifted: bool
    distance: float
    since: datetime | None = None
    message: str


class Drift(Reply):
    model_id: str
    rows: int
    drifted: bool | None
    """None where nothing could be compared."""
    summary: str
    columns: list[ColumnDrift]
    """The largest impact first."""
    predictions: PredictionDrift | None = None
    expected_accuracy: float | None = None
    assumption: str | None = None
    warnings: list[Notice] = []

    def __repr__(self) -> str:
        """Leaves out the columns, each of which has a histogram."""
        facts = f"rows={self.rows}, drifted={self.drifted}, summary={self.summary!r}"
        return f"{type(self).__name__}({facts})"


class RecordedEvaluation(Reply):
    recorded_at: datetime
    rows: int
    metrics: Scores
    on_training_rows: bool = False


class Monitor(Drift):
    drifted_since: datetime | None = None
    history: list[RecordedEvaluation] = []
    """The oldest first."""


class AliasSwitch(Reply):
    model_id: str
    previous_model_id: str | None = None
    action: str
    """`set` or `rollback`."""
    switched_at: datetime
    comparison: Comparison | None = None
    warnings: list[Notice] = []


class LogSetting(Reply):
    id_column: str
    days: float


class Challenger(Reply):
    model_id: str
    share: float
    """Of the IDs. At 0 it is a shadow, and answers nobody."""


class AliasInfo(Reply):
    name: str
    model_id: str
    previous_model_id: str | None = None
    updated_at: datetime | None = None
    log: LogSetting | None = None
    challenger: Challenger | None = None
    strict: bool = False
    warnings: list[Notice] = []
    """Where the last switch may break callers."""
    history: list[AliasSwitch] = []
    """The newest switches."""


def _model_html(model: ModelInfo) -> str:
    """How a notebook shows a model. It sets no colours, so it suits light and dark themes."""
    facts = f"{model.algorithm} model of {model.target}, {model.status}"
    parts = [f"<p><b>{escape(model.name or model.id)}</b>: {escape(facts)}</p>"]
    if model.name:
        parts.append(f"<p><code>{escape(model.id)}</code></p>")
    if model.parent_id:
        parts.append(f"<p>Trained like <code>{escape(model.parent_id)}</code></p>")
    if model.tags:
        tags = ", ".join(f"{name}: {value}" for name, value in model.tags.items())
        parts.append(f"<p>{escape(tags)}</p>")
    if model.error:
        parts.append(f"<p>{escape(model.error.detail)}</p>")
    if model.metrics:
        parts.append(_metrics_table(model.metrics, "Its dataset" if model.imported else "Train"))
    if model.tested_by:
        parts.append(f"<p>Tested on {escape(model.tested_by.describe())}.</p>")
    parts += [f"<p><b>{escape(w.code)}</b>: {escape(w.message)}</p>" for w in model.warnings]
    if model.parameters:
        table = _coefficients_table(model.parameters)
        parts.append(f"<details><summary>Coefficients</summary>{table}</details>")
    return f"<div>{''.join(parts)}</div>"


def _metrics_table(metrics: Metrics, own_heading: str) -> str:
    main = metrics.test or metrics.train
    if main is None:
        return ""
    named = {"Test": metrics.test, "Baseline": main.baseline, own_heading: metrics.train}
    columns = {heading: scores.model_dump() for heading, scores in named.items() if scores}
    figures = [name for name, value in main.model_dump().items() if isinstance(value, int | float)]
    rows = [[name, *(column.get(name) for column in columns.values())] for name in figures]
    return _table(["", *columns], rows)


def _coefficients_table(parameters: list[Parameters]) -> str:
    shown, terms = parameters[:MOST_CLASSES], list(parameters[0].coefficients)
    headings = ["Coefficient" if each.label is None else f"For {each.label}" for each in shown]
    rows: list[list[object]] = [["(intercept)", *(each.intercept for each in shown)]]
    rows += [[term, *(each.coefficients[term] for each in shown)] for term in terms[:MOST_TERMS]]
    table = _table(["Term", *headings], rows)
    if len(terms) > MOST_TERMS or len(parameters) > MOST_CLASSES:
        return f"{table}<p>These are the first few. The rest are in <code>parameters</code>.</p>"
    return table


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    body = "".join(_row("td", row) for row in rows)
    return f"<table><thead>{_row('th', headings)}</thead><tbody>{body}</tbody></table>"


def _row(tag: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(_text(cell))}</{tag}>" for cell in cells) + "</tr>"


def _text(cell: object) -> str:
    if cell is None:
        return "–"
    return f"{cell:.4g}" if isinstance(cell, float) else str(cell)
