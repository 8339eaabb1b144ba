"""Adds the aliases' settings and logs, the lineage of models, and the console's sessions."""

import json
from contextlib import suppress

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text, false, text

revision = "0007"
down_revision = "0006"

Serial = BigInteger().with_variant(Integer(), "sqlite")


def upgrade() -> None:
    _add_to_models()
    _add_settings()
    _add_logged_rows()
    _add_journals()
    op.create_table(
        "sessions",
        Column("digest", Text, primary_key=True),
        Column("expires_at", Double, nullable=False),
    )


def _add_to_models() -> None:
    for name in ("parent_id", "warning_codes", "tested_by"):
        op.add_column("models", Column(name, Text))
    op.create_index("models_parent_id_idx", "models", ["parent_id"])
    op.create_table(
        "model_datasets",
        Column("model_id", Text, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("dataset_id", Text, nullable=False),
        Column("sha256", Text),
    )
    op.create_index("model_datasets_dataset_id_idx", "model_datasets", ["dataset_id"])
    connection = op.get_bind()
    read = text("SELECT document FROM documents WHERE model_id = :id")
    write = text("UPDATE models SET warning_codes = :codes WHERE id = :id")
    for model_id in connection.scalars(text("SELECT model_id FROM documents")).all():
        document = connection.scalar(read, {"id": model_id})
        # A damaged document must not stop the upgrade.
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            codes = " ".join(own["code"] for own in json.loads(document).get("warnings", []))
            if codes.isascii() and codes.isprintable():
                connection.execute(write, {"id": model_id, "codes": codes})


def _add_settings() -> None:
    op.add_column("aliases", Column("strict", Boolean, nullable=False, server_default=false()))
    op.create_table(
        "challengers",
        Column("alias", Text, ForeignKey("aliases.name", ondelete="CASCADE"), primary_key=True),
        Column("model_id", Text, ForeignKey("models.id"), nullable=False),
        Column("share", Double, nullable=False),
    )
    op.create_index("challengers_model_id_idx", "challengers", ["model_id"])
    op.create_table(
        "logs",
        Column("key", BigInteger, primary_key=True, autoincrement=False),
        Column("alias", Text, ForeignKey("aliases.name", ondelete="SET NULL"), unique=True),
        Column("is_on", Boolean, nullable=False),
        Column("id_column", Text, nullable=False),
        Column("days", Double, nullable=False),
        Column("decisions", BigInteger, nullable=False),
        Column("outcomes", BigInteger, nullable=False),
        Column("erasures", BigInteger, nullable=False),
    )


def _add_logged_rows() -> None:
    op.create_table(
        "decisions",
        Column("number", Serial, primary_key=True),
        Column("log", BigInteger, nullable=False),
        Column("id", Text, nullable=False),
        Column("scored_at", Double, nullable=False),
        Column("model_id", Text, nullable=False),
        Column("prediction", Text, nullable=False),
        Column("probabilities", Text),
        Column("cells", Text, nullable=False),
        Column("read_options", Text),
    )
    op.create_index("decisions_id_idx", "decisions", ["id", "log"])
    _index_by_time("decisions_scored_at_idx", "decisions", "scored_at", "number")
    op.create_table(
        "outcomes",
        Column("log", BigInteger, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("value", Text, nullable=False),
        Column("first_received_at", Double, nullable=False),
        Column("kept_from", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    _index_by_time("outcomes_log_idx", "outcomes", "kept_from")
    op.create_table(
        "log_models",
        Column("log", BigInteger, primary_key=True),
        Column("model_id", Text, primary_key=True),
        Column("target", Text, nullable=False),
        Column("classes", Text, nullable=False),
        Column("first_scored_at", Double, nullable=False),
        Column("last_scored_at", Double, nullable=False),
    )
    op.create_table(
        "log_datasets",
        Column("dataset_id", Text, primary_key=True),
        Column("log", BigInteger, nullable=False),
        Column("first_scored_at", Double, nullable=False),
        Column("last_scored_at", Double, nullable=False),
        Column("last_received_at", Double, nullable=False),
    )
    op.create_table(
        "erasures",
        Column("log", BigInteger, primary_key=True),
        Column("digest", Text, primary_key=True),
        Column("erased_at", Double, nullable=False),
    )
    op.create_index("erasures_log_idx", "erasures", ["log", "erased_at"])


def _index_by_time(name: str, table: str, time: str, *others: str) -> None:
    where = text("length(id) > 0")
    op.create_index(name, table, ["log", time, *others], sqlite_where=where, postgresql_where=where)


def _add_journals() -> None:
    op.create_table(
        "journals",
        Column("name", Text, primary_key=True),
        Column("asked", BigInteger, nullable=False),
        Column("answered", BigInteger, nullable=False),
    )
    op.create_table(
        "journal_files",
        Column("name", Text, primary_key=True),
        Column("position", BigInteger, nullable=False),
    )
