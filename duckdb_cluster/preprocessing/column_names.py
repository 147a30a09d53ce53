"""What a column's name says about it, and the name patterns of `columns` and `exclude`."""

import enum
import functools
import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")

_PERSONS = "respondent|subject|subj|participant|patient|panelist|interviewee"
_ENTITIES = (
    f"{_PERSONS}|resp|user|cust|customer|client|person|individual|member|student|employee|household|hh|account|acct"
    "|order|invoice|ticket|transaction|product|item|session|store|firm|case|record|row|response|survey|panel|serial"
    "|policy|course|station|card|contract|interview|school|family|fam|obs|observation|seq|sequence"
)
_KEY_WORDS = "id|uuid|guid|identifier|idno|idnum|idnr"
_NUMBER_WORDS = "number|num|no|nr|nbr|key|ref|code|index|idx"
# These patterns match a name's lower-case words, joined by spaces.
_ROW_IDENTIFIER = re.compile(
    rf"(?:(?:p|u|user|cust|customer|client|case|person|hh|household|record|row|response|resp|{_PERSONS}) ?)?"
    rf"(?:{_KEY_WORDS})(?: ?(?:{_NUMBER_WORDS}))?|row ?names?|row ?num(?:ber)?|unnamed 0(?: \d+)?|index level \d+"
)
_KEY = re.compile(
    rf"(?:.* )?(?:{_KEY_WORDS})(?: (?:{_NUMBER_WORDS}|str))?|id(?: [^\W\d]+)+|.+ (?:key|code|sk|pk|fk)|code|(?:.* )?sku"
    rf"|(?:.* )?(?:{_ENTITIES}) ?(?:id|{_NUMBER_WORDS.removesuffix('|index|idx')})"
)
_PERSON = re.compile(_PERSONS)
_ENTITY = re.compile(rf"{_ENTITIES}|{_NUMBER_WORDS}")
_POSTAL_CODE = re.compile(
    r"(?:.* )?(?:zip|zipcode|postcode|postal|postalcode|post code|plz|fips|zcta)(?: (?:code|\d))?"
)
_LONG_NUMBER = re.compile(
    r"(?:.* )?(?:(?:tele|cell)?phone|tel|mobile|fax|ssn|isbn|ean|upc|barcode|msisdn|imei)"
    r"(?: ?(?:number|num|no|\d+))?"
)
_NOMINAL = re.compile(
    r"region|state|country|county|province|district|race|ethnicity|ethnic|religion|occupation|industry|nationality"
    r"|marital(?: ?status)?|site|center|centre|clinic|hospital|block|batch|plot|stratum|strata|psu|interviewer"
    r"|treatment|trt|group|species|origin|run|trial|replicate|lab|team|lot|brand|variety|village|department|dept"
)
_QUANTITY = re.compile(r"\b(?:rank|ranking|score|rating|percentile|age|count|total|amount|price|recency|tenure)\b")
_PHRASE = re.compile(r".+ (?:in|of|for|with|about|on|to|a|an|the|my|your) .+|(?:\S+ ){3,}\S+")
_QUESTION = re.compile(r"(?:q|question|item) \d.*|(?:\S+ ){4,}\S+")
_WEIGHT = re.compile(
    r"(?:.* )?(?:weights?|weighting|wts?|wgts?|wght|gewicht)(?: (?!(?:k?g|lbs?|oz|gain|loss|ratio)\b).*)?"
    r"|wts+\w*|(?:\w{1,2}|final|per|base|post)(?:weight|wgt)|\w+wght|finalwt"
)
_SURVEY_WEIGHT = re.compile(
    r"(?:survey|sampling|design|respondent|rim|rake|raked|raking|post ?strat\w*) ?(?:weight|wt|wgt)s?"
    r"|(?:p|samp|fnl|per|hh)(?:weight|wt|wgt)"
)
_DATE = re.compile(r"(?!.*\b(?:to|since|until|from|days)\b)(?:(?:.* )?(?:date|datetime|timestamp)|date .+)")
_LATITUDE = re.compile(r"\b(?:lat|latitude|y)\b")
_LONGITUDE = re.compile(r"\b(?:lon|lng|long|longitude|x)\b")
# Names that DuckDB, pandas and R give to a file's first and second column if its header cell is empty.
_UNNAMED_FIRST = re.compile(r"\s*|column0+|C0|\.\.\.1")
_UNNAMED_SECOND = re.compile(r"column0*1|C1|\.\.\.2")


class NameHint(enum.Enum):
    """What a name suggests. The column's values decide whether that holds."""

    ROW_IDENTIFIER = _ROW_IDENTIFIER  # id, respondent_id, rownames
    POSTAL_CODE = _POSTAL_CODE  # zip
    LONG_NUMBER = _LONG_NUMBER  # phone
    KEY = _KEY  # party_id, Customer Key, account_number
    PERSON = _PERSON  # respondent
    ENTITY = _ENTITY  # customer, index
    NOMINAL = _NOMINAL  # region


@functools.lru_cache(maxsize=8192)
def split_words(name: str) -> str:
    """Return a name's words in lower case, joined by spaces: 'customer id' for 'CustomerID'."""
    return " ".join(_WORD.findall(name)).lower()


@functools.lru_cache(maxsize=8192)
def get_name_hint(name: str) -> NameHint | None:
    words = split_words(name)
    return next((hint for hint in NameHint if hint.value.fullmatch(words)), None)


def find_unnamed_index(names: list[str]) -> str | None:
    """Return the generated name of an unnamed index column. In a file without a header, all names are generated."""
    unnamed = next(filter(_UNNAMED_FIRST.fullmatch, names), None)
    return None if unnamed is None or any(map(_UNNAMED_SECOND.fullmatch, names)) else unnamed


def is_quantity_name(name: str) -> bool:
    return _QUANTITY.search(split_words(name)) is not None


def is_phrase(name: str) -> bool:
    """Whether a name reads like "Trust in digital ID", where a last word such as ID is not the head noun."""
    return name.count(" ") >= 2 or _PHRASE.fullmatch(split_words(name)) is not None


def is_question_name(name: str) -> bool:
    return "?" in name or _QUESTION.fullmatch(split_words(name)) is not None


def is_date_name(name: str) -> bool:
    return _DATE.fullmatch(split_words(name)) is not None


def is_weight_name(name: str) -> bool:
    return _WEIGHT.fullmatch(split_words(name)) is not None


def is_survey_weight_name(name: str) -> bool:
    """Whether a name can only mean a sampling weight, unlike 'weight'."""
    return _SURVEY_WEIGHT.fullmatch(split_words(name)) is not None


def get_coordinate_rank(name: str) -> int:
    """Return a sort key that puts a latitude first and a longitude last."""
    words = split_words(name)
    return bool(_LONGITUDE.search(words)) - bool(_LATITUDE.search(words))


def is_name_pattern(name: str) -> bool:
    return "*" in name


def matches_name_pattern(name: str, pattern: str) -> bool:
    """Whether `name` matches `pattern` in any case, where `*` stands for any text."""
    prefix, *parts = pattern.lower().split("*")
    if not parts or not (remainder := name.lower()).startswith(prefix):
        return name.lower() == pattern.lower()
    remainder = remainder[len(prefix) :]
    for part in parts[:-1]:
        if (index := remainder.find(part)) < 0:
            return False
        remainder = remainder[index + len(part) :]
    return remainder.endswith(parts[-1])
