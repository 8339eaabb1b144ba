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
    with op.batch_alter_table("idempotency_keys") as keys:
        keys.add_column(Column("scoring_id", Text))
        keys.create_foreign_key(
            "idempotency_keys_scoring_id_fkey",
            "scorings",
            ["scoring_id"],
            ["id"],
            ondelete="CASCADE",
        )
    op.create_index("idempotency_keys_scoring_id_idx", "idempotency_keys", ["scoring_id"])
