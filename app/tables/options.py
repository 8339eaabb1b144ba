"""How to read a file, where the file itself leaves doubt."""

from typing import Annotated

from pydantic import Field, field_validator

from models_core.columns.date_parsing import training_format
from models_core.columns.parsing import DecimalMark
from models_core.options import Strict

LineCount = Annotated[int, Field(ge=0, lt=2**53)]
LineNumbers = Annotated[
    list[Annotated[int, Field(ge=1, lt=2**53)]], Field(max_length=10_000, fail_fast=True)
]
Text = Annotated[str, Field(max_length=1000)]
Names = Annotated[list[Text], Field(min_length=1, max_length=10_000, fail_fast=True)]


def _is_unset(value: object) -> bool:
    """Newer options are not dumped unless given, so that stored idempotency keys still match."""
    return value is None


class ReadOptions(Strict):
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    """The character between fields. By default, whichever the file uses."""
    decimal: DecimalMark | None = None
    """The decimal mark. The other mark then separates thousands."""
    encoding: str = Field("utf-8", max_length=40)
    """Such as `cp1252` or `utf-16`."""
    skip_rows: LineCount | LineNumbers | None = None
    """How many lines come before the header; or a list of lines to leave out, counted from 1."""
    sheet: Text | Annotated[int, Field(ge=0)] | None = None
    """A workbook's sheet, by name or by position from 0. By default the first with a table."""
    missing_values: list[Text | float] = Field([], max_length=1000, fail_fast=True)
    """More spellings of a missing value, for every column."""
    header: bool | None = Field(None, exclude_if=_is_unset)
    """`false` if the first row is data; `true` if it is the header, though it looks like data."""
    names: Names | None = Field(None, exclude_if=_is_unset)
    """The columns of a file with no header; with `header: true`, names to replace its own."""
    keep_totals: bool | None = Field(None, exclude_if=_is_unset)
    """`true` if the last rows are data, though they look like totals."""
    date_format: str | None = Field(None, min_length=2, max_length=60, exclude_if=_is_unset)
    """The `strptime` format of this file's dates, such as `%d/%m/%Y`, in place of a model's own."""

    @property
    def has_header(self) -> bool:
        return self.names is None if self.header is None else self.header

    @property
    def changes_cells(self) -> bool:
        """Whether some option bears on how a model reads a cell, and not only on the layout."""
        return bool(self.decimal or self.missing_values or self.date_format)

    @field_validator("date_format")
    @classmethod
    def _check_date_format(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            training_format(pattern)
        return pattern

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter and (delimiter in '"\r\n\0' or not delimiter.isascii()):
            raise ValueError("must be an ASCII character other than a quote or a line end")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            if "a,b\n".encode(encoding).decode(encoding, "surrogateescape") == "a,b\n":
                return encoding
        except (LookupError, ValueError):
            pass
        raise ValueError("must name a text encoding, such as utf-8, cp1252 or utf-16")
