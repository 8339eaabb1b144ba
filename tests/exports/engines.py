"""Runs exports in the real engines. Each gives (predictions, probabilities or None)."""

import json
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import onnxruntime
import psycopg

onnxruntime.disable_telemetry_events()

DATABASES = ["sqlite", "postgresql", "duckdb"]
SQL_TYPES = {bool: "BOOLEAN", int: "INTEGER", float: "DOUBLE PRECISION", str: "TEXT"}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _literal(value):
    if value is None:
        return "NULL"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def _type_of(values):
    kinds = {type(value) for value in values if value is not None}
    return SQL_TYPES[float if kinds == {int, float} else next(iter(kinds), str)]


class Database:
    def __init__(self, kind, postgres_url=None):
        self.kind = kind
        self._postgres_url = postgres_url

    def _connect(self):
        if self.kind == "postgresql":
            # Never committed, so each run starts with no tables.
            return psycopg.connect(self._postgres_url)
        if self.kind == "duckdb":
            return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        return sqlite3.connect(":memory:")

    def select(self, sql, rows, table="data", types=None):
        """The query's columns by name, over a table of these records."""
        columns = {name: _type_of([row[name] for row in rows]) for name in rows[0]} | (types or {})
        definitions = ", ".join(f"{quoted(name)} {kind}" for name, kind in columns.items())
        values = ", ".join(f"({', '.join(map(_literal, row.values()))})" for row in rows)
        with closing(self._connect()) as connection:
            connection.execute(f"CREATE TABLE {quoted(table)} ({definitions})")
            connection.execute(f"INSERT INTO {quoted(table)} VALUES {values}")
            cursor = connection.execute(sql)
            names = [column[0] for column in cursor.description]
            return dict(zip(names, map(list, zip(*cursor.fetchall(), strict=True)), strict=True))

    def score(self, sql, rows, **options):
        columns = self.select(sql, rows, **options)
        probabilities = [cells for name, cells in columns.items() if name.startswith("probability")]
        return columns["prediction"], np.transpose(probabilities) if probabilities else None


def onnx_session(content):
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options)


def score_onnx(content, rows):
    session = onnx_session(content)
    feed = {}
    for tensor in session.get_inputs():
        cells = [row[tensor.name] for row in rows]
        if tensor.type == "tensor(string)":
            column = np.array([_as_text(cell) for cell in cells], dtype=object)
        else:
            column = np.array(cells, dtype=float)
        feed[tensor.name] = column.reshape(-1, 1)
    predictions, *probabilities = session.run(None, feed)
    return predictions.tolist(), probabilities[0] if probabilities else None


def _as_text(cell):
    return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell)


def assert_agree(found, expected, tolerance):
    (predictions, probabilities), (right_predictions, right_probabilities) = found, expected
    if isinstance(right_predictions[0], float):
        assert {type(value) for value in predictions} == {float}
        np.testing.assert_allclose(predictions, right_predictions, tolerance, tolerance)
    else:
        assert predictions == right_predictions
    assert (probabilities is None) == (right_probabilities is None)
    if probabilities is not None:
        np.testing.assert_allclose(probabilities, right_probabilities, 0, tolerance)
