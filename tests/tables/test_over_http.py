"""Real files, through a real server."""

import csv
import io

import pytest

from tests.support.server import body, problem, warning_codes
from tests.tables.helpers import FORMATS, as_bytes, csv_of, parquet_of

FILES = {
    "penguins": ("penguins.csv", "lda", ","),
    "telco": ("telco_churn.csv", "logistic", ","),
    "wine_red": ("winequality-red.csv", "linear", ";"),
}
CSV = {"content-type": "text/csv"}
RENT = "city,size,rent\nLyon,20,510\nNice,30,910\nLyon,45.5,1020\nNice,50,1310\nLyon,60,1310\n"
"""rent = 110 + 20 × size, and 200 more in Nice."""


def typed_rows(path, delimiter):
    """As another program would load the file, before it saves Parquet or a workbook."""
    with path.open(newline="") as file:
        header, *rows = csv.reader(file, delimiter=delimiter)
    columns = []
    for cells in zip(*rows, strict=True):
        try:
            columns.append([None if cell in ("NA", " ") else float(cell) for cell in cells])
        except ValueError:
            columns.append(cells)
    return [header, *zip(*columns, strict=True)]


def post_dataset(server, content, filename="data.csv", **form):
    return server.client.post("/datasets", files={"file": (filename, content)}, data=form)


@pytest.mark.parametrize("name", FILES)
def test_reference_files_have_their_known_counts(server, reference, expected, name):
    known = expected[name]
    dataset = body(post_dataset(server, (reference / known["file"]).read_bytes()), 201)
    columns = {column["name"]: column for column in dataset["columns"]}
    missing = [pair for counts in known["missing"].values() for pair in counts.items()]
    assert (dataset["rows"], dataset["warnings"]) == (known["rows"], [])
    assert {name: c["missing"] for name, c in columns.items() if c["missing"]} == {
        name: count for name, count in missing if columns[name]["type"] == "number"
    }
    target = columns[known["target"]]
    assert target["distinct"] == len(known["classes"])
    if target["type"] == "text":
        assert {top["level"]: top["count"] for top in target["top_levels"]} == known["classes"]


def test_wine_has_its_known_coefficients(server, reference, expected):
    model = server.upload(reference / "winequality-red.csv", "linear", "quality")
    (fitted,) = model["parameters"]
    known = expected["wine_red"]["computed"]["coefficients"]
    assert fitted["coefficients"] | {"const": fitted["intercept"]} == pytest.approx(known, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_csv_parquet_and_xlsx_give_the_same_model(server, reference, expected, name):
    file, algorithm, delimiter = FILES[name]
    target = expected[name]["target"]
    model = server.upload(reference / file, algorithm, target)
    rows = typed_rows(reference / file, delimiter)
    for form in ("parquet", "xlsx"):
        other = server.upload(FORMATS[form](rows), algorithm, target, f"data.{form}")
        for part in ("features", "classes", "parameters", "metrics", "warnings"):
            assert other[part] == model[part], (form, part)


def test_an_export_trains_scores_and_evaluates_untouched(server):
    export = "\ufeffRents 2024;;\r\n\r\n" + RENT.upper().replace(",", "; ").replace(".", ",")
    model = server.upload(export, "linear", "rent")
    path = f"/models/{model['id']}"
    new = "Size;id;City\r\n10,5;=A1;Nice\r\n;;\r\n"
    headers = CSV | {"accept": "text/csv"}
    reply = server.client.post(f"{path}/predict?keep=id", content=new, headers=headers)
    (row,) = csv.DictReader(io.StringIO(reply.text))
    assert (row["id"], float(row["prediction"])) == ("'=A1", pytest.approx(520))
    scores = body(server.client.post(f"{path}/evaluate", content=RENT, headers=CSV))
    assert scores["metrics"]["rmse"] == pytest.approx(0, abs=1e-6)


def test_a_stored_dataset_is_evaluated_under_the_models_names(server):
    model = server.upload(RENT, "linear", "rent")

    def evaluate(content):
        dataset = body(post_dataset(server, as_bytes(content)), 201)
        return server.client.post(
            f"/models/{model['id']}/evaluate", json={"dataset_id": dataset["id"]}
        )

    other = parquet_of({"RENT": [513, 906], "Size": [20, 30], "City": ["Lyon", "Nice"]})
    assert body(evaluate(other))["metrics"]["mae"] == pytest.approx(3.5)
    assert "'about 5' in row 6" in problem(evaluate(RENT + "Nice,about 5,1\n"))["detail"]
    assert "'big'" in problem(evaluate("city,size,rent\nNice,big,1\n"))["detail"]


def test_strays_block_only_the_training_that_uses_them(server):
    dataset = body(post_dataset(server, RENT + "Nice,#DIV/0!,900\n"), 201)
    assert warning_codes(dataset) == ["not_a_number"]
    request = {"algorithm": "linear", "target": "rent", "dataset_id": dataset["id"]}
    assert "line 7" in problem(server.client.post("/models", json=request))["detail"]
    assert server.train(**request, features=["city"])["features"] == ["city"]


def test_a_date_column_is_left_out_with_a_warning(server):
    lines = RENT.splitlines()
    dated = [f"{lines[0]},from", *(f"{line},0{n}/02/2024" for n, line in enumerate(lines[1:], 1))]
    model = server.upload("\n".join(dated), "linear", "rent")
    assert model["features"] == ["city", "size"]
    assert ["from"] in [warning["columns"] for warning in model["warnings"]]


def test_spellings_of_one_level_give_one_coefficient(server):
    cells = [("TRUE", "cafe\u0301", 13), ("true", "caf\xe9", 13), ("False", "caf\xe9", 3)]
    cells += [("true", "bar", 11), ("false", "bar", 1)]
    model = server.upload(csv_of([("open", "kind", "y"), *cells * 2]), "linear", "y")
    coefficients = model["parameters"][0]["coefficients"]
    assert coefficients == pytest.approx({"open=true": 10, "kind=caf\xe9": 2})


def test_labels_that_are_one_number_are_two_classes(server):
    labels = ["1.1", "1.1", "1.10", "1.1", "1.10", "1.1", "1.10", "1.10"]
    model = server.upload(csv_of([("x", "y"), *enumerate(labels, 1)]), "logistic", "y")
    assert model["classes"] == ["1.1", "1.10"]
    assert model["parameters"][0]["coefficients"]["x"] == pytest.approx(0.59408436, abs=1e-6)


def test_a_file_with_no_header_trains_and_scores(server):
    rows = RENT.partition("\n")[2]
    model = server.upload(rows, "linear", "rent", read={"names": ["city", "size", "rent"]})
    path = f"/models/{model['id']}/predict"
    for query, content in (("header=false", "Nice,10\n"), ("names=size,city", "10,Nice\n")):
        reply = server.client.post(f"{path}?{query}", content=content, headers=CSV)
        assert body(reply)["predictions"] == pytest.approx([510])


@pytest.mark.parametrize("leaving_out", [{"exclude": ["Code"]}, {"features": ["size"]}])
def test_a_doubtful_mark_matters_only_in_a_column_that_is_used(server, leaving_out):
    content = "size;code;rent\n1;1.200;20\n2;3.400;40\n3;5;60\n"
    assert problem(server.post_upload(content, "linear", "rent"))["code"] == "ambiguous_number"
    as_target = server.post_upload(content, "linear", "code", features=["size"])
    assert problem(as_target)["code"] == "ambiguous_number"
    rows = [{"size": size, "code": f"{size},200", "rent": 20 * size} for size in (1, 2, 3)]
    for model in (
        server.upload(content, "linear", "rent", **leaving_out),
        server.train(algorithm="linear", rows=rows, target="rent", **leaving_out),
    ):
        assert model["parameters"][0]["coefficients"] == pytest.approx({"size": 20})
