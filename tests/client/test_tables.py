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
from tests.takeaway.data import CHURN, NEW_CUSTOMERS

KINDS = {
    "pandas": lambda frame: frame,
    "pandas with nullable types": lambda frame: frame.convert_dtypes(),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "records": lambda frame: frame.to_dict("records"),
}
CUSTOMERS = pd.read_csv(CHURN)


def as_pandas(table):
    if isinstance(table, list | pd.DataFrame):
        return pd.DataFrame(table)
    return table.to_pandas()


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(linserve.tables, "PIECE_CELLS", 200)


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
}


@pytest.mark.parametrize("kind", PAIRS)
def test_a_value_that_trained_as_parquet_is_known_when_scored_as_json(client, kind):
    frame = pd.concat([pd.DataFrame({"x": PAIRS[kind], "y": [1.0, 5.0]})] * 10)
    model = client.fit(frame, "y", "linear", categorical=["x"])
    scored = client.score(model, frame.head(2), strict=True)
    assert list(scored["prediction"]) == pytest.approx([1, 5])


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
        (pd.Timestamp("2024-01-02 03:04", tz="Europe/Paris"), "2024-01-02 02:04:00+00:00"),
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
