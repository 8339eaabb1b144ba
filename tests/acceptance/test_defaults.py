"""Ordinary files, sent with no word on how to read them."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.support.server import body, warning_codes

ZIPS = ["01001", "02134", "10115", "00501", "90210"]


def saved(frame, suffix):
    file = io.BytesIO()
    if suffix == "json":
        return json.dumps(frame.to_dict("records"))
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
    writers[suffix](file, index=False)
    return file.getvalue()


def postcodes(rows=200):
    random = np.random.default_rng(0)
    level, shop = random.integers(5, size=rows), random.integers(1, 5, rows)
    y = np.array([50, 10, 80, 30, 20])[level] + 9 * (shop == 2) + random.normal(size=rows)
    return pd.DataFrame({"place": np.array(ZIPS)[level], "shop_id": shop, "y": y})


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet", "xlsx"])
def test_codes_are_levels_in_every_format(server, suffix):
    model = server.upload(saved(postcodes(), suffix), "linear", "y", filename=f"data.{suffix}")
    assert model["metrics"]["test"]["r2"] > 0.99
    assert {"place=01001", "shop_id=2"} <= model["parameters"][0]["coefficients"].keys()
    rows = [{"place": "01001", "shop_id": 2}, {"place": 1001, "shop_id": "2"}]
    answer = server.predict(model, rows)
    assert answer["predictions"] == pytest.approx([59, 59], abs=1)
    assert model["warnings"] == answer["warnings"] == []


def test_a_stated_kind_keeps_codes_numbers(server):
    kinds = {name: {"kind": "number"} for name in ("place", "shop_id")}
    model = server.upload(saved(postcodes(), "csv"), "linear", "y", columns=kinds)
    assert [*model["parameters"][0]["coefficients"]] == ["place", "shop_id"]


def test_the_training_rows_in_another_order_and_format_cannot_be_the_test(server):
    frame = postcodes()
    files = [("a.csv", saved(frame, "csv")), ("b.parquet", saved(frame[::-1], "parquet"))]
    own, other = (body(server.client.post("/datasets", files={"file": f}), 201) for f in files)
    request = {"algorithm": "linear", "target": "y", "dataset_id": own["id"]}
    reply = server.client.post(
        "/models", json=request | {"validation": {"dataset_id": other["id"]}}
    )
    assert server.wait(body(reply, 202)["id"])["error"]["code"] == "training_data"


@pytest.mark.parametrize(
    ("rare", "common", "figure"), [("yes", "no", "average_precision"), ("bad", "good", "auc")]
)
def test_the_headline_shows_that_a_rare_class_was_not_found(server, rare, common, figure):
    x = np.random.default_rng(1).normal(size=2_000)
    frame = pd.DataFrame({"x": x, "y": [rare] * 60 + [common] * 1_940})
    model = server.upload(saved(frame, "csv"), "logistic", "y")
    assert model["metrics"]["test"]["accuracy"] == 0.97
    assert model["headline"]["name"] == figure
    assert model["headline"]["value"] < (0.7 if figure == "auc" else 0.1)
    report = server.client.get(f"/models/{model['id']}/report").text
    assert (
        f"On 400 rows held back from training at random, the model finds none of “{rare}”."
        in report
    )


def test_numbers_that_were_read_as_dates_are_not_said_to_be_numbers(server):
    days = pd.date_range("2024-01-01", periods=90).strftime("%Y%m%d")
    file = saved(pd.DataFrame({"day": days, "y": np.arange(90) % 7}), "csv")
    assert "date_as_number" in warning_codes(server.upload(file, "linear", "y"))
    automatic = server.upload(file, "linear", "y", transform={"auto": True})
    assert "date_as_number" not in warning_codes(automatic)
