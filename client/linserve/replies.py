"""What the server answers, as types."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field

from linserve.notebook import model_html

Label = bool | int | float | str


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
    train: Scores
    test: Scores | None = None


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
        return model_html(self)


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
    sets: list[list[Label]] | None = None
    explanations: list[dict[str, Any]] | None = None
    kept: list[dict[str, Any]] | None = None
    warnings: list[Notice] = []


@dataclass(frozen=True)
class ScoredFile:
    csv: str
    warnings: list[Notice]


class Evaluation(Reply):
    model_id: str
    metrics: Scores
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
    message: str


class PredictionDrift(Reply):
    drifted: bool
    distance: float
    message: str


class Drift(Reply):
    model_id: str
    rows: int
    drifted: bool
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


class Monitor(Drift):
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


class AliasInfo(Reply):
    name: str
    model_id: str
    previous_model_id: str | None = None
    updated_at: datetime | None = None
    warnings: list[Notice] = []
    """Where the last switch may break callers."""
    history: list[AliasSwitch] = []
    """The newest switches."""
