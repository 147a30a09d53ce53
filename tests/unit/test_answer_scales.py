"""Recognition of ordered answer scales and non-answers."""

import pytest

from duckdb_cluster.preprocessing.answer_scales import (
    find_answer_scale,
    find_answer_scales,
    get_scale_codes,
    is_non_answer,
)

AGREEMENT = ("Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree")


@pytest.mark.parametrize(
    "levels",
    [
        "Disagree|Agree",
        "Strongly disagree|Disagree|Agree|Strongly agree",
        "Strongly Disagree|Somewhat Disagree|Neither Agree nor Disagree|Somewhat Agree|Strongly Agree",
        "Strongly disagree|Disagree|Slightly disagree|Slightly agree|Agree|Strongly agree",
        "Strongly disagree|Disagree|Somewhat disagree|Neutral|Somewhat agree|Agree|Strongly agree",
        "Disagree strongly|Disagree a little|Neither agree nor disagree|Agree a little|Agree strongly",
        "Very dissatisfied|Dissatisfied|Neither satisfied nor dissatisfied|Satisfied|Very satisfied",
        "Extremely unlikely|Somewhat unlikely|Neither likely nor unlikely|Somewhat likely|Extremely likely",
        "Not at all important|Slightly important|Moderately important|Very important|Extremely important",
        "Not at all worried|Not too worried|Somewhat worried|Very worried",
        "Not useful at all|A little useful|Useful|Extremely useful",
        "Never|Rarely|Sometimes|Often|Always",
        "Never|Seldom|Sometimes|Frequently|Always",
        "Hardly ever|Occasionally|Regularly|Almost always",
        "Never|Less than once a month|Monthly|Weekly|Daily",
        "Less often|A few times a year|Once a month|2-3 times a month|Once a week|Several times a week|Every day",
        "Once or twice a week|3 to 4 days per week|Almost every day|Once a day|More than once a day",
        "Disagree strongly|Disagree a little|Neutral; no opinion|Agree a little|Agree strongly",
        "Poor|Fair|Good|Very good|Excellent",
        "Very poor|Poor|Fair|Good|Very good",
        "1 - Hate it|2|3|4|5 - Love it",
        "(1) Cold|(2) Warm|(3) Hot",
        "1. < High school|2. High school|3. College|4. >= Master",
        "0 Not at all likely|1|2|3|4|5|6|7|8|9|10 Extremely likely",
    ],
)
def test_complete_scale_is_ordered(levels):
    expected = tuple(levels.split("|"))
    assert find_answer_scale(sorted(expected)) == expected
    assert find_answer_scale(sorted(expected, reverse=True)) == expected


@pytest.mark.parametrize(
    "answers",
    [
        "Yes|No",
        "True|False",
        "North|South|East",
        "Agree",
        "Agree|Disagree|Banana",
        "Agree|Very satisfied",
        "Employed|Not employed",
        "Somewhat agree|Tend to agree|Disagree",
        "1|2|3",
        "18-24|25-34",
        "1 year|6 months|3 months",
        "Never|Weekly|Once a week",
        "Rarely|Seldom|Often",
        "Sometimes|Weekly|Daily",
        "1. Never married|2. Married|3. Widowed",
        "1 - Car|2 - Bus|3 - Other (please specify)",
        "2-door|4-door",
        "12 Main Street|98 High Street",
        "1 - Low|1 - Small|2 - High",
        "Don't know|Refused",
    ],
)
def test_other_answers_have_no_scale(answers):
    assert find_answer_scale(answers.split("|")) is None


def test_unobserved_levels_are_included():
    assert find_answer_scale(["Strongly agree", "Neutral", "Disagree"]) == AGREEMENT
    assert find_answer_scale(["Strongly agree", "Neutral"]) == AGREEMENT
    assert find_answer_scale(["Often", "Never"]) == ("Never", "Rarely", "Sometimes", "Often", "Always")
    assert find_answer_scale(["1 = Low", "4 = High", "2"]) == ("1 = Low", "2", "3", "4 = High")


def test_case_spacing_and_non_answers_are_ignored():
    answers = ["agree ", "Agree", "DISAGREE", "", "Don\N{RIGHT SINGLE QUOTATION MARK}t  know"]
    assert find_answer_scale(answers) == ("DISAGREE", "Agree")


def test_columns_share_the_longest_observed_form():
    qualtrics = ("Strongly disagree", "Somewhat disagree", "Neutral", "Somewhat agree", "Strongly agree")
    scales = find_answer_scales(
        {
            "complete": AGREEMENT,
            "no_midpoint": ["Strongly disagree", "Disagree", "Agree", "Strongly agree"],
            "constant": ["Agree"],
            "other_form": qualtrics,
            "region": ["North", "South"],
            "empty": [],
        }
    )
    assert scales == {"complete": AGREEMENT, "no_midpoint": AGREEMENT, "constant": AGREEMENT, "other_form": qualtrics}


def test_numbered_labels_keep_their_numbers_as_codes():
    assert list(get_scale_codes(AGREEMENT)) == [1, 2, 3, 4, 5]
    assert list(get_scale_codes(find_answer_scale(["-1 Left", "0", "1 Right", "99 - Refused"]))) == [-1, 0, 1]


@pytest.mark.parametrize(
    "answer",
    [
        "Don't know",
        "I don\N{RIGHT SINGLE QUOTATION MARK}t know.",
        "Prefer not to say",
        "I'd rather not say",
        "REFUSED",
        "Not sure / No opinion",
        "DK/NA",
        "Don't know or N/A",
        "N/A",
        "-9. Refused",
    ],
)
def test_non_answers(answer):
    assert is_non_answer(answer)


@pytest.mark.parametrize("answer", ["No", "None", "NA", "DK", "Declined", "Neutral", "Other", "I don't know why", ""])
def test_substantive_answers(answer):
    assert not is_non_answer(answer)
