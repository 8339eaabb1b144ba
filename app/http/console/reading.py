"""The form that sends a file and says how to read it."""

import csv
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastapi import Request

from app.context import Context, run_to_the_end
from app.db.datasets import StoredDataset
from app.documents import validated
from app.errors import Refusal
from app.http.bodies import FileForm, receive_form, scratch
from app.http.console.pages import read_form
from app.http.errors import as_refusal
from app.services import datasets, health
from app.services.intake import Upload
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.errors import DataError
from models_core.table import level_name

Fields = dict[str, str]

MOST_CHARACTERS = 100_000
_DELIMITERS = {"tab": "\t", "space": " "}
"""A form's blank fields are dropped, so these two go by name."""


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
    """What came of the form: a dataset, or else a refusal."""

    fields: Fields = field(default_factory=dict)
    dataset: StoredDataset | None = None
    refusal: Refusal | None = None


async def receive_dataset(request: Request, context: Context, **defaults: str) -> Received:
    await health.check_ready(context)
    async with scratch(request, context) as folder:
        try:
            upload, fields = await receive_form(request, folder, ReadForm)
        except Refusal as refusal:
            return Received(refusal=refusal)
        return await _read(context, upload, defaults | fields)


async def read_again(
    request: Request, context: Context, dataset_id: str, profile: DatasetProfile
) -> Received:
    """Makes another dataset from the file that this one keeps."""
    fields = {name: text for name, text in (await read_form(request)).items() if text.strip()}
    async with scratch(request, context) as folder:
        path = await run_to_the_end(_copy_upload, context, dataset_id, folder)
        return await _read(
            context, Upload(path, profile.kept_upload or "", profile.sha256 or ""), fields
        )


async def _read(context: Context, upload: Upload, sent: Fields) -> Received:
    fields = _with_remedy(sent)
    try:
        dataset = await datasets.create_dataset(context, upload, _options_of(fields), None)
    except (Refusal, DataError) as error:
        return Received(fields, refusal=as_refusal(error))
    return Received(fields, dataset)


def fields_of(read: dict[str, Any]) -> Fields:
    """The form as it would be filled in to give these options."""
    fields = {}
    for name, value in read.items():
        if name == "delimiter":
            fields[name] = next((k for k, mark in _DELIMITERS.items() if mark == value), value)
        elif name == "skip_rows" and isinstance(value, int):
            fields["title_lines"] = str(value)
        elif name == "skip_rows" and not value:
            fields["keep_totals"] = "true"
        elif isinstance(value, list):
            fields[name] = ", ".join(_quoted(level_name(item)) for item in value)
        else:
            fields[name] = level_name(value)
    return fields


def _copy_upload(context: Context, dataset_id: str, folder: Path) -> Path:
    try:
        kept = context.files.on_disk(dataset_id, "upload", folder)
        return kept if kept.parent == folder else shutil.copyfile(kept, folder / "upload")
    except FileNotFoundError:
        raise DataError("dataset_unreadable", "The file was not kept. Upload it again.") from None


def _with_remedy(sent: Fields) -> Fields:
    fields = dict(sent)
    name, _, value = fields.pop("remedy", "").partition("=")
    if name == "missing_values" and name in fields:
        value = f"{fields[name]}, {value}"
    if name == "skip_rows":
        # The advice lists every line to leave out, those above the header too.
        fields.pop("title_lines", None)
    return fields | {name: value} if name else fields


def _options_of(fields: Fields) -> ReadOptions:
    if sum(map(len, fields.values())) > MOST_CHARACTERS:
        detail = f"The reading options are over the limit of {MOST_CHARACTERS:,} characters."
        raise Refusal(422, "invalid_request", detail)
    if {"title_lines", "skip_rows"} <= fields.keys():
        detail = "Give the lines above the header or the lines to leave out, not both."
        raise Refusal(422, "invalid_request", detail)
    read: dict[str, Any] = {}
    for name, text in fields.items():
        match name:
            case "delimiter":
                read[name] = _DELIMITERS.get(text, text)
            case "header" | "keep_totals":
                read[name] = {"true": True, "false": False}.get(text, text)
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


def _quoted(item: str) -> str:
    return '"' + item.replace('"', '""') + '"' if re.search('[,"]', item) else item


def _whole_number(text: str) -> int | str:
    """Anything else stays text, for the schema to refuse."""
    return int(text) if re.fullmatch(r" *[0-9]{1,15} *", text) else text
