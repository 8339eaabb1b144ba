"""The one fit pipeline, from blocks of rows and a spec to a model."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import add

from models_core.data.blocks import Blocks, one_blas_thread
from models_core.data.splits import EVERY_ROW
from models_core.data.table import ColumnProfile, Table
from models_core.errors import Notice
from models_core.features.rows import (
    RawRows,
    as_blocks,
    date_columns,
    unlabelled_notices,
    usable_rows,
)
from models_core.model import Model
from models_core.pipeline.assemble import assemble
from models_core.pipeline.dataset import Dataset, FittedInputs
from models_core.pipeline.dates import settle_dates
from models_core.pipeline.progress import whole_job
from models_core.pipeline.roles import choose_kinds, cleaning_notices
from models_core.pipeline.scan import ColumnScan
from models_core.records.options import Limits
from models_core.records.results import Progress
from models_core.schema.checks import (
    check_class_sizes,
    check_classes,
    check_components,
    check_label_lengths,
    check_spec,
    check_width,
    no_rows,
)
from models_core.schema.roles import match_columns
from models_core.schema.spec import Spec


def train(
    data: Table | Blocks[Table],
    spec: Spec,
    *,
    limits: Limits = Limits(),  # noqa: B008
    profiles: Sequence[ColumnProfile] = (),
    notices: Sequence[Notice] = (),
    positional: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Model:
    """Fits a model on every row, and tests a separate fit on rows that it never saw.

    `profiles` tell which columns are dates, and `notices` are the reader's warnings. A `positional`
    model takes array rows as wide as its training rows, even where it leaves a column out.
    """
    spec = check_spec(spec, profiles, limits)
    reading, working = whole_job(on_progress).divide([1, 9])
    reading.begin("reading")
    source = as_blocks(data)
    names = [profile.name for profile in profiles] or source.in_one_place(_column_names)
    spec = match_columns(spec, names)
    dates = _unused_dates(spec, profiles)
    with one_blas_thread(), source.derive(partial(usable_rows, spec, dates)).kept() as blocks:
        scan = blocks.aggregate(partial(ColumnScan.of, spec, limits), add)
        dataset, fitted_inputs, found = _open(blocks, spec, scan, limits, dates)
        model = assemble(dataset, fitted_inputs, working)
    predictor = model.predictor
    if positional:
        columns = [name for name in names if name != spec.target]
        predictor = predictor.model_copy(update={"array_columns": columns})
    warnings = [*notices, *found, *model.warnings]
    return model.model_copy(update={"predictor": predictor, "warnings": warnings})


def _column_names(loaders: Sequence[Callable[[], Table]]) -> list[str]:
    return list(loaders[0]().names)


def _unused_dates(spec: Spec, profiles: Sequence[ColumnProfile]) -> list[str]:
    if spec.transform.auto:
        return []
    declared = spec.declared_kinds
    offered = set(spec.feature_names([profile.name for profile in profiles])) - declared.keys()
    return [p.name for p in profiles if p.type == "date" and p.name in offered]


def _open(
    blocks: Blocks[RawRows], spec: Spec, scan: ColumnScan, limits: Limits, dates: list[str]
) -> tuple[Dataset, FittedInputs, list[Notice]]:
    if not scan.rows:
        raise no_rows(spec)
    if spec.is_classifier:
        classes = scan.classes(spec.positive)
        check_label_lengths(spec.target, classes)
        check_classes(spec, classes, limits)
        check_class_sizes(spec, len(classes), scan.rows)
    kinds, left_out = choose_kinds(spec, scan, dates, limits)
    blocks = settle_dates(blocks, spec, date_columns(kinds))
    data = Dataset(blocks, spec, scan, kinds, limits)
    fitted_inputs = data.fit_inputs(EVERY_ROW)
    inputs = fitted_inputs.inputs
    for column in inputs:
        check_label_lengths(column.name, column.known_labels)
        if options := spec.columns.get(column.name):
            column.check_options(options)
    numbers = [column.name for column in inputs if column.has_powers]
    widths = {column.name: column.width for column in inputs if not column.has_powers}
    check_width(spec, numbers, widths, limits)
    check_components(spec, len(numbers), list(widths.values()))
    unlabelled = unlabelled_notices(spec.target, scan.unlabelled)
    return data, fitted_inputs, [*unlabelled, *left_out, *cleaning_notices(spec, scan, inputs)]
