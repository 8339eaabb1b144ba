"""A row has one answer: in any format, alone or in a batch, in the server and in the exports."""

import random

import numpy as np
import pytest

from app.export.onnx_model import to_onnx
from app.export.sql import to_sql
from models_core.columns.cells import as_numbers
from models_core.columns.parsing import ReadingRules
from models_core.errors import DataError
from models_core.model import Model
from tests.exports.engines import score_onnx
from tests.exports.predictors import SLOPED, category, number, predictor, records, served
from tests.support.server import body
from tests.tables.helpers import FORMATS, columns_of, csv_of, objects_of, score_file

HEADER = ["amount", "count", "plan"]
EFFECTS = {"basic": 0, "Café": 100, "2.5": 300, "": 700}
CODES = ["-", -200]
BLANKS = ["", "NA", "null", "-", "-200", "-200.0", -200, None]
SPELLED_PLANS = {
    "basic": ["basic", " BASIC ", "basic\xa0", "ｂａｓｉｃ"],
    "Café": ["Café", "CAFÉ", "cafe\u0301"],
    "2.5": ["2.5", "2.50", "2,5", "+2.5", "25e-1", 2.5],
    "": ["", "-", "-200", None],
}


def localised(text, mark):
    return text if mark == "." else text.translate(str.maketrans(".,", ",."))


def spelled(chance, value, mark, unit=""):
    """The value as a JSON number, or as some text that the model must read as it."""
    forms = [f"{value:,}", f"{value}", f" {value:.2f} ", f"{unit}{value:,.2f}", f"{value:.6e}"]
    # Text that reads only one way does not need the model's own mark.
    return chance.choice([value, f"{value:.2f}", *(localised(form, mark) for form in forms)])


def truth(amount, count, plan):
    return amount / 10 + 2 * count + EFFECTS[plan]


@pytest.fixture(scope="module", params=[".", ","])
def trained(request, server):
    """The mark, the model's ID, and seeded rows with the answer that each must get."""
    mark, chance = request.param, random.Random(1)
    draws = [(chance.randrange(4000) / 2, chance.randrange(3000)) for _ in range(40)]
    table = [(*draw, plan) for draw, plan in zip(draws, list(EFFECTS) * 10, strict=True)]
    cells = [
        [
            localised(f"${a:,.2f}", mark),
            localised(f"{c:,}", mark),
            p or "-",
            localised(f"{y}", mark),
        ]
        for a, c, p in table
        for y in [round(truth(a, c, p), 2)]
    ]
    content = csv_of([[*HEADER, "y"], *cells], delimiter=";")
    model = server.upload(content, "linear", "y", read={"missing_values": CODES})
    means = np.mean(draws, axis=0)
    rows, expected = [], []
    for _ in range(60):
        values = [chance.randrange(-4000, 4000) / 2, chance.choice([7, 950, 1200, 2345])]
        row = [spelled(chance, values[0], mark, "$"), spelled(chance, values[1], mark)]
        for at in range(2):
            if chance.random() < 0.25:
                values[at], row[at] = means[at], chance.choice(BLANKS)
        plan = chance.choice(list(EFFECTS))
        rows.append([*row, chance.choice(SPELLED_PLANS[plan])])
        expected.append(truth(*values, plan))
    rows[5], expected[5] = [None] * 3, truth(*means, "")
    return model["id"], rows, expected


def as_text(rows):
    return [[None if cell is None else str(cell) for cell in row] for row in rows]


def predictions(server, model_id, form, rows):
    path = f"/models/{model_id}/predict"
    if form == "request":
        return body(server.client.post(path, json={"rows": objects_of([HEADER, *rows])}))
    # A Parquet column has one type.
    content = FORMATS[form]([HEADER, *(as_text(rows) if form == "parquet" else rows)])
    return body(server.client.post(path, content=content, headers={"content-type": "text/csv"}))


@pytest.mark.parametrize("form", ["request", "csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_every_format_and_batch_gives_a_row_the_same_answer(server, trained, form):
    model_id, rows, expected = trained
    chance = random.Random(form)
    filled = [at for at, row in enumerate(rows) if any(row)]
    for size in (len(rows), 7, 2, 1, 1, 1):
        # Blank rows after a file's last row are not rows.
        batch = [*chance.sample(range(len(rows)), size)[1:], chance.choice(filled)]
        found = predictions(server, model_id, form, [rows[at] for at in batch])["predictions"]
        assert found == pytest.approx([expected[at] for at in batch], abs=1e-6)


def test_the_protocols_and_a_stored_dataset_agree(server, trained):
    model_id, rows, expected = trained
    frame = {"dataframe_split": {"columns": HEADER, "data": rows}}
    reply = body(server.client.post(f"/models/{model_id}/invocations", json=frame))
    assert reply["predictions"] == pytest.approx(expected, abs=1e-6)
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [len(rows)], "data": [c or "" for c in cells]}
        for name, cells in zip(HEADER, zip(*as_text(rows), strict=True), strict=True)
    ]
    reply = body(server.client.post(f"/v2/models/{model_id}/infer", json={"inputs": inputs}))
    assert reply["outputs"][0]["data"] == pytest.approx(expected, abs=1e-6)
    labelled = [[*HEADER, "y"], *([*row, y] for row, y in zip(rows, expected, strict=True))]
    dataset = body(server.client.post("/datasets", files={"file": csv_of(labelled)}), 201)
    reply = server.client.post(f"/models/{model_id}/evaluate", json={"dataset_id": dataset["id"]})
    assert body(reply)["metrics"]["rmse"] == pytest.approx(0, abs=1e-6)


def exported(server, model_id):
    return Model.from_json(server.client.get(f"/models/{model_id}/export").content).predictor


def test_sql_gives_the_same_answer_or_null(server, trained, database):
    model_id, rows, expected = trained
    sql = to_sql(exported(server, model_id), "data")
    found, _ = database.score(sql, objects_of([HEADER, *as_text(rows)]))
    answered = [at for at, value in enumerate(found) if value is not None]
    assert [found[at] for at in answered] == pytest.approx([expected[at] for at in answered])
    assert len(answered) > 8


def test_onnx_gives_the_same_answer_for_numbers_codes_and_usual_levels(server, trained):
    model_id, _, _ = trained
    plans = ["basic", " BASIC ", "CAFÉ", "2.50", "2,5", "-", "-200", None]
    rows = records(amount=[1.234, -200] * 4, count=[None, 3, -200, 4] * 2, plan=plans)
    found, _ = score_onnx(to_onnx(exported(server, model_id)), rows)
    assert found == pytest.approx(server.predict({"id": model_id}, rows)["predictions"])


RULES = [
    ReadingRules(),
    ReadingRules(decimal=".", unit="$", missing_values=["-", "-1.5"]),
    ReadingRules(decimal=",", unit="%", missing_values=["9999", "e"], flags=True),
    ReadingRules(unit="K"),
    ReadingRules(unit="seconds"),
]


def noise(count):
    chance = random.Random(0)
    pieces = ["1", "0", "25", "999", "200", ".", ".", ",", "-", "+", "e", "E", " ", "$", "%"]
    cells = {"".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in range(count)}
    scaled = ["1.5K", "2M", "$2m", "1e3K", "2h 50m", "5m", "PT2H", "02:50:00", "0 days 02:50:00"]
    known = ["-", "10-20", "2024-01-31", "1e999", "1e-999", "1.200", "-1.200", "9.999", "0.200"]
    return sorted(
        {cell.strip() for cell in cells} - {""} | {*known, "TRUE", "1.2.3", "1234.567", *scaled}
    )


def by_the_server(cell, rules):
    """The number, 0.25 for a blank, or None for a cell that is refused."""
    try:
        (value,) = as_numbers([cell], "x", False, [], rules)
    except DataError:
        return None
    return 0.25 if np.isnan(value) else value


@pytest.mark.parametrize("rules", RULES)
def test_a_file_reads_or_refuses_any_text_as_json_does(rules):
    model = predictor(number().with_reading(rules))
    cells = noise(150)
    readable = [cell for cell in cells if by_the_server(cell, rules) is not None]
    read = {"decimal": "."} if rules.decimal is None else {}
    table = score_file(csv_of([["x", "z"], *([c, 1] for c in readable)]), model, read).table
    found = [0.25 if value is None else value for value in columns_of(table)["x"]]
    assert found == [by_the_server(cell, rules) for cell in readable]
    for cell in set(cells) - set(readable):
        with pytest.raises(DataError, match="holds"):
            score_file(csv_of([["x", "z"], [cell, 1]]), model, {"delimiter": ","})


@pytest.mark.parametrize("rules", RULES)
def test_sql_reads_any_text_as_the_server_does_or_gives_null(database, rules):
    cells = noise(3000)
    sql = to_sql(predictor(number().with_reading(rules), **SLOPED), "data", keep=["x"])
    found = dict(zip(*database.select(sql, records(x=cells)).values(), strict=True))
    read = {cell: value for cell, value in found.items() if value is not None}
    for cell, value in read.items():
        assert by_the_server(cell, rules) == pytest.approx(value, rel=1e-14), cell
    assert {"1.200", "-1.200", "0.200", "1234.567", "25", "1e1"} & set(cells) <= set(read)


@pytest.mark.parametrize("kind", ["DOUBLE PRECISION", "DECIMAL(9, 3)"])
def test_sql_never_takes_a_stored_number_for_text_with_thousands(database, kind):
    sql = to_sql(predictor(number().with_reading(RULES[2]), **SLOPED), "data")
    found, _ = database.score(sql, records(x=[1.234, -9.999, 9999, None]), types={"x": kind})
    assert found == [1.234, -9.999, 0.25, 0.25]


@pytest.mark.parametrize("kind", ["INTERVAL", "TIME"])
def test_sql_gives_null_for_a_duration_that_is_not_in_seconds(database, kind):
    sql = to_sql(predictor(number().with_reading(RULES[4]), **SLOPED), "data")
    found, _ = database.score(sql, records(x=["02:50:00", None]), types={"x": kind})
    assert found == [None, 0.25]


SPELLED_LEVELS = {
    "numbers": (
        ["", "-0.5", "0", "1.50", "25", "2234567890123456789"],
        ["2234567890123456700", "−0.5", "２５", "٢٥", "2_5", "025.0000", "NA\xa0", "\xa0", "-0"],
    ),
    "alike numbers": (["1.1", "1.10", "7", "007"], ["1.100", "07", "7.0"]),
    "flags": (["false", "true"], ["TRUE", "1.0", "ＴＲＵＥ", "true\r", "𝐭𝐫𝐮𝐞"]),
    "words": (["yes", "no", "a\\b", "50%"], ["true", "1", "ｙes", "A\\B\xa0", "50％", "no \xa0"]),
    "western": (["Café", "Straße", "5 m²"], ["CAFE\u0301", "cafe", "STRASSE", "5 M2", "straẞe"]),
    "turkish": (["İzmir", "Iğdır"], ["İZMIR", "izmir", "i̇zmir", "IĞDıR", "iğdır"]),
    "dotted": (["basic", "kır", "a/*b"], ["BASİC", "basİc", "BASıC", "KIR", "KİR", "ⓑⓐⓢⓘⓒ"]),
    "numbers among any script": (["25", "東京"], ["٢٥", "२५", "２５"]),
    "cyrillic": (["Москва", "Йошкар"], ["мОсква", "МОСКВА", "И\u0306ошкар"]),
    "any script": (["Straße", "東京", "ﬁn"], ["STRASSE", "東京\u3000", "fin", "ＦＩＮ", "ſtraße"]),
    "timestamps": (
        ["2024-01-02 00:00:00.000", "2024-01-02 10:30:00.000"],
        ["2024-01-02", "2024-01-02T10:30", "2024-01-02T11:30:00+01:00", "2024-01-0210:30"],
    ),
    "times": (["09:00", "10:30:00"], ["09:00:00", "10:30", "T09:00", "10:00+01", "9:00"]),
}
UNSEEN_LEVELS = ["new", "Zürich", "8", "00501", "-", "12:00", "2024-01-03", "2024-01-03 12:00"]
UNSEEN_LEVELS += ["京都", "さいたま", "서울", "Тверь", "Αθήνα"]


@pytest.fixture(params=SPELLED_LEVELS)
def check_levels(request):
    """Checks `score(model, rows)`: it answers for plain cells, and is never wrong for others."""
    levels, others = SPELLED_LEVELS[request.param]
    model = predictor(category(*levels).with_reading(RULES[1]))
    plain = [*levels, *UNSEEN_LEVELS]
    cells = [*plain, *others, *noise(1500)]

    def check(score):
        found = score(model, records(c=cells))
        assert [cell for cell, answer in zip(plain, found, strict=False) if answer is None] == []
        expected = served(model, records(c=cells))[0]
        for cell, answer, right in zip(cells, found, expected, strict=True):
            assert answer in (None, pytest.approx(right)), cell

    return check


def test_sql_finds_the_servers_level_or_gives_null(database, check_levels):
    check_levels(lambda model, rows: database.score(to_sql(model, "data"), rows)[0])


def test_onnx_finds_the_servers_level_or_gives_nan(check_levels):
    def score(model, rows):
        return [None if np.isnan(y) else y for y in score_onnx(to_onnx(model), rows)[0]]

    check_levels(score)
