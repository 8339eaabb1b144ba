"""What a user sends to have a model trained, and what the API leaves in the queue for a trainer."""

import operator
from collections.abc import Container, Iterator, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, WithJsonSchema, model_validator

from app.documents import Name, validated
from app.errors import Refusal
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.errors import Notice, quote
from models_core.options import Strict
from models_core.spec import Algorithm, Spec
from models_core.table import match_key

NAME_LENGTH = 200
MOST_TAGS = 50
MOST_DATASETS = 100
TAG_NAME_LENGTH = 100
_NO_TARGET = "`target` is required: the name of the column to predict"

# The table readers check each cell, and can name its row and column.
Cell = Annotated[Any, WithJsonSchema({"type": ["number", "string", "boolean", "null"]})]
Member = Annotated[Any, WithJsonSchema({"type": ["number", "string", "boolean", "null", "object"]})]


def _check_tag_names(tags: dict[str, str]) -> dict[str, str]:
    for name in tags:
        # A colon ends the name in `?tag=team:risk`.
        if not 0 < len(name) <= TAG_NAME_LENGTH or ":" in name:
            raise ValueError(
                f"{quote(name)} cannot name a tag. Use 1 to {TAG_NAME_LENGTH} characters, "
                "and no colon"
            )
    return tags


DatasetIds = Annotated[list[Name], Field(fail_fast=True)]
LabelText = Annotated[str, Field(max_length=NAME_LENGTH)]
Tags = Annotated[
    dict[str, LabelText],
    Field(max_length=MOST_TAGS, fail_fast=True),
    AfterValidator(_check_tag_names),
]


class Labels(Strict):
    name: LabelText | None = None
    """A label for people. It need not be unique. `""` removes it."""
    tags: Tags | None = None
    """Text by name, such as `{"team": "risk"}`. These replace all that the model has."""


def split_tag(text: str) -> tuple[str, str | None]:
    """Reads `team:risk`. With no colon there is no value."""
    name, colon, value = text.partition(":")
    return name, value if colon else None


def labels_of_query(name: str | None, tags: Sequence[str]) -> Labels:
    pairs = [split_tag(text) for text in tags]
    if bare := [tag for tag, value in pairs if value is None]:
        detail = f"`tag` is {quote(bare[0])}. Give a name and a value, as in `tag=team:risk`."
        raise Refusal(422, "invalid_request", detail)
    return validated(Labels, {"name": name, "tags": dict(pairs)})


def _given_fields(record: BaseModel, names: Container[str]) -> dict[str, Any]:
    """Unlike a dump, this keeps a default that was stated, such as `"joint": false`."""

    def plain(value: object) -> object:
        if isinstance(value, BaseModel):
            return _given_fields(value, type(value).model_fields)
        return {k: plain(item) for k, item in value.items()} if isinstance(value, dict) else value

    return {
        name: plain(value)
        for name, value in record
        if name in names and name in record.model_fields_set and value is not None
    }


class NamedSpec(Spec):
    algorithm: Algorithm | None = None  # type: ignore[assignment]
    """The family of model to fit. Left out, it is chosen from the target, and `transform.auto` and
    `transform.joint` default to true."""
    target: Name | None = None  # type: ignore[assignment]
    """The column to predict."""
    name: str | None = Field(None, max_length=NAME_LENGTH)
    """A label for people. It need not be unique."""
    # These two are not dumped unless given, so that stored idempotency keys still match.
    tags: Tags = Field({}, exclude_if=operator.not_)
    """Text by name, such as `{"team": "risk"}`, to find the model by."""
    like: Name | None = Field(None, exclude_if=operator.not_)
    """A model or alias whose algorithm, target, reading rules and options are the defaults."""

    @model_validator(mode="before")
    @classmethod
    def _read_null_as_not_given(cls, fields: Any) -> Any:
        """Many clients write null for each field that their caller left out."""
        if not isinstance(fields, dict):
            return fields
        optional = {
            "read",
            *(n for n, field in cls.model_fields.items() if not field.is_required()),
        }
        return {n: value for n, value in fields.items() if value is not None or n not in optional}

    def stated(self) -> dict[str, Any]:
        """The fields of a spec that were given."""
        return _given_fields(self, Spec.model_fields)


class UploadRequest(NamedSpec):
    read: ReadOptions = ReadOptions()

    @model_validator(mode="after")
    def _check_that_there_is_a_target(self) -> Self:
        if self.target is None and self.like is None:
            raise ValueError(_NO_TARGET)
        return self


class TrainingRequest(NamedSpec):
    """The data is one of: `rows` and `target`; `X` and `y`; `dataset_id` and `target`."""

    rows: Annotated[list[dict[str, Member]], Field(fail_fast=True)] | None = None
    """An object for each row, by column name. An object `a` inside it gives columns like `a.x`."""
    X: Annotated[list[list[Cell]], Field(fail_fast=True)] | None = None
    """An array for each row. The columns are named x1, x2, ..."""
    y: list[Cell] | None = None
    """The target of each row of `X`."""
    dataset_id: Name | DatasetIds | None = None
    """From `POST /datasets`. Those of a list, of up to 100, are trained on as one table."""

    @property
    def dataset_ids(self) -> list[str]:
        """Empty where the data comes with the request."""
        return [self.dataset_id] if isinstance(self.dataset_id, str) else self.dataset_id or []

    @model_validator(mode="before")
    @classmethod
    def _refuse_read_options(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("read") is not None:
            raise ValueError(
                "`read` is for files: give it to POST /models/upload or POST /datasets"
            )
        return fields

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        given = [
            name for name in ("rows", "X", "y", "dataset_id") if getattr(self, name) is not None
        ]
        if given not in (["rows"], ["X", "y"], ["dataset_id"]):
            found = " and ".join(f"`{name}`" for name in given) or "none of them"
            raise ValueError(
                "Give the data in one way: `rows` and `target`, or `X` and `y`, or `dataset_id` "
                f"and `target`. This request has {found}"
            )
        if self.dataset_id is not None and not 0 < len(self.dataset_ids) <= MOST_DATASETS:
            raise ValueError(f"`dataset_id` must list from 1 to {MOST_DATASETS} datasets")
        if self.X is None and self.target is None and self.like is None:
            raise ValueError(_NO_TARGET)
        if self.X is not None and self.target not in (None, "y"):
            raise ValueError("Leave out `target` with `X` and `y`, where the target is `y`")
        return self

    def stated(self) -> dict[str, Any]:
        return super().stated() | ({} if self.X is None else {"target": "y"})


class TrainingJob(Spec):
    """A spec, with what `like` adds. It extends one, as an older release queued a bare spec."""

    reread: ReadOptions | None = None
    """The decimal mark and the codes for a blank to read the stored cells by."""
    notices: list[Notice] = []
    """Warnings for the model, which were found as the request was accepted."""

    @classmethod
    def of(cls, spec: Spec, **more: object) -> Self:
        return cls.model_validate({f: getattr(spec, f) for f in spec.model_fields_set} | more)

    def spec(self) -> Spec:
        given = self.model_fields_set & set(Spec.model_fields)
        return Spec.model_validate({field: getattr(self, field) for field in given})


def training_role(at: int) -> str:
    """What a job calls each dataset that it trains on, counted from 0."""
    return f"training {at}" if at else "training"


def as_reread(profile: DatasetProfile, read: ReadOptions, spec: Spec) -> DatasetProfile:
    """The profile of a table that had been read with these options. Its own proofs stand."""
    reread = profile.model_copy(deep=True)
    for column in reread.layout.columns:
        if read.decimal and column.reading and not column.reading.decimal_is_known:
            column.reading.decimal, column.reading.decimal_is_known = read.decimal, True
    if read.missing_values:
        reread.missing_values = read.missing_values
        settled = list(_pass_over_words(reread, spec))
        reread.warnings = [
            each
            for each in reread.warnings
            if each.code != "sentinel_value" and each not in settled
        ]
    return reread


def _pass_over_words(profile: DatasetProfile, spec: Spec) -> Iterator[Notice]:
    """Words among numbers may be codes for a blank. The loader refuses any that is not."""
    labelled = set(map(match_key, spec.label_columns))
    for column, stored in zip(profile.columns, profile.layout.columns, strict=True):
        invalid = stored.invalid_cells
        if (
            invalid
            and stored.spelled
            and not invalid.nested
            and match_key(column.name) not in labelled
        ):
            stored.invalid_cells = None
            yield invalid.problem
