"""Writes workbooks as raw XML, since a library would not write the odd ones."""

import io
import zipfile
from xml.sax.saxutils import escape

_SPREADSHEET = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"


def rows_xml(rows):
    return "".join(f"<row>{''.join(map(_cell_xml, row))}</row>" for row in rows)


def _cell_xml(value):
    if value is None:
        return "<c/>"
    if type(value) in (int, float):
        return f"<c><v>{value}</v></c>"
    return f'<c t="inlineStr"><is><t>{escape(str(value))}</t></is></c>'


def workbook(rows, *, after_rows="", shared="", styles="", sheets=1):
    """Returns the file and its unpacked size. The arguments but `sheets` are XML."""
    listed = "".join(f'<sheet name="s{n}" sheetId="{n + 1}" r:id="s"/>' for n in range(sheets))
    types = {"workbook": "sheet.main", "sheet": "worksheet", "sharedStrings": "sharedStrings"}
    overrides = "".join(
        f'<Override PartName="/xl/{part}.xml" ContentType="{_TYPE}.{kind}+xml"/>'
        for part, kind in types.items()
    )
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{_PACKAGE}/content-types">{overrides}</Types>',
        "xl/workbook.xml": f'<workbook xmlns="{_SPREADSHEET}" xmlns:r="{_RELATIONS}">'
        f"<sheets>{listed}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{_PACKAGE}/relationships">'
        f'<Relationship Id="s" Type="{_RELATIONS}/worksheet" Target="sheet.xml"/></Relationships>',
        "xl/sheet.xml": f'<worksheet xmlns="{_SPREADSHEET}"><sheetData>{rows}</sheetData>'
        f"{after_rows}</worksheet>",
        "xl/sharedStrings.xml": f'<sst xmlns="{_SPREADSHEET}">{shared}</sst>',
    }
    if styles:
        parts["xl/styles.xml"] = f'<styleSheet xmlns="{_SPREADSHEET}">{styles}</styleSheet>'
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as book:
        for name, part in parts.items():
            book.writestr(name, part)
    return file.getvalue(), sum(len(part.encode()) for part in parts.values())
