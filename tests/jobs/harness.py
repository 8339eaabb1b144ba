"""Ways to look inside a running server: its processes, its log and its files."""

import json
import subprocess
from contextlib import suppress

import numpy as np
import psutil

from tests.support.processes import environment, installed, wait_until
from tests.support.server import body


def linserve(*arguments, cwd, **settings):
    """Runs the command to its end."""
    command = [installed("linserve"), *map(str, arguments)]
    env = environment(**settings)
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=120)


def request(seed=0, rows=200, **fields):
    """A logistic regression whose answer depends on the seed."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    y = X @ [1.0, -2.0, 0.5] + random.logistic(size=rows) > 0
    return {"algorithm": "logistic", "X": X.tolist(), "y": y.tolist(), **fields}


def slow_request(iterations=10_000_000, seed=0):
    """Gradient descent in steps too small to converge. By default it runs for many minutes."""
    options = {"solver": "gd", "learning_rate": 1e-7, "tolerance": 0, "max_iterations": iterations}
    return request(seed, options=options)


def heavy_request():
    """A small table whose 4,494 terms give Newton's method matrices of 160 MB."""
    wide = [[(row * column) % 17 + row / (column + 1) for column in range(28)] for row in range(99)]
    training = {"algorithm": "logistic", "X": wide, "y": [row % 2 for row in range(99)]}
    return training | {"transform": {"degree": 3}, "options": {"solver": "newton"}}


def submit(server, training):
    return body(server.client.post("/models", json=training), 202)["id"]


def read(server, model_id):
    return body(server.client.get(f"/models/{model_id}"))


def events(process, event=None, /, **fields):
    """The matching log entries. Every finished line must be JSON."""
    wanted = ({"event": event} if event else {}) | fields
    entries = map(json.loads, process.output.split("\n")[:-1])
    return [entry for entry in entries if wanted.items() <= entry.items()]


def started(process, model_id, attempt=1):
    """The fitter that has this attempt, once one does."""
    found = process.wait_until(
        lambda: events(process, "job_started", model_id=model_id, attempt=attempt)
    )
    return psutil.Process(found[0]["fitter"])


def in_role(process, role):
    """The live descendants that are an `api`, a `trainer` or a `fitter`."""
    found = []
    for child in process.descendants():
        with suppress(psutil.Error):
            if child.cmdline()[3:5] == ["app.worker", role]:
                found.append(child)
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def survivors(server):
    """Every live process that the server ever started, whoever its parent is now."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("LINSERVE_DATA_DIR") == str(server.data_dir):
                found.append(process)
    return [process for process in found if is_alive(process)]


def stored_files(server):
    return {path.stem for path in server.data_dir.glob("datasets/*.parquet")}


def wait_for_empty_scratch(server):
    wait_until(lambda: not list(server.data_dir.glob("scratch/*")))
