"""Searching, filtering, sorting and paging, for every list; and the lists to choose from.

A list is read whole, without anything large. SQL could not search it well, as users' text is
stored with escapes, and the databases fold letter case differently.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from app.context import Context
from app.db import listing
from app.db.datasets import DatasetListing
from app.db.datasets import find as find_dataset
from app.http.console import reading
from app.http.console.forms import Form
from app.http.console.pages import MOST_CHOICES, models_by_id, title_of
from app.report import wording
from app.services import aliases, datasets, models
from models_core.table import match_key

Item = TypeVar("Item")

PAGE_SIZE = 50
ALL = 2**31 - 1


@dataclass(frozen=True)
class Filter(Generic[Item]):
    label: str
    values: Callable[[Item], Iterable[str]]
    """An item is listed if it has the value that is chosen."""


@dataclass(frozen=True)
class Shown(Generic[Item]):
    """One page of a list, and the state of its controls."""

    items: list[Item]
    matches: int
    total: int
    offset: int
    form: Form
    orders: list[str]
    filters: dict[str, tuple[str, list[str]]]
    """By field: its label, and the values on offer."""

    def link(self, pages_on: int) -> str | None:
        """The query of a neighbouring page, if there is one."""
        offset = self.offset + pages_on * PAGE_SIZE
        if not 0 <= offset < self.matches:
            return None
        return self.form.changed({"offset": str(offset or "")}).query()


@dataclass(frozen=True)
class Listing(Generic[Item]):
    words: Callable[[Item], Iterable[str | None]]
    """What a search looks in."""
    orders: Mapping[str, Callable[[Item], Any]]
    """Keys to sort by, by their labels. The first is the default."""
    filters: Mapping[str, Filter[Item]] = field(default_factory=dict)

    def show(self, items: Sequence[Item], query: Form) -> Shown[Item]:
        form = query.only("q", "sort", *self.filters)
        found, sought = list(items), match_key(form["q"]).split()
        if sought:
            texts = ((item, match_key(" ".join(filter(None, self.words(item))))) for item in found)
            found = [item for item, text in texts if all(word in text for word in sought)]
        offered = {}
        for name, own in self.filters.items():
            counts = Counter(value for item in items for value in own.values(item))
            values = {value for value, _ in counts.most_common(MOST_CHOICES)} | {form[name]}
            offered[name] = own.label, sorted(values - {""}, key=match_key)
            if form[name]:
                found = [item for item in found if form[name] in own.values(item)]
        found.sort(key=self.orders.get(form["sort"], next(iter(self.orders.values()))))
        # After a deletion, the page that was asked for may lie past the end.
        wanted = int(query["offset"][:12]) if query["offset"].isdecimal() else 0
        offset = min(wanted, max(len(found) - 1, 0)) // PAGE_SIZE * PAGE_SIZE
        page = found[offset : offset + PAGE_SIZE]
        return Shown(page, len(found), len(items), offset, form, list(self.orders), offered)


def by_age() -> dict[str, Callable[[Any], Any]]:
    return {
        "Newest first": lambda item: -item.created_at,
        "Oldest first": lambda item: item.created_at,
    }


def model_choices(context: Context, chosen: Sequence[str] = ()) -> dict[str, str]:
    """Labels by ID, for the newest ready models and those already chosen."""
    newest, _ = models.list_models(context, {"status": "ready"}, MOST_CHOICES, 0)
    found = {each.id: each for each in newest} | models_by_id(context, chosen)
    names = aliases.names_by_model(context, list(found))
    return {
        each.id: f"{title_of(each)} "
        f"({', '.join([*names.get(each.id, []), each.id[:8], wording.moment(each.created_at)])})"
        for each in found.values()
        if each.status == "ready"
    }


def datasets_by_id(context: Context, ids: Iterable[str]) -> dict[str, DatasetListing]:
    """Those that still exist."""
    with context.database.connect() as connection:
        found = [find_dataset(connection, each) for each in set(ids) if each]
    return {stored.id: stored for stored in found if stored}


def readings(context: Context, dataset_ids: Sequence[str]) -> dict[str, str]:
    """How each dataset was read, in words."""
    with context.database.connect() as connection:
        found = listing.read_options(connection, dataset_ids)
    return {dataset_id: reading.in_words(read) for dataset_id, read in found.items()}


def dataset_choices(context: Context, chosen: Sequence[str] = ()) -> dict[str, str]:
    """Labels by ID, for the newest datasets and those already chosen."""
    newest = {each.id: each for each in datasets.list_datasets(context, MOST_CHOICES, 0)[0]}
    found = (newest | datasets_by_id(context, set(chosen) - newest.keys())).values()
    names = Counter(each.name for each in found)
    read = readings(context, [each.id for each in found if names[each.name] > 1])
    labels = {}
    for each in found:
        facts = (
            wording.count(each.rows, "row"),
            read.get(each.id),
            each.id[:8] if names[each.name] > 1 else wording.moment(each.created_at),
        )
        labels[each.id] = f"{each.name or each.id[:8]} ({'; '.join(filter(None, facts))})"
    return labels
