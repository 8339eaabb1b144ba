"""A file as the table that a model scores. It is read just as a training file is."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from app.settings import Settings
from app.tables.column_types.conversion import Conversion, Converted
from app.tables.column_types.inference import Plan, TypeInference
from app.tables.column_types.odd_rows import check_odd_rows
from app.tables.names import find_columns
from app.tables.options import ReadOptions
from app.tables.readers.formats import file_batches
from app.tables.readers.header import no_rows
from app.tables.scoring_input.rows import RequiredColumns, ScoringRows
from app.tables.store.loading import coded_text
from models_core.data.table import Table
from models_core.errors import DataError
from models_core.inputs.cells import as_known, is_blank, percent_notice
from models_core.schema.predictor import Predictor
from models_core.schema.spec import Spec

_NOTICES = {"blank_lines", "merged_cells", "other_sheets", "repeated_header", "unsaved_formulas"}
_OTHER_HEADER = " If that is not the header, set `read.skip_rows` or `read.delimiter`."


def from_csv(
    body: bytes,
    predictor: Predictor,
    read: ReadOptions,
    settings: Settings,
    *,
    check_rows: Callable[[int], None],
    keep: Sequence[str] = (),
    spec: Spec | None = None,
) -> ScoringRows:
    """CSV, or any format of a dataset. `check_rows` hears of the rows so far, and may refuse."""
    # The body is held in memory, so that limit bounds it once unpacked too.
    settings = settings.model_copy(update={"max_upload_bytes": settings.max_body_bytes})
    inference, batches = TypeInference(read), []
    for batch in file_batches(io.BytesIO(body), "", read, settings):
        check_rows(batch.start + batch.rows)
        batches.append((batch, inference.add(batch)))
    if not batches:
        raise no_rows()
    wanted = RequiredColumns.by(predictor, spec)
    wanted.add_weight_if_in(inference.columns)
    found = find_columns(wanted.names, inference.columns, hint=_OTHER_HEADER)
    kept = find_columns(keep, inference.columns, "unknown_column")

    conversion = Conversion(_plans(inference, wanted, found))
    converted = [conversion.add(*batch) for batch in batches]
    notices = check_odd_rows(conversion, read)
    notices += [notice for notice in inference.notices.values() if notice.code in _NOTICES]
    for name, own in found.items():
        column = conversion.columns[own]
        if strays := column.strays:
            raise DataError(strays.problem.code, strays.problem.message)
        notices += [percent_notice(name)] * (column.plan.unit == "%")
    echoed = {
        name: [cell for batch, _ in batches for cell in batch.column(own).echo()]
        for name, own in kept.items()
    }
    return ScoringRows(_table(converted, wanted, found, inference.rows), echoed, notices)


def _plans(
    inference: TypeInference, wanted: RequiredColumns, found: Mapping[str, str]
) -> dict[str, Plan]:
    """The model says what its own columns are. The others only help to show the file's form."""
    needed = {found[name] for name in wanted.numbers}
    typed = set(inference.numeric())
    numeric = [name for name in inference.columns if name in needed or name in typed]
    inference.check_marks(numeric, used=needed)
    as_text = {found[name]: Plan(is_number=False) for name in wanted.categories}
    return inference.plans(numeric) | as_text


def _table(
    converted: list[dict[str, Converted]],
    wanted: RequiredColumns,
    found: Mapping[str, str],
    rows: int,
) -> Table:
    numbers = np.empty((len(wanted.numbers), rows))
    for at, name in enumerate(wanted.numbers):
        numbers[at] = np.concatenate([part[found[name]][0] for part in converted])
    coded = {}
    for name, levels in wanted.categories.items():
        text = pa.concat_arrays([part[found[name]][1] for part in converted])
        coded[name] = coded_text(
            text.dictionary_encode(),
            partial(as_known, known=levels),
            partial(is_blank, known=levels),
        )
    return Table((*wanted.numbers, *coded), numbers.T, coded)
