"""Generates a client from ./openapi.json, uses it on the job on stdin, and saves the exports."""

import io
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

job = json.load(sys.stdin)
generate = ["generate", "--path", "openapi.json", "--meta", "none", "--output-path", "generated"]
subprocess.run(["openapi-python-client", *generate], check=True, stdout=sys.stderr)
sys.path.insert(0, str(Path.cwd()))

client = import_module("generated").Client(job["url"], raise_on_unexpected_status=True)
models, types = import_module("generated.models"), import_module("generated.types")


def call(operation, *arguments, **options):
    return import_module(f"generated.api.{operation}").sync(*arguments, client=client, **options)


model = call("training.train", body=models.TrainingRequest.from_dict(job["training"]), wait=60)
file = types.File(io.BytesIO(job["csv"].encode()), "churn.csv")
form = models.TrainingForm(
    file=file, algorithm=models.TrainingFormAlgorithm.LOGISTIC, target="churn"
)
uploaded = call("training.train_on_file", body=form, wait=60)

for format in models.ExportModelFormat:
    export = call("understand_and_take_away.export_model", model.id, format_=format)
    Path(f"model.{format.value}").write_bytes(export.payload.read())
with Path("model.json").open("rb") as saved:
    imported = call("training.import_model", body=types.File(saved))

rows = models.PathScoringRequest.from_dict({"rows": job["rows"]})
predictions = [
    call("scoring.predict_with_model", made.id, body=rows).predictions
    for made in (model, uploaded, imported)
]
json.dump({"id": model.id, "predictions": predictions}, sys.stdout)
