"""The one training pipeline, from blocks of rows and a spec to a tested model.

`training_data` scans the rows, chooses each column's kind, finds any copies and plans the split.
`learn` fits a model to one part of the rows. `assemble` has it fit all of them, and tests a second
fit that never saw the test rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add

from models_core.blocks import Blocks, one_blas_thread
from models_core.columns.base import Input
from models_core.columns.date import without_brief_season
from models_core.columns.kinds import KINDS
from models_core.columns.parsing import ReadingRules
from models_core.columns.text import text_inputs
from models_core.errors import DataError, Notice, listing
from models_core.features.rows import (
    RawRows,
    Rows,
    as_blocks,
    column_names,
    date_columns,
    unlabelled_notices,
    usable_rows,
)
from models_core.fingerprints import learn_fingerprints
from models_core.metrics.evaluator import Evaluator, Measured
from models_core.metrics.measure import measure, measure_with_uncertainty
from models_core.model import Model
from models_core.options import Limits
from models_core.predictor import Predictor
from models_core.records import Diagnostics, Metrics, Progress, TestedBy
from models_core.spec import Spec
from models_core.spec_checks import (
    check_class_sizes,
    check_classes,
    check_components,
    check_kinds,
    check_label_lengths,
    check_spec,
    check_width,
    declared_text,
    is_additive,
    loosest_limits,
    match_columns,
    no_rows,
    not_applicable,
)
from models_core.splits import EVERY_ROW, TEST, TRAIN, Part
from models_core.table import ColumnProfile, Label, Table
from models_core.training.advice import (
    calibration_advice,
    class_advice,
    column_advice,
    quality_advice,
)
from models_core.training.calibration import MIN_ROWS_FOR_FOLDS, calibrated, with_margin_scale
from models_core.training.codes import find_codes
from models_core.training.dataset import Dataset, FittedInputs, open_test_rows
from models_core.training.dates import read_as_date, wild_date_notices, with_dates
from models_core.training.diagnostics import (
    RowSample,
    draw_rows,
    reference_size,
    sample_size,
    summarise,
    training_reference,
    unusual_rows,
    why_no_inference,
)
from models_core.training.prepare import (
    choose_kinds,
    cleaning_notices,
    holds_compact_dates,
    ids_of_copies,
)
from models_core.training.problem import PartFit, PlainProblem, plain_problem
from models_core.training.progress import ProgressRange, whole_job
from models_core.training.repeats import find_repeats
from models_core.training.residuals import outlier_advice, skew_advice
from models_core.training.scan import ColumnScan
from models_core.training.select import select
from models_core.training.spread import with_intervals
from models_core.training.timing import dates_on_offer, guess_time
from models_core.training.tune import LossSums, held_out_losses, tune
from models_core.training.validation import is_time_a_date, split_notices, with_times

ROWS_PER_TERM = 10
"""With so many rows for each term, a wild test error is the row's fault and not the model's."""

KNOTS_BESIDE_TEXT = 8
"""The fit with text has only a ridge to keep a curve smooth."""

ENOUGH_HELD_ROWS = 300
"""Folds are tried until they have held out so many rows."""


@dataclass(frozen=True)
class HeldOut:
    """What the test rows showed. By default there were none."""

    measured: Measured | None = None
    evaluator: Evaluator | None = None
    predictor: Predictor | None = None
    """The served predictor, with what its intervals need."""
    notices: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    """Its spec names the time that was chosen, as if the request had."""
    fitted_inputs: FittedInputs
    """What was learnt of the columns from every row."""
    notices: list[Notice]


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
    with one_blas_thread(), training_data(source, test_data, spec, dates, limits) as opened:
        model = assemble(opened.dataset, opened.fitted_inputs, working)
    predictor = model.predictor.with_readings(readings or {}, spec.roles.values())
    if positional:
        columns = [name for name in names if name != spec.target]
        predictor = predictor.model_copy(update={"array_columns": columns})
    as_dates = {column.name for column in predictor.inputs if column.is_time}
    notices = [n for n in notices if n.code != "date_as_number" or as_dates.isdisjoint(n.columns)]
    warnings = [*notices, *opened.notices, *model.warnings]
    tested_by = model.tested_by
    if tested_by and test_data is not None:
        tested_by = TestedBy(method="dataset")
    # The spec stays the request's, so that a training `like` this one chooses its own time.
    return model.model_copy(
        update={"spec": spec, "tested_by": tested_by, "predictor": predictor, "warnings": warnings}
    )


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
        compact = [name for name in scan.columns.positions if holds_compact_dates(scan, name)]
        offered = dates_on_offer(spec, list(dict.fromkeys([*dates, *features, *compact])))
        guess = guess_time(blocks, spec, scan, kinds, repeats, offered, readings)
        spec, readings = guess.spec, readings | guess.readings
        dataset = Dataset(guess.blocks, spec, scan, kinds, limits, guess.repeats, test_rows)
        wild_times = sum(
            r.wild_rows for name, r in readings.items() if name == spec.validation.time
        )
        if texts := _unhelpful_text(dataset):
            dataset.leave_out(texts)
            left_out.append(_unhelpful_text_notice(texts))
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


def _unhelpful_text(data: Dataset) -> list[str]:
    """The text columns, if folds of the training rows are predicted better without them.

    The fit with text has no pairs, no log link and only coarse curves, and a column of names or
    addresses seldom makes up for those.
    """
    spec = data.spec
    texts = [name for name, kind in data.kinds.items() if KINDS[kind].has_words]
    others = [name for name in data.kinds if name not in texts]
    is_asked_for = declared_text(spec) or not set(texts).isdisjoint(spec.features or [])
    if is_asked_for or not (texts and others and is_additive(spec)):
        return []
    part = TRAIN if data.split.count(TEST) else EVERY_ROW
    if data.count(part) < MIN_ROWS_FOR_FOLDS or len(data.classes or []) > data.limits.classes:
        return []
    with_text, without_text, progress = LossSums(), LossSums(), whole_job(None)
    try:
        for training in reversed(data.split.without_each_fold(part, "transform.auto")):
            fold = data.fit_inputs(training)
            rivals = [learn(data, own, progress).predictor for own in (fold, fold.keeping(others))]
            first, second = held_out_losses(data, fold, rivals)
            with_text, without_text = with_text + first, without_text + second
            if with_text.rows >= ENOUGH_HELD_ROWS:
                break
    except DataError:
        # There are too few groups or times for folds, or one of the two fits does not apply.
        return []
    return texts if without_text.total < with_text.total else []


def _unhelpful_text_notice(names: list[str]) -> Notice:
    """The warning for the columns that `_unhelpful_text` found."""
    message = (
        f"Left out {listing(names)}: held-out rows were predicted better without this text, which "
        "rules out pairs and the log link. To use it anyway, give it the kind `text` in `columns`."
    )
    return Notice(code="free_text_column", message=message, columns=names)


def learn(
    data: Dataset,
    fitted_inputs: FittedInputs,
    progress: ProgressRange,
    infer: bool = False,
    nearby: PartFit | None = None,
) -> PartFit:
    """Fits a text, additive or plain model, whichever the inputs and the spec call for.

    `nearby` was learnt from nearly the same rows. It only saves time.
    """
    # These two are imported on use, so that a plain model never waits for their loops.
    if text_inputs(fitted_inputs.inputs):
        from models_core.fit.additive.evidence import with_common_blanks
        from models_core.training.text import learn_with_text

        inputs = [column.coarsened(KNOTS_BESIDE_TEXT) for column in fitted_inputs.inputs]
        time = data.spec.validation.time
        inputs = [without_brief_season(own) if own.name == time else own for own in inputs]
        inputs = with_common_blanks(inputs, data.count(fitted_inputs.part))
        fitted_inputs = replace(fitted_inputs, inputs=inputs)
        predictor, fit = learn_with_text(data, fitted_inputs, progress)
        return PartFit(predictor, fit, None, fitted_inputs, None, None)
    if is_additive(data.spec):
        from models_core.training.forecast import learn_additive

        return learn_additive(data, fitted_inputs, progress, infer)
    spec, folds = data.spec, data.split.folds
    tuning_effort = 5 * folds if "auto" in (spec.options.l1, spec.options.l2) else 0
    tuning, selecting, retuning, fitting, calibrating = progress.divide(
        [
            tuning_effort,
            folds * len(fitted_inputs.inputs) ** 2 / 2 if spec.selection else 0,
            tuning_effort if spec.selection else 0,
            1,
            folds if spec.options.calibrate else 0,
        ]
    )

    options = tune(data, fitted_inputs, tuning)
    selection = select(data, fitted_inputs, options, selecting) if spec.selection else None
    if selection and selection.dropped:
        fitted_inputs = fitted_inputs.keeping(selection.kept)
        options = tune(data, fitted_inputs, retuning)
    fitting.reach(0.0)
    with plain_problem(data, fitted_inputs) as problem:
        head_start = nearby.fit if nearby and _has_same_terms(problem, nearby) else None
        fit = problem.solve(
            options, infer=infer, on_iteration=fitting.on_iteration, nearby=head_start
        )
    predictor = problem.predictor(fit)
    if fit.link == "sign":
        predictor = with_margin_scale(data, fitted_inputs, predictor)
    if options.calibrate:
        predictor = calibrated(data, fitted_inputs, predictor, calibrating)
    return PartFit(predictor, fit, problem.builder, fitted_inputs, problem.pca, selection)


def _has_same_terms(problem: PlainProblem, other: PartFit) -> bool:
    ours, theirs = (
        [column.column_names() for column in side.fitted_inputs.inputs] for side in (problem, other)
    )
    return ours == theirs and not problem.projection


def assemble(data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange) -> Model:
    """Fits the model, measures it, tests its method, and gathers what it reports."""
    spec = data.spec
    fits_again = data.split.count(TEST) > 0
    fitting, measuring, testing = progress.divide([8, 1, 7 if fits_again else 0])
    served = learn(data, fitted_inputs, fitting.begin("fitting"), infer=not why_no_inference(spec))
    measuring.begin("measuring")
    evaluator = _evaluator(data, served, EVERY_ROW)
    own = measure(evaluator, _rows_to_measure(data, EVERY_ROW, served))
    inputs, names = served.predictor.inputs, served.predictor.features
    drawn = draw_rows(data, EVERY_ROW, fitted_inputs.names, reference_size(inputs))
    shown = drawn.take(slice(sample_size(fitted_inputs.inputs, len(fitted_inputs.prior))))
    sample = RowSample.of(fitted_inputs.inputs, shown)
    held_out = _test(data, served, testing)

    test = held_out.measured
    metrics = Metrics(train=own.scores, test=test.scores if test else None)
    predictor = held_out.predictor or served.predictor
    # Wild rows rule the metrics, which then say nothing of skill or of overfitting.
    outliers = list(outlier_advice(data, EVERY_ROW, evaluator, own.scores, sample))
    warnings = [
        *column_advice(data, served, sample),
        *class_advice(data, fitted_inputs, predictor),
        *skew_advice(data, evaluator, sample),
        *(outliers or _skill_advice(data, served, sample, metrics, held_out)),
        *calibration_advice(data),
        *held_out.notices,
    ]
    # Beside a class of negligible weight, rounding can take the other's share past 1.
    prior = fitted_inputs.prior.clip(max=1) if spec.is_classifier else fitted_inputs.prior
    return Model(
        spec=spec,
        predictor=predictor,
        metrics=metrics,
        uncertainty=test.uncertainty if test else None,
        prior=prior.tolist(),
        convergence=served.fit.convergence,
        summary=summarise(spec, predictor, served.fit, served.order),
        warnings=warnings,
        penalty=served.fit.penalty,
        selection=served.selection,
        pca=served.pca,
        smoothing=served.smoothing,
        thresholds=test.thresholds if test else None,
        reference=training_reference(
            data, served, drawn, held_out.evaluator, (test or own).calibration
        ),
        fingerprints=learn_fingerprints(inputs, data.rows(EVERY_ROW, names), data.has_copies),
        diagnostics=Diagnostics(
            held_out=test is not None,
            roc=(test or own).roc,
            calibration=(test or own).calibration,
            sample={name: cells for name, cells in sample.by_name().items() if name in names},
            sample_scores=evaluator.scores(shown).tolist() if text_inputs(inputs) else [],
            sample_target=sample.target.tolist(),
            unusual=unusual_rows(data, evaluator, sample),
        ),
    )


def _test(data: Dataset, served: PartFit, progress: ProgressRange) -> HeldOut:
    """Runs the whole method again on the training rows alone, and scores it on the test rows."""
    if not data.count(TEST):
        return HeldOut()
    try:
        testing = progress.begin("testing")
        trial = served
        if not data.has_separate_test:
            trial = learn(data, data.fit_inputs(TRAIN), testing, nearby=served)
        evaluator = _evaluator(data, trial, TEST)
        measured = measure_with_uncertainty(evaluator, _rows_to_measure(data, TEST, trial))
        return HeldOut(measured, evaluator, with_intervals(data, served.predictor, evaluator))
    except DataError as error:
        step = "scoring them" if data.has_separate_test else "the fit without them"
        message = f"There are no metrics for the test rows, as {step} failed. {error}"
        return HeldOut(notices=[Notice(code="not_tested", message=message)])


def _rows_to_measure(data: Dataset, part: Part, part_fit: PartFit) -> Blocks[Rows]:
    """Measuring gives each row a score for every class, so many classes need smaller blocks."""
    return data.pieces(part, part_fit.fitted_inputs.names, len(data.classes or []))


def _evaluator(data: Dataset, part_fit: PartFit, part: Part) -> Evaluator:
    return Evaluator.of(
        data.spec,
        part_fit.predictor,
        part_fit.fitted_inputs.prior,
        complete=data.is_complete,
        rows=data.count(part),
        with_thresholds=part == TEST,
    )


def _skill_advice(
    data: Dataset, served: PartFit, sample: RowSample, metrics: Metrics, held_out: HeldOut
) -> list[Notice]:
    uncertainty = held_out.measured.uncertainty if held_out.measured else None
    notices = list(quality_advice(data, served, metrics, uncertainty or {}))
    has_few_terms = served.freedom * ROWS_PER_TERM <= data.count(EVERY_ROW)
    if notices and has_few_terms and held_out.evaluator and metrics.test:
        # A wild row can bend the served fit towards itself, and so show only where it is held out.
        return list(outlier_advice(data, TEST, held_out.evaluator, metrics.test, sample)) or notices
    return notices
