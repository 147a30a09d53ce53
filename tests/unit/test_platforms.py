"""Recognition of survey platforms' exports."""

import pytest

from duckdb_cluster.preprocessing.platforms import detect_platform

QUALTRICS_NAMES = "StartDate|Progress|Duration (in seconds)|*Q1|Q2_Page Submit|Q1_DO_1|Q_RecaptchaScore|*Q_1"
QUALTRICS_TEXTS = "Anfangsdatum|Aktueller Stand|Dauer (in Sekunden)|Why?|Timing|Order|Score|How?"
IMPORT_IDS = "|".join(['{"ImportId":"QID1"}'] * 8)
QUALTRICS_RESPONSE = "2026-01-01 10:00:00|100|61|3|2.5|1|0.9|4"


@pytest.mark.parametrize(
    ("platform", "header", "rows", "extra_header_row_count"),
    [
        ("Qualtrics", QUALTRICS_NAMES, [QUALTRICS_TEXTS, IMPORT_IDS], 2),
        ("Qualtrics", QUALTRICS_NAMES, [QUALTRICS_TEXTS, QUALTRICS_RESPONSE], 1),
        ("Qualtrics", QUALTRICS_NAMES, [QUALTRICS_RESPONSE], 0),
        ("Qualtrics", "duration_in_seconds|response_id|*q1", [], 0),
        ("Qualtrics", "V1|V2|V3|V4|*Q1", ["ResponseID|ResponseSet|Name|Finished|Why?", "R_1|Default|A|1|2"], 1),
        ("SurveyMonkey", "Respondent ID|Collector ID|Custom Data 1|*Rate|*column4", ["|||Price|Taste", "1|2||3|4"], 1),
        ("SurveyMonkey", "RespondentID|*Do you cook?", ["|Response", "17|Yes"], 1),
        ("SurveyMonkey", "respondent_id|collector_id|date_created|*q0001", ["1|2|2026-01-01|3"], 0),
        ("LimeSurvey", "id|submitdate|lastpage|seed|*bedTime|interviewtime|groupTime7|bedTimeTime|*added", [], 0),
        ("LimeSurvey", "id. Response ID|submitdate. Date submitted|lastpage. Last page|*Q1[a]. Rate [Price]", [], 0),
        ("LimeSurvey", "Response ID|Date submitted|Last page|*Age?|Total time|Question time: Q1", [], 0),
        ("Google Forms", "Timestamp|Email Address|*How old are you?|*Score", [], 0),
    ],
)
def test_export_layout(platform, header, rows, extra_header_row_count):
    """A name that starts with * in `header` is an answer column."""
    names = header.split("|")
    export = detect_platform(
        [name.removeprefix("*") for name in names], [[cell or None for cell in row.split("|")] for row in rows]
    )
    assert export.platform == platform
    assert export.metadata_indices == {index for index, name in enumerate(names) if not name.startswith("*")}
    assert export.extra_header_row_count == extra_header_row_count


@pytest.mark.parametrize(
    "header",
    [
        "StartDate|EndDate|Status|Progress|Finished",
        "call_id|status|progress|duration_in_seconds",
        "Timestamp|Temperature [degC]|Wind speed (m per s)",
        "id|seed|email|token",
        "respondent_id|start_date|q1",
        "V1|V2|V3",
    ],
)
def test_other_tables_have_no_platform(header):
    names = header.split("|")
    assert detect_platform(names, [[1] * len(names)]) is None
