"""The shapes of the replies about models, scorings, datasets and aliases."""

from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from app.db.aliases import Action, StoredAlias, StoredSwitch
from app.db.datasets import StoredDataset
from app.db.models import StoredModel
from app.db.schema import Status
from app.db.scorings import StoredScoring
from app.services.datasets import parse_profile
from app.services.guards import Checks
from app.services.scorings import ScoringJobRequest
from models_core.errors import Notice
from models_core.links import LinkName
from models_core.records import (
    Convergence,
    Imported,
    Metrics,
    Parameters,
    PcaReport,
    Penalty,
    Progress,
    SelectionReport,
    TestedBy,
    ThresholdRow,
    Uncertainty,
)
from models_core.scoring.words import (
    CategorySummary,
    TextSummary,
    category_summaries,
    text_summaries,
)
from models_core.spec import Algorithm, Spec
from models_core.table import ColumnProfile, Label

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
    """This page's entries."""
    total: int
    """How many there are on all pages together."""
    limit: int
    """The most entries on a page."""
    offset: int
    """How many entries come before this page."""


class Failure(Reply):
    code: str
    """Stable, for programs."""
    detail: str
    """The cause, and what to change."""


class Headline(Reply):
    name: str
    """A field of `metrics.test`: `expected_cost`, `accuracy`, `deviance`, `r2` or `rmse`. Where one
    class is most of the rows, `average_precision`, `auc` or `f1` takes the place of `accuracy`."""
    value: float
    """Its value on the test rows."""


class JobReply(Reply):
    id: str
    status: Status
    """`ready`, `failed` and `cancelled` are final."""
    progress: Progress | None
    """While it is running."""
    error: Failure | None
    """If it failed."""
    created_at: Time
    """When it was accepted, in UTC."""
    started_at: Time | None
    """When a trainer took the job."""
    finished_at: Time | None
    """When the job ended."""


class ListedModel(JobReply):
    id: str
    """Give this as `model_id`, or as `{model}` in a path."""
    name: str | None
    """The label that it was given."""
    tags: dict[str, str]
    """Text by name, for finding it with `GET /models?tag=team:risk`."""
    algorithm: Algorithm
    """The family of model."""
    target: str
    """The column that it predicts."""
    dataset_id: str | None
    """Null where the data came with the request, or the model was imported without one."""
    dataset_ids: list[str]
    """Every stored dataset that it was trained on. `dataset_id` is the first."""
    parent_id: str | None
    """The model that `like` named, which may since have been deleted."""
    data_sha256: str | None
    """The SHA-256 of the file, or the JSON body, that brought its training data. Null if several
    did."""
    linserve_version: str | None
    """The release that trained it, once it is ready."""
    headline: Headline | None
    """Its main test figure, if it is ready and had test rows."""

    @classmethod
    def of(cls, stored: StoredModel, **more: Any) -> Self:
        fields = {field: getattr(stored, field) for field in ListedModel.model_fields}
        if stored.owns_dataset:
            fields["dataset_id"] = None
        return cls(**fields, **more)


class ModelReply(ListedModel):
    """A model. What training finds out is null until `status` is `ready`."""

    imported: Imported | None = None
    """For a model that was imported as coefficients, and so has no training record."""
    features: list[str] | None = None
    """The input columns, in order."""
    classes: list[Label] | None = None
    """The labels in order; null for regression."""
    link: LinkName | None = None
    """How a score, the sum of the terms, becomes an answer."""
    parameters: list[Parameters] | None = None
    """In the columns' own units: one entry for regression or two classes, else one a class."""
    texts: list[TextSummary] | None = None
    """The size of each text column, whose terms are not in `parameters`."""
    categories: list[CategorySummary] | None = None
    """The size of each category whose levels are too many for `parameters`."""
    metrics: Metrics | None = None
    """How well it predicts, on training and test rows."""
    tested_by: TestedBy | None = None
    """How the rows of `metrics.test` were set apart."""
    uncertainty: Uncertainty | None = None
    """A 95% confidence interval, [low, high], for each figure of `metrics.test`."""
    convergence: Convergence | None = None
    """How the solver ended."""
    warnings: list[Notice] = []
    """What deserves a look, each with its remedy."""
    penalty: Penalty | None = None
    """The `l1` and `l2` in force."""
    selection: SelectionReport | None = None
    """The columns kept and dropped, if selection was asked for."""
    pca: PcaReport | None = None
    """The components kept, if PCA was asked for."""
    threshold: float | None = None
    """The later of two classes is predicted from this probability up."""
    thresholds: list[ThresholdRow] | None = Field(None, description="Each cut-off, on test rows.")
    spec: Spec
    """What was asked for."""

    @classmethod
    def of(cls, stored: StoredModel, **more: Any) -> Self:
        if model := stored.model:
            predictor = model.predictor
            from_the_row = {*ListedModel.model_fields, "spec"}
            copied = (cls.model_fields.keys() & type(model).model_fields.keys()) - from_the_row
            more = {field: getattr(model, field) for field in copied} | {
                "metrics": model.metrics if model.prior else None,
                "features": predictor.features,
                "classes": predictor.classes,
                "link": predictor.link,
                "parameters": predictor.parameters(),
                "texts": text_summaries(predictor),
                "categories": category_summaries(predictor),
                "threshold": predictor.threshold,
            }
        return super().of(stored, spec=stored.spec, **more)


class ScoringReply(JobReply):
    """A scoring job. What it finds out is null until `status` is `ready`."""

    id: str
    """Give this as `{id}` in a path."""
    model_id: str
    """The model that scores, even if the request gave an alias."""
    dataset_id: str
    """The dataset that it scores."""
    options: dict[str, object]
    """The scoring options in force."""
    rows: int | None = None
    """How many rows the result has."""
    columns: list[str] | None = None
    """The result's columns, in order."""
    size: int | None = None
    """The bytes that the result takes in the store."""
    warnings: list[Notice] = []
    """What deserves a look, over all the rows."""

    @classmethod
    def of(cls, stored: StoredScoring) -> Self:
        copied = (*JobReply.model_fields, "model_id", "dataset_id")
        fields = {field: getattr(stored, field) for field in copied}
        request = ScoringJobRequest.model_validate_json(stored.request)
        fields["options"] = request.model_dump(exclude={"model_id", "dataset_id"})
        if result := stored.result:
            fields |= {"rows": result.rows, "columns": result.columns, "warnings": result.warnings}
            fields["size"] = sum(file.size for file in result.files.values())
        return cls(**fields)


class ListedDataset(Reply):
    id: str
    """Give this as `dataset_id` to train or evaluate on it."""
    name: str | None
    """The name of the file that was uploaded."""
    rows: int
    """How many rows there are."""
    size: int
    """The bytes that it takes in the store."""
    created_at: Time
    """When it was accepted, in UTC."""


class DatasetReply(ListedDataset):
    sha256: str | None
    """The SHA-256 of the file as it was uploaded. Null if release 1.0.0 stored it."""
    columns: list[ColumnProfile]
    """A profile of each column."""
    warnings: list[Notice]
    """What deserves a look, each with its remedy."""

    @classmethod
    def of(cls, stored: StoredDataset) -> Self:
        profile = parse_profile(stored.profile)
        listed = dict(ListedDataset.model_validate(stored))
        return cls(
            **listed, sha256=profile.sha256, columns=profile.columns, warnings=profile.warnings
        )


class Switch(Checks, Reply):
    model_id: str
    """The model that the alias was given, which may since have been deleted."""
    previous_model_id: str | None
    """The model that it named before; null where this made the alias."""
    action: Action
    """`set` for a `PUT`."""
    switched_at: Time
    """In UTC."""

    @classmethod
    def of(cls, stored: StoredSwitch) -> Self:
        return cls.model_validate(vars(stored) | dict(Checks.model_validate_json(stored.checks)))


class LogSettings(Reply):
    id_column: str
    """The column that has each row's ID."""
    days: float
    """How long a row is kept."""


class ChallengerSettings(Reply):
    model_id: str
    """The model that is being tried."""
    share: float
    """The share of the IDs that it answers. At 0 it is a shadow."""


class AliasReply(Reply):
    name: str
    """The alias."""
    model_id: str
    """The model that it names."""
    previous_model_id: str | None
    """What a rollback would return to."""
    updated_at: Time
    """When it was last switched, in UTC."""
    log: LogSettings | None
    """Null while the log is off."""
    challenger: ChallengerSettings | None
    """It answers nobody while the log is off."""
    strict: bool
    """Whether every request is scored as if it had set `strict`."""
    warnings: list[Notice]
    """Those of the last switch: where the callers of the model before may break."""
    history: list[Switch]
    """The last ten switches, newest first. `GET /aliases/{name}/history` has more."""

    @classmethod
    def of(cls, stored: StoredAlias) -> Self:
        history = [Switch.of(switch) for switch in stored.history]
        warnings = history[0].warnings if history else []
        fields = {"history": history, "warnings": warnings, "log": stored.log}
        return cls.model_validate(vars(stored) | fields)
