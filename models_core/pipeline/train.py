"""The one fit pipeline, from blocks of rows and a spec to a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import add

from models_core.data.blocks import Blocks, one_blas_thread
from models_core.data.splits import EVERY_ROW
from models_core.data.table import ColumnProfile, Label, Table
from models_core.errors import Notice
from models_core.features.rows import (
    RawRows,
    as_blocks,
    column_names,
    date_columns,
    unlabelled_notices,
    usable_rows,
)
from models_core.inputs.base import Input
from models_core.inputs.reading import ReadingRules
from models_core.model import Model
from models_core.pipeline.assemble import assemble
from models_core.pipeline.learning.text_trial import unhelpful_text, unhelpful_text_notice
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.pipeline.opening.dates import settle_dates
from models_core.pipeline.opening.roles import choose_kinds, cleaning_notices
from models_core.pipeline.opening.scan import ColumnScan
from models_core.pipeline.opening.separate_test import open_test_rows
from models_core.pipeline.opening.validation import split_notices, with_times
from models_core.pipeline.progress import whole_job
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
from models_core.schema.option_checks import not_applicable
from models_core.schema.roles import match_columns
from models_core.schema.spec import Spec
from models_core.schema.text_checks import check_kinds, loosest_limits


def train(
    data: Table | Blocks[Table],
    spec: Spec,
    *,
    test_data: Table | Blocks[Table] | None = None,
    limits: Limits = Limits(),  # noqa: B008
    profiles: Sequence[ColumnProfile] = (),
    notices: Sequence[Notice] = (),
    readings: Mapping[str, ReadingRules] | None = None,
    positional: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Model:
    """Fits a model on every row, and tests a separate fit on rows that it never saw.

    Given `test_data`, no rows are held out, and the model itself is tested on those.
    `profiles` tell which columns are dates, and `notices` are the reader's warnings. `readings` say
    how it read each column, and the model keeps them. A `positional` model takes array rows as wide
    as its training rows, even where it leaves a column out.
    """
    spec = check_spec(spec, profiles, limits)
    if spec.validation.dataset_id is not None and test_data is None:
        raise not_applicable("`validation.dataset_id` needs the service. Here, pass `test_data`.")
    reading, working = whole_job(on_progress).divide([1, 9])
    reading.begin("reading")
    source = as_blocks(data)
    names = [profile.name for profile in profiles] or column_names(source)
    spec = match_columns(spec, names)
    typed_as_dates = {profile.name for profile in profiles if profile.type == "date"}
    dates = [name for name in names if name in typed_as_dates or name == spec.formatted_time]
    with one_blas_thread(), _open(source, test_data, spec, dates, limits) as opened:
        model = assemble(opened.dataset, opened.fitted_inputs, working)
    predictor = model.predictor.with_readings(readings or {}, spec.roles.values())
    if positional:
        columns = [name for name in names if name != spec.target]
        predictor = predictor.model_copy(update={"array_columns": columns})
    warnings = [*notices, *opened.notices, *model.warnings]
    return model.model_copy(update={"predictor": predictor, "warnings": warnings})


@dataclass(frozen=True)
class _Opened:
    dataset: Dataset
    fitted_inputs: FittedInputs
    """What was learnt of the columns from every row."""
    notices: list[Notice]


@contextmanager
def _open(
    source: Blocks[Table],
    test_data: Table | Blocks[Table] | None,
    spec: Spec,
    dates: Sequence[str],
    limits: Limits,
) -> Iterator[_Opened]:
    """Scans the rows, chooses each column's kind and plans the split. The rows stay kept within."""
    unused_dates = _unused_dates(spec, dates)
    with ExitStack() as kept:
        blocks = kept.enter_context(source.derive(partial(usable_rows, spec, unused_dates)).kept())
        loosest = loosest_limits(spec, limits)
        scan = blocks.aggregate(partial(_scan, spec, loosest), add)
        classes = _checked_classes(spec, scan, loosest)
        kinds, left_out = choose_kinds(spec, scan, unused_dates)
        check_kinds(spec, kinds, len(classes or []), limits)
        blocks, formats = settle_dates(blocks, spec, date_columns(kinds))
        test_rows = None
        if test_data is not None:
            opening = open_test_rows(as_blocks(test_data), spec, kinds, formats, classes)
            test_rows = kept.enter_context(opening)
        dataset = Dataset(with_times(blocks, spec), spec, scan, kinds, limits, test_rows)
        if texts := unhelpful_text(dataset):
            dataset.leave_out(texts)
            left_out.append(unhelpful_text_notice(texts))
        fitted_inputs = dataset.fit_inputs(EVERY_ROW)
        _check_inputs(spec, fitted_inputs.inputs, limits)
        notices = [
            *unlabelled_notices(spec.target, scan.unlabelled),
            *left_out,
            *cleaning_notices(spec, scan, fitted_inputs.inputs),
            *split_notices(spec, dataset.split, list(dict.fromkeys([*dates, *formats]))),
        ]
        yield _Opened(dataset, fitted_inputs, notices)


def _unused_dates(spec: Spec, dates: Sequence[str]) -> list[str]:
    """The dates that are on offer as features, but that a plain request leaves out."""
    if spec.transform.auto:
        return []
    offered = set(spec.feature_names(dates)) - spec.declared_kinds.keys()
    return [name for name in dates if name in offered]


def _scan(spec: Spec, limits: Limits, rows: RawRows) -> ColumnScan:
    """Scans the features alone, as an exposure is used even if it is constant or repeats one."""
    features = rows.table.select([name for name in rows.table.names if name != spec.exposure])
    return ColumnScan.of(spec, limits, replace(rows, table=features))


def _checked_classes(spec: Spec, scan: ColumnScan, limits: Limits) -> list[Label] | None:
    if not scan.rows:
        raise no_rows(spec)
    if not spec.is_classifier:
        return None
    classes = scan.classes(spec.positive)
    check_label_lengths(spec.target, classes)
    check_classes(spec, classes, limits)
    check_class_sizes(spec, len(classes), scan.rows)
    return classes


def _check_inputs(spec: Spec, inputs: Sequence[Input], limits: Limits) -> None:
    for column in inputs:
        check_label_lengths(column.name, column.known_labels)
        if options := spec.columns.get(column.name):
            column.check_options(options)
    numbers = [column.name for column in inputs if column.has_powers]
    widths = {column.name: column.least_width for column in inputs if not column.has_powers}
    check_width(spec, numbers, widths, limits)
    check_components(spec, len(numbers), list(widths.values()))
