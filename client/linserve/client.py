"""The client. Each of its bases holds the methods of one subject."""

from typing import Self

from linserve.aliases import Aliases
from linserve.importing import Importing
from linserve.models import Monitoring, Training
from linserve.replies import ClientError
from linserve.scoring import ScoringJobs
from linserve.transport import Connection

LONG_POLL_SECONDS = 30


class Client(Training, Importing, ScoringJobs, Monitoring, Aliases):
    """The client of one linserve server.

    A table is a pandas or Polars DataFrame, an Arrow Table, a 2-D array or a list of rows.

    `timeout` is how many seconds the server may stay silent. It is long by default because the
    server reads a whole upload before it answers.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        retries: int = 3,
        timeout: float = 3600,
    ) -> None:
        self._server = Connection(url, key, retries, timeout)
        self._long_poll_seconds = min(LONG_POLL_SECONDS, timeout / 2)
        self.url = self._server.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections. A `with` block does so as it ends."""
        self._server.close()

    def is_live(self) -> bool:
        """Whether the server's process answers."""
        return self._answers("/health/live")

    def is_ready(self) -> bool:
        """Whether the server can also reach its database and its files."""
        return self._answers("/health/ready")

    def metrics(self) -> str:
        """The server's metrics, in the text format of Prometheus."""
        return self._server.send("GET", "/metrics").text

    def _answers(self, path: str) -> bool:
        try:
            self._server.send("GET", path, retries=0)
        except ClientError:
            return False
        return True
