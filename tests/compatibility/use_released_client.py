"""Calls the methods of 1.0.0 on the first `app.client` on the path, and prints what they parsed."""

import json
import sys

from app.client import Client, ClientError

url, churn_file, new_file = sys.argv[1:]
ROWS = [{"plan": "basic", "months": 3, "support_calls": 4}, {"plan": "new", "months": None}]
found = {}

with Client(url) as client:
    for algorithm, target in [
        *(("logistic", "churn"), ("perceptron", "churn"), ("lda", "plan"), ("linear", "months"))
    ]:
        queued = client.upload(churn_file, algorithm, target)
        model = client.wait(queued.id, on_progress=lambda info: None)
        rows = [{**row, "churn": "no"} for row in ROWS]
        answers = client.predict(model.id, rows, interval=0.8, explain=True, keep=["plan"])
        found[algorithm] = {
            "tested": model.metrics.test.rows,
            "predictions": len(answers.predictions),
            "warnings": sorted(warning.code for warning in answers.warnings),
        }

    model = client.wait(client.upload(churn_file, "logistic", "churn").id)
    found["classes"] = client.probability(model.id, ROWS).classes
    found["file"] = client.predict_file(model.id, new_file, probability=True).csv.splitlines()[0]
    found["export"] = json.loads(client.export(model.id))["format"]
    found["has_report"] = "<html" in client.report(model.id)
    line = client.wait(client.train("linear", X=[[1], [2], [3]], y=[2, 4, 6]).id)
    found["slope"] = line.parameters[0].coefficients["x1"]
    client.delete(line.id)
    try:
        client.model(line.id)
    except ClientError as error:
        found["deleted"] = error.status

found["sources"] = [
    module.__file__
    for name, module in sys.modules.items()
    if name.split(".")[0] in ("app", "linserve", "models_core")
]
print(json.dumps(found))
