"""Counts, merges, orders and finds the levels of a category."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Self

import numpy as np

from models_core.arrays import Codes, Floats
from models_core.columns.base import UNSEEN
from models_core.table import Coded, Label, level_name, match_key

RARE_COUNT = 5
"""A level with fewer rows is rare."""
RARE_LEVELS = 50
"""From this many rare levels, they are pooled."""
MAX_LEVELS = 1_000
"""The most that have a term each. A plain model pools the rest, and an automatic one packs all."""
MOST_PACKED_LEVELS = 1_000_000
MOST_PACKED_WEIGHTS = 10_000_000
"""Levels × scores, of one column."""
FLAG_WORDS = (("yes", "no"), ("y", "n"), ("t", "f"))

_MOMENT = re.compile(
    r"(\d{4}-\d\d-\d\d)?(?:[T ]?(\d\d:\d\d(?::\d\d)?)((?<=:\d\d:\d\d)\.\d{1,9})?"
    r"(Z|[-+]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)


@dataclass(frozen=True)
class LevelCounts:
    """By level name; "" is the blank."""

    rows: Counter[str]
    weights: Mapping[str, float]
    """Without row weights, this is `rows` itself."""

    @classmethod
    def of(cls, column: Coded, weight: Floats | None) -> Self:
        shifted = column.codes + 1
        rows = np.bincount(shifted)
        weights = rows if weight is None else np.bincount(shifted, weight)
        present = np.flatnonzero(rows)
        names = [level_name(column.levels[at - 1]) if at else "" for at in present.tolist()]
        counts, totals = rows[present].tolist(), weights[present].tolist()
        by_name = dict(zip(names, counts, strict=True))
        if len(by_name) < len(names):
            return cls._summed(zip(names, counts, totals, strict=True))
        counted = Counter(by_name)
        return cls(counted, counted if weight is None else dict(zip(names, totals, strict=True)))

    @classmethod
    def _summed(cls, entries: Iterable[tuple[str, int, float]]) -> Self:
        rows: Counter[str] = Counter()
        weights: dict[str, float] = defaultdict(float)
        for name, count, weight in entries:
            rows[name] += count
            weights[name] += weight
        return cls(rows, weights)

    def __add__(self, other: Self) -> Self:
        rows = self.rows.copy()
        rows.update(other.rows)
        if self.weights is self.rows and other.weights is other.rows:
            return type(self)(rows, rows)
        weights = dict(self.weights)
        for name, weight in other.weights.items():
            weights[name] = weights.get(name, 0) + weight
        return type(self)(rows, weights)

    def by_rows(self) -> list[str]:
        """The names, the commonest first."""
        return sorted(sorted(self.rows), key=self.rows.__getitem__, reverse=True)

    def spellings(self) -> list[list[str]]:
        """The names grouped by their folded form, each group's commonest first."""
        groups = defaultdict(list)
        for name in self.by_rows():
            groups[match_key(name)].append(name)
        return list(groups.values())

    @cached_property
    def has_variants(self) -> bool:
        """Whether any two names differ only in letter case or Unicode form."""
        return len(set(map(match_key, self.rows))) < len(self.rows)

    def merged(self) -> Self:
        """Names that differ only in letter case or Unicode form become their commonest."""
        if not self.has_variants:
            return self
        return self._summed(
            (group[0], self.rows[name], self.weights[name])
            for group in self.spellings()
            for name in group
        )


class _OtherSpellings:
    """The levels' indices by folded name, by number and by moment."""

    def __init__(self, by_name: Mapping[str, int]) -> None:
        self.by_key = by_key = dict(zip(map(match_key, by_name), by_name.values(), strict=True))
        self.by_number: dict[Decimal, int] = {}
        for name, at in by_name.items():
            if (number := exact_number(name)) is not None:
                self.by_number.setdefault(number, at)
        self.by_moment = {
            moment: at for name, at in by_name.items() if (moment := exact_moment(name))
        }
        # Databases and tensors hold a flag as 1 or 0.
        for word, digit in (("true", 1), ("false", 0)):
            if word in by_key:
                self.by_number.setdefault(Decimal(digit), by_key[word])
        # They also take a column of such words for booleans, and send those back.
        for yes, no in FLAG_WORDS:
            if len(by_key) - ("" in by_key) == 2 and yes in by_key and no in by_key:
                by_key |= {"true": by_key[yes], "false": by_key[no]}


class LevelIndex:
    """Finds a value among a category's levels, however it is spelled."""

    def __init__(self, levels: Sequence[str], pooled: Sequence[str] = ()) -> None:
        """The `pooled` names count as the last of the levels."""
        self.by_name = dict.fromkeys(pooled, len(levels) - 1)
        self.by_name.update(zip(levels, range(len(levels)), strict=True))

    @cached_property
    def others(self) -> _OtherSpellings:
        """Made when first needed, as a fit on all the rows finds each level by its name."""
        return _OtherSpellings(self.by_name)

    def find_exactly(self, value: Label) -> int | None:
        return self.by_name.get(value) if isinstance(value, str) else None

    def find(self, value: Label) -> int:
        name = level_name(value)
        at = self.by_name.get(name)
        if at is None:
            at = self.others.by_key.get(match_key(name))
        # A file's 1.50 comes back in JSON as 1.5.
        if at is None and (number := exact_number(name)) is not None:
            at = self.others.by_number.get(number)
        if at is None and self.others.by_moment and (moment := exact_moment(name)):
            at = self.others.by_moment.get(moment)
        return UNSEEN if at is None else at

    def recode(self, column: Coded) -> Codes:
        # The blank goes last, where its code, −1, finds it.
        found = [self.find(level) for level in (*column.levels, "")]
        return np.array(found, dtype=np.int32)[column.codes]


def class_finder(classes: Sequence[Label]) -> LevelIndex:
    """Finds a label among the classes as a level is found, however it is spelled."""
    return LevelIndex([level_name(label) for label in classes])


def exact_number(name: str) -> Decimal | None:
    """The value that a name spells. A float would confuse long codes that end differently."""
    # A million failed attempts would take a second. Python alone takes 1_10 for 110.
    if name[:1].isalpha() or "_" in name:
        return None
    try:
        number = Decimal(name.replace("−", "-"))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def exact_moment(name: str) -> str | None:
    """An ISO 8601 date or time in one spelling, whatever its unit: in UTC, with no padding."""
    match = ("-" in name or ":" in name) and _MOMENT.fullmatch(name)
    if not match:
        return None
    day, time, fraction, zone = match.groups()
    if not (day or time):
        return None
    try:
        moment = datetime.fromisoformat(f"{day or '2000-01-01'}T{time or '00:00'}{zone or 'Z'}")
        text = moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ")
    except (ValueError, OverflowError):
        return None
    text += (fraction or "").rstrip("0").rstrip(".")
    return text.removesuffix(" 00:00:00") if day else text.partition(" ")[2]


def in_order(levels: list[str]) -> list[str]:
    """By value where all are numbers, so that 2 comes before 10. The blank is first."""
    as_text, values = sorted(levels), {"": Decimal("-inf")}
    for level in filter(None, as_text):
        if (value := exact_number(level)) is None:
            return as_text
        values[level] = value
    return sorted(as_text, key=values.__getitem__)


def in_class_order(labels: list[Label]) -> list[Label]:
    """By value where all spell numbers. Otherwise numbers, and then text in any letter case."""
    values = [exact_number(level_name(label)) for label in labels]
    are_all_numbers = None not in values

    def order(label: Label) -> tuple[bool, Decimal, str]:
        name = level_name(label)
        if isinstance(label, str) and not are_all_numbers:
            return True, Decimal(0), match_key(name)
        return (
            False,
            Decimal(label) if isinstance(label, bool) else exact_number(name) or Decimal(0),
            name,
        )

    return sorted(labels, key=order)
