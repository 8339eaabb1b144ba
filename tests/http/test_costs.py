"""Small requests that once cost the server minutes or gigabytes."""

import gzip
import itertools
import json

import pytest

from app.http.examples import EXPORT, TRAINING
from app.http.protocols.infer import InferRequest
from app.http.protocols.mlflow import Invocation
from app.http.protocols.native import PredictCall
from app.http.protocols.schemas import ScoringRequest
from app.http.routes.datasets import DatasetSpec
from app.http.routes.evaluate import EvaluationRequest
from app.services.requests import TrainingRequest, UploadRequest
from app.settings import Settings
from tests.http.helpers import FORM, imported, post_file
from tests.support.caps import capped
from tests.support.server import Server, body, problem

KEYS = {f"k{n}": 0 for n in range(90_000)}
TENSOR = {"name": "x", "datatype": "FP64", "shape": [1, 1], "data": [1]}
PREDICT, INVOKE, INFER = "/models/ID/predict", "/models/ID/invocations", "/v2/models/ID/infer"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The shared server's helpers hold whatever libraries earlier tests made them load."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def post(server):
    model_id = imported(server)

    def post(path, document):
        text = json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()
        headers = {"content-encoding": "gzip"}
        content = gzip.compress(text, compresslevel=1)
        return server.client.post(path.replace("ID", model_id), content=content, headers=headers)

    return post


MANY_KEYS = {
    "beside rows": (PREDICT, {"rows": [[1]]} | KEYS, 422),
    "with the model in the body": ("/predict", {"model_id": "a", "rows": [[1]]} | KEYS, 422),
    "in a row": (PREDICT, {"rows": [{"rooms": 1} | KEYS]}, 200),
    "in a row that lacks its column": (PREDICT, {"rows": [KEYS]}, 422),
    "beside tensors": (INFER, {"inputs": [TENSOR]} | KEYS, 200),
    "in a tensor": (INFER, {"inputs": [TENSOR | KEYS]}, 200),
    "in a tensor's parameters": (INFER, {"inputs": [TENSOR | {"parameters": KEYS}]}, 200),
    "in parameters": (INFER, {"inputs": [TENSOR], "parameters": KEYS}, 200),
    "beside instances": (INVOKE, {"instances": [[1]]} | KEYS, 200),
    "as columns": (INVOKE, {"inputs": {"rooms": 1} | KEYS}, 200),
    "in a training": ("/models", {"options": KEYS} | TRAINING, 422),
}


@pytest.mark.parametrize("case", MANY_KEYS)
def test_many_keys_cost_linear_time(server, post, case):
    path, document, status = MANY_KEYS[case]
    with capped(server, cpu_seconds=6):
        reply = post(path, document)
    body(reply, status)
    assert len(reply.content) < 1000


@pytest.mark.parametrize(
    ("rows", "is_quick"),
    [
        ([[0.123456789] * 20] * 1000, True),
        ([{f"x{n}": 0.5 for n in range(20)}] * 1000, True),
        ([dict.fromkeys(list(KEYS)[:30_000], 0)], False),
        ([["1.5"] * 20] * 2000, False),
        ([[]] * 100_000, False),
        ([[1]] * 100_000, False),
        ([{f"x{n}": 0.5 for n in range(40)}] * 1000, True),
    ],
    ids=["arrays", "objects", "many keys", "many texts", "many lists", "many rows", "in bulk"],
)
def test_a_body_of_very_many_items_is_not_read_on_the_event_loop(rows, is_quick):
    call = PredictCall("a")
    call.body, call.headers = json.dumps({"rows": rows}).encode(), {}
    call.settings, call.is_file = Settings(), False
    assert call.is_quick_to_read() == is_quick


def many(item):
    return [item] * 1_500_000


LONG_LISTS = {
    "keep": lambda: (PREDICT, {"rows": [[1]], "keep": many(1)}),
    "keep, of names": lambda: (PREDICT, {"rows": [[1]], "keep": many("rooms")}),
    "columns": lambda: (INVOKE, {"dataframe_split": {"columns": many(0.5), "data": [[1]]}}),
    "inputs": lambda: (INFER, {"inputs": many(1)}),
    "outputs": lambda: (INFER, {"inputs": [TENSOR], "outputs": many(1)}),
    "shape": lambda: (INFER, {"inputs": [TENSOR | {"shape": many(0)}]}),
    "X": lambda: ("/models/ID/evaluate", {"X": many(1), "y": [1]}),
    "features": lambda: ("/models", TRAINING | {"features": many(1)}),
    "initial": lambda: ("/models", TRAINING | {"options": {"initial": many("")}}),
    "prior": lambda: ("/models/import", EXPORT | {"prior": many("")}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", LONG_LISTS)
def test_a_long_list_of_faults_is_one_short_refusal(server, post, case):
    request = LONG_LISTS[case]()
    with capped(server, cpu_seconds=6):
        reply = post(*request)
    body(reply, 422)
    assert len(reply.content) < 1000


def unbounded_lists(schema, place=""):
    """The places in a pydantic core schema where each item of a long list could add an error."""
    if isinstance(schema, list | tuple):
        for member in schema:
            yield from unbounded_lists(member, place)
    elif isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            item = schema.get("items_schema") or schema.get("values_schema") or {"type": "any"}
            if item["type"] != "any" and not (schema.get("fail_fast") or "max_length" in schema):
                yield place
        for key, member in schema.items():
            if key not in ("metadata", "serialization", "default"):
                is_field = isinstance(member, dict) and member.get("type") == "model-field"
                yield from unbounded_lists(member, f"{place}.{key}" if is_field else place)


@pytest.mark.parametrize(
    "schema",
    [
        *(TrainingRequest, UploadRequest, DatasetSpec),
        *(ScoringRequest, EvaluationRequest, Invocation, InferRequest),
    ],
)
def test_no_list_in_a_request_can_make_an_error_for_each_item(schema):
    assert list(unbounded_lists(schema.__pydantic_core_schema__)) == []


def test_spellings_of_a_kept_name_cannot_multiply_the_reply(server, post):
    cases = [letter + letter.upper() for letter in "abcdefghijkl"]
    spellings = list(map("".join, itertools.product(*cases)))
    row = {"rooms": 1, spellings[0]: "x" * 500_000}
    with capped(server):
        assert "`keep`" in problem(post(PREDICT, {"rows": [row], "keep": spellings}))["detail"]


@pytest.mark.parametrize(
    ("path", "document", "field"),
    [
        ("/predict", {"model_id": "x" * 1001, "rows": [[1]]}, "model_id"),
        (PREDICT, {"rows": [[1]], "keep": ["x" * 1001]}, "keep[0]"),
        (PREDICT, {"rows": [[1]], "keep": ["rooms"] * 10_001}, "keep"),
        ("/models", FORM | {"dataset_id": "x" * 1001}, "dataset_id"),
    ],
    ids=["model", "kept name", "kept names", "dataset"],
)
def test_a_long_name_or_list_is_refused_by_its_field(post, path, document, field):
    assert problem(post(path, document))["detail"].startswith(f"`{field}` should have at most")


def test_a_body_of_many_gzip_members_costs_linear_time(server):
    content = gzip.compress(b'{"rows": [[1]]}') + gzip.compress(b"") * 50_000
    path, headers = f"/models/{imported(server)}/predict", {"content-encoding": "gzip"}
    with capped(server, cpu_seconds=4):
        reply = server.client.post(path, content=content, headers=headers)
    assert body(reply)["predictions"] == [15]


def test_a_forms_fields_share_one_limit(server):
    fields = {"algorithm": "x" * 3_000_000, "target": "x" * 3_000_000}
    assert (
        problem(post_file(server, "/models/upload", data=fields), 413)["code"] == "body_too_large"
    )
