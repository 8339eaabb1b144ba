"""What the server answers, as types."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from models_core.data.table import Label
from models_core.errors import Notice
from models_core.records.results import Convergence, Metrics, Parameters, Progress


class Failure(BaseModel):
    code: str
    detail: str


class ModelInfo(BaseModel):
    """A model in any state. What training measures is None until it is ready."""

    id: str
    name: str | None = None
    status: Literal["queued", "running", "ready", "failed", "cancelled"]
    algorithm: str
    target: str
    features: list[str] | None = None
    classes: list[Label] | None = None
    parameters: list[Parameters] | None = None
    metrics: Metrics | None = None
    convergence: Convergence | None = None
    warnings: list[Notice] = []
    progress: Progress | None = None
    error: Failure | None = None


class Predictions(BaseModel):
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
