"""Adds the counts of live traffic, and recorded evaluations."""

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    pass
