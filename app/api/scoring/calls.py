"""A scoring request and its answer, whatever the protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from app.api.scoring.media import JSON
from app.services.cache import ModelCache
from app.services.scoring import ServedModel, Usage
from app.settings import Settings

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

    def answer_at_once(self, cache: ModelCache) -> tuple[ServedModel, Answer] | None:
        """A shortcut for the commonest requests. It refuses nothing: on any doubt it gives None."""
        return None

    @abstractmethod
    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        """With `on_loop`, this raises TooHeavyForTheLoop instead of doing long work."""
