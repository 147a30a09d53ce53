"""Ordered answer scales in English words or numbered labels, and the non-answers that are missing values."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

type Scale = tuple[str, ...]
"""Every level of a scale, lowest first."""

MAX_SCALE_LENGTH = 11

_NON_ANSWER_PHRASE = (
    r"(i )?(really )?(don't|dont|do not) (know|recall|remember)|(i'm |i am )?(not sure|unsure)"
    r"|(i )?(can't|cannot|can not) (say|choose|tell|remember)|(i have )?no opinion"
    r"|(i |i'd |i would |would )?(prefer not|prefer to not|rather not|choose not|(do not|don't) (wish|want)|declined?)"
    r"( to)? (say|answer|respond|disclose|state|specify)|refused?( to answer)?|refusal"
    r"|no (answer|response)|not (answered|asked|stated|ascertained|applicable)|(does not|doesn't) apply( to me)?"
    r"|inapplicable|skipped|missing|n/a"
)
# Abbreviations are non-answers only in a list such as "DK/NA". Alone, they are region codes.
_NON_ANSWER_ITEM = f"({_NON_ANSWER_PHRASE}|dk|na|declined)"
# Matches a whole normalized answer, in the syntax that Python and RE2 share.
NON_ANSWER_PATTERN = (
    r"([(\[]?[+-]?\d{1,3}[)\]]?( ?[-=.:)"
    "\N{EN DASH}"
    r"] ?| ))?[(\[]?"
    rf"({_NON_ANSWER_PHRASE}|{_NON_ANSWER_ITEM}(( ?[/,;] ?| or ){_NON_ANSWER_ITEM})+)[)\]]?\.?|.*\(n/a\)\.?"
)
_NUMBERED_LABEL = re.compile(r"[(\[]?([+-]?\d{1,3})(?:[)\]]|(?:[)\]]? ?[-=.:)] ?|[)\]]? )\(?((?:[^\W\d_]|[<>]).*))?")
# "6 months" and "1 year" begin with a quantity, which is not their rank.
_UNIT = re.compile(r"(sec(ond)?|min(ute)?|h(ou)?r|day|week|month|year|time|[ap]m|k?g|[kcm]?m|m?l|[kmgt]b|to|or)s?\b")
# A numbered list with one of these labels, such as "3. Widowed" or "5. Other", has no order.
_NOMINAL_LABEL = re.compile(
    r"others?( ?\(.*)?|(never )?married|divorced|widowed|separated|(un|self-)employed|retired|(fe)?male|hispanic|asian"
)
_PUNCTUATION = str.maketrans(
    dict.fromkeys("\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}\N{ACUTE ACCENT}`", "'")
    | dict.fromkeys("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}", "-")
)

_POLES = (
    "disagree/agree, dissatisfied/satisfied, unsatisfied/satisfied, unlikely/likely, unimportant/important, bad/good, "
    "poor/good, negative/positive, difficult/easy, hard/easy, unhappy/happy, uncomfortable/comfortable, "
    "unfavorable/favorable, unfavourable/favourable, unfavorably/favorably, oppose/support, oppose/favor, "
    "oppose/favour, disapprove/approve, dislike/like, inaccurate/accurate, untrue/true, false/true, unclear/clear, "
    "unfamiliar/familiar, ineffective/effective, unsafe/safe, unacceptable/acceptable, inappropriate/appropriate, "
    "uninterested/interested, unhelpful/helpful, useless/useful, unconcerned/concerned, worse/better"
)
# Templates for one side of a bipolar scale, from the midpoint outward. Templates in one string have no agreed order.
_INTENSITIES = (
    "slightly {}|{} slightly|a little {}|{} a little|mildly {}",
    "somewhat {}|{} somewhat|tend to {}|partly {}|partially {}|rather {}|fairly {}|quite {}",
    "moderately {}|{} moderately|{} a moderate amount|mostly {}",
    "{}",
    "very {}|strongly {}|{} strongly|highly {}|much {}|{} a lot|{} very much",
    "extremely {}|very strongly {}|completely {}|{} completely|totally {}|entirely {}|fully {}|definitely {}|"
    "{} a great deal",
)
_UNMODIFIED_RANK = _INTENSITIES.index("{}")
_MIDPOINT = re.compile(
    r"(neutral|undecided|uncertain|neither( \w+ n?or \w+)?|indifferent|average|fair|ok|okay|(about )?the same)"
    r"( ?\(neutral\))?|neutral ?[/(;,-] ?(neither \w+ n?or \w+|no opinion|undecided|not sure|unsure)\)?"
)
# Unipolar scales of any adjective. The first form that contains a column's answers is used.
_UNIPOLAR_FORMS = (
    "not at all {}|slightly {}|moderately {}|very {}|extremely {}",
    "not at all {}|not very {}|somewhat {}|very {}",
    "not at all {}|not too {}|somewhat {}|very {}",
    "not at all {}|not very {}|fairly {}|very {}",
    "not at all {}|not very {}|quite {}|very {}",
    "not at all {}|not so {}|somewhat {}|very {}|extremely {}",
    "not {}|somewhat {}|very {}",
    "not {}|slightly {}|moderately {}|{}|very {}",
)
# The order of unipolar modifiers, for the forms that are not listed above.
_UNIPOLAR_MODIFIERS = (
    "not at all {}|not {} at all|not {}|not very {}|not too {}|not so {}|not that {}|a little {}|slightly {}|"
    "somewhat {}|neutral|moderately {}|fairly {}|quite {}|{}|very {}|extremely {}|completely {}"
)
# The order of frequency adverbs, for the forms that _FIXED_SCALES does not list. Synonyms are joined by a slash.
_FREQUENCY_ADVERBS = (
    "never|almost never/hardly ever|very rarely/very seldom|rarely/seldom/infrequently/not often/not very often|"
    "occasionally/once in a while|sometimes/some of the time|about half the time|fairly often/quite often|"
    "often/frequently/regularly|very often/very frequently/usually/most of the time|almost always/nearly always|"
    "always/all the time/all of the time"
)
_FREQUENCY_RANKS = {
    adverb: rank for rank, synonyms in enumerate(_FREQUENCY_ADVERBS.split("|")) for adverb in synonyms.split("/")
}
_PERIOD_DAYS = {"day": 1, "week": 7, "fortnight": 14, "month": 30, "quarter": 91, "year": 365}
_PERIOD_ADVERBS = {"daily": "day", "everyday": "day", "annually": "year"} | {
    f"{period}ly": period for period in _PERIOD_DAYS if period != "day"
}
_COUNT_WORDS = {"once": 1, "twice": 2, "once or twice": 1.5, "a couple of": 2, "a few": 3, "few": 3, "several": 4}
# A bound moves a rate just past the stated one, so that "Less than once a month" precedes "Once a month".
_BOUND_FACTORS = {"less than": 0.99, "less often than": 0.99, "almost": 0.99, "nearly": 0.99, "more than": 1.01}
_RATE = re.compile(
    rf"(?:(?P<bound>{'|'.join(_BOUND_FACTORS)}) |about |at least )?"
    rf"(?:(?P<adverb>{'|'.join(_PERIOD_ADVERBS)})|"
    rf"(?:(?:(?P<word>{'|'.join(_COUNT_WORDS)})|(?P<count>\d{{1,3}})(?: ?(?:-|to|or) ?\d+|\+| or more)?)"
    rf"(?: times?| days?)? (?:a|per|every|each)|every) (?P<period>{'|'.join(_PERIOD_DAYS)}))(?: or (?:more|less))?"
)
_FIXED_SCALES = (
    "never|rarely|sometimes|often|always",
    "never|seldom|sometimes|often|always",
    "never|rarely|sometimes|often|very often",
    "never|rarely|sometimes|very often|always",
    "never|rarely|sometimes|usually|always",
    "never|rarely|sometimes|frequently|always",
    "never|rarely|occasionally|frequently|always",
    "never|rarely|occasionally|often|always",
    "never|rarely|sometimes|often|all the time",
    "never|rarely|sometimes|most of the time|always",
    "never|sometimes|about half the time|most of the time|always",
    "never|almost never|sometimes|fairly often|very often",
    "almost never|rarely|sometimes|often|almost always",
    "never|rarely|sometimes|often|very often|always",
    "never|very rarely|rarely|occasionally|frequently|very frequently",
    "never|very rarely|rarely|occasionally|very frequently|always",
    "never|almost never|rarely|sometimes|often|almost always|always",
    "never|rarely|occasionally|sometimes|frequently|usually|always",
    "never|yearly|monthly|weekly|daily",
    "never|rarely|monthly|weekly|daily",
    "never|less than monthly|monthly|weekly|daily or almost daily",
    "never|once a week|2-3 times a week|4-6 times a week|daily",
    "never|less than once a month|once a month|a few times a month|once a week|a few times a week|every day",
    "none of the time|a little of the time|some of the time|most of the time|all of the time",
    "not at all|several days|more than half the days|nearly every day",
    "not at all|slightly|moderately|very|extremely",
    "not at all|a little|moderately|quite a bit|extremely",
    "not at all|a little bit|somewhat|quite a bit|very much",
    "not at all|a little|somewhat|a lot",
    "not at all|not much|some|a lot",
    "not at all|very little|somewhat|to a great extent",
    "none at all|a little|a moderate amount|a lot|a great deal",
    "poor|fair|good|very good|excellent",
    "poor|average|good|very good|excellent",
    "very poor|poor|fair|good|excellent",
    "very poor|poor|average|good|excellent",
    "terrible|poor|average|good|excellent",
    "poor|below average|average|above average|excellent",
    "far below average|somewhat below average|average|somewhat above average|far above average",
    "low|medium|high",
    "low|moderate|high",
    "very low|low|medium|high|very high",
    "very low|low|moderate|high|very high",
    "definitely not|probably not|probably yes|definitely yes",
    "definitely not|probably not|might or might not|probably yes|definitely yes",
    "definitely not|probably not|possibly|probably|definitely",
    "definitely would not|probably would not|might or might not|probably would|definitely would",
)


@functools.lru_cache(maxsize=4096)
def normalize_answer(answer: str) -> str:
    """Return the key by which answers match: case-folded, single-spaced, with ASCII apostrophes and hyphens."""
    return " ".join(answer.translate(_PUNCTUATION).casefold().split())


@functools.lru_cache(maxsize=4096)
def is_non_answer(answer: str) -> bool:
    """Return whether `answer` is "Don't know", "99 - Refused", "Not sure / no opinion" or the like."""
    return re.fullmatch(NON_ANSWER_PATTERN, normalize_answer(answer)) is not None


def find_answer_scale(answers: Iterable[str]) -> Scale | None:
    """Return the ordered scale that contains one column's distinct `answers`, or None. See find_answer_scales."""
    return find_answer_scales({"": answers}).get("")


def find_answer_scales[Key](answers_by_column: Mapping[Key, Iterable[str]]) -> dict[Key, Scale]:
    """Return the full ordered scale of each column whose distinct answers all lie on one.

    Blank answers and non-answers are ignored. A scale includes the levels that nobody chose. Levels that occur keep the
    column's spelling; match answers to levels with normalize_answer. A column takes the longest scale that any column
    shows and that contains its answers, so an item without a "Neutral" answer is coded like the rest of its grid.
    """
    spellings = {column: _get_spellings(answers) for column, answers in answers_by_column.items()}
    forms = {column: _find_form(frozenset(answers)) for column, answers in spellings.items()}
    all_forms = sorted({form for form in forms.values() if form})
    scales = {}
    for column, answers in spellings.items():
        candidates = [form for form in (forms[column], *all_forms) if form and answers.keys() <= set(form)]
        if candidates and any(character.isalpha() for answer in answers for character in answer):
            scales[column] = tuple(answers.get(level, level.capitalize()) for level in max(candidates, key=len))
    return scales


def get_scale_codes(scale: Sequence[str]) -> range:
    """Return each level's code: its own number where the labels are numbered, else 1..len(scale)."""
    match = _NUMBERED_LABEL.fullmatch(normalize_answer(scale[0]))
    first_code = int(match[1]) if match else 1
    return range(first_code, first_code + len(scale))


def _get_spellings(answers: Iterable[str]) -> dict[str, str]:
    """Map each normalized answer to its first spelling in sort order. Empty if there are too many for a scale."""
    spellings: dict[str, str] = {}
    for answer in answers:
        if (key := normalize_answer(answer)) and not is_non_answer(answer):
            spellings[key] = min(answer.strip(), spellings.get(key, answer.strip()))
            if len(spellings) > MAX_SCALE_LENGTH:
                return {}
    return spellings


@functools.lru_cache(maxsize=1024)
def _find_form(answers: frozenset[str]) -> Scale | None:
    if len(answers) < 2:
        return None
    candidates = itertools.chain(
        _generate_numbered_forms(answers),
        _generate_bipolar_forms(answers),
        (tuple(scale.split("|")) for scale in _FIXED_SCALES),
        _generate_unipolar_forms(answers),
        _generate_frequency_forms(answers),
    )
    return next((form for form in candidates if answers <= set(form)), None)


def _generate_numbered_forms(answers: frozenset[str]) -> Iterator[Scale]:
    """Labels such as "1 - Not at all", "2", "3", "4 - Very much"."""
    matches = [match for answer in sorted(answers) if (match := _NUMBERED_LABEL.fullmatch(answer))]
    labels = [match[2] for match in matches if match[2]]
    is_unordered = any(_UNIT.match(label) or _NOMINAL_LABEL.fullmatch(label) for label in labels)
    if labels and len(set(labels)) == len(labels) and not is_unordered:
        levels = {int(match[1]): match[0] for match in matches}
        if max(levels) - min(levels) < MAX_SCALE_LENGTH:
            yield tuple(levels.get(code, str(code)) for code in range(min(levels), max(levels) + 1))


@functools.cache
def _get_bipolar_templates() -> dict[tuple[str, str], dict[str, tuple[int, str]]]:
    """For each (negative, positive) pair of poles, map a phrase to its intensity rank and template."""
    pairs = (pair.partition("/")[::2] for pair in _POLES.split(", "))
    return {
        poles: {
            template.format(pole): (rank, template)
            for rank, templates in enumerate(_INTENSITIES)
            for template in templates.split("|")
            for pole in poles
        }
        for poles in pairs
    }


def _generate_bipolar_forms(answers: frozenset[str]) -> Iterator[Scale]:
    """Symmetric scales: an intensity that occurs on one side exists on the other too."""
    midpoints = sorted(filter(_MIDPOINT.fullmatch, answers))[:1]
    phrases = answers.difference(midpoints)
    for (negative, positive), templates in _get_bipolar_templates().items():
        if not phrases <= templates.keys():
            continue
        steps = {templates[phrase] for phrase in phrases}
        ranks = {rank for rank, _ in steps}
        # True/False is a boolean, and Poor/Fair/Good is the lower part of Poor..Excellent.
        is_other_type = positive == "true" or (negative == "poor" and midpoints == ["fair"])
        if len(ranks) < len(steps) or (is_other_type and ranks == {_UNMODIFIED_RANK}):
            continue
        # "Strongly agree" implies "Agree".
        if len(ranks) == 1 and min(ranks) > _UNMODIFIED_RANK:
            steps.add((_UNMODIFIED_RANK, "{}"))
        side = [template for _, template in sorted(steps)]
        yield (
            *(template.format(negative) for template in reversed(side)),
            *midpoints,
            *(template.format(positive) for template in side),
        )


def _generate_unipolar_forms(answers: frozenset[str]) -> Iterator[Scale]:
    modifiers = _UNIPOLAR_MODIFIERS.split("|")
    adjectives = {answer.removesuffix(" at all").rpartition(" ")[2] for answer in answers - {"neutral"}}
    # "Employed" and "Not employed" are categories: a scale has a modifier of degree.
    if len(adjectives) == 1 and not answers <= {(adjective := min(adjectives)), f"not {adjective}", "neutral"}:
        for form in _UNIPOLAR_FORMS:
            yield tuple(form.replace("{}", adjective).split("|"))
        yield tuple(level for modifier in modifiers if (level := modifier.replace("{}", adjective)) in answers)


def _parse_daily_rate(answer: str) -> float | None:
    """Return the times per day of an answer such as "Weekly" or "2-3 times a month", or None for another answer."""
    if answer in ("never", "rarely", "less often"):
        return 0 if answer == "never" else 1e-6
    if not (match := _RATE.fullmatch(answer)):
        return None
    count = int(match["count"]) if match["count"] else _COUNT_WORDS.get(match["word"], 1)
    period = match["period"] or _PERIOD_ADVERBS[match["adverb"]]
    return count * _BOUND_FACTORS.get(match["bound"], 1) / _PERIOD_DAYS[period]


def _generate_frequency_forms(answers: frozenset[str]) -> Iterator[Scale]:
    """Three or more frequency adverbs, or rates, of which no two are equal."""
    for get_frequency in _FREQUENCY_RANKS.get, _parse_daily_rate:
        levels = {frequency: answer for answer in answers if (frequency := get_frequency(answer)) is not None}
        if len(levels) == len(answers) >= 3:
            yield tuple(levels[frequency] for frequency in sorted(levels))
