"""What a column's name says: that it holds IDs, codes or measurements, or what its dates mean."""

import re
from functools import lru_cache

MEASURE_WORDS = re.compile(
    "age|amount|balance|cost|count|counts|date|day|days|hour|hours|income|minute|minutes|month|"
    "months|price|qty|quantity|revenue|salary|sales|score|seconds|size|time|total|value|wage|"
    "week|weeks|year|years|"
    "budget|capacity|distance|dosage|dose|elevation|fare|fee|gdp|height|kg|km|length|mg|mileage|"
    "miles|msrp|pay|population|premium|rent|spend|sqft|volume|weight|width"
)
CODE_WORDS = re.compile(
    "cep|code|ean|fips|gtin|id|identifier|isbn|mcc|naics|pincode|plz|postal|postalcode|postcode|"
    "sku|upc|zip|zipcode"
)
OWNERS_OF_IDS = (
    "account|agent|brand|branch|category|client|customer|dept|employee|item|location|merchant|"
    "movie|patient|product|region|school|seller|shop|site|station|store|subject|user|vendor|"
    "clinic|county|department|district|hospital|machine|office|plant|route|ward|warehouse|zone"
)
ATTRIBUTE_WORDS = re.compile(
    "birth(date|day)?|dateofbirth|born|dob|bday|geburts(datum|tag)|naissance|nacimiento|nascimento|"
    "built|founded|established|incorporated|hired?|since|last|expiry|expires|expiration"
)
EVENT_WORDS = re.compile(
    "date|datetime|timestamp|time|ds|dt|ts|day|week|month|quarter|period|datum|fecha|at|on|of|"
    "order(ed)?|sale|sold|transaction|trade|invoice|event|observation|report|created"
)
ID_WORDS = {"id", "uuid", "guid", "identifier"}
ID_NAMES = {"index", "idx", "row", "rowid", "rownum", "rownumber", "rownames", "unnamed0", "pk"}
_SERIAL = re.compile(
    "(application|booking|case|claim|contract|cust|invoice|loan|member|membership|order|policy|"
    "receipt|record|ref|reference|serial|student|ticket|transaction)(no|nr|nbr|num|number)"
)
_NUMBERED = re.compile(f"({OWNERS_OF_IDS})(id|code|key|no|nr|nbr|num|number)")


@lru_cache(maxsize=10_000)
def is_named_like_id(name: str) -> bool:
    """Such as `id`, `customerID`, `Member no` or `Unnamed: 0`, but not `paid` or `fluid`."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]
    is_serial = any(_SERIAL.fullmatch("".join(words[start:])) for start in (-2, -1))
    return bool(ID_WORDS & {*words[:1], *words[-1:]}) or "".join(words) in ID_NAMES or is_serial


@lru_cache(maxsize=10_000)
def is_named_like_code(name: str) -> bool:
    """Such as `zip_code`, `merchantID` or `store_nbr`, but not `lines_of_code` or `zip_income`."""
    words = name_words(name)
    if not words or words[-2:-1] in (["of"], ["per"], ["by"], ["in"]):
        return False
    is_numbered = _NUMBERED.fullmatch("".join(words[-2:])) or _NUMBERED.fullmatch(words[-1])
    return bool(CODE_WORDS.fullmatch(words[-1]) or words[0] == "id" or is_numbered)


def is_named_like_measure(name: str) -> bool:
    """Such as `unit_price` or `Year`."""
    return any(map(MEASURE_WORDS.fullmatch, name_words(name)))


def is_named_like_attribute(name: str) -> bool:
    """Whether a date, such as `dob` or `last_login`, does not say when its row happened."""
    return any(map(ATTRIBUTE_WORDS.fullmatch, name_words(name)))


def is_named_like_event(name: str) -> bool:
    """Whether a date, such as `day` or `order_date`, says when its row happened."""
    words = name_words(name)
    return bool(words) and all(map(EVENT_WORDS.fullmatch, words))


def name_words(name: str) -> list[str]:
    """The words of a column's name, whether marks or capitals part them."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
