"""Finds the error and warning codes in the source, without running it."""

import ast
from collections import defaultdict

from tests.support.processes import ROOT

PACKAGES = ["app", "client/linserve", "models_core"]


def source_nodes():
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def codes_in(nodes):
    """Each text that is passed as `code` or after an HTTP status, assigned to `code`, or a key of a
    table that is looked up by `code`.
    """
    positions = _code_positions(nodes)
    tables = {
        _name(node.value)
        for node in nodes
        if isinstance(node, ast.Subscript) and _name(node.slice) == "code"
    }
    found = []
    for node in nodes:
        match node:
            case ast.Call(args=[ast.Constant(int(status)), code, *_]) if 400 <= status < 600:
                found.append(code)
            case ast.Call(func=function, args=arguments):
                found += [arguments[at] for at in positions[_name(function)] if at < len(arguments)]
            case ast.keyword(arg="code", value=code) | ast.Assign([ast.Name("code")], code):
                found.append(code)
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                pairs = zip(names, values, strict=False)
                found += [value for name, value in pairs if _name(name) in ("code", "error_code")]
            case ast.Assign([ast.Name(name)], ast.Dict(keys)) if name in tables and name.isupper():
                found += keys
    return {text for expression in found for text in _possible_texts(expression)}


def _code_positions(nodes):
    """For each function or class that takes a `code`, where it comes among the arguments."""
    positions = defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names = _parameters(node)
            if "code: str" in names and node.name != "__init__":
                positions[node.name].add(names.index("code: str"))
    return positions


def _parameters(definition):
    if not isinstance(definition, ast.ClassDef):
        return [ast.unparse(each) for each in definition.args.args if each.annotation]
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return _parameters(member)
    fields = [member for member in definition.body if isinstance(member, ast.AnnAssign)]
    return [f"{_name(field.target)}: {ast.unparse(field.annotation)}" for field in fields]


def _possible_texts(expression):
    match expression:
        case ast.Constant(str(text)):
            return [text]
        case ast.IfExp(body=first, orelse=second):
            return _possible_texts(first) + _possible_texts(second)
    return []


def _name(expression):
    return getattr(expression, "id", None) or getattr(expression, "attr", None)
