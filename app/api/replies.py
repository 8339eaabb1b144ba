"""The shapes of the replies about models, datasets and aliases."""

from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from app.services.profiles import parse_profile
from app.storage.datasets import StoredDataset
from app.storage.models import StoredModel
from app.storage.schema import Status
from models_core.data.table import ColumnProfile, Label
from models_core.errors import Notice
from models_core.links import LinkName
from models_core.records.results import (
    Convergence,
    Metrics,
    Parameters,
    PcaReport,
    Penalty,
    Progress,
    SelectionReport,
    ThresholdRow,
    Uncertainty,
)
from models_core.schema.spec import Algorithm, Spec

Item = TypeVar("Item")


def _from_seconds(value: object) -> object:
    return datetime.fromtimestamp(round(value, 3), UTC) if isinstance(value, float) else value


Time = Annotated[datetime, BeforeValidator(_from_seconds)]


class Reply(BaseModel):
    model_config = ConfigDict(
        from_attributes=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Page(Reply, Generic[Item]):
    items: list[Item]
    total: int
    """How many there are on all pages together."""
    limit: int
    offset: int


class Failure(Reply):
    code: str
    detail: str


class ListedModel(Reply):
    id: str
    name: str | None
    status: Status
    algorithm: Algorithm
    target: str
    dataset_id: str | None
    """Null where the data came with the request, or the model was imported."""
    progress: Progress | None
    """While it is running."""
    error: Failure | None
    """If it failed."""
    created_at: Time
    started_at: Time | None
    finished_at: Time | None

    @classmethod
    def of(cls, stored: StoredModel, **more: Any) -> Self:
        error = None
        if stored.error_code:
            error = Failure(code=stored.error_code, detail=stored.error_detail or "")
        copied = ("id", "name", "status", "progress", "created_at", "started_at", "finished_at")
        return cls(
            **{field: getattr(stored, field) for field in copied},
            algorithm=stored.algorithm,
            target=stored.target,
            dataset_id=None if stored.owns_dataset else stored.dataset_id,
            error=error,
            **more,
        )


class ModelReply(ListedModel):
    """A model. What training finds out is null until `status` is `ready`."""

    features: list[str] | None = None
    classes: list[Label] | None = None
    link: LinkName | None = None
    """How a score, the sum of the terms, becomes an answer."""
    parameters: list[Parameters] | None = None
    """In the columns' own units: one entry for regression or two classes, else one a class."""
    metrics: Metrics | None = None
    uncertainty: Uncertainty | None = None
    """A 95% confidence interval, [low, high], for each figure of `metrics.test`."""
    convergence: Convergence | None = None
    warnings: list[Notice] = []
    penalty: Penalty | None = None
    selection: SelectionReport | None = None
    pca: PcaReport | None = None
    threshold: float | None = None
    """The later of two classes is predicted from this probability up."""
    thresholds: list[ThresholdRow] | None = Field(None, description="Each cut-off, on test rows.")
    spec: Spec
    """What was asked for."""

    @classmethod
    def of(cls, stored: StoredModel, **more: Any) -> Self:
        if model := stored.model:
            predictor = model.predictor
            copied = (cls.model_fields.keys() & type(model).model_fields.keys()) - {"spec"}
            more = {field: getattr(model, field) for field in copied} | {
                "features": predictor.features,
                "classes": predictor.classes,
                "link": predictor.link,
                "parameters": predictor.parameters(),
                "threshold": predictor.threshold,
            }
        return super().of(stored, spec=stored.spec, **more)


class ListedDataset(Reply):
    id: str
    name: str | None
    """The name of the file that was uploaded."""
    rows: int
    size: int
    """The bytes that it takes in the store."""
    created_at: Time


class DatasetReply(ListedDataset):
    columns: list[ColumnProfile]
    warnings: list[Notice]

    @classmethod
    def of(cls, stored: StoredDataset) -> Self:
        profile = parse_profile(stored.profile)
        listed = dict(ListedDataset.model_validate(stored))
        return cls(**listed, columns=profile.columns, warnings=profile.warnings)


class AliasReply(Reply):
    name: str
    model_id: str
    previous_model_id: str | None
    """What a rollback would return to."""
    updated_at: Time
