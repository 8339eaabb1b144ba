"""The SQL on tables as each database's own loader types them, under its settings and drivers."""

import csv
import re
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
import sqlalchemy

from app.export.sql import to_sql
from tests.exports.engines import Database
from tests.exports.predictors import SLOPED, category, number, predictor, records, served

ROWS = 240
DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(ROWS) * 3, "D")
CELLS = {
    "yes or no": (["yes", "no", ""], "BOOLEAN"),
    "letter": (["T", "F"], "BOOLEAN"),
    "Y or N": (["Y", "N"], "CHAR(3)"),
    "flag": (["True", "False", ""], "BOOLEAN"),
    "bit": (["0", "1"], "BOOLEAN"),
    "answer": (["Yes", "No", "No service"], "answer"),
    "code": (["01001", "10001", "20002"], "INTEGER"),
    "slot": (["09:00", "12:30", "18:00"], "TIME"),
    "intake": (["2024-02-03", "2024-03-02"], "DATE"),
    "share": (["10%", "50%", "a\\b", " :x", "Café"], "VARCHAR(9)"),
    "amount": (["1.5", "-2", "1e3", ""], "NUMERIC"),
    "day": (list(DAYS.strftime("%m/%d/%Y")), "DATE"),
    "moment": (list((DAYS + pd.Timedelta("13h")).strftime("%Y-%m-%d %H:%M:%S")), "TIMESTAMP"),
}
"""A file's columns: their cells, and a type that a user might give each in PostgreSQL."""


@pytest.fixture(scope="module")
def export(server, tmp_path_factory):
    """The file, the SQL of a model in which each column counts, and the server's answers."""
    random = np.random.default_rng(0)
    picks = {name: random.integers(len(cells), size=ROWS) for name, (cells, _) in CELLS.items()}
    columns = {name: [CELLS[name][0][at] for at in picks[name]] for name in CELLS}
    columns["y"] = sum(own / own.max() for own in picks.values()).round(3).tolist()
    file = tmp_path_factory.mktemp("loaded") / "rows.csv"
    with file.open("w", newline="", encoding="utf-8") as text:
        rows = zip(range(ROWS), *columns.values(), strict=True)
        csv.writer(text).writerows([["id", *columns], *rows])
    kinds = {"day": {"kind": "date"}, "moment": {"kind": "date"}}
    categories = ["code", "slot", "intake", "share"]
    model = server.upload(
        file, "linear", "y", exclude=["id"], columns=kinds, categorical=categories
    )
    assert model["features"] == list(CELLS)
    path = f"/models/{model['id']}/export"
    sql = server.client.get(path, params={"format": "sql", "keep": "id"}).text
    return file, sql, server.predict(model, records(**columns))["predictions"]


def assert_answers(rows, expected):
    assert [answer for _, answer in sorted(rows)] == pytest.approx(expected, rel=1e-9)


def connect_duckdb():
    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})


def engine_of(url):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def copy(connection, file):
    connection.execute("CREATE TYPE answer AS ENUM ('Yes', 'No', 'No service')")
    columns = ", ".join(f'"{name}" {kind}' for name, (_, kind) in CELLS.items())
    connection.execute(f"CREATE TABLE data (id INTEGER PRIMARY KEY, {columns}, y REAL)")
    with connection.cursor().copy("COPY data FROM STDIN (FORMAT CSV, HEADER)") as stream:
        stream.write(file.read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    ["threads = 1", "integer_division = true", "default_collation = nocase"],
)
def test_duckdbs_read_csv(export, setting):
    file, sql, expected = export
    with connect_duckdb() as connection:
        connection.execute("CREATE TABLE data AS FROM read_csv(?)", [str(file)])
        types = {name: kind for name, kind, *_ in connection.execute("DESCRIBE data").fetchall()}
        assert (types["yes or no"], types["letter"]) == ("BOOLEAN", "BOOLEAN")
        connection.execute(f"SET {setting}")
        assert_answers(connection.execute(sql).fetchall(), expected)


@pytest.mark.parametrize("wrap", [str, sqlalchemy.text])
@pytest.mark.parametrize("dates", [[], ["day", "moment", "intake"]], ids=["text", "parsed"])
def test_pandas_to_sql_and_read_sql(export, database_url, dates, wrap):
    file, sql, expected = export
    engine = engine_of(database_url)
    pd.read_csv(file, parse_dates=dates).to_sql("data", engine, index=False)
    assert_answers(pd.read_sql(wrap(sql), engine).itertuples(index=False), expected)


@pytest.mark.parametrize(
    "setting",
    [
        *(f"DateStyle = '{style}'" for style in ("ISO, DMY", "SQL, DMY", "SQL, MDY", "German")),
        "TimeZone = 'Asia/Tokyo'",
        "standard_conforming_strings = off",
        "extra_float_digits = -3",
    ],
)
def test_postgresqls_copy_under_other_settings(export, shared_postgres, setting):
    file, sql, expected = export
    with psycopg.connect(shared_postgres.new_database()) as connection:
        copy(connection, file)
        connection.execute(f"SET {setting}")
        assert_answers(connection.execute(sql).fetchall(), expected)


@pytest.mark.parametrize("style", ["SQL, DMY", "Postgres, DMY", "Postgres, MDY", "German"])
@pytest.mark.parametrize("kind", ["DATE", "TEXT", "TIMESTAMP", "TIMESTAMPTZ"])
def test_a_date_style_gives_the_servers_answer_or_null(export, shared_postgres, style, kind):
    file, sql, expected = export
    with psycopg.connect(shared_postgres.new_database()) as connection:
        copy(connection, file)
        connection.execute("SET TimeZone = 'UTC'")
        connection.execute(f'ALTER TABLE data ALTER "day" TYPE {kind}')
        connection.execute('ALTER TABLE data ALTER "moment" TYPE TEXT')
        if kind == "TEXT":
            connection.execute("UPDATE data SET day = to_char(CAST(day AS DATE), 'MM/DD/YYYY')")
        connection.execute(f"SET DateStyle = '{style}'; SET TimeZone = 'Europe/Berlin'")
        rows = connection.execute(sql).fetchall()
    if kind == "TIMESTAMPTZ" or (kind == "TIMESTAMP" and "Postgres" in style):
        assert {answer for _, answer in rows} == {None}
    else:
        assert_answers(rows, expected)


@pytest.mark.parametrize("encoding", ["WIN1252", "LATIN1"])
def test_a_database_that_is_not_in_unicode(export, shared_postgres, encoding):
    file, sql, expected = export
    with psycopg.connect(shared_postgres.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {encoding} ENCODING {encoding} TEMPLATE template0")
    url = shared_postgres.url(encoding.lower())
    with psycopg.connect(url, client_encoding="UTF8") as connection:
        copy(connection, file)
        assert_answers(connection.execute(sql).fetchall(), expected)


@pytest.mark.parametrize(
    ("levels", "cells"),
    [
        (["yes", "Y", "no"], ["yes", "Y"]),
        (["yes", "true", "no"], ["yes", "true"]),
        (["F", "M"], ["F", "F"]),
        (["1.1", "1.10", "2"], ["1.1", "1.10", "2"]),
        (["13/01/2024", "14/01/2024"], ["13/01/2024", "14/01/2024"]),
        (["EU", "NA"], ["EU", "NA"]),
        (["9:00", "10:00"], ["9:00", "10:00"]),
        (["0.3333333333333333", "1"], ["0.3333333333333333", "1"]),
    ],
    ids=str,
)
def test_a_level_that_a_loader_respells_gets_the_servers_answer_or_null(tmp_path, levels, cells):
    model, file = predictor(category(*levels)), tmp_path / "rows.csv"
    file.write_text("\n".join(["c", *cells]))
    sql, expected = to_sql(model, "data"), served(model, records(c=cells))[0]
    with connect_duckdb() as duck, closing(sqlite3.connect(":memory:")) as lite:
        duck.execute("CREATE TABLE data AS FROM read_csv(?, header = true)", [str(file)])
        pd.read_csv(file).to_sql("data", lite)
        for connection in (duck, lite):
            for (found,), right in zip(connection.execute(sql).fetchall(), expected, strict=True):
                assert found in (None, pytest.approx(right))


@pytest.mark.parametrize("collation", ["C", "C.utf8", "tr-x-icu", "en-x-icu"])
def test_no_locale_finds_a_level_that_the_server_does_not(shared_postgres, collation):
    model = predictor(category("basic", "kır", "pro"))
    rows = records(c=["basic", "PRO", "BASİC", "BASIC", "KIR", "KİR"])
    database = Database("postgresql", shared_postgres.new_database())
    found, _ = database.score(
        to_sql(model, "data"), rows, types={"c": f'TEXT COLLATE "{collation}"'}
    )
    assert None not in found[:2]
    for answer, right in zip(found, served(model, rows)[0], strict=True):
        assert answer in (None, pytest.approx(right))


def test_a_percent_sign_in_a_name_gets_through_sqlalchemys_text(database_url):
    model = predictor(number("fat %"), classes=["<5%", "5%s"], link="logistic")
    rows, engine = [{"fat %": 0.5}], engine_of(database_url)
    pd.DataFrame(rows).to_sql("data", engine, index=False)
    found = pd.read_sql(sqlalchemy.text(to_sql(model, "data")), engine)
    assert list(found) == ["prediction", "probability_<5%", "probability_5%s"]
    assert found.iloc[0, 1:].tolist() == pytest.approx(served(model, rows)[1][0])


def test_the_word_true_is_not_a_boolean(database):
    model, rows = predictor(category("no", "yes"), number()), records(c=["true"], x=["1"])
    assert database.score(to_sql(model, "data"), rows)[0] == pytest.approx(served(model, rows)[0])
    bit = predictor(number().model_copy(update={"minimum": 0.0}), **SLOPED)
    assert database.score(to_sql(bit, "data"), records(x=["true", "1"]))[0] == [None, 1]


FILTERS = ["id = 5", "id = 5 AND prediction > -1000"]


@pytest.mark.parametrize("condition", FILTERS)
def test_sqlite_scores_only_the_rows_that_a_filter_on_its_view_keeps(export, condition):
    file, sql, expected = export
    read = []
    with closing(sqlite3.connect(":memory:")) as connection:
        pd.read_csv(file).to_sql("data", connection)
        connection.execute(f"CREATE VIEW scored AS {sql}")
        connection.create_function(
            "FLOOR", 1, lambda x: read.append(x) or x // 1, deterministic=True
        )
        connection.execute("SELECT * FROM scored").fetchall()
        for_all, read[:] = len(read), []
        rows = connection.execute(f"SELECT * FROM scored WHERE {condition}").fetchall()
    assert_answers(rows, expected[5:6])
    assert 0 < len(read) == for_all / ROWS


@pytest.mark.parametrize("condition", FILTERS)
def test_duckdb_filters_a_view_as_it_scans_the_table(export, condition):
    file, sql, _ = export
    with connect_duckdb() as connection:
        connection.execute("CREATE TABLE data AS FROM read_csv(?)", [str(file)])
        connection.execute(f"CREATE VIEW scored AS {sql}")
        query = f"EXPLAIN (FORMAT JSON) SELECT * FROM scored WHERE {condition}"
        plan = connection.execute(query).fetchone()[1]
    assert re.search(r'"Filters": "\(?id ?= ?5', plan)


def test_postgresql_filters_a_view_by_its_index_and_compiles_nothing(export, shared_postgres):
    file, sql, _ = export
    with psycopg.connect(shared_postgres.new_database()) as connection:

        def plan(condition):
            lines = connection.execute(f"EXPLAIN SELECT * FROM scored WHERE {condition}")
            return "\n".join(line for (line,) in lines)

        copy(connection, file)
        others = ", ".join(f'"{name}"' for name in CELLS)
        copies = f"SELECT id + {ROWS} * n, {others} FROM data, generate_series(1, 400) n"
        connection.execute(f"INSERT INTO data {copies}")
        connection.execute(f"ANALYZE data; SET jit = on; CREATE VIEW scored AS {sql}")
        for condition in FILTERS:
            assert "Index Cond: (id = 5)" in plan(condition)
        assert "JIT" not in plan("TRUE")
