"""The form that sends a file and says how to read it."""

import asyncio
import re
import shutil
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Request
from pydantic import create_model

from app.context import Context, run_to_the_end
from app.db.datasets import StoredDataset
from app.documents import validated
from app.errors import Refusal
from app.http.bodies import FileForm, receive_form, scratch
from app.http.console.forms import Form, items, items_text
from app.http.console.remedies import Remedy, sheet_remedy
from app.http.console.words import date_order, quoted_values
from app.http.errors import as_refusal
from app.services import datasets, health
from app.services.intake import Upload
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.errors import DataError
from models_core.table import level_name

Made = TypeVar("Made")
Maker = Callable[[Upload, ReadOptions, str | None], Awaitable[Made]]
"""Makes something of a file, given how to read it and an idempotency key."""

FIELDS = (
    *("delimiter", "decimal", "encoding", "sheet", "header", "names", "title_lines"),
    *("skip_rows", "keep_totals", "missing_values", "date_format"),
)
"""The options of `read`, as a person types them."""
MOST_CHARACTERS = 100_000
_OTHER_FIELDS = ("once", "remedy", "refused", "back", "threshold", "quantiles", "explain")
_DEFINITIONS: dict[str, Any] = dict.fromkeys((*FIELDS, *_OTHER_FIELDS), (str, ""))
_UploadForm = create_model("UploadForm", __base__=FileForm, **_DEFINITIONS)
_DELIMITERS = {"tab": "\t", "space": " "}
"""A form's blank fields are dropped, so these two go by name."""


@dataclass
class Received(Generic[Made]):
    """What came of the form: what was made of its file, or else a refusal."""

    form: Form = field(default_factory=Form)
    made: Made | None = None
    refusal: Refusal | None = None
    remedies: list[Remedy] = field(default_factory=list)
    """Those that the refusal's own words cannot give."""


async def receive(
    request: Request, context: Context, make: Maker[Made], **fixed: str
) -> Received[Made]:
    """The `fixed` options hold whatever the form says."""
    await health.check_ready(context)
    async with scratch(request, context) as folder:
        try:
            upload, fields = await receive_form(request, folder, _UploadForm)
        except Refusal as refusal:
            return Received(refusal=refusal)
        form = _for_this_file(Form(fields), upload).remedied()
        received = await _read(context, upload, form, make, fixed)
    # The page sends this back, so that these options are known to be this file's.
    received.form["refused"] = urlencode({"file": upload.digest} | options_in(form))
    return received


async def receive_dataset(
    request: Request, context: Context, **fixed: str
) -> Received[StoredDataset]:
    return await receive(request, context, partial(datasets.create_dataset, context), **fixed)


async def insist_on_a_sheet(context: Context, received: Received[StoredDataset]) -> None:
    """For rows that no page will show: refuses a workbook whose sheet was only guessed."""
    if received.made is None:
        return
    profile = await asyncio.to_thread(datasets.parse_profile, received.made.profile)
    for notice in profile.warnings:
        if notice.code == "other_sheets":
            await asyncio.to_thread(datasets.delete_dataset, context, received.made.id)
            detail = "The workbook has several sheets with tables. Choose one."
            received.made, received.refusal = None, Refusal(422, "unknown_sheet", detail)
            received.remedies = list(map(sheet_remedy, quoted_values(notice.message)))
            return


async def mend(request: Request, context: Context, dataset_id: str, sent: Form) -> StoredDataset:
    """Reads a dataset's file again, with the remedy that a refusal of its rows offered."""
    profile = await asyncio.to_thread(datasets.read_profile, context, dataset_id)
    form = fields_of(profile.read).changed(sent.only("remedy", "once")).remedied()
    received = await read_again(request, context, dataset_id, profile, form)
    if received.refusal:
        raise received.refusal
    assert received.made
    return received.made


async def read_again(
    request: Request, context: Context, dataset_id: str, profile: DatasetProfile, form: Form
) -> Received[StoredDataset]:
    """Makes another dataset from the file that this one keeps."""
    async with scratch(request, context) as folder:
        path = await run_to_the_end(_copy_upload, context, dataset_id, folder)
        upload = Upload(path, profile.kept_upload or "", profile.sha256 or "")
        return await _read(context, upload, form, partial(datasets.create_dataset, context), {})


def options_in(form: Mapping[str, str]) -> dict[str, str]:
    """The reading options among a form's fields."""
    return {name: form[name] for name in FIELDS if form.get(name, "").strip()}


def fields_of(read: Mapping[str, Any]) -> Form:
    """The form as it would be filled in to give these options."""
    form = Form()
    for name, value in read.items():
        if name == "delimiter":
            form[name] = next((k for k, mark in _DELIMITERS.items() if mark == value), value)
        elif name == "skip_rows" and isinstance(value, int):
            form["title_lines"] = str(value)
        elif isinstance(value, list):
            form[name] = items_text(map(level_name, value)) if value else "none"
        else:
            form[name] = level_name(value)
    return form


def in_words(read: Mapping[str, Any]) -> str:
    """How a file was read, which tells one reading of it from another."""
    form = fields_of(read)
    phrases = {
        "sheet": "sheet “{}”",
        "missing_values": "with {} as missing",
        "title_lines": "lines above the header: {}",
        "skip_rows": "lines left out: {}",
        "delimiter": "separator “{}”",
        "decimal": "decimal mark “{}”",
        "encoding": "encoding {}",
        "header": "with no header" if form["header"] == "false" and not form["names"] else "",
        "names": "with names given",
        "keep_totals": "last rows kept",
        "date_format": "dates as {}",
    }
    form["missing_values"] = " or ".join(
        f"“{level_name(value)}”" for value in read.get("missing_values", [])
    )
    form["date_format"] = date_order(form["date_format"])
    found = [words.format(form[name]) for name, words in phrases.items() if form[name] and words]
    return "; ".join(found)


def _for_this_file(form: Form, upload: Upload) -> Form:
    """Drops the options that were meant for another file, and keeps those typed since."""
    refused = Form.parse(form["refused"].encode())
    if refused["file"] in ("", upload.digest):
        return form
    return form.changed(
        {name: "" for name in FIELDS if form[name] == refused[name]} | {"remedy": ""}
    )


async def _read(
    context: Context, upload: Upload, form: Form, make: Maker[Made], fixed: Mapping[str, str]
) -> Received[Made]:
    received = Received[Made](form)
    try:
        read = _options_of(options_in({**form, **fixed}))
        received.made = await make(upload, read, form.key(upload.digest, upload.filename))
    except (Refusal, DataError) as error:
        received.refusal = as_refusal(error)
        line = re.match(r"The header in line (\d+) names", error.detail)
        if error.code == "duplicate_column" and line:
            arguments = upload, read, int(line[1]), context.settings
            with suppress(Refusal, DataError):
                names = _numbered(await context.pool.read(upload.path, _header, *arguments))
                changes = {"header": "true", "names": items_text(names)}
                received.remedies.append(Remedy("Number the repeated names", changes))
    return received


def _header(upload: Upload, read: ReadOptions, line: int, settings: Settings) -> list[str]:
    from app.tables.readers.formats import file_batches

    skipped = read.skip_rows if isinstance(read.skip_rows, list) else []
    as_data = {"header": False, "skip_rows": sorted({*range(1, line), *skipped})}
    with upload.path.open("rb") as file:
        batch = next(file_batches(file, upload.filename, read.model_copy(update=as_data), settings))
        return [batch.cell(name, 0) for name in batch.columns]


def _numbered(names: list[str]) -> list[str]:
    """A second `price` becomes `price 2`. A column with no name stays without."""
    taken, found = set(names), dict[str, None]()
    renamed = []
    for name in names:
        if name and name in found:
            name = next(new for n in count(2) if (new := f"{name} {n}") not in taken)
            taken.add(name)
        found[name] = None
        renamed.append(name)
    return renamed


def _copy_upload(context: Context, dataset_id: str, folder: Path) -> Path:
    try:
        kept = context.files.on_disk(dataset_id, "upload", folder)
        return kept if kept.parent == folder else shutil.copyfile(kept, folder / "upload")
    except FileNotFoundError:
        raise DataError("dataset_unreadable", "The file was not kept. Upload it again.") from None


def _options_of(fields: Mapping[str, str]) -> ReadOptions:
    if sum(map(len, fields.values())) > MOST_CHARACTERS:
        detail = f"The reading options are over the limit of {MOST_CHARACTERS:,} characters."
        raise Refusal(422, "invalid_request", detail)
    if {"title_lines", "skip_rows"} <= fields.keys():
        detail = "Give “Lines above the header” or “Lines to leave out”, not both."
        raise Refusal(422, "invalid_request", detail)
    read: dict[str, Any] = {}
    for name, text in fields.items():
        match name:
            case "delimiter":
                read[name] = _DELIMITERS.get(text, text)
            case "header" | "keep_totals":
                read[name] = {"true": True, "false": False}.get(text, text)
            case "title_lines":
                read["skip_rows"] = _line(text, "“Lines above the header” should be a count")
            case "skip_rows":
                lines = [] if text.strip() == "none" else filter(None, items(text))
                read[name] = [_line(n, "“Lines to leave out” should be numbers") for n in lines]
            case "missing_values":
                read[name] = list(dict.fromkeys(filter(None, items(text, of_cells=True))))
            case "names":
                read[name] = items(text)
            case _:
                read[name] = text.strip()
    return validated(ReadOptions, read)


def _line(text: str, fault: str) -> int:
    if not re.fullmatch(r" *[0-9]{1,15} *", text):
        raise Refusal(422, "invalid_request", f"{fault}, such as 3.")
    return int(text)
