"""The form that sends a file and says how to read it."""

import csv
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request

from app.api.problems import as_refusal
from app.api.uploads import FileForm, receive_form, scratch
from app.errors import Refusal
from app.services import datasets, health
from app.services.context import Context
from app.services.documents import validated
from app.storage.datasets import StoredDataset
from app.tables.options import ReadOptions
from models_core.errors import DataError

Fields = dict[str, str]

MOST_CHARACTERS = 1_000
"""The options travel on in the address of the dataset's page."""


class ReadForm(FileForm):
    """The options of `read`, as a person types them."""

    delimiter: str = ""
    decimal: str = ""
    encoding: str = ""
    sheet: str = ""
    header: str = ""
    names: str = ""
    title_lines: str = ""
    skip_rows: str = ""
    keep_totals: str = ""
    missing_values: str = ""
    remedy: str = ""
    """The `value` of the remedy whose button was pressed."""


@dataclass
class Received:
    """What came of a form with a file: a dataset, or else a refusal."""

    fields: Fields = field(default_factory=dict)
    dataset: StoredDataset | None = None
    refusal: Refusal | None = None


async def receive_dataset(request: Request, context: Context) -> Received:
    received = Received()
    await health.check_ready(context)
    try:
        async with scratch(request, context) as folder:
            upload, fields = await receive_form(request, folder, ReadForm)
            received.fields = _with_remedy(fields)
            read = _read_options(received.fields)
            received.dataset = await datasets.create_dataset(context, upload, read, None)
    except (Refusal, DataError) as error:
        received.refusal = as_refusal(error)
    return received


def _with_remedy(fields: Fields) -> Fields:
    name, _, value = fields.pop("remedy", "").partition("=")
    if name == "missing_values" and name in fields:
        value = f"{fields[name]}, {value}"
    if name == "skip_rows":
        # The advice lists every line to leave out, those above the header too.
        fields.pop("title_lines", None)
    return fields | {name: value} if name in ReadForm.model_fields else fields


def _read_options(fields: Fields) -> ReadOptions:
    if sum(map(len, fields.values())) > MOST_CHARACTERS:
        detail = f"The reading options may have {MOST_CHARACTERS:,} characters. Use POST /datasets."
        raise Refusal(422, "invalid_request", detail)
    if {"title_lines", "skip_rows"} <= fields.keys():
        detail = "Give the lines above the header or the lines to leave out, not both."
        raise Refusal(422, "invalid_request", detail)
    read: dict[str, Any] = {}
    for name, text in fields.items():
        match name:
            case "delimiter":
                read[name] = {"tab": "\t", "space": " "}.get(text, text)
            case "header" | "keep_totals":
                read[name] = text == "true"
            case "title_lines":
                read["skip_rows"] = _whole_number(text)
            case "skip_rows":
                read[name] = [_whole_number(item) for item in _items(text)]
            case "missing_values" | "names":
                read[name] = _items(text)
            case _:
                read[name] = text.strip()
    return validated(ReadOptions, read)


def _items(text: str) -> list[str]:
    """Items between commas. One that holds a comma goes in double quotes."""
    line = " ".join(text.splitlines())
    return [item.strip() for item in next(csv.reader([line], skipinitialspace=True))]


def _whole_number(text: str) -> int | str:
    """Anything else stays text, for the schema to refuse."""
    return int(text) if re.fullmatch(r" *[0-9]{1,15} *", text) else text


def fields_of(query: str) -> Fields:
    """A dataset does not keep how it was read, so its page is told in its address."""
    return {name: text for name, text in parse_qsl(query) if name in ReadForm.model_fields}
