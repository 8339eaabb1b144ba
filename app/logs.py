"""Structured logs: one JSON object a line, on standard error."""

import json
import logging
import os
import re
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import orjson

from app.settings import Settings

Level = Literal["debug", "info", "warning", "error"]

_RANKS = {"debug": 10, "info": 20, "warning": 30, "error": 40}
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*):[^\s/]*@")


class Logger:
    """Use it as `log.info("job_ready", model_id=...)`. `logging` would cost ten times as much."""

    def __init__(self) -> None:
        self._process = "linserve"
        self._threshold = _RANKS["info"]
        self._keys: list[str] = []

    def configure(self, settings: Settings, process: str) -> None:
        """Call this once in each process. Other libraries' warnings then take the same form."""
        self._process = process
        self._threshold = _RANKS[settings.log_level]
        keys = [key.get_secret_value() for key in settings.all_keys]
        self._keys = sorted(keys, key=len, reverse=True)
        logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[_Forward()])
        logging.captureWarnings(True)
        sys.excepthook = lambda _kind, error, _traceback: self.error("uncaught_error", error)

    def debug(self, event: str, **fields: object) -> None:
        self.write("debug", event, fields)

    def info(self, event: str, **fields: object) -> None:
        self.write("info", event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self.write("warning", event, fields)

    def error(self, event: str, error: BaseException | None = None, **fields: object) -> None:
        if error is not None:
            fields["traceback"] = _without_passwords("".join(traceback.format_exception(error)))
        self.write("error", event, fields)

    def write(self, level: Level, event: str, fields: dict[str, object]) -> None:
        if _RANKS[level] < self._threshold:
            return
        # A client may have put its key where it does not belong, such as in the path.
        for key in self._keys:
            for name, value in fields.items():
                if isinstance(value, str) and key in value:
                    fields[name] = value.replace(key, "***")
        heading = {"time": datetime.now(UTC), "level": level, "process": self._process}
        entry = {**heading, "event": event, **fields}
        try:
            line = orjson.dumps(entry, default=_as_text, option=orjson.OPT_APPEND_NEWLINE)
        except orjson.JSONEncodeError:  # A lone surrogate in a user's text.
            line = json.dumps(entry, default=_as_text).encode() + b"\n"
        # One write keeps the lines of several processes whole. A full log must not fail a request.
        with suppress(OSError):
            os.write(2, line)


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level: Level = "error" if record.levelno >= logging.ERROR else "warning"
        message = _without_passwords(self.format(record))
        log.write(level, "library", {"logger": record.name, "message": message})


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _without_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1:***@", text)


log = Logger()
