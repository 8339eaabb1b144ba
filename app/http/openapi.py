"""Completes the OpenAPI document with what the gate, not any one route, is responsible for."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from fastapi.routing import iter_route_contexts
from pydantic import BaseModel
from starlette.routing import BaseRoute

from app.http.policy import Key, Policy, policy_of

Json = dict[str, Any]

_COMPONENT = "#/components/schemas/{model}"
_GUARDED = {
    401: "The key is missing or unknown. In Swagger UI, press Authorize at the top of the page.",
    403: "The key is for other routes; or there are no keys, and another site made the request.",
    503: "The database or the store is down, or the server is busy. See `Retry-After`.",
}
_WITH_PATH = {404: "There is nothing by that ID or name."}
_ALWAYS = {
    414: "The URL is past its size limit.",
    422: "The data or the options are at fault; the reply says how.",
}
_WITH_BODY = {
    400: "The body cannot be read.",
    413: "The request is past a size limit.",
    415: "The body's type or encoding is not one that this route takes.",
}


def schema_of(model: type[BaseModel]) -> Json:
    """A reference to the model's schema. `complete` moves the definitions to the components."""
    schema = model.model_json_schema(ref_template=_COMPONENT)
    definitions = schema.pop("$defs", {})
    name = model.__name__
    return {"$ref": _COMPONENT.format(model=name), "$defs": {name: schema} | definitions}


def request_body(
    model: type[BaseModel],
    example: object = None,
    *,
    media_type: str = "application/json",
    examples: Mapping[str, object] | None = None,
    file_type: str | None = None,
) -> Json:
    """`openapi_extra` for a route that reads its own body.

    Give one `example`, or several `examples` by their titles. With `file_type`, the body may also
    be a file of that media type, for which Swagger UI shows a file chooser.
    """
    content: Json = {media_type: {"schema": schema_of(model)}}
    if example is not None:
        content[media_type]["example"] = example
    if examples:
        content[media_type]["examples"] = {k: {"value": value} for k, value in examples.items()}
    if file_type:
        content[file_type] = {"schema": {"type": "string", "format": "binary"}}
    return {"requestBody": {"required": True, "content": content}}


def complete(document: Json, routes: Sequence[BaseRoute], prefix: str) -> Json:
    if prefix:
        document["servers"] = [{"url": prefix}]
    info = document["info"]
    info["description"] = info["description"].replace("](/", f"]({prefix}/")
    for route in iter_route_contexts(routes):
        if not route.include_in_schema:
            continue
        for method in route.methods or ():
            operation = document["paths"][route.path][method.lower()]
            # FastAPI drops every null from the document, even from examples.
            if body := (route.openapi_extra or {}).get("requestBody"):
                operation["requestBody"] = deepcopy(body)
            if text := operation.get("description"):
                operation["description"] = text.replace("](/", f"]({prefix}/")
            _apply_policy(operation, policy_of(route))
            _open_on_examples(operation)
    components = document.setdefault("components", {})
    components["securitySchemes"] = {
        "key": {
            "type": "http",
            "scheme": "bearer",
            "description": "Needed if the server has any keys, such as LINSERVE_API_KEYS.",
        }
    }
    schemas = components.setdefault("schemas", {})
    _hoist_definitions(document["paths"], schemas)
    for never_sent in ("HTTPValidationError", "ValidationError"):
        schemas.pop(never_sent, None)
    for schema in schemas.values():
        _describe_defaults(schema)
    return document


def _apply_policy(operation: Json, policy: Policy) -> None:
    """Adds the key that the operation needs, and the errors that any such route may give."""
    responses = operation["responses"]
    if responses.get("422", {}).get("description") == "Validation Error":
        del responses["422"]
    common = dict(_ALWAYS)
    if policy.key is not Key.NONE:
        operation["security"] = [{"key": []}]
        common |= _GUARDED
    if "{" in policy.path:
        common |= _WITH_PATH
    if "requestBody" in operation:
        common |= _WITH_BODY
    for status, description in common.items():
        responses.setdefault(str(status), {"description": description})
    shape = policy.errors
    for code, response in responses.items():
        if code.startswith(("4", "5")):
            response["content"] = {shape.media_type: {"schema": schema_of(shape.schema)}}
    operation["responses"] = dict(sorted(responses.items()))


def _describe_defaults(schema: Json) -> None:
    """Moves each optional field's default into its description.

    Generators such as openapi-typescript take a field with a `default` to be always there, and so
    would make callers send it.
    """
    for name, field in schema.get("properties", {}).items():
        if name not in schema.get("required", ()):
            default = field.pop("default", None)
            # An object's own fields give their defaults.
            if default not in (None, "", []) and not isinstance(default, dict):
                text = field.get("description", "")
                field["description"] = f"{text} Default: `{json.dumps(default)}`.".lstrip()


def _open_on_examples(operation: Json) -> None:
    """Swagger UI fills a parameter with its first example only if it has no default."""
    for parameter in operation.get("parameters", []):
        if "examples" in parameter:
            parameter["schema"].pop("default", None)


def _hoist_definitions(node: object, schemas: Json) -> None:
    if isinstance(node, dict):
        for name, schema in node.pop("$defs", {}).items():
            schemas.setdefault(name, schema)
        for key, child in node.items():
            if key not in ("example", "examples"):
                _hoist_definitions(child, schemas)
    elif isinstance(node, list):
        for child in node:
            _hoist_definitions(child, schemas)
