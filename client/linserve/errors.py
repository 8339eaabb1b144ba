"""What the client raises, and what it warns of."""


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
