"""All that comes before a fit: the scan, each column's kind, the copies and the split."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import add

from models_core.blocks import Blocks
from models_core.columns.base import Input
from models_core.errors import Notice
from models_core.features.rows import (
    RawRows,
    as_blocks,
    date_columns,
    unlabelled_notices,
    usable_rows,
)
from models_core.options import Limits
from models_core.spec import Spec
from models_core.spec_checks import (
    check_class_sizes,
    check_classes,
    check_components,
    check_kinds,
    check_label_lengths,
    check_width,
    loosest_limits,
    no_rows,
)
from models_core.splits import EVERY_ROW, TEST
from models_core.table import Label, Table
from models_core.training.codes import find_codes
from models_core.training.dataset import Dataset, FittedInputs, open_test_rows
from models_core.training.dates import read_as_date, wild_date_notices, with_dates
from models_core.training.learn import unhelpful_text, unhelpful_text_notice
from models_core.training.prepare import (
    choose_kinds,
    cleaning_notices,
    holds_compact_dates,
    ids_of_copies,
)
from models_core.training.repeats import find_repeats
from models_core.training.scan import ColumnScan
from models_core.training.timing import dates_on_offer, guess_time
from models_core.training.validation import is_time_a_date, split_notices, with_times


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    """Its spec names the time that was chosen, as if the request had."""
    fitted_inputs: FittedInputs
    """What was learnt of the columns from every row."""
    notices: list[Notice]


@contextmanager
def training_data(
    source: Blocks[Table],
    test_data: Table | Blocks[Table] | None,
    spec: Spec,
    dates: Sequence[str],
    limits: Limits,
) -> Iterator[TrainingData]:
    """Scans the rows, chooses each column's kind and plans the split. The rows stay kept within."""
    unused_dates = _unused_dates(spec, dates)
    with ExitStack() as kept:
        loosest = loosest_limits(spec, limits)
        read = partial(usable_rows, spec, unused_dates, dates=dates_on_offer(spec, dates))
        blocks = kept.enter_context(source.derive(read).kept())
        scan = blocks.aggregate(partial(_scan, spec, loosest), add)
        classes = _checked_classes(spec, scan, loosest)
        if codes := find_codes(blocks, spec, scan):
            kept.close()
            blocks = kept.enter_context(source.derive(partial(read, codes=codes)).kept())
            scan = blocks.aggregate(partial(_scan, spec, loosest), add)
        kinds, left_out = choose_kinds(spec, scan, unused_dates, codes)
        check_kinds(spec, kinds, len(classes or []), limits)
        features, time = date_columns(kinds), spec.validation.time
        stated = [time] if time is not None and is_time_a_date(blocks, spec) else []
        readings = {name: read_as_date(blocks, spec, name) for name in [*features, *stated]}
        formats = {name: readings[name].format for name in features}
        unsettled, blocks = blocks, with_dates(blocks, readings, features)
        if time is not None:
            blocks = with_times(blocks, time, readings[time].format if stated else None)
        repeats = find_repeats(blocks, scan, kinds)
        for notice in ids_of_copies(spec, scan, kinds, repeats.distinct) if repeats else []:
            kinds = {name: kind for name, kind in kinds.items() if name not in notice.columns}
            left_out.append(notice)
        test_rows = None
        if test_data is not None:
            opening = open_test_rows(as_blocks(test_data), spec, kinds, formats, classes)
            test_rows = kept.enter_context(opening)
        compact = [name for name in scan.tally.positions if holds_compact_dates(scan, name)]
        offered = dates_on_offer(spec, list(dict.fromkeys([*dates, *features, *compact])))
        guess = guess_time(blocks, spec, scan, kinds, repeats, offered, readings)
        spec, readings = guess.spec, readings | guess.readings
        dataset = Dataset(guess.blocks, spec, scan, kinds, limits, guess.repeats, test_rows)
        wild_times = sum(
            r.wild_rows for name, r in readings.items() if name == spec.validation.time
        )
        if texts := unhelpful_text(dataset):
            dataset.leave_out(texts)
            left_out.append(unhelpful_text_notice(texts))
        fitted_inputs = dataset.fit_inputs(EVERY_ROW)
        _check_inputs(spec, fitted_inputs.inputs, limits)
        notices = [
            *unlabelled_notices(spec.target, scan.unlabelled),
            *left_out,
            *cleaning_notices(spec, scan, fitted_inputs.inputs),
            *dataset.set_test_apart(fitted_inputs),
            *wild_date_notices(unsettled, readings),
            *([] if test_rows else split_notices(spec, dataset.split, wild_times)),
            *(guess.notices if dataset.split.count(TEST) else []),
        ]
        yield TrainingData(dataset, fitted_inputs, notices)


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
