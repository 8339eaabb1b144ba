import json
import subprocess
import sys

from tests.support.processes import environment


def test_every_line_is_json_and_holds_no_secret():
    script = r"""
import logging, warnings
from app.logs import log
from app.settings import Settings
log.configure(Settings(), "api")
log.debug("hidden")
log.info("request", path="/models/full-key/scoring-key", name="two\nlines \ud800")
log.error("failed", ValueError("postgresql://me:hunter2@127.0.0.1/db"))
logging.getLogger("other").warning("s3://id:hunter2@bucket with full-key")
warnings.warn("careful")
"""
    env = environment(api_keys="full-key", predict_keys="scoring-key")
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    request, failure, library, warning = map(json.loads, result.stderr.splitlines())

    assert request.pop("time").endswith("+00:00")
    assert request == {
        "level": "info",
        "process": "api",
        "event": "request",
        "path": "/models/***/***",
        "name": "two\nlines \ud800",
    }
    assert "ValueError: postgresql://me:***@127.0.0.1/db" in failure["traceback"]
    assert library["message"] == "s3://id:***@bucket with ***"
    assert "careful" in warning["message"]
