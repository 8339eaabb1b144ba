"""The first tables."""

from typing import Any
from uuid import uuid4

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_datasets()
    _create_models()
    op.create_table(
        "documents",
        Column("model_id", Text, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
        Column("document", Text, nullable=False),
    )
    op.create_table(
        "aliases",
        Column("name", Text, primary_key=True),
        Column("model_id", Text, ForeignKey("models.id"), nullable=False),
        Column("previous_model_id", Text, ForeignKey("models.id", ondelete="SET NULL")),
        Column("updated_at", Double, nullable=False),
    )
    op.create_table(
        "idempotency_keys",
        Column("key", Text, primary_key=True),
        Column("fingerprint", Text, nullable=False),
        Column("model_id", Text, ForeignKey("models.id", ondelete="CASCADE")),
        Column("dataset_id", Text, ForeignKey("datasets.id", ondelete="CASCADE")),
    )
    op.create_table(
        "job_totals",
        Column("status", Text, primary_key=True),
        Column("up_to_seconds", Double, primary_key=True),
        Column("jobs", BigInteger, nullable=False),
        Column("seconds", Double, nullable=False),
    )
    identity = op.create_table("identity", Column("id", Text, primary_key=True))
    op.bulk_insert(identity, [{"id": uuid4().hex}])
    for table, *columns in [
        ("models", "dataset_id"),
        ("models", "status", "due_at"),
        ("aliases", "model_id"),
        ("aliases", "previous_model_id"),
        ("idempotency_keys", "model_id"),
        ("idempotency_keys", "dataset_id"),
    ]:
        op.create_index(f"{table}_{columns[0]}_idx", table, columns)


def _create_datasets() -> None:
    op.create_table(
        "datasets",
        *_common_columns(),
        Column("inline", Boolean, nullable=False),
        Column("positional", Boolean, nullable=False),
        Column("rows", BigInteger, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("profile", Text, nullable=False),
        sqlite_autoincrement=True,
    )


def _create_models() -> None:
    op.create_table(
        "models",
        *_common_columns(),
        Column("status", Text, nullable=False),
        Column("algorithm", Text, nullable=False),
        Column("target", Text, nullable=False),
        Column("dataset_id", Text),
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
        Column("spec", Text, nullable=False),
        sqlite_autoincrement=True,
    )


def _common_columns() -> list[Column[Any]]:
    return [
        Column("number", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("name", Text),
    ]
