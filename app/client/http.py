"""A small, typed client of the HTTP API."""

import json
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from app.client.replies import Failure, ModelInfo, Predictions, ScoredFile
from models_core.data.table import Label
from models_core.errors import Notice

Reply = TypeVar("Reply", bound=BaseModel)
Rows = Sequence[Mapping[str, Label | None]] | Sequence[Sequence[Label | None]]
File = str | PathLike[str]

POLL_SECONDS = 0.25
TIMEOUT = httpx.Timeout(3600, connect=10)
"""The server reads a whole upload before it answers, and a large one takes minutes."""


class ClientError(Exception):
    """The server refused, could not be reached, or failed to train the model."""

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(code, detail, status)
        self.code = code
        self.detail = detail
        self.status = status

    def __str__(self) -> str:
        return self.detail


class Client:
    """Wherever a method takes `model`, that is a model's ID or an alias."""

    def __init__(self, url: str = "http://127.0.0.1:8000", key: str | None = None) -> None:
        key = (key or "").strip()
        # httpx would quote a malformed header, key and all, in its error.
        if not (key.isascii() and key.isprintable()):
            raise ClientError("invalid_key", "An API key holds only printable ASCII characters.")
        if not url.lower().startswith(("http://", "https://")):
            raise ClientError(
                "invalid_url", "The server's URL must begin with http:// or https://."
            )
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT)
        except httpx.InvalidURL as error:
            raise ClientError("invalid_url", f"The server's URL is not valid: {error}") from None
        self.url = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def train(self, algorithm: str, **request: Any) -> ModelInfo:
        """Queues a training. `request` holds the data and any other fields of `POST /models`."""
        body = {"algorithm": algorithm, **request}
        return self._parse(ModelInfo, self._send("POST", "/models", json=body))

    def upload(self, file: File, algorithm: str, target: str, /, **spec: Any) -> ModelInfo:
        """Queues a training from a file, which is streamed."""
        form = {"algorithm": algorithm, "target": target, "spec": json.dumps(spec)}
        with Path(file).open("rb") as content:
            reply = self._send("POST", "/models/upload", data=form, files={"file": content})
        return self._parse(ModelInfo, reply)

    def model(self, model: str, wait: float = 0) -> ModelInfo:
        """The model now, or after up to `wait` seconds if it is still training."""
        return self._parse(ModelInfo, self._send("GET", _path(model), params={"wait": wait}))

    def wait(self, model: str, on_progress: Callable[[ModelInfo], None] | None = None) -> ModelInfo:
        """The model once it is ready. Raises if it fails or is cancelled."""
        while True:
            info = self.model(model, wait=POLL_SECONDS if on_progress else 30)
            if info.status == "ready":
                return info
            if info.status == "cancelled":
                raise ClientError("cancelled", "The training was cancelled.")
            if info.error:
                raise ClientError(info.error.code, f"Training failed. {info.error.detail}")
            if on_progress:
                on_progress(info)

    def cancel(self, model: str) -> None:
        self._send("POST", _path(model, "cancel"))

    def delete(self, model: str) -> None:
        self._send("DELETE", _path(model))

    def predict(self, model: str, rows: Rows, **options: Any) -> Predictions:
        """`options` are those beside `rows` in the API, such as `interval` and `explain`."""
        return self._score(_path(model, "predict"), rows, options)

    def probability(self, model: str, rows: Rows, **options: Any) -> Predictions:
        return self._score(_path(model, "probability"), rows, options)

    def predict_file(
        self, model: str, file: File, /, *, probability: bool = False, **options: Any
    ) -> ScoredFile:
        """Scores a file of any format that trains. `options` may also hold those of `read`."""
        # The server tells the format from the bytes.
        headers = {"Content-Type": "text/csv", "Accept": "text/csv"}
        path = _path(model, "probability" if probability else "predict")
        content = Path(file).read_bytes()
        if isinstance(options.get("skip_rows"), list):
            # As a repeated parameter, a list of one line would pass for a count.
            options["skip_rows"] = json.dumps(options["skip_rows"])
        reply = self._send("POST", path, content=content, headers=headers, params=options)
        if not reply.headers.get("Content-Type", "").startswith("text/csv"):
            raise self._stranger(reply)
        warnings = json.loads(reply.headers.get("X-Warnings", "[]"))
        return ScoredFile(reply.text, [Notice(**warning) for warning in warnings])

    def report(self, model: str) -> str:
        return self._send("GET", _path(model, "report")).text

    def export(
        self, model: str, format: Literal["json", "sql", "onnx"] = "json", **options: Any
    ) -> bytes:
        """For SQL, `options` are `table` and `keep`."""
        params = {"format": format, **options}
        return self._send("GET", _path(model, "export"), params=params).content

    def _score(self, path: str, rows: Rows, options: dict[str, Any]) -> Predictions:
        return self._parse(Predictions, self._send("POST", path, json={"rows": rows, **options}))

    def _send(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        try:
            reply = self._http.request(method, path, **arguments)
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            detail = f"No answer from {self.url}: {cause}. Is `linserve serve` running there?"
            raise ClientError("unreachable", detail) from error
        if not reply.is_success:
            problem = self._parse(Failure, reply)
            raise ClientError(problem.code, problem.detail, reply.status_code)
        return reply

    def _parse(self, shape: type[Reply], reply: httpx.Response) -> Reply:
        try:
            return shape.model_validate_json(reply.content)
        except ValidationError as error:
            raise self._stranger(reply) from error

    def _stranger(self, reply: httpx.Response) -> ClientError:
        detail = (
            f"{self.url} answered {reply.status_code}, but not as linserve does. Check the URL."
        )
        return ClientError("unexpected_reply", detail, reply.status_code)


def _path(model: str, *rest: str) -> str:
    return "/".join(["/models", quote(model, safe=""), *rest])
