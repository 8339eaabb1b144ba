"""A real `linserve serve`, and short ways to call it."""

import json
from pathlib import Path

import httpx

from tests.support.processes import Process, environment, free_port, installed

FINAL_STATES = ("ready", "failed", "cancelled")


class Api:
    """A client of the server at `url`."""

    def __init__(self, url, key=None):
        self.url = url
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # A short expiry, so that a request never meets a connection that the server is closing.
        limits = httpx.Limits(keepalive_expiry=2)
        self.client = httpx.Client(
            base_url=url, headers=headers, timeout=120, limits=limits, trust_env=False
        )

    def is_ready(self):
        try:
            return self.client.get("/health/ready").status_code == 200
        except httpx.TransportError:
            return False

    def wait(self, model_id):
        """The model, once its job has ended in any way."""
        while True:
            model = body(self.client.get(f"/models/{model_id}", params={"wait": 30}))
            if model["status"] in FINAL_STATES:
                return model

    def train(self, **request):
        """The ready model of a `POST /models`."""
        return self._ready(self.client.post("/models?wait=30", json=request))

    def post_upload(self, file, algorithm, target, filename="data.csv", **spec):
        """The reply to a `POST /models/upload` of a path, text or bytes."""
        form = {"algorithm": algorithm, "target": target, "spec": json.dumps(spec)}
        if isinstance(file, Path):
            filename, file = file.name, file.read_bytes()
        return self.client.post("/models/upload", data=form, files={"file": (filename, file)})

    def upload(self, file, algorithm, target, filename="data.csv", **spec):
        """The ready model of a `POST /models/upload`."""
        return self._ready(self.post_upload(file, algorithm, target, filename, **spec))

    def predict(self, model, rows, **options):
        return self._score("predict", model, rows, options)

    def probability(self, model, rows, **options):
        return self._score("probability", model, rows, options)

    def _score(self, route, model, rows, options):
        name = model if isinstance(model, str) else model["id"]
        return body(self.client.post(f"/{route}", json={"model_id": name, "rows": rows, **options}))

    def _ready(self, reply):
        model = self.wait(body(reply, 202)["id"])
        assert model["status"] == "ready", model["error"]
        return model


class Server(Api):
    """Runs in `folder` with `settings`, named as in `app.settings`, and `serve`'s `flags`.

    `program` is the `linserve` command of another environment.
    """

    def __init__(self, folder, *, flags=(), env=None, program=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.flags = flags
        self.program = program or installed("linserve")
        self.data_dir = Path(settings.pop("data_dir", self.folder / "data"))
        self.env = environment(data_dir=self.data_dir, **settings) | (env or {})
        self.process = None
        key = settings.get("api_keys", "").split(",")[0]
        super().__init__(f"http://127.0.0.1:{self.port}", key)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Also starts it again, on the same port and data, after `process.kill()` or `.stop()`."""
        command = [self.program, "serve", "--port", self.port, *self.flags]
        self.process = Process(command, self.folder / "server.log", env=self.env, cwd=self.folder)
        self.process.wait_until(self.is_ready)
        return self

    def close(self):
        self.client.close()
        if self.process:
            self.process.kill()


def body(reply, status=200):
    assert reply.status_code == status, f"{reply.status_code}: {reply.text[:2000]}"
    return reply.json()


def problem(reply, status=422):
    """The reply's problem document, checked against the contract."""
    document = body(reply, status)
    assert reply.headers["content-type"] == "application/problem+json"
    assert document["status"] == status
    assert all(document[field] for field in ("title", "detail", "code"))
    return document


def warning_codes(answer):
    return [warning["code"] for warning in answer["warnings"]]
