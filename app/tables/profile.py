"""What is known about a stored dataset. Its JSON is kept in the database."""

from typing import Any, Final, Literal

from pydantic import AliasChoices, BaseModel, Field

from models_core.columns.parsing import DecimalMark
from models_core.errors import Notice, quote
from models_core.table import ColumnProfile, level_name

VERSION: Final = 2
VERSION_KEY = "linserve.dataset.version"

LabelType = Literal["integer", "float", "boolean", "text"]


class InvalidCells(BaseModel):
    """Cells that do not fit their column."""

    count: int
    problem: Notice
    nested: bool = False
    """They are lists, objects or formulas with no value, so they cannot be levels either."""


class NumberReading(BaseModel):
    """How the text of a numeric column became numbers."""

    decimal: DecimalMark = "."
    decimal_is_known: bool = False
    """The file proved the mark, or `read.decimal` gave it. Otherwise it was only assumed."""
    unit: str = ""
    """What the column is written in, as `ReadingRules.unit` has it."""
    has_durations: bool = False
    """The file typed them as durations. They are plain numbers to any model, but are seconds."""
    ambiguous: str | None = None
    """A cell such as 1.200, and its place, if the mark was assumed and so decided its value."""
    has_both_marks: bool = False
    """Some cells have each decimal mark. Those with the rarer one were taken as invalid."""


class SpelledNumbers(BaseModel):
    """Says that a numeric column has more labels than numbers, as with 1.1 and 1.10."""

    distinct: int
    alike: list[list[str]]
    """For the first few numbers that are spelled in several ways, those spellings."""


class FoundSentinels(BaseModel):
    """The numbers of a column that seem to stand for a blank."""

    values: list[float]
    are_sure: bool
    """If not, a training must say what they are."""
    cells: int
    minimum: float
    maximum: float
    """Of the other values."""

    def describe(self, name: str) -> str:
        return (
            f"{quote(name)} holds {self.shown} in {self.cells:,} of its cells, apart from its "
            f"other values, {self.minimum:g} to {self.maximum:g}."
        )

    def choice(self, name: str) -> str:
        return (
            f"In the training request's `sentinels`, give {quote(name)} the list [{self.shown}] "
            "if that stands for a missing value, or [] if it is real."
        )

    @property
    def shown(self) -> str:
        return ", ".join(map(level_name, self.values))


class StoredColumn(BaseModel):
    """Column i is the Parquet field `number{i}`, `text{i}`, or both."""

    spelled: bool = False
    """A numeric column has its text too, for use as labels or categories."""
    labels: LabelType = "text"
    # Version 1 calls them strays.
    invalid_cells: InvalidCells | None = Field(
        None, validation_alias=AliasChoices("invalid_cells", "strays")
    )
    reading: NumberReading | None = None
    """None for a column that is not numeric, and in version 1."""
    spellings: SpelledNumbers | None = None
    holds_codes: bool = False
    """Its whole numbers came as categories, or some have a leading zero."""
    sentinels: FoundSentinels | None = None
    few_numbers: list[float] | None = None
    """Its different numbers, if there are few. Release 1.1.0 kept neither this nor the next."""
    is_whole: bool | None = None
    """Whether its numbers are all whole."""


class Seal(BaseModel, frozen=True):
    """Vouches for the parts of the file that Parquet's own page checksums do not cover."""

    file_bytes: int
    tail_bytes: int
    """How much of the file's end the checksum covers: the footer at least."""
    tail_crc32: int


class DatasetLayout(BaseModel):
    version: Literal[1, 2] = VERSION
    block_rows: int
    """The most rows in a row group. In version 1, every group but the last has that many."""
    block_starts: list[int] | None = None
    """How many rows come before each row group. None in version 1."""
    columns: list[StoredColumn]
    seal: Seal | None = None
    """None in version 1."""


class DatasetProfile(BaseModel):
    rows: int
    columns: list[ColumnProfile]
    warnings: list[Notice] = []
    missing_values: list[str | float] = []
    """The codes for a blank that `read.missing_values` declared. Version 1 did not keep them."""
    sha256: str | None = None
    """Of the file as it was uploaded, or of the JSON body that held the rows. None in version 1."""
    read: dict[str, Any] = {}
    """The `read` options that were given. Version 1 did not keep them."""
    kept_upload: str | None = None
    """The uploaded file's name, if that file is stored too, as scorings read it again.

    None in version 1, and for the data of one training.
    """
    layout: DatasetLayout

    @property
    def blocks(self) -> list[range]:
        """The rows of each row group."""
        starts = self.layout.block_starts or list(range(0, self.rows, self.layout.block_rows))
        return list(map(range, starts, [*starts[1:], self.rows]))


def number_field(column: int) -> str:
    return f"number{column}"


def text_field(column: int) -> str:
    return f"text{column}"
