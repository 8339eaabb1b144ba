"""The limits on a table's size. Each is refused with a 413 before the work that it bounds."""

from collections.abc import Iterable

from app.errors import Refusal
from app.settings import MIB, Settings
from models_core.errors import quote

LONGEST_ROW = 1 << 24
"""In characters of text, or in bytes of Parquet."""

MOST_EXPANSION = 1000
"""How many times its own size a file may unpack to. It is about the most that gzip achieves."""

ANY_EXPANSION_BYTES = 64 * MIB
"""A table that unpacks to less than this is read however small its file is."""

LARGE_BYTES = 8 * MIB
"""From this size, a text file is read as it arrives."""

SPARSEST = 100
ANY_SHAPE_CELLS = 1 << 24


def check_width(columns: int, settings: Settings) -> None:
    if columns > settings.max_columns:
        raise Refusal(
            413,
            "too_many_columns",
            f"The table has {columns} columns, and the limit is {settings.max_columns} "
            "(LINSERVE_MAX_COLUMNS). Leave some out.",
        )


def check_names(names: Iterable[str], settings: Settings, hint: str = "") -> None:
    """A model repeats a column's name in each of its terms."""
    longest = max(names, key=len, default="")
    if len(longest) > settings.max_name_length:
        raise Refusal(
            413,
            "name_too_long",
            f"The column name {quote(longest)} has {len(longest)} characters, and the limit is "
            f"{settings.max_name_length} (LINSERVE_MAX_NAME_LENGTH). Shorten it.{hint}",
        )


def check_size(unpacked_bytes: int, settings: Settings) -> None:
    if unpacked_bytes > settings.max_upload_bytes:
        raise Refusal(
            413,
            "upload_too_large",
            f"Unpacked, the table is larger than the limit of {settings.max_upload_bytes:d} bytes "
            "(LINSERVE_MAX_UPLOAD_BYTES, or LINSERVE_MAX_BODY_BYTES for scoring). Send fewer rows.",
        )


def check_expansion(unpacked_bytes: int, file_bytes: int) -> None:
    """Parquet and xlsx store a repeated value once, so a tiny file can stand for a vast table."""
    if unpacked_bytes > max(MOST_EXPANSION * file_bytes, ANY_EXPANSION_BYTES):
        raise Refusal(
            413,
            "upload_too_large",
            f"The file of {file_bytes} bytes unpacks to over {ANY_EXPANSION_BYTES} bytes, and to "
            f"over the limit of {MOST_EXPANSION} times its size. Send it as CSV.",
        )


def check_filled(cells: int, given: int) -> None:
    """Refuses a table that is vastly larger than the cells that its file gives."""
    if cells > max(SPARSEST * given, ANY_SHAPE_CELLS):
        raise Refusal(
            413,
            "table_too_sparse",
            f"The rows fill under 1 in {SPARSEST} of the table's {cells} cells. Give each row the "
            "same columns, and leave out blank rows.",
        )


def row_too_long(place: str) -> Refusal:
    return Refusal(
        413,
        "line_too_long",
        f"{place} is longer than the limit of {LONGEST_ROW} characters. Shorten or remove its "
        "longest cell.",
    )
