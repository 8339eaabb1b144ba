"""Adds scoring jobs."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "scorings",
        Column("number", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("model_id", Text, nullable=False),
        Column("dataset_id", Text, nullable=False),
        Column("result_id", Text),
        Column("result", Text),
        sqlite_autoincrement=True,
    )
    op.create_index("scorings_model_id_idx", "scorings", ["model_id"])
    # On SQLite, Alembic adds a foreign key only by copying the table.
    op.execute(
        "ALTER TABLE idempotency_keys "
        "ADD COLUMN scoring_id TEXT REFERENCES scorings (id) ON DELETE CASCADE"
    )
    op.create_index("idempotency_keys_scoring_id_idx", "idempotency_keys", ["scoring_id"])
