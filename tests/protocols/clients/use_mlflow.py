"""Scores the job on stdin with both of MLflow's clients, and prints what they made of it."""

import json
import sys

import numpy as np
import pandas as pd
import requests
from mlflow.deployments import get_deploy_client
from mlflow.pyfunc.scoring_server.client import ScoringServerClient

job = json.load(sys.stdin)
frame = pd.DataFrame(job["rows"])
deployments = get_deploy_client(f"http://127.0.0.1:{job['port']}")


def scoring_client(model):
    return ScoringServerClient("127.0.0.1", f"{job['port']}/models/{model}")


def invoke(model, data):
    return scoring_client(model).invoke(data).get_predictions()[0].tolist()


records = {"dataframe_records": job["rows"]}
scoring_client(job["mixed"]).wait_server_ready()
answers = {
    "deployment": deployments.predict(endpoint=job["mixed"], inputs=records)["predictions"],
    "frame": invoke(job["mixed"], frame),
    "array": invoke(job["numeric"], np.array(job["matrix"])),
    "version": scoring_client(job["mixed"]).get_version(),
    "errors": ["", ""],
}
try:
    deployments.predict(endpoint="nowhere", inputs=records)
except requests.HTTPError as error:
    answers["errors"][0] = str(error)
try:
    invoke("nowhere", frame)
except Exception as error:  # The client raises nothing more particular.
    answers["errors"][1] = str(error)
json.dump(answers, sys.stdout)
