"""A file as the table that a model scores. It is read just as a training file is."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from app.settings import Settings
from app.tables.conversion import Conversion
from app.tables.formats import file_batches
from app.tables.header import no_rows
from app.tables.loading import coded_text
from app.tables.names import find_columns
from app.tables.odd_rows import check_odd_rows
from app.tables.options import ReadOptions
from app.tables.scoring import ScoringRows, Wanted
from app.tables.survey import Plan, Survey
from app.tables.values import blank_missing_words, percent_notice
from models_core.errors import DataError
from models_core.predictor import Predictor
from models_core.spec import Spec
from models_core.table import Table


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
    survey, batches = Survey(read), []
    for batch in file_batches(io.BytesIO(body), "", read, settings):
        check_rows(batch.start + batch.rows)
        batches.append((batch, survey.add(batch)))
    if not batches:
        raise no_rows()
    wanted = Wanted.by(predictor, spec)
    wanted.add_weight_if_in(survey.columns)
    found = find_columns(wanted.names, survey.columns)
    kept = find_columns(keep, survey.columns, "unknown_column")

    needed = [found[name] for name in wanted.numbers]
    numeric = {*needed, *survey.numeric()}
    survey.check_marks(numeric, used=needed)
    as_text = {found[name]: Plan(is_number=False) for name in wanted.categories}
    conversion = Conversion(survey.plans(numeric) | as_text)
    converted = [conversion.add(*batch) for batch in batches]
    check_odd_rows(conversion, read)

    notices = [notice for notice in survey.notices.values() if notice.code == "blank_lines"]
    numbers = np.empty((len(needed), survey.rows))
    for at, name in enumerate(needed):
        column = conversion.columns[name]
        if strays := column.strays:
            raise DataError(strays.problem.code, strays.problem.message)
        if column.plan.unit == "%":
            notices.append(percent_notice(name))
        numbers[at] = np.concatenate([part[name][0] for part in converted])
    coded = {}
    for name, levels in wanted.categories.items():
        text = pa.concat_arrays([part[found[name]][1] for part in converted])
        coded[name] = blank_missing_words(coded_text(text.dictionary_encode()), levels)
    echoed = {
        name: [cell for batch, _ in batches for cell in batch.column(key).values.to_pylist()]
        for name, key in kept.items()
    }
    return ScoringRows(Table((*wanted.numbers, *coded), numbers.T, coded), echoed, notices)
