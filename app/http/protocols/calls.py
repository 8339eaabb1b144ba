"""A scoring request and its answer, whatever the protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from app.http.protocols.media import JSON, is_csv
from app.http.protocols.numeric import count_bytes
from app.serving.cache import ModelCache
from app.serving.pipeline import ServedModel, Usage
from app.settings import Settings

LOOP_BODY_BYTES = 1 << 20
LOOP_ITEMS = 25_000
"""The most strings, or lists and objects, that are read on the loop. Each costs Python's time."""
UNCOUNTED_BYTES = 128 << 10

NOT_READY: dict[int | str, dict[str, Any]] = {
    409: {"description": "The model is still training, or did not become ready."}
}


@dataclass(slots=True)
class Answer:
    """A reply, with what was scored for it. It must pickle, as it may come from a helper."""

    content: bytes
    usage: Usage
    media_type: str = JSON
    headers: Mapping[str, str] | None = None


class Call(ABC):
    """One request. It must pickle, because a heavy one is answered in a helper process."""

    # The dispatcher sets these three before it calls any method.
    body: bytes
    headers: dict[bytes, bytes]
    settings: Settings

    def __init__(self, model: str = "") -> None:
        self.path_name = model
        """The ID or alias in the path, or "" where the body names the model."""

    def model_name(self) -> str:
        return self.path_name

    def json_length(self) -> int:
        """How many bytes at the start of the body are JSON."""
        return len(self.body)

    def is_quick_to_read(self) -> bool:
        # A file's size says little of its cost, as it may be packed. Reading it also loads pyarrow.
        if len(self.body) > LOOP_BODY_BYTES or is_csv(self.headers):
            return False
        if len(self.body) <= UNCOUNTED_BYTES:
            return True
        text = memoryview(self.body)[: self.json_length()]
        strings = count_bytes(text, '"') // 2
        return max(strings, count_bytes(text, "[") + count_bytes(text, "{")) <= LOOP_ITEMS

    def answer_at_once(self, cache: ModelCache) -> tuple[ServedModel, Answer] | None:
        """A shortcut for the commonest requests. It refuses nothing: on any doubt it gives None."""
        return None

    @abstractmethod
    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        """With `on_loop`, this raises TooHeavyForTheLoop instead of doing long work."""
