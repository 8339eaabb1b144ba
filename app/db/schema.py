"""The tables. A change here needs a migration in alembic/versions."""

import json
from json.encoder import encode_basestring_ascii
from typing import Any, Literal
from uuid import uuid4

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
    true,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

Status = Literal["queued", "running", "ready", "failed", "cancelled"]
UNFINISHED = ("queued", "running")


def new_id() -> str:
    """Makes the ID of a model, a dataset or a job."""
    return uuid4().hex


def escaped(text: str) -> str:
    """The text as `UserText` stores it."""
    return encode_basestring_ascii(text)[1:-1]


class UserText(TypeDecorator[str]):
    """Text with JSON's escapes, because PostgreSQL refuses NUL and UTF-8 a lone surrogate."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else escaped(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return json.loads(f'"{value}"') if value and "\\" in value else value


class Now(FunctionElement[float]):
    """Seconds since 1970 on the database's clock, which all machines share."""

    type = Double()
    inherit_cache = True


@compiles(Now)
def _now(element: Now, compiler: SQLCompiler, **_: Any) -> str:
    if compiler.dialect.name == "sqlite":
        return "((julianday('now') - 2440587.5) * 86400.0)"
    return "date_part('epoch', clock_timestamp())"


# An index with this condition, which every row meets, serves only the queries that state it. To
# PostgreSQL a new log looks empty, and it would search all of one by time to find an ID.
_ON_REQUEST: dict[str, Any] = dict.fromkeys(
    ["sqlite_where", "postgresql_where"], text("length(id) > 0")
)

# SQLite counts up only in a column declared exactly INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_name)s_key",
        "ix": "%(table_name)s_%(column_0_name)s_idx",
    }
)

datasets = Table(
    "datasets",
    metadata,
    Column("number", Serial, primary_key=True),  # The order of arrival.
    Column("id", UserText, nullable=False, unique=True),
    Column("name", UserText),
    Column("inline", Boolean, nullable=False, default=False),  # Deleted with its model.
    Column("positional", Boolean, nullable=False, default=False),  # Sent as X and y.
    Column("rows", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False, default=0),  # Of the stored file, in bytes.
    Column("created_at", Double, nullable=False, default=Now()),
    Column("profile", Text, nullable=False),  # DatasetProfile as JSON.
    sqlite_autoincrement=True,
)

# A trained model has a job with the same ID, which holds its status. An imported one has none.
models = Table(
    "models",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", UserText, nullable=False, unique=True),
    Column("name", UserText),
    Column("algorithm", Text, nullable=False),
    Column("target", UserText, nullable=False),
    # No foreign key: a finished model outlives its dataset, and an imported one has none.
    Column("dataset_id", UserText, index=True),
    Column("created_at", Double, nullable=False, default=Now()),
    Column("spec", Text, nullable=False),  # Spec as JSON.
    Column("read_options", Text),  # The `read` that its file was given, as JSON.
    Column("data_sha256", Text),
    # These three are written with the document.
    Column("linserve_version", Text),
    Column("headline_name", Text),
    Column("headline_value", Double),
    # False once its document is known to have no sample of its dataset.
    Column("may_hold_rows", Boolean, nullable=False, server_default=true()),
    # The model in `like`. No foreign key: a model outlives its parent.
    Column("parent_id", UserText, index=True),
    # Lists show these two, and must not read documents.
    Column("warning_codes", Text),  # Between spaces.
    Column("tested_by", Text),  # TestedBy as JSON.
    sqlite_autoincrement=True,
)

# Each dataset of a model that was trained on several. `models.dataset_id` has the first.
model_datasets = Table(
    "model_datasets",
    metadata,
    Column("model_id", ForeignKey(models.c.id, ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("dataset_id", UserText, nullable=False, index=True),
    Column("sha256", Text),  # Of the file that the dataset was read from.
)

model_tags = Table(
    "model_tags",
    metadata,
    Column("model_id", ForeignKey(models.c.id, ondelete="CASCADE"), primary_key=True),
    Column("name", UserText, primary_key=True),
    Column("value", UserText, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", UserText, nullable=False, unique=True),
    Column("kind", Text, nullable=False),  # The name of a module in app/jobs/kinds.
    Column("status", Text, nullable=False, default="queued"),
    Column("is_small", Boolean, nullable=False, default=False),  # It may pass a long job.
    Column("created_at", Double, nullable=False, default=Now()),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("attempt", Integer, nullable=False, default=0),  # Counts claims, and fences writes.
    Column("crashes", Integer, nullable=False, default=0),
    Column("interruptions", Integer, nullable=False, default=0),
    Column("trainer", Text),
    # When a queued job may start, or a running job's lease ends.
    Column("due_at", Double, nullable=False, default=Now()),
    Column("progress", Text),  # JSON.
    Column("error_code", Text),
    Column("error_detail", UserText),
    Column("request", Text, nullable=False),  # JSON, which only the job's kind understands.
    Column("trace_context", Text),  # The headers that continue its request's trace, as JSON.
    Index(None, "status", "due_at"),
    sqlite_autoincrement=True,
)

# The datasets that a job uses, which cannot be deleted until it ends.
job_datasets = Table(
    "job_datasets",
    metadata,
    Column("job_id", ForeignKey(jobs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("role", Text, primary_key=True),  # What the job's kind calls it, such as "test".
    Column("dataset_id", UserText, nullable=False, index=True),
)

# This is apart from `models`, so that lists and polls never touch megabytes of JSON.
documents = Table(
    "documents",
    metadata,
    Column("model_id", ForeignKey(models.c.id, ondelete="CASCADE"), primary_key=True),
    Column("document", Text, nullable=False),  # Model as JSON.
)

aliases = Table(
    "aliases",
    metadata,
    Column("name", UserText, primary_key=True),
    Column("model_id", ForeignKey(models.c.id), nullable=False, index=True),
    Column("previous_model_id", ForeignKey(models.c.id, ondelete="SET NULL"), index=True),
    Column("updated_at", Double, nullable=False, default=Now()),
    Column("strict", Boolean, nullable=False, server_default=false()),
)

challengers = Table(
    "challengers",
    metadata,
    Column("alias", ForeignKey(aliases.c.name, ondelete="CASCADE"), primary_key=True),
    Column("model_id", ForeignKey(models.c.id), nullable=False, index=True),
    Column("share", Double, nullable=False),
)

# An alias's log. The tables below have no foreign key to it, as they are too large to delete in one
# transaction: a log that has lost its alias is swept.
logs = Table(
    "logs",
    metadata,
    # Random, so that a journal cannot mean the log of another database.
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("alias", ForeignKey(aliases.c.name, ondelete="SET NULL"), unique=True),
    Column("is_on", Boolean, nullable=False),
    Column("id_column", UserText, nullable=False),
    Column("days", Double, nullable=False),
    # These count all that ever came, and so never fall.
    Column("decisions", BigInteger, nullable=False, default=0),
    Column("outcomes", BigInteger, nullable=False, default=0),
    Column("erasures", BigInteger, nullable=False, default=0),
)

# Each row that was scored through an alias with a log, and its answer.
decisions = Table(
    "decisions",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("log", BigInteger, nullable=False),
    Column("id", UserText, nullable=False),
    Column("scored_at", Double, nullable=False),
    Column("model_id", Text, nullable=False),
    # The rest are JSON.
    Column("prediction", Text, nullable=False),
    Column("probabilities", Text),
    Column("cells", Text, nullable=False),
    Column("read_options", Text),
    Index("decisions_id_idx", "id", "log"),
    Index("decisions_scored_at_idx", "log", "scored_at", "number", **_ON_REQUEST),
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("log", BigInteger, primary_key=True),
    Column("id", UserText, primary_key=True),
    Column("value", Text, nullable=False),  # JSON.
    Column("first_received_at", Double, nullable=False),
    Column("kept_from", Double, nullable=False),  # The log's days count from here.
    Index(None, "log", "kept_from", **_ON_REQUEST),
    sqlite_with_rowid=False,
)

# What the answers of each model in a log mean. It outlives the model.
log_models = Table(
    "log_models",
    metadata,
    Column("log", BigInteger, primary_key=True),
    Column("model_id", Text, primary_key=True),
    Column("target", UserText, nullable=False),
    Column("classes", Text, nullable=False),  # JSON, which is null for a regression.
    Column("first_scored_at", Double, nullable=False),
    Column("last_scored_at", Double, nullable=False),
)

# Which rows of a log went into a dataset. It outlives the dataset, as models do.
log_datasets = Table(
    "log_datasets",
    metadata,
    Column("dataset_id", UserText, primary_key=True),
    Column("log", BigInteger, nullable=False),
    Column("first_scored_at", Double, nullable=False),
    Column("last_scored_at", Double, nullable=False),
    Column("last_received_at", Double, nullable=False),
)

# Keeps out the rows of an erased ID that were still in some journal.
erasures = Table(
    "erasures",
    metadata,
    Column("log", BigInteger, primary_key=True),
    Column("digest", Text, primary_key=True),  # Of the ID.
    Column("erased_at", Double, nullable=False),
    Index(None, "log", "erased_at"),
)

# Each data folder whose processes write a journal. A reader raises `asked`, and waits for them.
journals = Table(
    "journals",
    metadata,
    Column("name", Text, primary_key=True),
    Column("asked", BigInteger, nullable=False, default=0),
    Column("answered", BigInteger, nullable=False, default=0),
)

# How many bytes of each file of a journal are in `decisions`.
journal_files = Table(
    "journal_files",
    metadata,
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
)

# Each alias's latest switches. They outlive the models that they name.
alias_switches = Table(
    "alias_switches",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("alias", ForeignKey(aliases.c.name, ondelete="CASCADE"), nullable=False),
    Column("model_id", UserText, nullable=False),
    Column("previous_model_id", UserText),
    Column("action", Text, nullable=False),
    Column("switched_at", Double, nullable=False),
    Column("checks", Text, nullable=False),  # What was required and found, as JSON.
    Index(None, "alias", "number"),
    sqlite_autoincrement=True,
)

# A scoring has a job with the same ID, which holds its status and its options.
scorings = Table(
    "scorings",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", UserText, nullable=False, unique=True),
    # No foreign keys: a finished scoring outlives its model and its dataset.
    Column("model_id", UserText, nullable=False, index=True),
    Column("dataset_id", UserText, nullable=False),
    Column("result_id", Text),  # Names the result's files in the dataset store.
    Column("result", Text),  # ScoringResult as JSON.
    sqlite_autoincrement=True,
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("key", Text, primary_key=True),  # A digest, so of any length.
    Column("fingerprint", Text, nullable=False),  # Of the request.
    Column("model_id", ForeignKey(models.c.id, ondelete="CASCADE"), index=True),
    Column("dataset_id", ForeignKey(datasets.c.id, ondelete="CASCADE"), index=True),
    Column("scoring_id", ForeignKey(scorings.c.id, ondelete="CASCADE"), index=True),
)

# A histogram of finished jobs. It outlives their rows, so that counters never fall.
job_totals = Table(
    "job_totals",
    metadata,
    Column("status", Text, primary_key=True),
    Column("up_to_seconds", Double, primary_key=True),
    Column("jobs", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
)

# What each model has scored in all.
traffic_totals = Table(
    "traffic_totals",
    metadata,
    Column("model_id", ForeignKey(models.c.id, ondelete="CASCADE"), primary_key=True),
    Column("rows", BigInteger, nullable=False),
    Column("warnings", Text, nullable=False),  # JSON: how many replies had each code.
    Column("updated_at", Double, nullable=False),
)

traffic_hours = Table(
    "traffic_hours",
    metadata,
    Column("model_id", ForeignKey(models.c.id, ondelete="CASCADE"), primary_key=True),
    Column("hour", Integer, primary_key=True, index=True),  # Hours since 1970.
    Column("rows", BigInteger, nullable=False),
    Column("counts", LargeBinary, nullable=False),  # Of the rows in each bin; never a row.
)

# The results of /evaluate with `record`.
evaluations = Table(
    "evaluations",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("model_id", ForeignKey(models.c.id, ondelete="CASCADE"), nullable=False, index=True),
    Column("recorded_at", Double, nullable=False, default=Now()),
    Column("result", Text, nullable=False),  # JSON.
    sqlite_autoincrement=True,
)

# The console's open sessions. Signing out deletes the row, which every replica then misses.
sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),  # Of the cookie and the key together.
    Column("expires_at", Double, nullable=False),
)

# One row, which tells this database from any other.
identity = Table("identity", metadata, Column("id", Text, primary_key=True))

# One row, which changes whenever an ID or an alias stops meaning the model that it meant.
names_version = Table("names_version", metadata, Column("token", Text, primary_key=True))
