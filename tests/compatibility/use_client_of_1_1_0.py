"""Calls the methods that release 1.1.0 added to the client, and prints what they parsed."""

import io
import json
import sys
from uuid import uuid4

from linserve import Client

url, churn_file = sys.argv[1:]
ROWS = [{"plan": "basic", "months": 3, "support_calls": 4}]
# The server is shared with other tests, so the alias and the tag must be new.
name = f"released-{uuid4().hex}"
found = {}

with Client(url) as client:
    found["healthy"] = client.is_live() and client.is_ready() and "linserve_" in client.metrics()
    dataset = client.dataset(client.create_dataset(churn_file).id)
    found["dataset"] = [dataset.rows, dataset.id in [each.id for each in client.datasets()]]

    plain = client.fit(dataset, "churn", "logistic")
    auto = client.fit(dataset, "churn", "logistic", transform={"auto": True})
    client.update(auto, tags={"test": name})
    found["tagged"] = [model.id for model in client.models(tags={"test": name})] == [auto.id]
    found["has_terms"] = bool(client.summary(plain).terms and client.effects(auto).effects)
    found["schema"] = "rows" in client.schema(plain)["properties"]
    found["imported"] = client.import_model(client.export(auto)).status

    client.set_alias(name, plain)
    client.set_alias(name, auto, require="compatible")
    client.rollback_alias(name)
    found["history"] = [switch.action for switch in client.alias_history(name)]
    found["alias"] = client.alias(name) in client.aliases()

    found["scored"] = list(client.score(name, ROWS)[0])
    found["evaluated"] = client.evaluate(name, dataset, record=True).metrics.rows
    found["compared"] = client.compare(plain, auto, dataset).metric
    found["drifted"] = client.drift(name, dataset).drifted
    monitor = client.monitor(name)
    found["monitor"] = [monitor.rows, len(monitor.history)]

    scoring, result, file = client.create_scoring(name, dataset), io.BytesIO(), io.BytesIO()
    client.download_scoring(scoring, result)
    client.score_file(name, churn_file, file, probability=True)
    found["job_matches_file"] = result.getvalue() == file.getvalue()
    found["table"] = len(client.scoring_table(scoring, "pyarrow"))
    client.cancel_scoring(scoring)
    found["scorings"] = [each.status for each in client.scorings(dataset_id=dataset.id)]
    client.delete_scoring(scoring)
    client.delete_alias(name)
    client.delete_dataset(dataset)

found["sources"] = [
    module.__file__ for key, module in sys.modules.items() if key.split(".")[0] == "linserve"
]
print(json.dumps(found))
