"""Moves each model's job into a table of jobs, in whatever state it is."""

from uuid import uuid4

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0002"
down_revision = "0001"

_MOVED_COLUMNS = (
    "status",
    "started_at",
    "finished_at",
    "attempt",
    "crashes",
    "interruptions",
    "trainer",
    "due_at",
    "progress",
    "error_code",
    "error_detail",
)


def upgrade() -> None:
    _create_job_tables()
    # A running job keeps its attempt and its lease, so it is taken over like any other.
    # A model with no dataset was imported, and never had a job.
    moved = ", ".join(_MOVED_COLUMNS)
    op.execute(
        f"INSERT INTO jobs (id, kind, is_small, created_at, request, {moved}) "
        f"SELECT id, 'training', FALSE, created_at, spec, {moved} FROM models "
        "WHERE dataset_id IS NOT NULL OR status <> 'ready' ORDER BY number"
    )
    op.execute(
        "INSERT INTO job_datasets (job_id, role, dataset_id) "
        "SELECT id, 'training', dataset_id FROM models WHERE dataset_id IS NOT NULL"
    )
    # Alembic's batch mode would drop SQLite's table, and with it every model's document.
    op.drop_index("models_status_idx", "models")
    for column in _MOVED_COLUMNS:
        op.execute(f"ALTER TABLE models DROP COLUMN {column}")

    names_version = op.create_table("names_version", Column("token", Text, primary_key=True))
    op.bulk_insert(names_version, [{"token": uuid4().hex}])


def _create_job_tables() -> None:
    op.create_table(
        "jobs",
        Column("number", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("kind", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("is_small", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("started_at", Double),
        Column("finished_at", Double),
        Column("attempt", Integer, nullable=False),
        Column("crashes", Integer, nullable=False),
        Column("interruptions", Integer, nullable=False),
        Column("trainer", Text),
        Column("due_at", Double, nullable=False),
        Column("progress", Text),
        Column("error_code", Text),
        Column("error_detail", Text),
        Column("request", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("jobs_status_idx", "jobs", ["status", "due_at"])
    op.create_table(
        "job_datasets",
        Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        Column("role", Text, primary_key=True),
        Column("dataset_id", Text, nullable=False),
    )
    op.create_index("job_datasets_dataset_id_idx", "job_datasets", ["dataset_id"])
