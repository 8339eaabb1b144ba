"""The other servers, each in an environment of its own and at its fastest settings.

All run one worker with uvloop and httptools, with no access log, metrics or telemetry. Each serves
a scikit-learn model that it fits for itself.
"""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.serving.load import Request
from tests.support.peers import peer_python
from tests.support.processes import Process, environment, free_port

COMMON = ("scikit-learn==1.9.1", "uvloop", "httptools")
QUIET = {
    "BENTOML_DO_NOT_TRACK": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Peer:
    name: str
    requirements: tuple[str, ...]
    env: dict[str, str] = {}

    def __init__(self, folder):
        self.folder = Path(folder, self.name)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    @contextmanager
    def running(self, X, y):
        python = peer_python(f"serving-{self.name.lower()}", *self.requirements, *COMMON)
        shutil.copytree(Path(__file__).with_name("peer_code"), self.folder)
        np.savez(self.folder / "training.npz", X=X, y=y)
        env = environment() | QUIET | self.env
        subprocess.run([python, "fit.py", self.name], cwd=self.folder, env=env, check=True)
        program, *arguments = self.command()
        command = [python.with_name(program), *arguments]
        with Process(command, self.folder / "log", cwd=self.folder, env=env) as self.process:
            self.process.wait_until(self.request(X[:1]).is_answered)
            yield self

    def uvicorn(self, app):
        return ["uvicorn", app, "--host", "127.0.0.1", "--port", self.port, "--no-access-log"]


class MLServer(Peer):
    name = "MLServer"
    requirements = ("mlserver==1.7.1", "mlserver-sklearn==1.7.1")

    def command(self):
        settings = {
            "host": "127.0.0.1",
            "http_port": self.port,
            "grpc_port": free_port(),
            "debug": False,
            "gzip_enabled": False,
            "metrics_endpoint": None,
            # In the server's own process: a worker would add a hop to every request.
            "parallel_workers": 0,
        }
        model = {
            "name": "model",
            "implementation": "mlserver_sklearn.SKLearnModel",
            "parameters": {"uri": "model.joblib"},
        }
        (self.folder / "settings.json").write_text(json.dumps(settings))
        (self.folder / "model-settings.json").write_text(json.dumps(model))
        return ["mlserver", "start", "."]

    def request(self, rows, output="predict"):
        return json_tensor(f"{self.url}/v2/models/model/infer", rows, output)


class BentoML(Peer):
    name = "BentoML"
    requirements = ("bentoml==1.4.40",)
    env = {"BENTOML_HOME": "home"}

    def command(self):
        return ["bentoml", "serve", "bentoml_service:Service", "--host=127.0.0.1", "-p", self.port]

    def request(self, rows):
        return Request.of_json(f"{self.url}/predict", {"rows": rows.tolist()}, list)


class MLflow(Peer):
    name = "MLflow"
    requirements = ("mlflow==3.18.2",)
    env = {"__pyfunc_model_path__": "mlflow-model"}

    def command(self):
        """What `mlflow models serve` runs, which has no flag to turn the access log off."""
        return self.uvicorn("mlflow.pyfunc.scoring_server.app:app")

    def request(self, rows):
        return Request.of_json(f"{self.url}/invocations", {"inputs": rows.tolist()}, predictions)


class FastAPI(Peer):
    name = "FastAPI"
    requirements = ("fastapi", "uvicorn")

    def command(self):
        return self.uvicorn("fastapi_app:app")

    def request(self, rows):
        return Request.of_json(f"{self.url}/predict", {"rows": rows.tolist()}, predictions)


PEERS = {peer.name: peer for peer in (MLServer, BentoML, MLflow, FastAPI)}


def predictions(reply):
    return reply["predictions"]


def json_tensor(url, rows, output="predict"):
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP64", "data": rows.ravel().tolist()}
    document = {"inputs": [tensor]}
    if output != "predict":
        document["outputs"] = [{"name": output}]
    return Request.of_json(url, document, lambda reply: reply["outputs"][0]["data"])
