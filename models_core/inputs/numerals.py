"""The ways in which people write a number."""

import math
import re
import unicodedata
from typing import Literal, NamedTuple

DecimalMark = Literal[".", ","]

MISSING_WORDS = frozenset({"", "na", "n/a", "nan", "null", "?", "\\n", "<na>"})
"""In lower case. They mean "missing" only where numbers are expected."""

PADDING = "\0\t\n\v\f\r\x1a \x85\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
"""What is trimmed from both ends of every name and value."""

LONGEST_NUMBER = 400

CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿]|zł|Kč|kr\.?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF)"
)
_DRESSED = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{CURRENCY}?) ?(?P<inner_sign>-?)(?P<open>\(?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?[.,]?)(?P<exponent>(?:[eE][-+]?[0-9]{1,4})?)"
    rf"(?P<close>\)?)(?P<last_sign>-?) ?(?P<after>{CURRENCY}|%|(?:°|[^\W\d_])[\w/°]{{0,7}}|)"
)
_GROUPED = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{other}'’ ])[0-9]{{3}}(?:\1[0-9]{{3}})*"
        # Indian grouping: 12,34,567.
        rf"|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})(?:[{mark}][0-9]*)?"
    )
    for mark, other in (".,", ",.")
}
_CURRENCY_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_CURRENCY_SIGNS |= {"BRL": "R$", "PLN": "zł", "CZK": "Kč", "kr.": "kr"}
_ONLY_DIGITS = str.maketrans("", "", ".,'’ ")


class Reading(NamedTuple):
    """A text's value under each decimal mark: NaN where it is not a number under that mark."""

    point: float
    comma: float
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return abs(self.point - self.comma) > 0


NOT_A_NUMBER = Reading(math.nan, math.nan)


def is_missing(text: str) -> bool:
    return text.lower() in MISSING_WORDS


def is_number(text: str) -> bool:
    reading = read_number(text)
    return reading is not NOT_A_NUMBER and is_symbol(reading.unit)


def is_symbol(unit: str) -> bool:
    """Whether the number can be read without doubt. A word may scale it, as in 5k."""
    return unit in ("", "%") or re.fullmatch(CURRENCY, unit) is not None


def is_same_unit(unit: str, other: str) -> bool:
    return _CURRENCY_SIGNS.get(unit, unit) == _CURRENCY_SIGNS.get(other, other)


def read_number(text: str) -> Reading:
    """Reads forms such as 1,234.5 and 1.234,5, −3, (3), 3-, $5, 12% and 7 kg."""
    if len(text) > LONGEST_NUMBER:
        return NOT_A_NUMBER
    if not text.isascii():
        # Normalising would turn 10² into 102.
        text = "".join(c if unicodedata.category(c) == "No" else _plain(c) for c in text)
    bracketed = text.startswith("(") and text.endswith(")")
    match = _DRESSED.fullmatch(text[1:-1] if bracketed else text)
    if not match:
        return NOT_A_NUMBER
    sign, before, inner_sign, opened, digits, exponent, closed, last_sign, after = match.groups()
    # An accountant's brackets count as a minus sign.
    signs = sign + inner_sign + last_sign + opened.replace("(", "-") + ("-" if bracketed else "")
    if len(signs) > 1 or len(opened) != len(closed) or (before and after):
        return NOT_A_NUMBER
    if last_sign and not is_symbol(after):
        # A code, such as 7590-VHVEG.
        return NOT_A_NUMBER
    # Shifting the exponent rounds once, where dividing by 100 would round twice.
    power = int(exponent[1:] or 0) - (2 if after == "%" else 0)
    point, comma = _value(signs, digits, power, "."), _value(signs, digits, power, ",")
    if exponent and abs(point - comma) > 0:
        # In 1.234e5 the sign is a decimal mark, since nobody groups the digits before an exponent.
        point, comma = (point, math.nan) if "." in digits else (math.nan, comma)
    if math.isnan(point) and math.isnan(comma):
        return NOT_A_NUMBER
    return Reading(point, comma, before or after)


def plain_level(text: str) -> str:
    """A number used as a category, as JSON spells it: 2.0 is 2, and 2,5 is 2.5. 01 stays 01."""
    whole = re.fullmatch(r"(-?(?:0|[1-9][0-9]*))[.,]00?", text)
    if whole:
        return whole[1]
    return text.replace(",", ".") if re.fullmatch(r"-?[0-9]+,[0-9][0-9]?", text) else text


def _plain(character: str) -> str:
    return "-" if character in "−–" else unicodedata.normalize("NFKC", character)


def _value(sign: str, digits: str, power: int, mark: DecimalMark) -> float:
    if digits.count(mark) > 1 or not _GROUPED[mark].fullmatch(digits):
        return math.nan
    whole, _, fraction = digits.partition(mark)
    value = float(f"{sign}{whole.translate(_ONLY_DIGITS)}.{fraction}e{power}")
    return value if math.isfinite(value) else math.nan
