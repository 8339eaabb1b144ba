"""Tables of extreme shapes in every format. A writer returns the file and its unpacked size."""

import csv
import gzip
import io
import json
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq

from app.http.examples import TRAINING_ROWS
from benchmarks.cost.texts import CELLS, NAMES
from benchmarks.cost.workbooks import rows_xml, workbook

TEXT_FILLERS = ["\n", "\r", ",", ",\n", '"', '""', " ", " \t", "#\n", "a\n", "1;2\n", "Total,1\n"]
JSON_FILLERS = [" ", "\n", "[", "{}\n", "[],", '"', "\\", "1"]


def extreme_file(choices, size):
    return choices.one_of("format", WRITERS)(choices, size)


def _table(choices, size):
    """Columns by name. It has the example's own too, so that it can be scored."""
    name_of, cell_of = choices.one_of("names", NAMES), choices.one_of("cells", CELLS)
    cell_size = len(str(cell_of(1000))) + 1
    width = choices.count("columns", min(size // (len(name_of(1000)) + 3 * cell_size), 4990))
    height = max(size // (width * cell_size + 15), 2)
    columns = {
        name: [TRAINING_ROWS[at % len(TRAINING_ROWS)][name] for at in range(height)]
        for name in TRAINING_ROWS[0]
    }
    cells = [cell_of(at) for at in range(height)]
    columns |= {name_of(at): cells for at in range(1, width)}
    strained = choices.one_of("in", ["plan", "months", "churn", "other"])
    columns[strained] = list(cells)
    if choices.random.random() < 0.3:
        count = choices.count("long cells", min(height, 1000))
        columns[strained][-count:] = [choices.long_text(size // count)] * count
    return columns


def _rows(columns):
    return [list(columns), *zip(*columns.values(), strict=True)]


def _as_text_file(text, fillers, choices, size):
    if choices.random.random() < 0.5:
        filler = choices.one_of("filled with", fillers)
        spots = {"start": 0, "second line": text.find("\n") + 1, "end": len(text)}
        at = choices.one_of("at the", spots | {"middle": len(text) // 2})
        text = text[:at] + filler * (size // len(filler)) + text[at:]
    content = text.encode()
    return choices.one_of("packing", {"none": bytes, "gzip": gzip.compress})(content), len(content)


def _delimited(choices, size):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=choices.one_of("delimiter", list(",;\t| ")))
    writer.writerows(_rows(_table(choices, size // 2)))
    return _as_text_file(text.getvalue(), TEXT_FILLERS, choices, size // 2)


def _json(choices, size):
    columns = _table(choices, size // 8)
    names, *rows = _rows(columns)
    # Each row repeats the names, so fewer rows fill the size.
    rows = rows[: max(size // len(json.dumps(names)), 2)]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    layouts = {
        "records": lambda: json.dumps(records),
        "lines": lambda: "\n".join(map(json.dumps, records)),
        "lists": lambda: json.dumps(columns),
        "split": lambda: json.dumps({"columns": names, "data": rows}),
        "index": lambda: json.dumps(dict(enumerate(records))),
    }
    return _as_text_file(choices.one_of("layout", layouts)(), JSON_FILLERS, choices, size // 2)


def _parquet(choices, size):
    table = pa.table({name: _arrow(cells) for name, cells in _table(choices, size).items()})
    groups = choices.count("row groups", min(len(table), size // (100 * table.num_columns)))
    file = io.BytesIO()
    pq.write_table(
        table,
        file,
        row_group_size=len(table) // groups,
        compression=choices.one_of("compression", ["none", "zstd"]),
        use_dictionary=choices.one_of("dictionaries", [True, False]),
    )
    return file.getvalue(), max(table.nbytes, file.tell())


def _arrow(cells):
    if not any(isinstance(cell, dict) for cell in cells):
        try:
            return pa.array(cells)
        except (pa.ArrowException, OverflowError):
            pass
    return pa.array([None if cell is None else str(cell) for cell in cells])


def _xlsx(choices, size):
    # The XML of a cell is several times as long as its text.
    rows = rows_xml(_rows(_table(choices, size // 20)))
    count = size // 60

    def each(template):
        return "".join(template.format(n=n) for n in range(1, count))

    oddities = {
        "none": lambda: workbook(rows),
        "cells at the far right": lambda: workbook(rows + '<row><c r="XFD1"/></row>' * count),
        "a row at the bottom": lambda: workbook(rows + '<row r="1048576"><c><v>1</v></c></row>'),
        "a row past the bottom": lambda: workbook(rows + '<row r="9999999999"><c/></row>'),
        "many sheets": lambda: workbook(rows, sheets=count),
        "many sheets with no table": lambda: workbook("<row/>" * count, sheets=count),
        "merged cells": lambda: workbook(
            rows,
            after_rows="<mergeCells>"
            + each('<mergeCell ref="A{n}:XFD1048576"/>')
            + "</mergeCells>",
        ),
        "shared texts": lambda: workbook(rows, shared=each("<si><t>{n}</t></si>")),
        "one shared text in many rows": lambda: workbook(
            rows + '<row><c t="s"><v>0</v></c></row>' * count,
            shared=f"<si><t>{escape(choices.long_text(30_000))}</t></si>",
        ),
        "number formats": lambda: workbook(
            rows,
            styles="<numFmts>"
            + each('<numFmt numFmtId="{n}" formatCode="0.{n}"/>')
            + "</numFmts><cellXfs>"
            + each('<xf numFmtId="{n}"/>')
            + "</cellXfs>",
        ),
    }
    return choices.one_of("oddity", oddities)()


WRITERS = {"delimited": _delimited, "JSON": _json, "Parquet": _parquet, "xlsx": _xlsx}
