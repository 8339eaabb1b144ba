"""Retraining with `like`, in each way that data can come."""

import json
from uuid import uuid4

import pytest
from pytest import approx

from app.http.examples import TRAINING, TRAINING_CSV, TRAINING_ROWS
from tests.http.helpers import add_dataset, imported, post_file, queue
from tests.support.server import body, problem, warning_codes


def post_like(server, model, content, filename="data.csv", **spec):
    form = {"like": model["id"], "spec": json.dumps(spec)}
    return post_file(server, "/models/upload?wait=30", content, filename, data=form)


def upload_like(server, model, content, filename="data.csv", **spec):
    made = server.wait(body(post_like(server, model, content, filename, **spec), 202)["id"])
    assert made["status"] == "ready", made["error"]
    return made


def dataset_like(server, model, content):
    return server.train(like=model["id"], dataset_id=add_dataset(server, content)["id"])


def line_of(model):
    (parameters,) = model["parameters"]
    return [parameters["intercept"], *parameters["coefficients"].values()]


def test_each_way_to_send_data_repeats_the_training(server):
    more = {"options": {"l2": 3}, "positive": "no", "seed": 7, "exclude": ["plan"]}
    first = server.train(**TRAINING, **more, name="first", tags={"team": "risk"})
    server.client.put("/aliases/liked", json={"model_id": first["id"]})
    for again in (
        server.train(like="liked", rows=TRAINING_ROWS),
        upload_like(server, first, TRAINING_CSV),
        dataset_like(server, first, TRAINING_CSV),
    ):
        assert (again["spec"], again["metrics"]) == (first["spec"], first["metrics"])
        assert (again["name"], again["tags"], again["warnings"]) == (None, {}, first["warnings"])


def test_a_changed_algorithm_says_what_it_left_behind(server):
    first = server.train(**TRAINING, options={"l2": 3, "threshold": 0.3})
    again = server.train(like=first["id"], algorithm="lda", rows=TRAINING_ROWS)
    assert (again["algorithm"], again["threshold"]) == ("lda", 0.3)
    assert again["warnings"][0]["code"] == "not_inherited"
    assert "`options.l2`" in again["warnings"][0]["message"]


@pytest.mark.parametrize("retrain", [upload_like, dataset_like])
def test_the_decimal_mark_and_the_codes_for_a_blank_carry_over(server, retrain):
    table = "x;y\n0,5;1\n1,5;3\n2,5;5\n"
    first = server.upload(table, "linear", "y", read={"missing_values": [-999]})
    # Alone, this file would have its points taken for decimal marks.
    again = retrain(server, first, "x,y\n1.125,2250\n2.251,4502\n3.377,6754\n5.001,-999\n")
    assert (line_of(again), again["metrics"]["train"]["rows"]) == (approx([0, 2], abs=1e-6), 3)
    assert server.predict(again, [{"x": "1.500"}])["predictions"] == approx([3000])

    rows = [{"x": x, "y": y} for x, y in [("1,125", 2.25), ("2,250", 4.5), ("3,000", 6), (1, -999)]]
    assert line_of(server.train(like=again["id"], rows=rows)) == approx([0, 2], abs=1e-6)


def test_a_word_for_a_blank_carries_over_to_a_dataset_but_excuses_no_other(server):
    table = "x,y\n" + "".join(f"{x},{2 * x}\n" for x in range(31))
    first = server.upload(table, "linear", "y", read={"missing_values": ["gone"]})
    again = dataset_like(server, first, table + "gone,30\n")
    assert line_of(again) == approx([0, 2], abs=1e-6)
    assert {"missing_values", "not_a_number"} & {*warning_codes(again)} == {"missing_values"}
    request = {"like": first["id"], "dataset_id": add_dataset(server, table + "oops,30\n")["id"]}
    assert server.wait(queue(server, request)["id"])["error"]["code"] == "not_a_number"


def test_a_point_settles_a_doubt_but_gives_way_to_proof(server):
    first = server.upload("x,y\n0.5,1\n1.5,3\n2.5,5\n", "linear", "y")
    for table in ('x,y\n"1,000",2000\n"2,000",4000\n"3,000",6000\n', "x;y\n0,5;1\n1,5;3\n2,5;5\n"):
        assert line_of(upload_like(server, first, table)) == approx([0, 2], abs=1e-6)


def test_a_layout_carries_over_to_files_that_can_have_it(server):
    read = {"encoding": "utf-16", "names": ["größe", "y"], "skip_rows": 1}
    first = server.upload("Mai\n1,2\n2,4\n3,6\n".encode("utf-16"), "linear", "y", read=read)
    second = upload_like(server, first, "Juni\n1,3\n2,6\n3,9\n".encode("utf-16"))
    third = upload_like(server, second, "Juli\n1,4\n2,8\n3,12\n".encode("utf-16"))
    assert (third["features"], line_of(third)) == (["größe"], approx([0, 4], abs=1e-6))
    as_json = json.dumps([{"größe": x, "y": 5 * x} for x in (1, 2, 3)])
    assert line_of(upload_like(server, first, as_json, "a.json")) == approx([0, 5], abs=1e-6)


def test_the_lines_that_one_file_skipped_are_not_skipped_again(server):
    first = server.upload("x,y\n1,2\n9,oops\n2,4\n3,6\n", "linear", "y", read={"skip_rows": [3]})
    assert upload_like(server, first, "x,y\n1,2\n2,4\n3,6\n4,8\n")["metrics"]["train"]["rows"] == 4


def test_codes_stay_codes_when_their_letters_are_gone(server):
    def table(codes):
        return "shop,y\n" + "".join(f"{code},{at}\n" for at, code in enumerate(codes)) * 4

    first = server.upload(table(["007", "012", "A1"]), "linear", "y")
    again = dataset_like(server, first, table(["007", "012", "100"]))
    assert list(again["parameters"][0]["coefficients"]) == ["shop=012", "shop=100"]


def test_a_guessed_date_format_settles_dates_that_are_in_doubt(server):
    def table(days):
        return "day,y\n" + "".join(f"{d:02}/{m:02}/2024,{m}\n" for m in range(1, 13) for d in days)

    first = server.upload(table([5, 15, 25]), "linear", "y", transform={"auto": True})
    again = upload_like(server, first, table([2, 7, 11]))
    assert server.predict(again, [{"day": "02/09/2024"}])["predictions"] == approx([9], abs=0.5)


def test_an_export_of_the_first_release_can_be_retrained(server):
    rows = [{"rooms": rooms, "price": 7 * rooms} for rooms in (1, 2, 3)]
    assert line_of(server.train(like=imported(server), rows=rows)) == approx([0, 7], abs=1e-6)
    renamed = [{"size": row["rooms"], "price": row["price"]} for row in rows]
    assert "not_inherited" in warning_codes(server.train(like=imported(server), rows=renamed))


def test_a_retry_gives_the_first_model_though_the_alias_has_gone(server, model):
    server.client.put("/aliases/fleeting", json={"model_id": model["id"]})
    options = {"data": {"like": "fleeting"}, "headers": {"Idempotency-Key": uuid4().hex}}
    first = body(post_file(server, "/models/upload", **options), 202)
    server.client.delete("/aliases/fleeting")
    assert body(post_file(server, "/models/upload", **options), 202)["id"] == first["id"]


def test_refusals_name_like(server, model):
    unknown = server.client.post("/models", json={"like": "nothing", "rows": TRAINING_ROWS})
    assert problem(unknown, 404)["code"] == "model_not_found"
    other_table = problem(post_like(server, model, "a,b\n1,2\n3,4\n"))
    assert (other_table["code"], "`like`" in other_table["detail"]) == ("unknown_column", True)


def test_only_a_ready_model_can_be_followed(idle_server):
    request = {"like": queue(idle_server)["id"], "rows": TRAINING_ROWS}
    reply = idle_server.client.post("/models", json=request)
    assert problem(reply, 409)["code"] == "model_not_ready"
