"""Large JSON documents: working requests with one part inflated, and models of extreme shapes."""

import json
from copy import deepcopy

from app.http.examples import EXPORT
from benchmarks.cost.texts import CELLS, NAMES


def places(node):
    """Each container inside a JSON value, with each of its keys."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def inflated(document, choices, size):
    """Inflates one part, or two, since a cost is often the product of two lengths."""
    document = deepcopy(document)
    spots = list(places(document))
    # Most places in a document are cells, so its top-level fields get extra chances.
    spots += [(document, field) for field in document] * 3
    parts = choices.random.choice([1, 2])
    for holder, key in choices.random.choices(spots, k=parts):
        if isinstance(holder, list) or key in holder:
            choices.note(f"at {key!r}")
            # A change to part of a value that is by then repeated would square the size.
            holder[key] = deepcopy(holder[key])
            choices.one_of("change", CHANGES)(holder, key, choices, size // parts)
    return document


def _repeat(holder, key, choices, size):
    """A list gets more of its own items, and any other value becomes a list of itself."""
    items = holder[key] if isinstance(holder[key], list) and holder[key] else [holder[key]]
    holder[key] = items * max(size // len(json.dumps(items)), 1)


def _long_list(holder, key, choices, size):
    holder[key] = choices.series("items", CELLS | NAMES, size)


def _many_keys(holder, key, choices, size):
    """Adds keys to the value if it is an object, and otherwise to the object that holds it."""
    keys = dict.fromkeys(choices.series("keys", NAMES, size // 2), 1)
    if isinstance(holder[key], dict):
        holder[key] |= keys
    elif isinstance(holder, dict):
        holder |= keys
    else:
        holder[key] = keys


def _rows_with_keys_of_their_own(holder, key, choices, size):
    first = holder[key][0] if isinstance(holder[key], list) and holder[key] else None
    common = first if isinstance(first, dict) else {}
    names = choices.series("keys", NAMES, size)
    rows = size // (len(json.dumps(common)) + len(names[-1]) + 6)
    holder[key] = [common | {name: 1} for name in names[:rows]]


def _long_text(holder, key, choices, size):
    holder[key] = choices.long_text(size)


def _long_key(holder, key, choices, size):
    name = choices.long_text(size)
    if isinstance(holder, dict):
        holder[name] = holder.pop(key)
    else:
        holder[key] = {name: 1}


def _nest(holder, key, choices, size):
    nested = holder[key]
    for _ in range(choices.count("depth", 25)):
        nested = [nested]
    holder[key] = [nested] * max(size // len(json.dumps(nested)), 1)


CHANGES = {
    "repeated": _repeat,
    "a long list": _long_list,
    "many keys": _many_keys,
    "rows with keys of their own": _rows_with_keys_of_their_own,
    "a long text": _long_text,
    "a long key": _long_key,
    "nested": _nest,
}


def extreme_model(choices, size):
    """An export whose parts fit each other, so that it gets past the checks of an import."""
    columns = choices.count("columns", min(size // 200, 5000))
    levels = choices.count("levels", min(size // 60, 5000) // columns)
    padding = "n" * choices.count("name length", min(size // (4 * columns), 990))
    name_of = choices.one_of("names", NAMES)
    inputs = [_input(f"{padding}{at}", levels, name_of) for at in range(columns)]

    encoded = columns * max(levels - 1, 1)
    degree = choices.count("degree", 20)
    terms = {(at,) for at in range(encoded)}
    for _ in range(choices.count("products", min(size // (10 * degree), 5000 - encoded))):
        terms.add(tuple(sorted(choices.random.choices(range(encoded), k=degree))))

    model = deepcopy(EXPORT)
    model["predictor"] |= {
        "inputs": inputs,
        "array_columns": [column["name"] for column in inputs],
        "terms": sorted(terms),
        "coefficients": [[0.5] * len(terms)],
    }
    classes = choices.count("classes", min(size // (10 * len(terms)), 100))
    if classes > 2:
        model["spec"]["algorithm"] = "logistic"
        model["prior"] = [1 / classes] * classes
        model["predictor"] |= {
            "link": "softmax",
            "classes": list(range(classes)),
            "intercepts": [0] * classes,
            "coefficients": [[0.5] * len(terms)] * classes,
        }
    return model


def _input(name, levels, name_of):
    if levels == 1:
        return {"kind": "number", "name": name, "mean": 2, "minimum": 1, "maximum": 3}
    names = [name_of(at) for at in range(levels)]
    return {"kind": "category", "name": name, "levels": names, "shares": [1 / levels] * levels}
