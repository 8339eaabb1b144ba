"""Turns JSON from users into checked objects, with refusals in plain words."""

import codecs
import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
import orjson
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from app.errors import Refusal
from models_core.errors import quote

Schema = TypeVar("Schema", bound=BaseModel)

MOST_NAMES = 10_000
"""The longest list of columns in a request. Any list also needs `fail_fast`, or each of its items
may cost a validation error."""
Name = Annotated[str, Field(max_length=1_000)]
"""The name of a column or a model in a request."""

MOST_FAULTS = 3
_SHORT_BYTES = 1_000
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_OBJECT_FAULTS = {"model_type", "model_attributes_type", "dict_type"}


def parse_json(
    body: bytes, max_depth: int, what: str = "The body", *, allow_nan: bool = False
) -> Any:
    """Parses a user's JSON, or refuses it with the place of the fault. `what` names it there.

    `allow_nan` admits NaN and Infinity, which JSON lacks but Python's `json` writes.
    """
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        document = orjson.loads(body)  # It gives up at 1,024 levels.
    except orjson.JSONDecodeError as error:
        check_depth(body, max_depth)
        if not (allow_nan and _is_not_finite(error)):
            raise Refusal(400, "invalid_json", _explain_json(error, body, what)) from None
        return _parse_with_nan(body, what)
    if _may_be_deeper(body, document, max_depth):
        check_depth(body, max_depth)
    return document


def check_depth(body: bytes, max_depth: int) -> None:
    """Refuses deep nesting without parsing, in time linear in the body."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = body.translate(_DEPTH_STEPS, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    if len(marks) <= max_depth:
        return
    if len(marks) <= _SHORT_BYTES and b'"' not in marks:
        # Each round takes off the innermost level, which is quicker than NumPy on so few.
        left = marks
        for _ in range(max_depth):
            if not (left := left.replace(b"\x01\xff", b"")):
                return
    steps = np.frombuffer(marks, np.int8)
    if b'"' in marks:
        quotes = steps == ord('"')
        steps = steps[~(np.logical_xor.accumulate(quotes) | quotes)]
    if steps.cumsum(dtype=np.int32).max(initial=0) > max_depth:
        detail = f"The JSON is nested more than {max_depth} levels deep (LINSERVE_MAX_JSON_DEPTH)."
        raise Refusal(413, "json_too_deep", detail)


def validated(schema: type[Schema], document: object) -> Schema:
    """Checks parsed JSON against the schema, or refuses it with the fields at fault."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise invalid_request(error.errors(include_url=False), schema) from None


def invalid_request(
    faults: Sequence[Mapping[str, Any]], schema: type[BaseModel] | None = None
) -> Refusal:
    """Pydantic's faults as one short refusal. A union reports once for each of its members."""
    by_place: dict[tuple[str | int, ...], list[Mapping[str, Any]]] = {}
    for fault in faults[:50]:
        place = tuple(part for part in fault["loc"] if not _names_a_type(part, fault))
        by_place.setdefault(place, []).append(fault)
    # Where one member of a union got further than the others, it is the one that was meant.
    deepest = [p for p in by_place if not any(o[: len(p)] == p != o for o in by_place)]
    sentences = [_explain(place, by_place[place], schema) for place in deepest[:MOST_FAULTS]]
    return Refusal(422, "invalid_request", " ".join(sentences))


def _may_be_deeper(body: bytes, document: object, max_depth: int) -> bool:
    """Settles most bodies by a count, which costs a small part of the exact check.

    Each level needs an opening bracket, and of one list's items only one lies on the deepest path.
    """
    if len(body) <= _SHORT_BYTES:
        opens = body.count(b"[") + body.count(b"{")
    else:
        # The two brackets differ in one bit.
        opens = int(np.count_nonzero((np.frombuffer(body, np.uint8) | 0x20) == ord("{")))
    if opens <= max_depth:
        return False
    members = document.values() if isinstance(document, dict) else [document]
    items = max((each for each in members if isinstance(each, list)), key=len, default=[])
    are_nested = set(map(type, items)) <= {list, dict}
    return not (items and are_nested) or opens - len(items) + 1 > max_depth


def _parse_with_nan(body: bytes, what: str) -> Any:
    try:
        return from_json(body, allow_inf_nan=True)
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"{what} is not valid JSON: {error}.") from None


def _explain_json(error: orjson.JSONDecodeError, body: bytes, what: str) -> str:
    if not body.strip():
        return f"{what} is empty. Send a JSON object."
    if not error.doc:
        return f"{what} is not valid JSON: it must be UTF-8 text."
    found = error.doc[error.pos : error.pos + 20]
    place = f"line {error.lineno}, column {error.colno}"
    if _is_not_finite(error):
        return (
            f"{what} has a number that is not finite at {place}: {quote(found)}. "
            "Write null for a missing value."
        )
    return f"{what} is not valid JSON at {place}, near {quote(found)}: {error.msg}."


def _is_not_finite(error: orjson.JSONDecodeError) -> bool:
    found = error.doc[error.pos : error.pos + 20]
    return found.lstrip("-").startswith(("NaN", "Infinity")) or "infinity" in error.msg


def _names_a_type(part: str | int, fault: Mapping[str, Any]) -> bool:
    """Whether this step of a location is pydantic's tag for a member of a union."""
    if isinstance(part, int) or (fault["type"] == "extra_forbidden" and part == fault["loc"][-1]):
        return False
    tags = ("list[", "dict[", "literal[", "union[", "nullable[", "constrained-", "function-")
    return part in ("bool", "int", "float", "str", "none") or part.startswith(tags)


def _explain(
    place: tuple[str | int, ...],
    faults: Sequence[Mapping[str, Any]],
    schema: type[BaseModel] | None,
) -> str:
    path = "".join(f"[{p}]" if isinstance(p, int) else f".{quote(p)[1:-1]}" for p in place[:8])
    subject = f"`{path.removeprefix('.')}`" if place else "The request"
    kind, message = faults[0]["type"], faults[0]["msg"]
    if kind == "missing":
        return f"{subject} is required."
    if kind == "extra_forbidden":
        return f"{subject} is not a known field.{_suggestion(str(place[-1]), schema)}"
    if kind == "value_error":
        reason = message.removeprefix("Value error, ").rstrip(".")
        return f"{subject}: {reason}." if place else f"{reason}."
    wanted = dict.fromkeys(
        "be a JSON object" if f["type"] in _OBJECT_FAULTS else f["msg"].partition(" should ")[2]
        for f in faults
    )
    if "" in wanted:
        return f"{subject}: {message}."
    needs = " or ".join(wanted).replace(" or be ", " or ").replace("a valid ", "a ")
    needs = needs.replace("a integer", "an integer").replace(" after validation", "")
    # Pydantic spells out a bound such as 1e-50 in full.
    needs = re.sub(r"\d[\d.]{20,}", lambda digits: f"{float(digits[0]):g}", needs)
    if kind in ("too_short", "too_long"):
        return f"{subject} should {needs}."
    return f"{subject} should {needs}, not {_describe(faults[0].get('input'))}."


def _describe(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return (
        orjson.dumps(value).decode() if value is None or isinstance(value, bool) else quote(value)
    )


def _suggestion(unknown: str, schema: type[BaseModel] | None) -> str:
    """Finds a field that was misspelled, or put at the wrong level."""
    paths = _field_paths(schema)
    close = difflib.get_close_matches(unknown[:40].lower(), paths, n=1, cutoff=0.75)
    return f" Did you mean `{paths[close[0]]}`?" if close else ""


def _field_paths(annotation: Any, prefix: str = "") -> dict[str, str]:
    paths: dict[str, str] = {}
    for member in (annotation, *get_args(annotation)):
        for name, field in getattr(member, "model_fields", {}).items():
            paths = _field_paths(field.annotation, f"{prefix}{name}.") | paths
            paths[name.lower()] = prefix + name
    return paths
