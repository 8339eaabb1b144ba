"""One request, sent once to check its answer, or over and over by wrk."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import httpx

SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
%s
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(99),
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@dataclass(frozen=True)
class Load:
    requests_a_second: float
    p99_ms: float


@dataclass(frozen=True)
class Request:
    url: str
    body: bytes
    read_answer: Callable[[httpx.Response], object]
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})

    @classmethod
    def of_json(cls, url, document, pick):
        body = json.dumps(document, separators=(",", ":")).encode()
        return cls(url, body, lambda reply: pick(reply.json()))

    def answer(self):
        reply = httpx.post(self.url, content=self.body, headers=self.headers, trust_env=False)
        return self.read_answer(reply.raise_for_status())

    def is_answered(self):
        try:
            self.answer()
        except httpx.HTTPError:
            return False
        return True

    def load(self, seconds, connections):
        headers = "\n".join(f'wrk.headers["{k}"] = "{v}"' for k, v in self.headers.items())
        flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", "post.lua"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "body").write_bytes(self.body)
            Path(folder, "post.lua").write_text(SCRIPT % headers)
            output = subprocess.check_output(["wrk", *flags, self.url], cwd=folder, text=True)
        requests, microseconds, p99, errors = map(float, output.splitlines()[-1].split())
        if errors:
            raise SystemExit(f"{errors:.0f} requests to {self.url} failed.")
        # What wrk left in flight must not run into the next contender's turn.
        self.answer()
        return Load(requests / microseconds * 1e6, p99 / 1e3)
