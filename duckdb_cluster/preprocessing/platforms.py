"""Recognition of survey platforms' exports from their column names and first rows."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

type Rows = Sequence[Sequence[object]]

QUALTRICS = "Qualtrics"
SURVEYMONKEY = "SurveyMonkey"
LIMESURVEY = "LimeSurvey"
GOOGLE_FORMS = "Google Forms"

MAX_EXTRA_HEADER_ROWS = 2
# The column that read_survey adds where the other column names would not reveal the platform.
MARKER_COLUMNS = {
    platform: f"is_{platform.lower().replace(' ', '_')}_export"
    for platform in (QUALTRICS, SURVEYMONKEY, LIMESURVEY, GOOGLE_FORMS)
}

# Names are compared as keys (see get_name_key), so that SPSS's, R's and snake_case spellings match too.
_QUALTRICS_SIGNATURES = (
    {"responseid", "durationinseconds"},
    {"responseid", "recordeddate"},
    {"responseid", "responseset"},
    {"responseid", "distributionchannel"},
    {"responseid", "progress", "finished"},
    {"durationinseconds", "progress", "finished"},
)
_QUALTRICS_METADATA = re.compile(
    r"startdate|enddate|status|responsetype|ipaddress|progress|durationinseconds|finished|recordeddate|responseid"
    r"|responseset|recipient(lastname|firstname|email)|external(data)?reference|location(latitude|longitude|accuracy)"
    r"|distributionchannel|userlanguage"
    r"|q(recaptcha|relevantid|ballotboxstuffing|duplicaterespondent|totalduration|terminateflag|datapolicy"
    r"|straightlining|unanswered).*|q(url|language|chl)"
)
# Timing, browser and display-order columns, and columns derived from another answer.
_QUALTRICS_SUFFIX = re.compile(
    r"(?i:[_.](first.click|last.click|page.submit|click.count|operating.system|nps.group))$|_DO(_|-|$)|^DO-(Q|BR|BL)-"
    r"| - (Parent Topics|Topics|Sentiment( \w+)?|Topic Sentiment \w+)$"
)
_QUALTRICS_LEGACY_METADATA = frozenset({"name", "emailaddress"})
_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")

_SURVEYMONKEY_METADATA = re.compile(
    r"respondentid|collector(id|nm)|startdate|enddate|date(created|modified)|ipaddress|emailaddress|firstname|lastname"
    r"|custom(data)?\d*"
)
SURVEYMONKEY_PLACEHOLDERS = frozenset({"Response", "Open-Ended Response"})
"""Cells of the second header row under a question that has a single column."""

# Question codes, then the full headings in English, German, French and Spanish.
_LIMESURVEY_SIGNATURES = (
    {"submitdate", "lastpage"},
    {"submitdate", "startlanguage"},
    {"lastpage", "startlanguage"},
    {"datesubmitted", "lastpage"},
    {"datesubmitted", "startlanguage"},
    {"datumabgeschickt", "letzteseite"},
    {"datedesoumission", "dernièrepage"},
    {"fechadeenvío", "últimapágina"},
)
_LIMESURVEY_METADATA = re.compile(
    r"id|submitdate|lastpage|startlanguage|seed|token|startdate|datestamp|ipaddr|refurl|quotaexit|firstname|lastname"
    r"|email|grouptime\d+"
    r"|responseid|datesubmitted|accesscode|datestarted|datelastaction|ipaddress|referrerurl|emailaddress"
    r"|antwortid|datumabgeschickt|letzteseite|startsprache|zufallsgeneratorstartwert|zufallsstartwert|zugangscode"
    r"|datumgestartet|datumletzteaktivität|ipadresse|weiterleitungsurl"
    r"|iddelaréponse|datedesoumission|dernièrepage|languededépart|têtedesérie|datedelancement|datedeladernièreaction"
    r"|adresseip|idderespuesta|fechadeenvío|últimapágina|lenguajeinicial|semilla|fechadeinicio|fechadelaúltimaacción"
    r"|direcciónip"
)
_LIMESURVEY_TOTAL_TIME = frozenset({"interviewtime", "totaltime", "gesamtzeit", "tempstotal", "tiempototal"})
_LIMESURVEY_TIMING = re.compile(
    r"(?i)\w+time(\. |$)|(group time|question time|gruppenzeit|fragenzeit|durée|temps|tiempo)"
)
_LIMESURVEY_HEADING = re.compile(r"(?s)([A-Za-z]\w*(?:\[\w+\])*)\.(?: (.*))?")

_GOOGLE_FORMS_TIMESTAMP = re.compile(
    r"(?i)Timestamp|Zeitstempel|Horodateur|Horodatage|Marca temporal|Carimbo de data/hora|Informazioni cronologiche"
    r"|Tijdstempel|Sygnatura czasowa|Tidsstämpel|Отметка времени|タイムスタンプ"
)
_GOOGLE_FORMS_METADATA = re.compile(r"(?i)email address|username|(total )?score")
_GOOGLE_FORMS_QUESTION = re.compile(r"(?s).*\?\s*|.* \[[^\]]{6,}\]|(\s*[^\s(\[]+\s){3}.*")


@dataclass(frozen=True)
class PlatformExport:
    """The layout of a table that a survey platform exported."""

    platform: str
    metadata_indices: frozenset[int]
    """Indices of the columns that the platform recorded, which are not answers."""
    extra_header_row_count: int = 0
    """The number of leading rows that are headers. Above 0, the table is a raw export that must be imported."""


def detect_platform(column_names: Sequence[str], first_rows: Rows = ()) -> PlatformExport | None:
    """Return the layout of a Qualtrics, SurveyMonkey, LimeSurvey or Google Forms export, or None for any other table.

    `first_rows` holds up to MAX_EXTRA_HEADER_ROWS rows below the column names, with cells of any type. An imported or
    cleaned table is recognized by `column_names` alone.
    """
    rows = [["" if cell is None else str(cell).strip() for cell in row] for row in first_rows[:MAX_EXTRA_HEADER_ROWS]]
    names = [name.strip() for name in column_names]
    export = (
        _detect_qualtrics(names, rows)
        or _detect_surveymonkey(names, rows)
        or _detect_limesurvey(names)
        or _detect_google_forms(names)
    )
    marker_indices = {index for index, name in enumerate(names) if name in MARKER_COLUMNS.values()}
    return export and dataclasses.replace(export, metadata_indices=export.metadata_indices | marker_indices)


def is_import_id_row(row: Sequence[str]) -> bool:
    """Return whether `row` is Qualtrics' header row of {"ImportId": ...} objects."""
    return any(_IMPORT_ID.match(cell) for cell in row)


def split_limesurvey_heading(heading: str) -> tuple[str, str | None]:
    """Split a "code. question text" heading. Any other heading is returned whole, without a question text."""
    match = _LIMESURVEY_HEADING.fullmatch(heading)
    return (match[1], match[2]) if match else (heading, None)


def get_name_key(name: str) -> str:
    """Return the case-folded letters and digits of a column name."""
    return "".join(filter(str.isalnum, name.casefold()))


def _detect_qualtrics(names: list[str], rows: list[list[str]]) -> PlatformExport | None:
    keys = [get_name_key(name) for name in names]
    # The legacy format numbers its metadata columns V1..V10, and names them in the second row.
    is_numbered = bool(rows) and ("v1", "responseid") in zip(keys, map(get_name_key, rows[0]))
    if is_numbered:
        keys = [get_name_key(cell) if re.fullmatch(r"v\d+", key) else key for key, cell in zip(keys, rows[0])]
    header_row_count = max((index + 1 for index, row in enumerate(rows) if is_import_id_row(row)), default=0)
    has_signature = "Duration (in seconds)" in names and len(list(filter(_QUALTRICS_METADATA.fullmatch, keys))) > 1
    has_signature |= MARKER_COLUMNS[QUALTRICS] in names
    if not (header_row_count or is_numbered or has_signature or any(map(set(keys).issuperset, _QUALTRICS_SIGNATURES))):
        return None
    if rows and not header_row_count:
        # These columns contain digits in every response, and none in their question texts, in any language.
        numeric_keys = ("startdate", "enddate", "recordeddate", "progress", "durationinseconds")
        cells = [cell for key, cell in zip(keys, rows[0]) if key in numeric_keys]
        is_text_row = bool(cells) and all(len(cell) > 4 and not re.search(r"\d", cell) for cell in cells)
        header_row_count = int(is_numbered or is_text_row)
    metadata_indices = frozenset(
        index
        for index, (name, key) in enumerate(zip(names, keys))
        if _QUALTRICS_METADATA.fullmatch(key)
        or _QUALTRICS_SUFFIX.search(name)
        or ("responseset" in keys and key in _QUALTRICS_LEGACY_METADATA)
    )
    return PlatformExport(QUALTRICS, metadata_indices, header_row_count)


def _detect_surveymonkey(names: list[str], rows: list[list[str]]) -> PlatformExport | None:
    keys = [get_name_key(name) for name in names]
    metadata_indices = frozenset(index for index, key in enumerate(keys) if _SURVEYMONKEY_METADATA.fullmatch(key))
    first_row = rows[0] if rows else []
    # Every response has an ID. A published export often lacks the other metadata columns.
    has_no_id = any(key == "respondentid" and not cell for key, cell in zip(keys, first_row))
    placeholder_counts = [sum(cell in SURVEYMONKEY_PLACEHOLDERS for cell in row) for row in rows] or [0]
    has_signature = "respondentid" in keys and not {"collectorid", "collectornm"}.isdisjoint(keys)
    has_signature |= MARKER_COLUMNS[SURVEYMONKEY] in names
    if placeholder_counts[0] >= (1 if has_no_id else 2) and not any(placeholder_counts[1:]):
        return PlatformExport(SURVEYMONKEY, metadata_indices, 1)
    return PlatformExport(SURVEYMONKEY, metadata_indices, int(has_no_id and any(first_row))) if has_signature else None


def _detect_limesurvey(names: list[str]) -> PlatformExport | None:
    keys = [get_name_key(split_limesurvey_heading(name)[0]) for name in names]
    if not (MARKER_COLUMNS[LIMESURVEY] in names or any(map(set(keys).issuperset, _LIMESURVEY_SIGNATURES))):
        return None
    # Timings follow the answers, and begin with the total.
    timing_start = max((index for index, key in enumerate(keys) if key in _LIMESURVEY_TOTAL_TIME), default=len(keys))
    metadata_indices = frozenset(
        index
        for index, (name, key) in enumerate(zip(names, keys))
        if _LIMESURVEY_METADATA.fullmatch(key)
        or index == timing_start
        or (index > timing_start and _LIMESURVEY_TIMING.match(name))
        or (timing_start < len(keys) and key.endswith("time") and key.removesuffix("time") in keys)
    )
    return PlatformExport(LIMESURVEY, metadata_indices)


def _detect_google_forms(names: list[str]) -> PlatformExport | None:
    start = next((index for index, name in enumerate(names) if name), 0)
    # Logs begin with a timestamp too, so another heading must read as a question.
    has_question = MARKER_COLUMNS[GOOGLE_FORMS] in names or any(
        map(_GOOGLE_FORMS_QUESTION.fullmatch, names[start + 1 :])
    )
    if not (has_question and _GOOGLE_FORMS_TIMESTAMP.fullmatch(names[start])):
        return None
    metadata_indices = frozenset(
        index
        for index, name in enumerate(names)
        if index == start
        or (index <= start + 2 and _GOOGLE_FORMS_METADATA.fullmatch(name))
        or name.endswith((" [Score]", " [Feedback]"))
    )
    return PlatformExport(GOOGLE_FORMS, metadata_indices)
