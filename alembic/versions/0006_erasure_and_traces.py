"""Notes which models may still hold training rows, and the trace that each job belongs to."""

from alembic import op
from sqlalchemy import Boolean, Column, Text, true

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("models", Column("may_hold_rows", Boolean, nullable=False, server_default=true()))
    op.add_column("jobs", Column("trace_context", Text))
