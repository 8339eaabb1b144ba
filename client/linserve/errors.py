"""What the client raises, and what it warns of."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class ClientError(Exception):
    """The server refused, could not be reached, or failed to train the model."""

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        # All go into `args`, so that the error survives the trip between processes.
        super().__init__(code, detail, status)
        self.code = code
        self.detail = detail
        self.status = status

    def __str__(self) -> str:
        return self.detail


class DataWarning(UserWarning):
    """`Client.score` scored every row, but some deserve a look. Rows are counted from 1."""

    def __init__(self, code: str, message: str, columns: list[str], rows: list[int]) -> None:
        super().__init__(code, message, columns, rows)
        self.code = code
        self.message = message
        self.columns = columns
        self.rows = rows

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@contextmanager
def cleaning_up(what: str) -> Iterator[None]:
    """Turns a failure to delete into a warning, so that it hides no result and no other error."""
    try:
        yield
    except ClientError as error:
        warnings.warn(f"Could not delete {what}. {error}", RuntimeWarning, stacklevel=3)
