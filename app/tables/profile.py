"""What is known about a stored dataset. Its JSON is kept in the database."""

from typing import Final, Literal

from pydantic import BaseModel

from models_core.data.table import ColumnProfile
from models_core.errors import Notice

VERSION: Final = 1
VERSION_KEY = "linserve.dataset.version"

LabelType = Literal["integer", "float", "boolean", "text"]


class Strays(BaseModel):
    """Cells that do not fit their column."""

    count: int
    problem: Notice
    nested: bool = False
    """They are lists or objects, so the column cannot serve as categories either."""


class StoredColumn(BaseModel):
    """Column i is the Parquet field `number{i}`, `text{i}`, or both."""

    spelled: bool = False
    """A numeric column has its text too, for use as labels or categories."""
    labels: LabelType = "text"
    strays: Strays | None = None


class Layout(BaseModel):
    version: Literal[1] = VERSION
    block_rows: int
    """In every row group but the last."""
    columns: list[StoredColumn]


class DatasetProfile(BaseModel):
    rows: int
    columns: list[ColumnProfile]
    warnings: list[Notice] = []
    layout: Layout


def number_field(column: int) -> str:
    return f"number{column}"


def text_field(column: int) -> str:
    return f"text{column}"
