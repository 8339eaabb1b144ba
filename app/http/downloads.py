"""Names a download after the model or the file that it came from."""

import re
from urllib.parse import quote

LONGEST_STEM = 60
"""In characters. File systems allow 255 bytes."""
_TABLE_ENDING = re.compile(r"(\.(csv|tsv|txt|json|jsonl|ndjson|parquet|xlsx|gz))+$", re.IGNORECASE)


def attachment(title: str, ending: str) -> str:
    """A Content-Disposition, as in RFC 6266. Only the title's letters and digits are kept."""
    words = re.findall(r"\w+", _TABLE_ENDING.sub("", title))
    name = f"{'-'.join(words)[:LONGEST_STEM]}-{ending}".lstrip("-")
    plain = re.sub(r"[^ -~]", "_", name)
    header = f'attachment; filename="{plain}"'
    return header if name.isascii() else f"{header}; filename*=UTF-8''{quote(name)}"
