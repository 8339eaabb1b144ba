"""The training form: the request that it makes, an earlier model's form, and what will happen."""

import asyncio
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson
from fastapi import Request

from app.context import Context
from app.db.models import StoredModel
from app.documents import parse_json, validated
from app.errors import Refusal
from app.http.bodies import scratch
from app.http.console.forms import Form, column_key, items, percentage_text
from app.http.console.words import CONTROLS
from app.http.errors import as_refusal
from app.report import wording
from app.services import training
from app.services.algorithms import chosen_spec
from app.services.requests import TrainingRequest
from app.tables.profile import DatasetProfile, StoredColumn
from models_core.columns.names import is_named_like_attribute
from models_core.errors import DataError, Notice, listing, quote
from models_core.families import Glm, family_names, family_of
from models_core.options import Limits
from models_core.spec import Spec
from models_core.table import ColumnProfile, level_name, match_key

Json = dict[str, Any]

DEFAULTS = {"auto": "on", "joint": "on"}
USES = {
    "": "Automatic",
    "number": "Number",
    "curve": "Curve",
    "category": "Category",
    "date": "Date",
    "time": "Time of day",
    "text": "Free text",
    "exclude": "Leave out",
}
RANDOM = "random"
_TARGET_KINDS = {"number": "number", "curve": "number", "category": "category", "text": "category"}
_ROLES = {"weight": None, "exposure": None, "time": "validation", "group": "validation"}
"""Each field that names a column, and the object of the request that it goes in."""
_SHARES = {"test_fraction": "validation", "threshold": "options"}


def request_of(form: Form, profile: DatasetProfile, max_depth: int) -> Json:
    """The form as a request to `POST /models`, but for its data."""
    by_key = {column_key(column.name): column for column in profile.columns}
    if (target := by_key.get(form["target"])) is None:
        raise Refusal(422, "invalid_request", "Choose the column to predict.")
    request: Json = {
        "target": target.name,
        "algorithm": form["algorithm"],
        "name": form["name"].strip(),
        "positive": form["positive"] if form["positive"] in two_classes(target) else "",
        "transform": _transform(form),
        **{name: {} for name in ("validation", "options", "columns", "sentinels")},
        "exclude": [],
    }
    for name, place in _ROLES.items():
        if column := by_key.get(form[name]):
            (request[place] if place else request)[name] = column.name
    for name, place in _SHARES.items():
        if (share := form.share(name, CONTROLS[f"{place}.{name}"])) is not None:
            request[place][name] = share
    if form["time"] == RANDOM:
        request["validation"]["random"] = True
    for (key, column), stored in zip(by_key.items(), profile.layout.columns, strict=True):
        use = form[f"use-{key}"]
        options = {"kind": use, "format": form[f"order-{key}"]}
        if column is target:
            options = {"kind": _TARGET_KINDS.get(use, "")}
        elif use == "exclude":
            request["exclude"].append(column.name)
            options["kind"] = ""
        elif use not in ("", "date"):
            del options["format"]
        if options := _given(options):
            request["columns"][column.name] = options
        if codes := form[f"codes-{key}"].strip():
            request["sentinels"][column.name] = _codes(codes, column.name, stored)
    more = parse_json(form["spec"].strip().encode() or b"{}", max_depth, "“More fields”")
    if not isinstance(more, dict):
        detail = '“More fields” should be a JSON object, as {"seed": 1} is.'
        raise Refusal(422, "invalid_request", detail)
    return _merged(_given(request), more)


def form_of(model: StoredModel, profile: DatasetProfile, limits: Limits) -> Form:
    """The form that would train this model again. What has no control goes in “More fields”."""
    spec = model.spec
    rest = spec.model_dump(mode="json", exclude_defaults=True)
    form = Form(name=model.name or "", algorithm=rest.pop("algorithm"))
    with suppress(DataError):
        # Left to the service, it goes on following the target.
        if chosen_spec(rest, profile, limits).algorithm == spec.algorithm:
            form["algorithm"] = ""
    form["target"] = column_key(rest.pop("target"))
    if "positive" in rest:
        form["positive"] = level_name(rest.pop("positive"))
    is_auto, is_joint = (rest.get("transform", {}).pop(name, False) for name in ("auto", "joint"))
    form.update(auto="on" if is_auto else "", joint="on" if is_joint or not is_auto else "")
    for name, place in _ROLES.items():
        if (column := (rest.get(place, {}) if place else rest).pop(name, None)) is not None:
            form[name] = column_key(column)
    for name, place in _SHARES.items():
        form[name] = percentage_text(rest.get(place, {}).pop(name, None))
    if rest.get("validation", {}).pop("random", False):
        form["time"] = RANDOM
    uses = dict.fromkeys(rest.pop("categorical", []), "category")
    for name, options in rest.pop("columns", {}).items():
        uses[name] = options.pop("kind", uses.get(name, ""))
        form[f"order-{column_key(name)}"] = options.pop("format", "")
        if options:
            rest.setdefault("columns", {})[name] = options
    left_out = rest.pop("exclude", [])
    if (features := rest.pop("features", None)) is not None:
        used = {*features, *spec.roles.values()}
        left_out += [column.name for column in profile.columns if column.name not in used]
    for name, use in (uses | dict.fromkeys(left_out, "exclude")).items():
        form[f"use-{column_key(name)}"] = use
    for name, codes in rest.pop("sentinels", {}).items():
        form[f"codes-{column_key(name)}"] = ", ".join(map(level_name, codes)) or "none"
    rest = {name: value for name, value in rest.items() if value != {}}
    form["spec"] = json.dumps(rest, ensure_ascii=False) if rest else ""
    return form


def renamed(form: Form, old: Sequence[ColumnProfile], new: Sequence[ColumnProfile]) -> Form:
    """For another reading of one table: a column that only changed its name keeps its choices."""
    if len(old) != len(new):
        return form
    names = {column.name for column in new}
    pairs = zip(old, new, strict=True)
    keys = {column_key(a.name): column_key(b.name) for a, b in pairs if a.name not in names}
    moved = Form()
    for name, value in form.items():
        control, dash, key = name.partition("-")
        is_role = name in ("target", *_ROLES)
        moved[control + dash + keys.get(key, key)] = keys.get(value, value) if is_role else value
    return moved


def two_classes(target: ColumnProfile) -> list[str]:
    """The target's classes, if it has just two."""
    if target.distinct == 2 and target.minimum is not None and target.maximum is not None:
        return [level_name(target.minimum), level_name(target.maximum)]
    labels = _labels(target)
    return labels if len(labels) == 2 else []


def _labels(target: ColumnProfile) -> list[str]:
    """A text's classes, if the profile lists them all. Training merges `yes` into `Yes`."""
    spellings = [level_name(top.level) for top in target.top_levels or []]
    if len(spellings) != target.distinct:
        return []
    # The commonest spelling names the class.
    return sorted({match_key(spelling): spelling for spelling in reversed(spellings)}.values())


@dataclass
class Plan:
    """What pressing Train would do, or else why it would be refused."""

    sentences: list[str] = field(default_factory=list)
    """The first is the headline."""
    notices: list[Notice] = field(default_factory=list)
    refusal: Refusal | None = None


def plan_of(context: Context, asked: Json, profile: DatasetProfile) -> Plan:
    try:
        job = training.plan(context, validated(TrainingRequest, asked))
    except (Refusal, DataError) as error:
        return Plan(refusal=as_refusal(error))
    return Plan(list(_sentences(job.spec(), profile)), job.notices)


async def train(request: Request, context: Context, asked: Json, form: Form) -> StoredModel:
    async with scratch(request, context) as folder:
        body = folder / "body.json"
        await asyncio.to_thread(body.write_bytes, orjson.dumps(asked))
        stored = await training.train_on_json(context, body, form.key(asked))
    request.scope["model_id"] = stored.id
    return stored


def _sentences(spec: Spec, profile: DatasetProfile) -> Iterator[str]:
    target = next((column for column in profile.columns if column.name == spec.target), None)
    what = "a class" if spec.is_classifier else "a number"
    if spec.is_classifier and target and target.distinct:
        labels = _labels(target)
        bound = "up to " if target.top_levels and not labels else ""
        what = f"one of {bound}{len(labels) or target.distinct:,} classes"
    algorithm = wording.ALGORITHMS.get(spec.algorithm, spec.algorithm)
    yield f"{algorithm} will predict {quote(spec.target)} as {what}."
    yield _test(spec, profile)
    if spec.transform.auto:
        yield "It will look for the curves, seasons, words and pairs of columns that help."
    if spec.positive is not None:
        yield f"Its threshold, precision and recall will speak of {quote(spec.positive)}."
    if spec.exposure is not None:
        yield f"The prediction will be in proportion to {quote(spec.exposure)}."
    if spec.weight is not None:
        yield f"Each row will count as much as its {quote(spec.weight)}."
    if spec.exclude:
        yield f"Left out: {listing(spec.exclude, 20)}."


def _test(spec: Spec, profile: DatasetProfile) -> str:
    validation = spec.validation
    if validation.dataset_id is not None:
        return "It will be tested on another dataset."
    if not validation.test_fraction:
        return "It will not be tested."
    share = f"{percentage_text(validation.test_fraction)} of the rows"
    groups = f", from other values of {quote(validation.group)} than it learns from"
    groups = groups if validation.group is not None else ""
    if validation.time is not None:
        return f"It will be tested on the latest {share} by {quote(validation.time)}{groups}."
    numeric = {n for own in profile.warnings if own.code == "date_as_number" for n in own.columns}
    dates = [
        column.name
        for column in profile.columns
        if (column.type == "date" or column.name in numeric)
        and spec.stated_kinds.get(column.name) != "category"
        and not is_named_like_attribute(column.name)
    ]
    if groups or validation.random or not dates:
        return f"It will be tested on {share}, drawn at random{groups}."
    by = listing(dates) if len(dates) == 1 else f"one of {listing(dates)}"
    return f"It will be tested on the latest {share} by {by}, if the dates allow it."


def _transform(form: Form) -> Json:
    """With no algorithm the service turns on what suits the rest, so only a "no" is stated."""
    if not form["auto"]:
        return {"auto": False}
    if form["algorithm"] not in family_names():
        return {} if form["joint"] else {"joint": False}
    is_joint = bool(form["joint"]) and isinstance(family_of(form["algorithm"]), Glm)
    return {"auto": True, "joint": is_joint}


def _codes(text: str, column: str, stored: StoredColumn) -> list[float]:
    if text.lower() == "none":
        return []
    has_commas = stored.reading is not None and stored.reading.decimal == ","
    codes = []
    for item in filter(None, items(text, of_cells=True)):
        number = item.replace("−", "-").replace(",", "." if has_commas else ",")
        if not re.fullmatch(r"[-+]?\d+\.?\d*(e[-+]?\d+)?", number) or math.isinf(float(number)):
            detail = (
                f"“Means missing” has {quote(item)} for {quote(column)}. Give numbers with a comma "
                "and a space between them, such as -999, 0, or else the word none."
            )
            raise Refusal(422, "invalid_request", detail)
        codes.append(float(number))
    return codes


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _merged(first: Json, second: Json) -> Json:
    """Objects and lists are joined. Of two other values, the second wins."""
    merged = first | second
    for name in first.keys() & second.keys():
        if isinstance(first[name], dict) and isinstance(second[name], dict):
            merged[name] = _merged(first[name], second[name])
        elif isinstance(first[name], list) and isinstance(second[name], list):
            merged[name] = first[name] + [x for x in second[name] if x not in first[name]]
    return merged
