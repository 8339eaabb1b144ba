"""All that a program can depend on, as one line for each route, field, flag, setting and name.

At a release, `python -m tests.fixtures` pins it. `python -m tests.compatibility.surface` prints it.
"""

import inspect
import tempfile
from importlib import import_module

from typer.main import get_command

from app.cli import cli
from app.settings import Settings
from tests.support.server import Server, body

PUBLIC_MODULES = ["models_core", "linserve", "app.client"]
# Of the library's classes, only the members that the docs name are public.
PUBLIC_MEMBERS = {
    "Table": ["from_columns"],
    "Model": ["scorer", "to_json", "from_json"],
    "Spec": [],
    "DataError": [],
}


def surface(openapi):
    return sorted({*_routes(openapi), *_flags(), *_settings(), *_names()})


def _routes(openapi):
    schemas = openapi["components"]["schemas"]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route
            for parameter in operation.get("parameters", []):
                yield f"{route} {parameter['in']} {parameter['name']}"
            yield from _bodies(f"{route} request", operation.get("requestBody", {}), schemas)
            for status, reply in operation["responses"].items():
                if status.startswith("2"):
                    yield from _bodies(f"{route} {status}", reply, schemas)


def _bodies(place, message, schemas):
    for media_type, content in message.get("content", {}).items():
        yield f"{place} {media_type}"
        for field in _fields(content.get("schema", {}), schemas, ()):
            yield f"{place} {media_type} {field}"


def _fields(schema, schemas, within):
    """Each field's path, and each value that an enumeration allows."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in within:
            yield from _fields(schemas[name], schemas, (*within, name))
        return
    yield from (f"={value}" for value in schema.get("enum", []))
    if "const" in schema:
        yield f"={schema['const']}"
    for field, inner in schema.get("properties", {}).items():
        yield f".{field}"
        yield from (f".{field}{rest}" for rest in _fields(inner, schemas, within))
    members = [member for key in ("anyOf", "oneOf", "allOf") for member in schema.get(key, [])]
    for member in [*members, schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(member, dict):
            yield from _fields(member, schemas, within)


def _flags():
    program = get_command(cli)
    for name, command in {"": program, **program.commands}.items():
        yield f"linserve {name}".strip()
        for parameter in command.params:
            for flag in parameter.opts + parameter.secondary_opts:
                yield " ".join(filter(None, ["linserve", name, flag]))


def _settings():
    return (f"LINSERVE_{name.upper()}" for name in Settings.model_fields)


def _names():
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            value, place = getattr(module, name), f"{module.__name__}.{name}"
            yield from _signature(place, value)
            if inspect.isclass(value):
                own = [member for member in dir(value) if not member.startswith("_")]
                for member in PUBLIC_MEMBERS.get(name, own):
                    yield from _signature(f"{place}.{member}", getattr(value, member))


def _signature(place, value):
    yield place
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from (f"{place}({name})" for name in inspect.signature(value).parameters)
    yield from (f"{place}.{field}" for field in getattr(value, "model_fields", {}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        print(*surface(body(server.client.get("/openapi.json"))), sep="\n")
