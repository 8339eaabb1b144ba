"""All that comes before a fit: the scan, each column's kind, the copies and the split."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import add

from models_core.blocks import Blocks
from models_core.columns.base import Input
from models_core.columns.levels import class_finder
from models_core.errors import DataError, Notice
from models_core.features.keys import Repeats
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
from models_core.training.dates import DateReading, read_as_date, wild_date_notices, with_dates
from models_core.training.learn import unhelpful_text, unhelpful_text_notice
from models_core.training.prepare import (
    choose_kinds,
    cleaning_notices,
    holds_compact_dates,
    ids_of_copies,
)
from models_core.training.repeats import find_repeats
from models_core.training.scan import ColumnScan
from models_core.training.stamps import find_stamps
from models_core.training.timing import (
    DatedSample,
    by_time,
    dates_on_offer,
    random_split_notice,
    usual_fraction,
    why_not_by_time,
)
from models_core.training.validation import is_time_a_date, plan_split, split_notices, with_times

PARTED = 1.1
"""A date that makes so many times as many rows distinct is one in which copies differ."""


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
        repeats = _repeats(blocks, scan, kinds)
        for notice in ids_of_copies(spec, scan, kinds, repeats.distinct) if repeats else []:
            kinds = {name: kind for name, kind in kinds.items() if name not in notice.columns}
            left_out.append(notice)
        test_rows = None
        if test_data is not None:
            opening = open_test_rows(as_blocks(test_data), spec, kinds, formats, classes)
            test_rows = kept.enter_context(opening)
        compact = [name for name in scan.tally.positions if holds_compact_dates(scan, name)]
        offered = dates_on_offer(spec, list(dict.fromkeys([*dates, *features, *compact])))
        guess = _guess_time(blocks, spec, scan, kinds, repeats, offered, readings)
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
            *split_notices(spec, dataset.split, wild_times),
            *(guess.notices if dataset.split.count(TEST) and not test_rows else []),
        ]
        yield TrainingData(dataset, fitted_inputs, notices)


def _repeats(blocks: Blocks[RawRows], scan: ColumnScan, kinds: dict[str, str]) -> Repeats | None:
    repeats = find_repeats(blocks, scan, kinds)
    if not repeats and (stamps := find_stamps(blocks, scan, list(kinds))):
        others = {name: kind for name, kind in kinds.items() if name not in stamps}
        repeats = find_repeats(blocks, scan, others)
    return repeats


@dataclass(frozen=True)
class _TimeGuess:
    """The rows and the spec with any time that was chosen, or why none could be."""

    blocks: Blocks[RawRows]
    spec: Spec
    repeats: Repeats | None
    readings: dict[str, DateReading]
    notices: list[Notice]


def _guess_time(
    blocks: Blocks[RawRows],
    spec: Spec,
    scan: ColumnScan,
    kinds: dict[str, str],
    repeats: Repeats | None,
    offered: Sequence[str],
    known: Mapping[str, DateReading],
) -> _TimeGuess:
    """Takes the likeliest of the `offered` dates that can test a model, if any can."""
    readings, reasons = {}, {}
    for name in offered:
        try:
            readings[name] = known.get(name) or read_as_date(blocks, spec, name)
        except DataError:
            reasons[name] = f"no one format reads all its cells (see `columns.{name}.format`)"
    if readings:
        dated, fraction = with_dates(blocks, readings, []), usual_fraction(spec)
        sample = DatedSample.draw(dated, {n: own.format for n, own in readings.items()}, scan.rows)
        for name in sample.likely_times(spec.is_classifier):
            timed, own_spec = with_times(dated, name, readings[name].format), by_time(spec, name)
            copies = repeats and _repeats(timed, scan, kinds)
            if repeats and (copies.distinct if copies else scan.rows) > PARTED * repeats.distinct:
                # It tells copies apart, as a time of loading does, so they would straddle the cut.
                continue
            classes = scan.classes(spec.positive) if spec.is_classifier else [""]
            sizes = scan.class_counts(classes).sum(axis=0)
            split = plan_split(timed, own_spec, class_finder(classes), sizes, fraction, copies)
            reason = why_not_by_time(split, fraction, name in kinds)
            if not sample.varies_before(name, 1 - fraction):
                reason = "the target never varies in the earlier rows"
            if not reason:
                return _TimeGuess(timed, own_spec, copies, {name: readings[name]}, [])
            reasons[name] = reason
    return _TimeGuess(blocks, spec, repeats, {}, [random_split_notice(reasons)] if reasons else [])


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
