"""Reads the dataset that `validation.dataset_id` names, as the training rows were read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from models_core.arrays import Ints
from models_core.data.blocks import Blocks
from models_core.data.table import Coded, Label, Table, match_key
from models_core.errors import DataError, listing, quote
from models_core.features.rows import RawRows, column_names, usable_rows
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.levels import LevelIndex, class_finder
from models_core.pipeline.opening.dates import settle_dates
from models_core.pipeline.opening.selector import class_indices
from models_core.schema.checks import no_rows
from models_core.schema.spec import ColumnSpec, Spec, Validation


@dataclass(frozen=True)
class SeparateRows:
    """The usable rows of the test dataset."""

    blocks: Blocks[RawRows]
    starts: Ints
    """The `start` of each block that has any."""
    counts: Ints
    """Those blocks × classes: how many rows there are."""


@contextmanager
def open_test_rows(
    source: Blocks[Table],
    spec: Spec,
    kinds: Mapping[str, str],
    formats: Mapping[str, str],
    classes: Sequence[Label] | None,
) -> Iterator[SeparateRows]:
    """Checks and keeps the rows. `kinds` has the features, and `formats` those that are dates."""
    with _blamed_on_the_test_dataset():
        names = column_names(source)
        spellings = _training_spellings(names, [*kinds, *spec.roles.values()])
        own_spec = _test_spec(spec, kinds, formats, set(spellings))
    with source.derive(partial(_test_rows, own_spec, spellings)).kept() as raw:
        with _blamed_on_the_test_dataset():
            blocks, _ = settle_dates(raw, own_spec, formats)
            work = partial(_count, class_finder(classes or [""]), classes or [""])
            found = [(start, counts) for start, counts in blocks.map(work) if counts.any()]
            if not found:
                raise no_rows(own_spec)
        starts, counts = map(np.array, zip(*found, strict=True))
        yield SeparateRows(blocks, starts, counts)


@contextmanager
def _blamed_on_the_test_dataset() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(error.code, f"In the test dataset: {error.detail}") from None


def _training_spellings(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The test dataset's names, with those that the training uses spelled as it spells them."""
    absent = {match_key(name): name for name in set(wanted) - set(names)}
    used = set(wanted)
    return [name if name in used else absent.pop(match_key(name), name) for name in names]


def _test_spec(
    spec: Spec, kinds: Mapping[str, str], formats: Mapping[str, str], present: set[str]
) -> Spec:
    """Every feature has its kind stated. Weights and groups count only if the dataset has them."""
    needed = [name for name in (*kinds, spec.exposure, spec.target) if name is not None]
    if missing := [name for name in needed if name not in present]:
        raise DataError(
            "missing_feature",
            f"There is no column {listing(missing)}. Add it, or train without it.",
        )
    group = spec.validation.group or spec.options.cluster
    return Spec(
        algorithm=spec.algorithm,
        target=spec.target,
        features=list(kinds),
        columns={n: ColumnSpec(kind=kind, format=formats.get(n)) for n, kind in kinds.items()},
        weight=spec.weight if spec.weight in present else None,
        exposure=spec.exposure,
        validation=Validation(group=group if group in present else None),
    )


def _test_rows(spec: Spec, names: Sequence[str], table: Table) -> RawRows:
    return usable_rows(spec, (), table.renamed(names))


def _count(finder: LevelIndex, classes: Sequence[Label], raw: RawRows) -> tuple[int, Ints]:
    """The block's `start`, and its rows of each class."""
    found = class_indices(finder, raw)
    if isinstance(raw.target, Coded) and len(unknown := np.flatnonzero(found == UNSEEN)):
        label = raw.target.levels[raw.target.codes[unknown[0]]]
        raise DataError(
            "unknown_class",
            f"Row {raw.positions[unknown[0]] + 1} has the class {quote(label)}, but the training "
            f"classes are {listing(classes)}. Correct or remove such rows.",
        )
    return raw.table.start, np.bincount(found, minlength=len(classes))
