import json
import re
from functools import cache

import pytest
import schemathesis

from app.http.application import Api
from app.http.examples import DATASET_ID, EXPORT, MODEL_ID, SCORING_ROWS, TRAINING_CSV
from tests.http.helpers import add_dataset, imported
from tests.log.support import Alias
from tests.support.server import body

DOCUMENT = Api().openapi()
OPERATIONS = {
    f"{method.upper()} {path}": operation
    for path, operations in DOCUMENT["paths"].items()
    for method, operation in operations.items()
}
LOG_OPERATIONS = [label for label, own in OPERATIONS.items() if own["tags"] == ["An alias's log"]]
FILES = {"text/csv": TRAINING_CSV, "application/octet-stream": json.dumps(EXPORT)}
OUTCOMES = "customer_id,churn\n7,yes\n"


def resolved(schema):
    return DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]]


def example_requests(server, operation, model_id):
    """What "Try it out" sends, for each type of body."""
    files = {"text/csv": OUTCOMES} if operation["operationId"] == "add_outcomes" else FILES
    if "requestBody" not in operation:
        yield {}
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        if media_type == "multipart/form-data":
            fields = resolved(content["schema"])["properties"]
            form = {name: field["examples"][0] for name, field in fields.items() if name != "file"}
            if "like" in form:
                # Nothing may override `like`, so the reader types the target.
                assert form["target"] == form["algorithm"] == ""
                form["target"] = "churn"
            yield {"files": {"file": ("churn.csv", files["text/csv"])}, "data": form}
        elif media_type in FILES:
            yield {"content": files[media_type], "headers": {"content-type": media_type}}
        else:
            for example in content.get(
                "examples", {"": {"value": content.get("example")}}
            ).values():
                text = json.dumps(example["value"]).replace(MODEL_ID, model_id)
                if DATASET_ID in text:
                    text = text.replace(DATASET_ID, add_dataset(server)["id"])
                yield {"content": text, "headers": {"content-type": media_type}}


@cache
def alias_with_a_log(server, model_id):
    return Alias(server, model_id, id_column="customer_id").name


def example_url(server, label, model_id):
    """With whatever the operation acts on made first."""
    method, path = label.split()
    trained_id = model_id
    if method == "DELETE":
        model_id = imported(server)
    values = {"model": model_id, "version": model_id}
    if "{id}" in path:
        values["id"] = add_dataset(server)["id"]
    if path.startswith("/scorings/"):
        request = {"model_id": trained_id, "dataset_id": values["id"]}
        values["id"] = body(server.client.post("/scorings?wait=60", json=request), 202)["id"]
    required = [p for p in OPERATIONS[label].get("parameters", []) if p["required"]]
    for parameter in required:
        if parameter["name"] not in values:
            values[parameter["name"]] = next(iter(parameter["examples"].values()))["value"]
    if label in LOG_OPERATIONS:
        values |= {"name": alias_with_a_log(server, trained_id), "id": 7}
        rows = [SCORING_ROWS[0] | {"customer_id": 7, "churn": "no"}]
        server.predict(values["name"], rows)
        body(Alias(server, name=values["name"]).tell(rows))
    elif "{name}" in path:
        # One example turns the log on.
        values["name"] += f"-{method}"
        for target in (imported(server), model_id):
            body(server.client.put(f"/aliases/{values['name']}", json={"model_id": target}))
    query = "&".join(f"{p['name']}={values[p['name']]}" for p in required if p["in"] == "query")
    if path == "/compare":
        # A file cannot name its models.
        query = f"models={model_id}&models={model_id}"
    return f"{path.format(**values)}?{query}"


@pytest.fixture(scope="module")
def schema():
    return schemathesis.openapi.from_dict(DOCUMENT)


@pytest.mark.parametrize("label", OPERATIONS)
def test_every_example_succeeds_with_a_documented_reply(server, model, schema, label):
    method, path = label.split()
    for request in example_requests(server, OPERATIONS[label], model["id"]):
        reply = server.client.request(method, example_url(server, label, model["id"]), **request)
        assert reply.is_success, reply.text
        assert str(reply.status_code) in OPERATIONS[label]["responses"]
        reply.request.read()
        schema[path][method].validate_response(reply)
        if reply.status_code == 202:
            job = server.client.get(reply.headers["location"], params={"wait": 60})
            assert body(job)["status"] == "ready"


@pytest.mark.parametrize("label", OPERATIONS)
def test_every_operation_is_described(label):
    operation = OPERATIONS[label]
    assert operation["summary"]
    assert operation["tags"]
    assert ("security" in operation) == ("401" in operation["responses"]) == ("health" not in label)
    for status, response in operation["responses"].items():
        assert status == "204" or all(kind["schema"] for kind in response["content"].values())


def test_every_field_and_parameter_is_described():
    fields = {
        f"{name}.{field}": schema
        for name, model in DOCUMENT["components"]["schemas"].items()
        for field, schema in model.get("properties", {}).items()
    }
    parameters = {
        f"{label} {parameter['name']}": parameter
        for label, operation in OPERATIONS.items()
        for parameter in operation.get("parameters", [])
    }
    assert [name for name, item in (fields | parameters).items() if "description" not in item] == []


def test_an_optional_field_gives_its_default_only_in_words():
    schemas = DOCUMENT["components"]["schemas"]
    for name, schema in schemas.items():
        defaulted = {
            key for key, field in schema.get("properties", {}).items() if "default" in field
        }
        assert defaulted <= set(schema.get("required", ())), name
    assert schemas["Validation"]["properties"]["folds"]["description"].endswith("Default: `5`.")


def test_the_document_is_valid_and_whole(server, schema):
    schema.validate()
    assert body(server.client.get("/openapi.json")) == DOCUMENT
    referenced = set(re.findall(r'#/components/schemas/([^"]+)"', json.dumps(DOCUMENT)))
    assert referenced == set(DOCUMENT["components"]["schemas"])
    ids = [operation["operationId"] for operation in OPERATIONS.values()]
    assert len(set(ids)) == len(ids)


def test_the_root_leads_to_a_swagger_ui_that_needs_no_other_site(server):
    page = server.client.get("/", follow_redirects=True)
    assert page.url.path == "/docs"
    assert '"validatorUrl": null' in page.text
    links = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert len(links) == 4
    for link in links:
        assert link.startswith("/docs/")
        assert server.client.get(link).status_code == 200
    assert server.client.get("/docs/churn.csv").text == TRAINING_CSV
