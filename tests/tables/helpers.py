"""Short ways to store a table, read it back, and write one in each format."""

import csv
import gzip
import io
import json
import re
from contextlib import contextmanager
from dataclasses import dataclass

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from app.tables.scoring_input.files import from_csv
from app.tables.store.dataset import (
    block_loaders,
    check_columns,
    column_profiles,
    reading_rules,
    training_notices,
)
from models_core.blocks import LocalBlocks
from models_core.columns.category import CategoryInput
from models_core.columns.number import NumberInput
from models_core.errors import DataError
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.spec import Spec
from models_core.training.train import train


@dataclass
class Stored:
    url: str
    profile: DatasetProfile

    @property
    def types(self):
        return {column.name: column.type for column in self.profile.columns}

    def spec(self, **fields):
        return Spec(**{"algorithm": "linear", "target": self.profile.columns[-1].name} | fields)

    def blocks(self, **fields):
        check_columns(self.profile, self.spec(**fields))
        return [load() for load in block_loaders(self.url, self.profile, self.spec(**fields))]

    def columns(self, **fields):
        """What a training would see. The target is the last column unless it is given."""
        blocks = [columns_of(block) for block in self.blocks(**fields)]
        return {name: [cell for block in blocks for cell in block[name]] for name in blocks[0]}

    def train(self, **fields):
        """The model that the trainer would give, after a trip through its stored form."""
        spec = self.spec(**{"validation": {"test_fraction": 0}} | fields)
        check_columns(self.profile, spec)
        model = train(
            LocalBlocks(block_loaders(self.url, self.profile, spec)),
            spec,
            profiles=column_profiles(self.profile, spec),
            readings=reading_rules(self.profile, spec),
        )
        return Model.from_json(model.to_json())

    def warnings(self, **fields):
        return [notice.code for notice in training_notices(self.profile, self.spec(**fields))]


def columns_of(table):
    """Lists by name, with None for what is missing."""
    columns = {}
    for name in table.names:
        if name in table.coded:
            levels = [*table.coded[name].levels, None]
            columns[name] = [levels[code] for code in table.coded[name].codes]
        else:
            numbers = table.matrix([name])[:, 0].tolist()
            columns[name] = [number if number == number else None for number in numbers]
    return columns


def predictor_of(*numbers, classes=None, **categories):
    """A model that takes these inputs."""
    inputs = [NumberInput(name=name, mean=0, minimum=0, maximum=1) for name in numbers]
    inputs += [
        CategoryInput(name=name, levels=levels, shares=[1 / len(levels)] * len(levels))
        for name, levels in categories.items()
    ]
    return Predictor(
        inputs=inputs,
        array_columns=[column.name for column in inputs],
        terms=[],
        intercepts=[0],
        coefficients=[[]],
        classes=classes,
        link="sign" if classes else "identity",
    )


def advised(message):
    """The `read` options that a message says to set, with the first value given for each."""
    pairs = re.findall(r"`read\.(\w+)` (?:set )?to (\[.*?\]|true|false)", message)
    return {name: json.loads(value) for name, value in reversed(pairs)}


def score_file(content, predictor, read=None, settings=None, **options):
    return from_csv(
        as_bytes(content),
        predictor,
        ReadOptions(**read or {}),
        settings or Settings(),
        check_rows=lambda rows: None,
        **options,
    )


@contextmanager
def refused(code, *phrases, status=422):
    with pytest.raises((DataError, Refusal)) as caught:
        yield caught
    error = caught.value
    assert (getattr(error, "status", 422), error.code) == (status, code), error.detail
    for phrase in phrases:
        assert phrase.lower() in error.detail.lower()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def csv_of(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def objects_of(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def json_lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in objects_of(rows))


def parquet_of(table, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(table), file, **options)
    return file.getvalue()


def xlsx_of(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


FORMATS = {
    "csv": csv_of,
    "tsv": lambda rows: csv_of(rows, delimiter="\t"),
    "csv.gz": lambda rows: gzip.compress(csv_of(rows).encode()),
    "json": lambda rows: json.dumps(objects_of(rows), indent=1),
    "jsonl": json_lines_of,
    "jsonl.gz": lambda rows: gzip.compress(json_lines_of(rows).encode()),
    "parquet": lambda rows: parquet_of(pa.Table.from_pylist(objects_of(rows))),
    "xlsx": lambda rows: xlsx_of(data=rows),
}
"""Each writes a list of rows, of which the first is the header."""
