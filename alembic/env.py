"""Run by Alembic. `app.db.migration` supplies the connection, its transaction and the lock."""

from alembic import context

from app.db.schema import metadata

# The metadata gives constraints their names, without which SQLite's could never be altered.
context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
