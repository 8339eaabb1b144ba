"""Small tables of sampled rows, which are cheap to send to another process and to join."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from models_core.data.table import BLANK, Coded, Label, Table


def compacted(table: Table) -> Table:
    """Without the levels that no row has. Some rows of a block would carry all the block's."""
    coded = {name: _in_use(column) for name, column in table.coded.items()}
    exact = {name: _in_use(column) for name, column in table.long_integers.items()}
    return replace(table, coded=coded, long_integers=exact)


def _in_use(column: Coded) -> Coded:
    used = np.unique(column.codes[column.codes != BLANK])
    codes = np.where(column.codes == BLANK, BLANK, np.searchsorted(used, column.codes))
    return Coded(codes.astype(np.int32), [column.levels[code] for code in used.tolist()])


def layout_of(table: Table) -> Hashable:
    """Tables can be joined if this is the same for them."""
    return table.names, tuple(table.coded), tuple(table.long_integers)


def joined(tables: Sequence[Table]) -> Table:
    """The rows of tables of one layout. A label may come several times among a column's levels."""
    if len(tables) == 1:
        return tables[0]
    numbers = np.concatenate([table.numbers for table in tables])
    coded = _joined_columns([table.coded for table in tables])
    exact = _joined_columns([table.long_integers for table in tables])
    return Table(tables[0].names, numbers, coded, long_integers=exact)


def _joined_columns(parts: Sequence[Mapping[str, Coded]]) -> dict[str, Coded]:
    return {name: _joined_column([part[name] for part in parts]) for name in parts[0]}


def _joined_column(parts: Sequence[Coded]) -> Coded:
    levels: list[Label] = [level for part in parts for level in part.levels]
    sizes = np.array([len(part.levels) for part in parts])
    offsets = np.repeat(np.cumsum(sizes) - sizes, [len(part.codes) for part in parts])
    codes = np.concatenate([part.codes for part in parts])
    return Coded(np.where(codes == BLANK, BLANK, codes + offsets).astype(np.int32), levels)
