"""What sets a model that was imported as coefficients apart from one that was trained here."""

from collections.abc import Iterator

from models_core.columns.base import Input
from models_core.columns.imported import ImportedCategory
from models_core.errors import listing, quote
from models_core.predictor import Predictor
from models_core.scoring.input_checker import InputChecker
from models_core.scoring.lowering import InputValues
from models_core.scoring.scorer import Scorer
from models_core.table import Table, match_key


class RefusingScorer(Scorer):
    """Refuses a cell that the model has no rule for, as the service does before it scores."""

    def values(self, table: Table) -> InputValues:
        InputChecker(self.encoder).examine(table)
        return super().values(table)


def rules_withdrawn(old: Predictor, new: Predictor) -> Iterator[str]:
    """A message for each sort of request that the old model answered, and the new one refuses."""
    if old.has_averages and not old.kernel and not new.has_averages:
        yield "The new model has no averages, so `explain` is refused. Import it with a dataset."
    lenient = {match_key(column.name) for column in old.inputs if not _refuses_cells(column)}
    if names := [c.name for c in new.inputs if _refuses_cells(c) and match_key(c.name) in lenient]:
        yield (
            f"The new model has no rule for a blank or an unseen level in {listing(names)}, so "
            "rows with one are refused. Import it with `blanks` and `unseen`."
        )
    # With averages, the guard weighs each lost level by its share of the rows.
    inputs = {} if old.has_averages else {match_key(own.name): own for own in new.inputs}
    for column in old.inputs:
        if lost := _lost_levels(column, inputs.get(match_key(column.name))):
            yield (
                f"The new model does not know {listing(lost)} in {quote(column.name)}, which the "
                "old one did. Spell the levels as before."
            )


def _lost_levels(old: Input, new: Input | None) -> list[str]:
    if not (isinstance(old, ImportedCategory) and new and new.is_one_hot):
        return []
    # The level that stands in for an unseen one may be no row's.
    named = [level for at, level in enumerate(old.levels) if level and at != old.unseen]
    return [level for level in named if not 0 <= new.read(level) < len(new.known_labels)]


def _refuses_cells(column: Input) -> bool:
    return any(own and own.refuses for own in (column.blank_warning(), column.far_warning(None)))
