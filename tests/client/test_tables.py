"""Data frames and records, in and out. The expected answers come over plain HTTP."""

import datetime
from decimal import Decimal
from uuid import uuid4

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import linserve.tables
from linserve import ClientError, DataWarning
from linserve.tables import plain
from tests.exports.data import CHURN, NEW_CUSTOMERS

KINDS = {
    "pandas": lambda frame: frame,
    "pandas with nullable types": lambda frame: frame.convert_dtypes(),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "records": lambda frame: frame.to_dict("records"),
}
CUSTOMERS = pd.read_csv(CHURN)


ROWS = [{"id": n, "plan": "pro", "months": n % 40 + 1, "support_calls": n % 4} for n in range(200)]


def as_pandas(table):
    if isinstance(table, list | pd.DataFrame):
        return pd.DataFrame(table)
    return table.to_pandas()


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(linserve.tables, "PIECE_CELLS", 200)
    monkeypatch.setattr(linserve.tables, "PARQUET_PIECE_CELLS", 500)


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_trains_and_scores_as_its_file_does(client, server, churn, kind, small_pieces):
    table = KINDS[kind](CUSTOMERS)
    model = client.fit(table, target="churn", algorithm="logistic")
    wanted = server.wait(churn)["parameters"][0]["coefficients"]
    assert model.parameters[0].coefficients == pytest.approx(wanted)

    scored = client.score(churn, table, keep=["plan"])
    assert type(scored) is type(table)
    answers = server.probability(churn, CUSTOMERS.to_dict("records"))
    no, yes = map(list, zip(*answers["probabilities"], strict=True))
    assert as_pandas(scored).to_dict("list") == {
        "plan": list(CUSTOMERS["plan"]),
        "prediction": answers["predictions"],
        "probability_no": no,
        "probability_yes": yes,
    }


@pytest.mark.parametrize("kind", KINDS)
def test_blanks_and_single_precision_mean_the_same_in_training_and_scoring(client, kind):
    sizes = np.array([39.1, 0.7, np.nan, 5.3] * 10, dtype=np.float32)
    frame = pd.DataFrame({"size": sizes, "y": [1.0, 2.0, 7.0, 4.0] * 10})
    frame["unused"] = pd.Timestamp("2024-01-02 03:04", tz="Europe/Paris")
    frame.loc[3, "unused"] = pd.NaT
    table = KINDS[kind](frame)
    model = client.fit(table, "y", "linear", features=["size"], categorical=["size"])
    scored = as_pandas(client.score(model, table, strict=True))
    assert scored.to_dict("list") == {"prediction": pytest.approx(list(frame["y"]))}


TIMES = pd.to_datetime(["2024-01-02 00:00", "2024-03-03 10:30"])
PAIRS = {
    "timestamps": TIMES,
    "timestamps with a zone": TIMES.tz_localize("Europe/Paris"),
    "dates": TIMES.date,
    "periods": TIMES.to_period("M"),
    "durations": pd.to_timedelta([1, 90], unit="m"),
    "categories": pd.Categorical(["a", None]),
    "booleans": pd.array([True, None]),
    "decimals": [Decimal("1.50"), Decimal(2)],
    "bytes": [b"a", b"b"],
    "bins": pd.cut([1, 7], [0, 5, 10]),
    "categories of floats": pd.Categorical([0.1, 2.0]),
    "categories of timestamps": pd.Categorical(TIMES),
    "times of day": TIMES.time,
    "mixed types": pd.Series([1, "a"], dtype=object),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_a_value_that_trained_is_known_in_a_small_frame_and_a_large(client, kind, small_pieces):
    frame = pd.concat([pd.DataFrame({"x": PAIRS[kind], "y": [1.0, 5.0]})] * 60)
    model = client.fit(frame, "y", "linear", categorical=["x"])
    for rows in (frame.head(2), frame):
        scored = client.score(model, rows, strict=True)
        assert list(scored["prediction"]) == pytest.approx(list(rows["y"]))


CODES, EFFECTS = [10, 20, 30, 40] * 10, [5.0, -3.0, 8.0, 1.0] * 10
DIGITS = list(map(str, CODES))
CODED = {
    "pandas categorical": pd.DataFrame({"x": pd.Categorical(CODES), "y": EFFECTS}),
    "pandas ordered": pd.DataFrame({"x": pd.Categorical(CODES, ordered=True), "y": EFFECTS}),
    "pandas strings": pd.DataFrame({"x": DIGITS, "y": EFFECTS}),
    "pandas objects": pd.DataFrame({"x": pd.Series(DIGITS, dtype=object), "y": EFFECTS}),
    "pandas with a blank": pd.DataFrame({"x": pd.Categorical([None, 2, 3, 4] * 10), "y": EFFECTS}),
    "polars enum": pl.DataFrame({"x": pl.Series(DIGITS, dtype=pl.Enum(DIGITS[:4])), "y": EFFECTS}),
    "polars categorical": pl.DataFrame(
        {"x": pl.Series(DIGITS, dtype=pl.Categorical), "y": EFFECTS}
    ),
    "polars strings": pl.DataFrame({"x": DIGITS, "y": EFFECTS}),
    "arrow dictionary": pa.table({"x": pa.array(CODES).dictionary_encode(), "y": EFFECTS}),
}


@pytest.mark.parametrize("kind", CODED)
def test_numbers_whose_dtype_says_levels_are_levels(client, kind):
    frame = CODED[kind]
    sent_as_rows = client.wait(client.train("linear", rows=frame, target="y"))
    for model in (client.fit(frame, "y", "linear"), sent_as_rows):
        assert client.predict(model, frame, strict=True).predictions == pytest.approx(EFFECTS)


@pytest.mark.parametrize(
    ("frame", "stated"),
    [
        (CODED["pandas categorical"], {"columns": {"X": {"kind": "number"}}}),
        (CODED["pandas strings"].astype(str), {}),
        (pd.DataFrame({"x": ["?", *DIGITS[1:]], "y": EFFECTS}), {}),
        (pd.DataFrame({"x": CODES, "y": pd.Categorical(EFFECTS)}), {}),
        (CODED["pandas strings"].assign(w=pd.Categorical(CODES), x=CODES), {"weight": "w"}),
    ],
    ids=["stated", "all text", "a word for a blank", "a regression's target", "a weight"],
)
def test_a_dtype_gives_way_where_numbers_are_meant(client, frame, stated):
    assert list(client.fit(frame, "y", "linear", **stated).parameters[0].coefficients) == ["x"]


def test_strings_of_digits_that_are_ids_or_dates_are_left_to_the_server():
    frame = pd.DataFrame({"id": map(str, range(40)), "day": ["20240131", "20240201"] * 20})
    assert linserve.tables.coded_columns(frame.assign(zip=DIGITS, y=EFFECTS)) == {"zip": False}


def test_a_large_frame_gets_the_answers_and_warnings_of_its_rows(client, churn, small_pieces):
    frame = CUSTOMERS.astype({"months": float})
    frame.loc[[3, 280], "plan"], frame.loc[299] = "gold", None
    options = {"interval": 0.8, "explain": True, "threshold": np.float32(0.25)}
    found, wanted = (
        client.probability(churn, rows, **options) for rows in (frame, frame.to_dict("records"))
    )
    for field in ("predictions", "probabilities", "sets", "explanations"):
        assert getattr(found, field) == getattr(wanted, field)
    assert {(w.code, *w.rows) for w in found.warnings} == {
        ("unseen_category", 4, 281, 300),
        ("missing_values", 300),
    }


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 7, 3], name="customer"),
        pd.MultiIndex.from_tuples([("b", 2), ("a", 1), ("a", 1)]),
    ],
)
def test_a_pandas_index_is_kept(client, churn, index):
    frame = CUSTOMERS.head(3)
    scored = client.score(churn, frame.set_axis(index), keep="months")
    pd.testing.assert_frame_equal(scored, client.score(churn, frame, keep="months").set_axis(index))


def test_a_pandas_index_is_not_a_feature_and_odd_columns_still_train(client):
    frame = pd.DataFrame({0: [1.0, 2, 3, 4], "y": [3, 5, 7, 9]}, pd.Index([4, 1, 9, 2], name="n"))
    assert client.fit(frame, "y", "linear").features == ["0"]
    # Parquet cannot hold a column of mixed types.
    frame[0] = pd.Series([np.int8(1), "2", Decimal("3.0"), 4.0], frame.index, dtype=object)
    model = client.fit(frame, "y", "linear")
    assert list(client.score(model, frame)["prediction"]) == pytest.approx([3, 5, 7, 9])


def test_arrays_and_numpy_options_are_sent(client):
    x = np.arange(12, dtype=np.float32).reshape(6, 2) ** 2
    queued = client.train("linear", X=x, y=pd.Series(x @ [1, 2]), seed=np.int64(1))
    assert client.predict(client.wait(queued), x[:2]).predictions == pytest.approx([2, 22])


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        *((blank, None) for blank in (np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "ns"))),
        (Decimal("NaN"), None),
        (np.float32(39.1), 39.1),
        (np.bool_(True), True),
        (np.uint64(2**63 + 1), 2**63 + 1),
        (Decimal("2234567890123456789"), 2234567890123456789),
        (np.datetime64("2024-01-02T03:04", "ns"), "2024-01-02 03:04:00"),
        (pd.Timestamp("2024-01-02 03:04", tz="Europe/Paris"), "2024-01-02 03:04:00+01:00"),
        (datetime.date(2024, 1, 2), "2024-01-02"),
        (np.timedelta64(90, "m"), 5400.0),
        (-np.inf, "-inf"),
    ],
    ids=repr,
)
def test_a_cell_is_sent_as_plain_json(value, sent):
    assert (plain(value), type(plain(value))) == (sent, type(sent))


def test_the_columns_are_named_as_in_the_servers_csv(client, churn):
    options = {"keep": ["plan"], "interval": 0.8, "explain": True}
    header = client.predict_file(churn, NEW_CUSTOMERS, probability=True, **options).csv
    from_file = client.score(churn, NEW_CUSTOMERS, **options)
    from_frame = client.score(churn, pl.read_csv(NEW_CUSTOMERS), **options)
    assert from_frame.columns == header.splitlines()[0].split(",")
    assert from_frame.to_dicts() == from_file


def test_a_kept_column_may_be_called_prediction(client, churn):
    frame = CUSTOMERS.head(1).assign(prediction="mine")
    scored = client.score(churn, frame, keep=["prediction"], probability=False)
    assert list(scored) == ["prediction", "prediction_"]
    assert scored["prediction"].item() == "mine"


def test_faults_in_a_later_piece_are_placed_in_the_whole_table(client, churn, small_pieces):
    rows = [{"plan": "pro", "months": 3, "support_calls": 1} for _ in range(200)]
    rows[1]["plan"] = rows[150]["plan"] = "gold"
    rows[198:] = [{"plan": "pro", "support_calls": 1}] * 2
    with pytest.warns(DataWarning) as issued:
        client.score(churn, rows)
    assert {each.message.code: each.message.rows for each in issued} == {
        "unseen_category": [2, 151],
        "missing_values": [199, 200],
    }
    rows[70]["months"] = np.inf
    with pytest.raises(ClientError, match=r"In rows 67 to 132.*Row 5, column 'months'"):
        client.score(churn, rows)


def test_one_model_scores_every_piece_though_its_alias_moves(client, churn, small_pieces):
    alias, other = f"a{uuid4().hex}", client.fit(CHURN, "plan", "lda")
    client.set_alias(alias, churn)

    class MovesTheAlias:
        def __str__(self):
            return client.set_alias(alias, other).name

    rows = CUSTOMERS.to_dict("records")
    rows[100]["note"] = MovesTheAlias()
    assert set(client.predict(alias, rows).predictions) == {"no", "yes"}
    assert client.alias(alias).model_id == other.id


def test_a_large_table_is_evaluated_whole_and_leaves_no_dataset(client, churn, small_pieces):
    wanted, before = client.evaluate(churn, CHURN).metrics, client.datasets()
    assert client.evaluate(churn, CUSTOMERS).metrics.auc == pytest.approx(wanted.auc)
    assert client.evaluate(churn, CUSTOMERS.head(20)).metrics.rows == 20
    assert client.datasets() == before


def test_pieces_shrink_to_the_servers_limit(start_server):
    server = start_server(max_request_rows=40)
    with linserve.Client(server.url) as client:
        assert len(client.score(client.fit(CHURN, "churn", "logistic"), CUSTOMERS)) == 300


def test_the_progress_bar_shows_only_where_it_is_wanted(client, churn, capsys):
    client.score(churn, CUSTOMERS)
    assert capsys.readouterr().err == ""
    client.score(churn, CUSTOMERS, progress=True)
    assert "%" in capsys.readouterr().err
    client.fit(CHURN, "churn", "lda", progress=True)
    assert "%" in capsys.readouterr().err


@pytest.mark.parametrize("data", [{"plan": "pro"}, pl.LazyFrame({"a": [1]}), CUSTOMERS["plan"]])
def test_what_is_not_a_table_is_refused_with_the_choices(client, churn, data):
    with pytest.raises(TypeError, match="list of rows"):
        client.score(churn, data)


@pytest.mark.slow
def test_automatic_terms_use_a_frames_timestamps_and_texts(client):
    random = np.random.default_rng(0)
    days, topics = np.arange(300), random.integers(0, 3, 300)
    frame = pd.DataFrame({"when": pd.Timestamp("2024-01-01", tz="UTC") + days * pd.Timedelta("1D")})
    words = np.array(["refund my money", "parcel came late", "cannot log in"])
    frame["note"] = [f"{words[topic]} please, ticket {day}" for day, topic in enumerate(topics)]
    frame["y"] = days / 100 + topics + random.normal(0, 0.05, 300)
    model = client.fit(frame, "y", "linear", transform={"auto": True})
    assert model.features == ["when", "note"]
    assert np.abs(client.score(model, frame)["prediction"] - frame["y"]).mean() < 0.2
    assert "rmse" in model._repr_html_()


@pytest.fixture
def alias(client, churn, monkeypatch):
    monkeypatch.setattr(linserve.tables, "PIECE_CELLS", 40)
    name = client.set_alias(f"a{uuid4().hex}", churn).name
    yield name
    client.delete_alias(name, force=True)


@pytest.mark.slow
def test_every_piece_is_logged_with_the_answer_that_the_caller_got(client, alias):
    rival = client.fit(CHURN, "churn", "lda")
    client.update_alias(
        alias, log={"id_column": "id"}, challenger={"model_id": rival, "share": 0.5}
    )
    answers = client.probability(alias, ROWS)
    assert client.performance(alias).answers == len(ROWS)
    assert "several_models" in [warning.code for warning in answers.warnings]
    for at in range(0, len(ROWS), 10):
        (decision,) = client.decisions(alias, at)
        assert decision.probabilities == pytest.approx(answers.probabilities[at])


@pytest.mark.slow
def test_a_strict_alias_checks_the_last_piece_too(client, alias):
    client.update_alias(alias, strict=True)
    assert len(client.predict(alias, ROWS).predictions) == len(ROWS)
    with pytest.raises(ClientError, match="platinum"):
        client.predict(alias, [*ROWS, ROWS[0] | {"plan": "platinum"}])
