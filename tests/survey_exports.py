"""Exports in each platform's layout, with the table that each must give."""

import csv
import datetime
import json
import re

import xlsxwriter

AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]
PRICE = [1, 2, 1, 2, 5, 4, 5, 4, 3, 1, 5, None]
TASTE = [5, 4, 4, 5, 1, 2, 1, 2, None, 5, 1, 4]
REGION = ["North", "South", "Zürich"] * 4
SPEND = [10.5, 12.25, 9.0, 11.75, 30.5, 33.0, 29.25, 31.5, 20.0, 8.5, 35.75, 14.0]
BY_MAIL = [True, True, False, True, False, False, True, False, True, True, False, True]
BY_PHONE = [False, True, True, False, True, True, True, True, False, False, True, True]
ROWS = range(len(PRICE))


def format_level(code):
    return "Don't know" if code is None else AGREEMENT[code - 1]


def format_choices(row, separator):
    return separator.join(name for name, flags in (("Mail", BY_MAIL), ("Phone", BY_PHONE)) if flags[row])


def build_answers(row):
    return [format_level(PRICE[row]), format_level(TASTE[row]), REGION[row], SPEND[row]]


def build_timestamp(row):
    return datetime.datetime(2026, 3, 1 + row, 9, 30)


def name_answers(*names):
    return dict(zip(names, (PRICE, TASTE, REGION, SPEND, BY_MAIL, BY_PHONE), strict=True))


def build_qualtrics():
    metadata = ["StartDate", "Status", "Progress", "Duration (in seconds)", "Finished", "ResponseId"]
    names = [*metadata, "Q1_1", "Q1_2", "Q2", "Q3", "Q4", "Q5_Page Submit"]
    questions = ["Start Date", "Response Type", "Progress", "Duration (in seconds)", "Finished", "Response ID"]
    questions += ["Do you agree?\nPick one. - Price", "Do you agree?\nPick one. - Taste", "Region - Selected Choice"]
    questions += ["Spend", "Contact?", "Timing - Page Submit"]
    rows = [names, questions, [json.dumps({"ImportId": f"QID{index}"}) for index in range(len(names))]]
    rows.append([build_timestamp(0), "Survey Preview", 100, 9, "True", "R_p", "Agree", "Agree", "Test", 1, "Mail", 1])
    for row in ROWS:
        recorded = [build_timestamp(row), "IP Address", 100 - row % 2, 60 + row**3, "True", f"R_{row}"]
        rows.append([*recorded, *build_answers(row), format_choices(row, ","), row + 0.5])
    return rows, name_answers("Q1_1", "Q1_2", "Q2", "Q3", "Q4 [Mail]", "Q4 [Phone]")


def build_legacy_qualtrics():
    rows = [
        ["V1", "V2", "V3", "V4", "Q1_1", "Q1_2", "Q2", "Q3", "Q4_1", "Q4_2", "Q5_3", ""],
        [
            *("ResponseID", "ResponseSet", "Status", "Finished"),
            *("Rate-Price", "Rate-Taste", "Region", "Spend", "Contact-Mail", "Contact-Phone", "Timing-Page Submit", ""),
        ],
        ["R_p", "Default", 1, 1, 3, 3, "Test", 1, 1, 1, 1, ""],
    ]
    for row in ROWS:
        answers = [PRICE[row] or -99, TASTE[row] or "", REGION[row], SPEND[row]]
        rows.append([f"R_{row}", "Default", 0, 1, *answers, int(BY_MAIL[row]) or "", int(BY_PHONE[row]) or "", row, ""])
    return rows, name_answers("Q1_1", "Q1_2", "Q2", "Q3", "Q4_1", "Q4_2")


def build_surveymonkey():
    rows = [
        ["Respondent ID", "Collector ID", "Start Date", "IP Address", "Rate us", "", "Region", "Spend", "Contact", ""],
        ["", "", "", "", "Price", "Taste", "Response", "Open-Ended Response", "Mail", "Phone"],
    ]
    for row in ROWS:
        recorded = [114000000000 + 7919 * row, 4001 + row % 2, build_timestamp(row), f"192.0.2.{row}"]
        rows.append([*recorded, *build_answers(row), "Mail" * BY_MAIL[row], "Phone" * BY_PHONE[row]])
    names = ("Rate us - Price", "Rate us - Taste", "Region", "Spend", "Contact - Mail", "Contact - Phone")
    return rows, name_answers(*names)


def build_limesurvey():
    names = ["id. Response ID", "submitdate. Date submitted", "lastpage. Last page", "seed. Seed"]
    names += ["Q1[a]. Rate us [Price]", "Q1[b]. Rate us [Taste]", "Q2. Region", "Q3. Spend"]
    names += [
        "Q4[m]. Contact [Mail]",
        "Q4[p]. Contact [Phone]",
        "interviewtime. Total time",
        "Q2Time. Question time: Q2",
    ]
    rows = [names]
    for row in ROWS:
        checkboxes = ["Yes" if flags[row] else "No" for flags in (BY_MAIL, BY_PHONE)]
        rows.append([row + 1, build_timestamp(row), row % 3, 7919**2 * row, *build_answers(row), *checkboxes, 9.5, row])
    return rows, name_answers("Q1[a]", "Q1[b]", "Q2", "Q3", "Q4[m]", "Q4[p]")


def build_google_forms():
    names = ["Rate us [Price]", "Rate us [Taste]", "Where do you live?", "Spend"]
    rows = [["Timestamp", "Email Address", *names, "Contact"]]
    for row in ROWS:
        recorded = [f"2026/03/{row + 1:02} 9:30:00 AM GMT+1", f"user{row}@example.org"]
        rows.append([*recorded, *build_answers(row), format_choices(row, ";")])
    return rows, name_answers(*names, "Contact [Mail]", "Contact [Phone]")


def build_plain_sheet():
    names = ["price", "taste", "region", "spend", "by_mail", "by_phone"]
    return [names, *([*build_answers(row), BY_MAIL[row], BY_PHONE[row]] for row in ROWS)], name_answers(*names)


EXPORTS = {
    "qualtrics": build_qualtrics,
    "legacy_qualtrics": build_legacy_qualtrics,
    "surveymonkey": build_surveymonkey,
    "limesurvey": build_limesurvey,
    "google_forms": build_google_forms,
    "plain_sheet": build_plain_sheet,
}


def write_csv(path, rows, encoding="utf-8", decimal_comma=False, **dialect):
    if decimal_comma:
        rows = [[re.sub(r"\.", ",", str(cell)) if isinstance(cell, float) else cell for cell in row] for row in rows]
    with open(path, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def write_workbook(path, **rows_by_sheet):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path
