"""Adds the counts of live traffic, and recorded evaluations."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "traffic_totals",
        Column("model_id", Text, _of_model(), primary_key=True),
        Column("rows", BigInteger, nullable=False),
        Column("warnings", Text, nullable=False),
        Column("updated_at", Double, nullable=False),
    )
    op.create_table(
        "traffic_hours",
        Column("model_id", Text, _of_model(), primary_key=True),
        Column("hour", Integer, primary_key=True),
        Column("rows", BigInteger, nullable=False),
        Column("counts", LargeBinary, nullable=False),
    )
    op.create_index("traffic_hours_hour_idx", "traffic_hours", ["hour"])
    op.create_table(
        "evaluations",
        Column("number", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("model_id", Text, _of_model(), nullable=False),
        Column("recorded_at", Double, nullable=False),
        Column("result", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("evaluations_model_id_idx", "evaluations", ["model_id"])


def _of_model() -> ForeignKey:
    return ForeignKey("models.id", ondelete="CASCADE")
