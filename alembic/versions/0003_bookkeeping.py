"""Adds models' tags and headlines, and aliases' histories."""

import orjson
from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, Text, text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("headline_name", "linserve_version", "data_sha256", "read_options"):
        op.add_column("models", Column(name, Text))
    op.add_column("models", Column("headline_value", Double))
    op.create_table(
        "model_tags",
        Column("model_id", Text, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "alias_switches",
        Column("number", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("alias", Text, ForeignKey("aliases.name", ondelete="CASCADE"), nullable=False),
        Column("model_id", Text, nullable=False),
        Column("previous_model_id", Text),
        Column("action", Text, nullable=False),
        Column("switched_at", Double, nullable=False),
        Column("checks", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("alias_switches_alias_idx", "alias_switches", ["alias", "number"])
    op.execute(
        "INSERT INTO alias_switches "
        "(alias, model_id, previous_model_id, action, switched_at, checks) "
        "SELECT name, model_id, previous_model_id, 'set', updated_at, '{}' FROM aliases"
    )
    _describe_ready_models()


def _describe_ready_models() -> None:
    """Reads one document at a time, as each may have megabytes."""
    connection = op.get_bind()
    read = text("SELECT document FROM documents WHERE model_id = :id")
    write = text(
        "UPDATE models SET headline_name = :name, headline_value = :value, "
        "linserve_version = '1.0.0' WHERE id = :id"
    )
    for model_id in connection.scalars(text("SELECT model_id FROM documents")).all():
        name, value = _headline(connection.scalar(read, {"id": model_id}))
        connection.execute(write, {"id": model_id, "name": name, "value": value})


def _headline(document: str) -> tuple[str, float] | tuple[None, None]:
    try:
        test = orjson.loads(document)["metrics"]["test"]
        name = next(name for name in ("accuracy", "r2", "rmse") if test.get(name) is not None)
        return name, float(test[name])
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        # It had no test rows; or it is damaged, which must not stop the upgrade.
        return None, None
