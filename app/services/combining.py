"""Several stored datasets as one table: a profile of them all, and their blocks in turn.

Nothing is copied. Each dataset keeps the numbers that it was read as, and is loaded by the types
and rules of the whole, just as a test set is by those of its training set.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, combinations
from typing import Literal, NamedTuple, Self

from app.tables.names import name_key, spellings
from app.tables.profile import (
    DatasetLayout,
    DatasetProfile,
    FoundSentinels,
    InvalidCells,
    NumberReading,
    StoredColumn,
)
from app.tables.scoring_input.datasets import Loaders, validation_loaders
from app.tables.store.dataset import (
    DatasetColumn,
    columns_of,
    field_of,
    loaders_of,
    training_fields,
)
from models_core.columns.base import UNSEEN
from models_core.columns.levels import FLAG_WORDS, LevelIndex
from models_core.columns.parsing import NO_RULES, SECONDS, ReadingRules, UnreadableCell, fits_unit
from models_core.errors import DataError, Notice, listing, quote
from models_core.spec import Spec
from models_core.table import Coded, ColumnProfile, Label, Table, level_name, match_key

ColumnType = Literal["number", "text", "boolean", "date"]

FEW_VALUES = 20
"""A column with more different numbers is a measurement, among which text is a mistake."""
FLAG_PAIRS = (("1", "0"), ("true", "false"), *FLAG_WORDS)


class Share(NamedTuple):
    """What one dataset has of a column."""

    number: int
    """The dataset's place in the list, from 1."""
    dataset: DatasetProfile
    column: DatasetColumn

    @property
    def profile(self) -> ColumnProfile:
        return self.column.profile

    @property
    def stored(self) -> StoredColumn:
        return self.column.stored

    @property
    def filled(self) -> int:
        return self.dataset.rows - self.profile.missing

    @property
    def has_many_values(self) -> bool:
        return self.profile.distinct is None or self.profile.distinct > FEW_VALUES

    @property
    def levels(self) -> list[str]:
        """The commonest, unless it holds numbers."""
        return [level_name(top.level) for top in self.profile.top_levels or []]

    @property
    def holds_flags(self) -> bool:
        """Whether it holds only true and false, in one pair of spellings."""
        found = {*map(match_key, self.levels), *map(level_name, self.stored.few_numbers or [])}
        return bool(found) and any(found <= set(pair) for pair in FLAG_PAIRS)


@dataclass(frozen=True)
class Combination:
    """Some datasets, of which only the columns that all have are used."""

    datasets: Sequence[DatasetProfile]
    shared: dict[str, list[Share]]
    """By the first dataset's spelling. A dataset in which the column is empty says nothing."""
    lacking: dict[str, int]
    """Each other column, with the number of the first dataset that lacks it."""

    @classmethod
    def of(cls, datasets: Sequence[DatasetProfile]) -> Self:
        columns = [columns_of(dataset) for dataset in datasets]
        names = list(columns[0])
        for own in columns[1:]:
            matched = {match for found in spellings(names, own).values() for match in found[:1]}
            names += [name for name in own if name not in matched]
        found = [spellings(names, own) for own in columns]
        shared, lacking = {}, {}
        for name in names:
            if without := [at + 1 for at, own in enumerate(found) if not own[name]]:
                lacking[name] = without[0]
                continue
            shares = [
                Share(at + 1, dataset, columns[at][found[at][name][0]])
                for at, dataset in enumerate(datasets)
            ]
            shared[name] = [share for share in shares if share.filled] or shares[:1]
        if not shared:
            detail = "The datasets in `dataset_id` have no column in common. Name them alike."
            raise DataError("unknown_column", detail)
        return cls(datasets, shared, lacking)

    def profile(self, target: str | None = None) -> DatasetProfile:
        """The profile of the whole. It has no file, and some counts of values are lower bounds.

        Given the `target`, it does not warn of a difference there that `loaders` settles.
        """
        first, rows = self.datasets[0], sum(dataset.rows for dataset in self.datasets)
        if len(self.datasets) == 1:
            return first
        codes = list(dict.fromkeys(code for each in self.datasets for code in each.missing_values))
        rules = NO_RULES.overridden(None, codes)
        columns = [_Column(name, shares, rules) for name, shares in self.shared.items()]
        return DatasetProfile(
            rows=rows,
            columns=[column.profile(rows) for column in columns],
            warnings=self._warnings(columns, target),
            missing_values=codes,
            read=first.read,
            layout=DatasetLayout(
                block_rows=first.layout.block_rows, columns=[c.stored() for c in columns]
            ),
        )

    def restricted(self, spec: Spec) -> tuple[Spec, list[Notice]]:
        """The spec without the columns that some dataset lacks, and the warning that says so."""
        if not self.lacking:
            return spec, []
        lacking = {name_key(name): number for name, number in self.lacking.items()}

        def is_kept(name: str) -> bool:
            return name in self.shared or name_key(name) not in lacking

        for field, name in spec.roles.items():
            if not is_kept(name):
                raise DataError(
                    "unknown_column",
                    f"`{field}` names {quote(name)}, which {_dataset(lacking[name_key(name)])} "
                    "lacks. Add the column there, or leave that dataset out.",
                )
        products = [names for names in spec.transform.interactions if all(map(is_kept, names))]
        kept = {
            "features": spec.features and list(filter(is_kept, spec.features)),
            "exclude": list(filter(is_kept, spec.exclude)),
            "categorical": list(filter(is_kept, spec.categorical)),
            "columns": {name: column for name, column in spec.columns.items() if is_kept(name)},
            "sentinels": {name: codes for name, codes in spec.sentinels.items() if is_kept(name)},
            "transform": spec.transform.model_copy(update={"interactions": products}),
        }
        wanted = set(map(name_key, spec.feature_names(list(self.lacking))))
        wanted -= set(map(name_key, spec.exclude))
        notices = []
        if missed := [name for name in self.lacking if name_key(name) in wanted]:
            message = (
                f"Not every dataset has {listing(missed)}, so the model does without: "
                f"{_dataset(self.lacking[missed[0]])} lacks {quote(missed[0])}. If a column was "
                "renamed, give it one name."
            )
            notices.append(Notice(code="column_not_shared", message=message, columns=missed))
        changed = {field: value for field, value in kept.items() if value != getattr(spec, field)}
        return spec.model_copy(update=changed), notices

    def loaders(self, urls: Sequence[str], whole: DatasetProfile, spec: Spec) -> Loaders:
        """Every block, with the rows numbered through. `whole` gives the types and the rules."""
        by_dataset: list[dict[str, _Spellings]] = [{} for _ in urls]
        for field in training_fields(whole, spec):
            if field.levels:
                is_target, shares = field.name == spec.target, self.shared[field.name]
                leaders, followers = _leaders(shares)
                if is_target and _are_flags(shares):
                    known = _Spellings.of_flags(shares, urls)
                    for share in shares:
                        by_dataset[share.number - 1][field.name] = known
                elif followers:
                    known = _Spellings.of(leaders, urls, is_target=is_target)
                    for share in followers:
                        by_dataset[share.number - 1][field.name] = known
        starts = accumulate((dataset.rows for dataset in self.datasets), initial=0)
        loaders = Loaders()
        for at, (url, dataset, start) in enumerate(zip(urls, self.datasets, starts, strict=False)):
            try:
                own = validation_loaders(url, dataset, whole, spec)
            except DataError as error:
                raise _within(at + 1, error) from None
            loaders += [partial(_load, load, at + 1, start, by_dataset[at]) for load in own]
        return loaders

    def _warnings(self, columns: Sequence["_Column"], target: str | None) -> list[Notice]:
        """One of each kind for a column: the first dataset's that still holds."""
        names = {
            (share.number, share.profile.name): column.name
            for column in columns
            for share in column.shares
            if share.profile.type == column.type
        }
        found: dict[tuple[str, ...], Notice] = {}
        for number, dataset in enumerate(self.datasets, 1):
            invalid = [c.invalid_cells.problem for c in dataset.layout.columns if c.invalid_cells]
            for notice in dataset.warnings:
                if notice not in invalid and all((number, n) in names for n in notice.columns):
                    about = [names[number, name] for name in notice.columns]
                    found.setdefault((notice.code, *about), _notice_in(number, notice, about))
        compared = [own for own in columns if not (own.name == target and _are_flags(own.shares))]
        return [*found.values(), *(notice for column in compared for notice in column.notices())]


class _Column:
    """One column over all the datasets, typed much as it would be in a single file."""

    def __init__(self, name: str, shares: Sequence[Share], rules: ReadingRules) -> None:
        self.name, self.shares, self._rules = name, shares, rules
        self._numeric = [share for share in shares if share.profile.type == "number"]
        self._others = [share for share in shares if share.profile.type != "number"]
        self._readings = [s.stored.reading for s in self._numeric if s.stored.reading]
        self._numbers = self._few_numbers()
        self.type = self._type()

    def _few_numbers(self) -> list[float] | None:
        listed = [share.stored.few_numbers for share in self._numeric]
        if None in listed:
            return None
        return sorted({number for numbers in listed for number in numbers or []})

    def _type(self) -> ColumnType:
        types = {share.profile.type for share in self.shares}
        if len(types) == 1:
            return types.pop()
        dated = sum(share.filled for share in self._others if share.profile.type == "date")
        if 2 * dated > sum(share.filled for share in self._others):
            return "date"
        if types == {"number", "boolean"} and self._numbers and {*self._numbers} <= {0, 1}:
            return "boolean"
        is_measured = any(s.has_many_values and not s.stored.holds_codes for s in self._numeric)
        # Such as ticket numbers, of which some have letters.
        are_codes = all(share.stored.is_whole is not False for share in self._numeric) and any(
            share.has_many_values for share in self._others
        )
        return "number" if is_measured and not are_codes else "text"

    def profile(self, rows: int) -> ColumnProfile:
        missing = rows - sum(share.filled for share in self.shares)
        profile = ColumnProfile(name=self.name, type=self.type, missing=missing)
        if self.type == "number":
            ends = {end for s in self._numeric for end in (s.profile.minimum, s.profile.maximum)}
            known = sorted(end for end in ends if end is not None)
            if known:
                profile.minimum, profile.maximum = known[0], known[-1]
            seen = len(self._numbers or known)
        else:
            seen = len({match_key(level) for s in _leaders(self.shares)[0] for level in s.levels})
        counts = [share.profile.distinct for share in self.shares]
        if None not in counts:
            profile.distinct = max(seen, *(count or 0 for count in counts))
        return profile

    def stored(self) -> StoredColumn:
        invalid = next(self._invalid_cells(), None)
        if self.type != "number":
            return StoredColumn(invalid_cells=invalid)
        columns = [share.stored for share in self._numeric]
        are_whole = {column.is_whole for column in columns}
        labels = {column.labels for column in columns}
        return StoredColumn(
            spelled=bool(self._others) or any(column.spelled for column in columns),
            labels=labels.pop() if len(labels) == 1 else "text",
            invalid_cells=invalid,
            reading=self._reading(),
            spellings=next((column.spellings for column in columns if column.spellings), None),
            holds_codes=any(column.holds_codes for column in columns),
            sentinels=self._sentinels(),
            few_numbers=self._numbers,
            is_whole=None if None in are_whole else all(are_whole),
        )

    def _reading(self) -> NumberReading:
        """Where the datasets prove different decimal marks, the model assumes neither."""
        marks = {reading.decimal for reading in self._readings if reading.decimal_is_known}
        doubts = [reading.ambiguous for reading in self._readings if reading.ambiguous]
        return NumberReading(
            decimal=next(iter(marks)) if len(marks) == 1 else ".",
            decimal_is_known=len(marks) == 1,
            unit=self._unit() or "",
            has_durations=any(reading.has_durations for reading in self._readings),
            ambiguous=doubts[0] if doubts and not marks else None,
        )

    def _unit(self) -> str | None:
        """The unit in which all can be read, or None if there is none."""
        units = [reading.unit for reading in self._readings if reading.unit] or [""]
        return next((unit for unit in units if all(fits_unit(own, unit) for own in units)), None)

    def _sentinels(self) -> FoundSentinels | None:
        found = [share.stored.sentinels for share in self._numeric if share.stored.sentinels]
        values = sorted({value for each in found for value in each.values})
        if not values:
            return None
        ranges = [share.stored.sentinels or share.profile for share in self._numeric]
        ends = [e for r in ranges for e in (r.minimum, r.maximum) if e not in (None, *values)]
        low, high = min(e for e in ends if e is not None), max(e for e in ends if e is not None)
        # What stands apart in one dataset may be an ordinary value of another.
        values = [value for value in values if not low < value < high]
        if not values:
            return None
        sure = {value for each in found if each.are_sure for value in each.values}
        return FoundSentinels(
            values=values,
            are_sure=sure.issuperset(values),
            cells=sum(each.cells for each in found),
            minimum=low,
            maximum=high,
        )

    def _invalid_cells(self) -> Iterator[InvalidCells]:
        is_number = self.type == "number"
        for share in self.shares:
            # Another dataset's codes for a blank may excuse its words. The loader refuses the rest.
            own = NO_RULES.overridden(None, share.dataset.missing_values)
            may_be_codes = share.stored.spelled and self._rules.blank_texts > own.blank_texts
            invalid = share.stored.invalid_cells
            if invalid and (invalid.nested or (is_number and not may_be_codes)):
                problem = _notice_in(share.number, invalid.problem, [self.name])
                yield invalid.model_copy(update={"problem": problem})
        if not is_number:
            return
        if self._unit() is None:
            units = listing(list(dict.fromkeys(r.unit for r in self._readings if r.unit)))
            yield self._invalid(f"is in different units: {units}. Convert the datasets to one.", 1)
        for share in self._others:
            if word := next(filter(self._is_word, share.levels), None):
                yield self._invalid(
                    f"holds numbers in {_dataset(self._numeric[0].number)}, but {quote(word)} in "
                    f"dataset {share.number}. Correct that, or upload it again with such values in "
                    "`read.missing_values`.",
                    share.filled,
                )

    def _invalid(self, fault: str, count: int) -> InvalidCells:
        message = f"Column {quote(self.name)} {fault}"
        problem = Notice(code="not_a_number", message=message, columns=[self.name])
        return InvalidCells(count=count, problem=problem)

    def _is_word(self, level: str) -> bool:
        try:
            self._rules.number(level)
        except UnreadableCell as fault:
            return fault.code == "not_a_number"
        return False

    def notices(self) -> Iterator[Notice]:
        """Warns where the datasets may mean different things by the column."""
        for difference in self._differences():
            message = f"{quote(self.name)} {difference} If they mean the same, write them alike."
            yield Notice(code="datasets_differ", message=message, columns=[self.name])
            return

    def _differences(self) -> Iterator[str]:
        if self.type == "text" and self._numeric:
            yield (
                f"holds numbers in {_dataset(self._numeric[0].number)} and text in dataset "
                f"{self._others[0].number}, so it was read as categories."
            )
        units = {s.stored.reading.unit: s.number for s in self._numeric if s.stored.reading}
        for unit in sorted(units.keys() & {"%", SECONDS} if "" in units else ()):
            yield (
                f"is in {unit} in {_dataset(units[unit])}, and holds plain numbers in dataset "
                f"{units['']}, which were taken as they are."
            )
        listed = [s for s in self._others if 1 < len(s.levels) == s.profile.distinct]
        if self.type == "text":
            for one, other in combinations(listed[:FEW_VALUES], 2):
                if _share_no_level(one, other) and _share_no_level(other, one):
                    yield (
                        f"holds {listing(one.levels, 3)} in {_dataset(one.number)}, and none of "
                        f"those in dataset {other.number}, which has {listing(other.levels, 3)}."
                    )


def _share_no_level(one: Share, other: Share) -> bool:
    index = LevelIndex(one.levels)
    return all(index.find(level) == UNSEEN for level in other.levels)


def _are_flags(shares: Sequence[Share]) -> bool:
    return all(share.holds_flags for share in shares)


def _leaders(shares: Sequence[Share]) -> tuple[list[Share], list[Share]]:
    """The datasets whose spelling of the levels stands, and those that follow it.

    A file's `007`, `1.0` or `yes` comes back from JSON as 7, 1 or true.
    """

    def rank(share: Share) -> int:
        if share.profile.type != "number":
            return 2 if share.profile.type == "boolean" else 4
        if share.stored.holds_codes or share.stored.spellings:
            return 3
        return 1 if share.stored.spelled and share.stored.labels == "text" else 0

    best = max(map(rank, shares))
    leaders = [share for share in shares if rank(share) == best]
    if best == 1:
        leaders = leaders[:1]
    numbers = {share.number for share in leaders}
    return leaders, [share for share in shares if share.number not in numbers]


@dataclass(frozen=True)
class _Spellings:
    """Some datasets' levels of a column, among which another's are found as in scoring."""

    levels: list[Label]
    index: LevelIndex
    are_text: bool

    @classmethod
    def of(cls, shares: Sequence[Share], urls: Sequence[str], *, is_target: bool) -> Self:
        found: dict[str, Label] = {}
        for share in shares:
            field = field_of("", share.column, is_category=True, is_target=is_target)
            for load in loaders_of(urls[share.number - 1], share.dataset, [field]):
                try:
                    levels = {level_name(level): level for level in load().coded[""].levels}
                except DataError as error:
                    raise _within(share.number, error) from None
                if share.profile.distinct is None:
                    # Of very many, only the padded ones are worth their memory.
                    levels = {name: level for name, level in levels.items() if name[:1] == "0"}
                found |= levels
        are_text = all(isinstance(level, str) for level in found.values())
        return cls(list(found.values()), LevelIndex(list(found)), are_text)

    @classmethod
    def of_flags(cls, shares: Sequence[Share], urls: Sequence[str]) -> Self:
        """A target's true and false as the first dataset has them, since callers know those."""
        by_place: dict[int, Label] = {}
        for share in shares:
            own = cls.of([share], urls, is_target=True)
            for pair in FLAG_PAIRS:
                for place, word in enumerate(pair):
                    if (at := own.index.find(word)) != UNSEEN:
                        by_place.setdefault(place, own.levels[at])
            if len(by_place) == 2:
                break
        if len(set(map(type, by_place.values()))) > 1:
            by_place = {place: level_name(label) for place, label in by_place.items()}
        labels = {pair[place]: label for pair in FLAG_PAIRS for place, label in by_place.items()}
        return cls(list(labels.values()), LevelIndex(list(labels)), are_text=False)

    def respelled(self, column: Coded) -> Coded:
        return Coded(column.codes, [self._spelling(level) for level in column.levels])

    def _spelling(self, level: Label) -> Label:
        if (at := self.index.find(level)) != UNSEEN:
            return self.levels[at]
        return level_name(level) if self.are_text else level


def _load(
    load: Callable[[], Table], number: int, start: int, known: Mapping[str, _Spellings]
) -> Table:
    try:
        block = load()
    except DataError as error:
        raise _within(number, error) from None
    coded = {name: each.respelled(block.coded[name]) for name, each in known.items()}
    return replace(block, coded={**block.coded, **coded}, start=start + block.start)


def _dataset(number: int) -> str:
    return f"dataset {number} of `dataset_id`"


def _within(number: int, error: DataError) -> DataError:
    return DataError(error.code, f"In {_dataset(number)}: {error.detail}")


def _notice_in(number: int, notice: Notice, columns: list[str]) -> Notice:
    message = f"In {_dataset(number)}: {notice.message}"
    return notice.model_copy(update={"message": message, "columns": columns})
