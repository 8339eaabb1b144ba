"""What every protocol shares: a call, which decodes a request and encodes its answer."""

import marshal
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import orjson
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from app.documents import Schema, validated
from app.http.policy import Body, Key
from app.http.protocols.media import JSON
from app.http.protocols.numeric import count_bytes
from app.serving.log import SentRows
from app.serving.model import ServedModel
from app.serving.pipeline import Scored, ScoringOptions, Usage
from app.settings import Settings
from models_core.options import Strict

LOOP_BODY_BYTES = 1 << 20
LOOP_ITEMS = 25_000
"""The most strings, or lists and objects, that are read on the loop. Each costs Python's time."""
RECORD_STRINGS = 100
"""Objects with up to so many strings each are rows. Their keys recur, so twice as many are read."""
LOOP_FILE_BYTES = 32 << 10
UNCOUNTED_BYTES = 128 << 10
MOST_OUTLINES = 500
LONGEST_OUTLINE = 8_000

SCORING = {"key": Key.PREDICT, "body": Body.TABLE, "log_level": "debug", "cancellable": True}
"""The policy of a route that scores."""
NOT_READY: dict[int | str, dict[str, Any]] = {
    409: {"description": "The model is still training, or did not become ready."}
}

_outlines: dict[tuple[type[BaseModel], bytes], BaseModel] = {}


@dataclass(slots=True)
class Answer:
    """A reply, with what was scored for it. It must pickle, as it may come from a helper."""

    content: bytes
    usage: Usage
    media_type: str = JSON
    headers: Mapping[str, str] | None = None
    scored: Scored | None = None
    """For an alias's settings. It does not leave a helper."""


class Call(ABC):
    """One request. It must pickle, because a heavy one is answered in a helper process."""

    # The dispatcher sets these four before it calls any method.
    body: bytes
    headers: dict[bytes, bytes]
    is_file: bool
    settings: Settings
    names_a_version = False
    """Whether it asks for the alias's own model, so that no challenger may answer."""

    def __init__(self, model: str = "", query: Any = None) -> None:
        self.path_name = model
        """The ID or alias in the path, or "" where the body names the model."""
        self.query = query

    def model_name(self) -> str:
        return self.path_name

    def json_length(self) -> int:
        """How many bytes at the start of the body are JSON."""
        return len(self.body)

    def is_quick_to_read(self) -> bool:
        size = len(self.body)
        if self.is_file:
            return size <= LOOP_FILE_BYTES
        if not UNCOUNTED_BYTES < size <= LOOP_BODY_BYTES:
            return size <= UNCOUNTED_BYTES
        text = memoryview(self.body)[: self.json_length()]
        strings, objects = count_bytes(text, '"') // 2, count_bytes(text, "{")
        strings //= 2 if strings <= RECORD_STRINGS * objects else 1
        return max(strings, objects + count_bytes(text, "[")) <= LOOP_ITEMS

    def validated(self, schema: type[Schema], outline: Any) -> Schema:
        """Validates a request whose rows were taken out. Other requests share the result.

        A caller sends the same few outlines all day, and validating one costs more than scoring.
        """
        if len(self.body) > LOOP_BODY_BYTES:
            return validated(schema, outline)
        # Unlike JSON, this tells NaN from null. Later versions also note which objects are shared.
        key = schema, marshal.dumps(outline, 2)
        request = _outlines.get(key)
        if request is None:
            request = validated(schema, outline)
            if len(key[1]) <= LONGEST_OUTLINE:
                if len(_outlines) >= MOST_OUTLINES:
                    _outlines.clear()
                _outlines[key] = request
        return cast(Schema, request)

    @abstractmethod
    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        """With `on_loop`, this raises TooHeavyForTheLoop instead of doing long work."""

    @abstractmethod
    def rows_as_sent(self, array_columns: Sequence[str], on_loop: bool) -> SentRows:
        """Every column of each row, for a log. `answer` is left to refuse a malformed row."""


def dump_json(document: object) -> bytes:
    try:
        return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:
        # orjson writes no integer of more than 64 bits, and a label or a kept ID may be one.
        return to_json(document, fallback=lambda array: array.tolist())


class Tolerant(BaseModel):
    """Clients add keys of their own, so unknown ones are ignored."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, use_attribute_docstrings=True)


class TolerantOptions(Strict):
    """Also takes null as "not given" and 1.0 as 1, which is too slow a step for every tensor."""

    model_config = ConfigDict(extra="ignore")


class ProtocolOptions(TolerantOptions):
    """The scoring options that leave the shape of a reply as it is."""

    threshold: float | None = Field(None, ge=0, le=1)
    """For two classes: predict the later one from this probability up."""
    strict: bool = False
    """Refuse the request where it would otherwise get a warning."""

    @cached_property
    def native(self) -> ScoringOptions:
        return ScoringOptions(threshold=self.threshold, strict=self.strict)
