"""A file as the table that a model scores. The model's own rules read each cell."""

import io
from collections.abc import Callable, Sequence
from typing import get_args

from app.settings import Settings
from app.tables.column_types.conversion import Conversion, ParsedBatch
from app.tables.column_types.inference import TypeInference
from app.tables.column_types.odd_rows import check_first_rows, check_last_rows
from app.tables.names import find_columns
from app.tables.options import ReadOptions
from app.tables.readers.formats import file_batches
from app.tables.readers.header import no_rows
from app.tables.scoring_input.columns import RequiredColumns
from app.tables.scoring_input.file_cells import READER_NOTICES, FileCells, find_inputs
from app.tables.scoring_input.rows import ScoringRows
from models_core.columns.parsing import DecimalMark
from models_core.errors import DataError, Notice
from models_core.predictor import Predictor
from models_core.spec import Spec

_OTHER_HEADER = (
    " If that is not the header, set `read.skip_rows` or `read.delimiter`. If the file has none, "
    "set `read.header` to false, or give `read.names`."
)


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
    """Reads CSV, or any format of a dataset. `check_rows` hears of the rows so far, and may refuse.

    With a spec, the rows are labelled ones to evaluate the model on.
    """
    # The body is held in memory, so that limit bounds it once unpacked too.
    settings = settings.model_copy(update={"max_upload_bytes": settings.max_body_bytes})
    file = _File(read)
    for batch in file_batches(io.BytesIO(body), "", read, settings, keep_blank_rows=not spec):
        check_rows(batch.start + batch.rows)
        file.batches.append(ParsedBatch(batch, file.inference.add(batch)))
    if not file.batches:
        raise no_rows()
    present = list(file.inference.columns)
    wanted = RequiredColumns.by(predictor, spec)
    wanted.add_optional_in(present)
    found = find_inputs(wanted, present, read, _OTHER_HEADER)
    kept = find_columns(keep, present, "unknown_column")

    file.choose_numbers([found[name] for name in wanted.numbers])
    table = file.table(wanted, found)
    notices = [n for n in file.inference.notices.values() if n.code in READER_NOTICES]
    notices += file.notices + (file.totals_notices() if spec else [])
    echoed = {
        name: [cell for batch, _ in file.batches for cell in batch.column(own).echo()]
        for name, own in kept.items()
    }
    return ScoringRows(table, echoed, notices)


class _File(FileCells):
    """A whole file, whose form is found as it is parsed."""

    def __init__(self, read: ReadOptions) -> None:
        super().__init__(read)
        # Codes are matched later, once it is known which number each cell is.
        self.inference = TypeInference(read.model_copy(update={"missing_values": []}))

    def choose_numbers(self, needed: list[str]) -> None:
        """Takes the columns that the model reads as numbers, whatever they look like."""
        numeric = {*needed, *self.inference.numeric()}
        self.marks = self.inference.marks(numeric)
        self.proved_marks = [m for m in get_args(DecimalMark) if self.inference.proves(m, numeric)]

    def _check_own_mark(self, own: str) -> None:
        self.inference.check_marks(self.marks.keys(), used=[own])

    def _check_first_rows(self) -> None:
        check_first_rows(self._conversion(), self.read)

    def totals_notices(self) -> list[Notice]:
        """A row of totals would distort the metrics, but it may be data, so it is kept."""
        try:
            return check_last_rows(self._conversion(), self.read)
        except DataError as totals:
            return [Notice(code=totals.code, message=totals.detail)]

    def _conversion(self) -> Conversion:
        plans = self.inference.plans(self.marks.keys())
        conversion = Conversion({name: plan for name, plan in plans.items() if plan.is_number})
        for batch, parsed in self.batches:
            conversion.add(batch, parsed)
        return conversion
