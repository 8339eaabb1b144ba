"""The service's refusals. Faults in data are `models_core.errors.DataError`, always a 422."""


class Refusal(Exception):
    """Becomes a problem document with this status, code and detail."""

    def __init__(self, status: int, code: str, detail: str, retry_after: int | None = None) -> None:
        # All go into `args`, so that the error survives the trip between processes.
        super().__init__(status, code, detail, retry_after)
        self.status = status
        self.code = code
        self.detail = detail
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.detail
