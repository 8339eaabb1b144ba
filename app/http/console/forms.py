"""A form's state, and what makes its post safe to repeat.

State lives in the address. A post that only shows something leads to a link that holds the fields
which differ from the page's defaults, so Back, Reload and signing in again lose nothing. Only a
row that is tried stays out of the address: the script keeps it in the tab's history.

A post that makes something has an idempotency key, from a token that each page is given. A post
that changes something says what its page showed, in `seen`, and is refused if that is no longer so.
"""

import csv
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Self
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request

from app.errors import Refusal
from app.http.bodies import read_body
from models_core.errors import quote

MOST_FIELDS = 50_000
LONGEST_QUERY = 6_000
"""By default, nginx refuses an address of over 8 KB."""
_OF_ONE_POST = ("once", "remedy", "show")

_COMMAS_IN_NUMBERS = re.compile(r'"(?:[^"]|"")*"|(?<=\d)(,)(?=\d)')


class Form(dict[str, str]):
    """Fields by name. A field that is absent is blank, and ticked boxes of one name are joined."""

    @classmethod
    def parse(cls, query: bytes) -> Self:
        try:
            pairs = parse_qsl(query.decode(), keep_blank_values=True, max_num_fields=MOST_FIELDS)
        except ValueError:
            detail = f"The form is not URL-encoded text, or has over {MOST_FIELDS:,} fields."
            raise Refusal(422, "invalid_request", detail) from None
        values: dict[str, list[str]] = {}
        for name, value in pairs:
            values.setdefault(name, []).append(value)
        # A browser sends each line end as two characters.
        return cls({name: ",".join(own).replace("\r\n", "\n") for name, own in values.items()})

    @classmethod
    async def posted(cls, request: Request) -> Self:
        """The fields of a form that has no file."""
        return cls.parse(await read_body(request.receive))

    @classmethod
    def linked(cls, request: Request, defaults: Mapping[str, str] = {}) -> Self:
        """The fields in the page's address, over its defaults."""
        return cls({**defaults, **cls.parse(request.scope["query_string"])})

    def __missing__(self, name: str) -> str:
        return ""

    def ticked(self, name: str) -> list[str]:
        return list(dict.fromkeys(filter(None, self[name].split(","))))

    def typed(self) -> set[str]:
        """The names of the fields that are not blank."""
        return {name for name, text in self.items() if text.strip()}

    def only(self, *names: str) -> Self:
        return type(self)({name: self[name] for name in names})

    def changed(self, changes: Mapping[str, str]) -> Self:
        return type(self)({**self, **changes})

    def remedied(self) -> Self:
        """With the changes of the remedy whose button was pressed."""
        changes = Form.parse(self["remedy"].encode())
        if changes["missing_values"] and self["missing_values"].strip():
            changes["missing_values"] = f"{self['missing_values']}, {changes['missing_values']}"
        if line := changes.pop("skip_also", ""):
            # The two fields exclude each other, so the lines above the header join the list.
            above = self["title_lines"].strip()
            lines = [*map(str, range(1, int(above[:4]) + 1))] if above.isdecimal() else []
            lines += [each for each in items(self["skip_rows"]) if each not in ("", "none")]
            changes.update(title_lines="", skip_rows=", ".join([*lines, line]))
        return self.changed(changes | {"remedy": ""})

    def query(self, defaults: Mapping[str, str] = {}) -> str:
        """What `linked` turns back into these fields, given the same defaults."""
        names = [name for name in {**defaults, **self} if name not in _OF_ONE_POST]
        fields = [(name, self[name]) for name in names if self[name] != defaults.get(name, "")]
        return urlencode(fields, errors="replace")

    def key(self, *content: object) -> str | None:
        """The idempotency key. It is the same only for the same page, fields and `content`."""
        return digest(sorted(self.items()), content) if self["once"] else None

    def share(self, name: str, label: str) -> float | None:
        """A field that holds a percentage, or None if it is blank."""
        return percentage(self[name], label) if self[name].strip() else None


def digest(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()


def column_key(name: str) -> str:
    """Stands for a column in a form, as a browser alters line ends and a name may be long."""
    return digest(name)[:10]


def percentage(text: str, label: str) -> float:
    """Reads `12.5%`, `12,5` or `0.125` as 0.125. A bare 1 is 1%."""
    number = text.strip().removesuffix("%")
    try:
        value = float(number.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 100:
        detail = f"“{label}” should be a percentage from 0% to 100%, not {quote(text)}."
        raise Refusal(422, "invalid_request", detail)
    return value if value < 1 and number == text.strip() else float(f"{value / 100:.15g}")


def percentage_text(share: float | None) -> str:
    """The inverse of `percentage`."""
    return "" if share is None else f"{100 * share:.13f}".rstrip("0").rstrip(".") + "%"


def items(text: str, *, of_cells: bool = False) -> list[str]:
    """Items between commas. One that holds a comma goes in double quotes.

    In a list `of_cells`, a comma between two digits is part of a number, as in -999,0.
    """
    line = " ".join(text.replace("\0", "").splitlines())
    if of_cells:
        line = _COMMAS_IN_NUMBERS.sub(lambda found: "\0" if found[1] else found[0], line)
    try:
        found = next(csv.reader([line], skipinitialspace=True))
    except csv.Error:
        raise Refusal(422, "invalid_request", f"The list {quote(text)} is too long.") from None
    return [item.replace("\0", ",").strip() for item in found]


def items_text(values: Iterable[str]) -> str:
    """The inverse of `items`."""
    return ", ".join(
        '"' + item.replace('"', '""') + '"' if re.search('[,"]', item) else item for item in values
    )
