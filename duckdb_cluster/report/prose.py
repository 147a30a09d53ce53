"""The client-facing text that the page and the workbook share. It calls clusters segments."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from duckdb_cluster.abbreviation import abbreviate_labels
from duckdb_cluster.report.assignment import SQL_QUOTED_TOKEN, Answer, NumberRange
from duckdb_cluster.report.content import PartitionContent, ReportContent
from duckdb_cluster.report.verdict import MIN_PATTERN_JACCARD, MIN_STABLE_JACCARD, Structure

# A grid question's stem ends with this separator in a Qualtrics or SurveyMonkey export.
_GRID_STEM = re.compile(r"(?s).{20,}? - (?=\S)")
_RULE_WORDS = {
    " IS NOT NULL": " is answered",
    " IS NULL": " is not answered",
    " NOT IN ": " is none of ",
    " IN ": " is one of ",
    " <= ": " is at most ",
    " <> ": " is not ",
    " > ": " is above ",
    " = ": " is ",
    " OR ": " or ",
}
METHOD_NAMES = {
    "dbscan": "DBSCAN",
    "gaussian_mixture": "Gaussian mixture",
    "hclust": "hierarchical clustering",
    "hdbscan": "HDBSCAN",
    "kmeans": "k-means",
    "kmedoids": "k-medoids",
    "kmodes": "k-modes",
    "kprototypes": "k-prototypes",
    "latent_class": "latent class analysis",
    "ward": "Ward's method",
}
INDEX_NOTE = "The index compares a segment with everyone: 100 is average, and 150 is one and a half times as high."
BASIS_NOTE = (
    "The segments were built to differ in these, so a significance test would prove nothing, and none is shown."
)
SIGNIFICANCE_NOTE = (
    "These played no part in forming the segments. ▲ and ▼ mark a segment that is significantly higher or lower than "
    "the rest, at a false discovery rate of 5%."
)
RULES_NOTE = (
    "Rules of thumb for recognizing each segment. Their figures are measured on the rows that they were made from."
)


class Finding(NamedTuple):
    headline: str
    explanation: str
    is_warning: bool = False


def format_percent(share: float | None) -> str:
    if share is None:
        return "\N{EN DASH}"
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def get_decimal_count(overall_mean: float | None) -> int:
    """Return the number of decimals for a variable's means."""
    magnitude = abs(overall_mean or 0)
    return 0 if magnitude >= 1000 else 1 if magnitude >= 10 else 2 if magnitude >= 0.1 else 3


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shorten_labels(labels: Mapping[str, str], max_length: int) -> dict[str, str]:
    """Return distinct labels by column name. A grid item loses its stem if no other label has the same item text."""
    items = {name: _GRID_STEM.sub("", label, count=1) for name, label in labels.items()}
    counts = Counter([*items.values(), *(label for name, label in labels.items() if label != items[name])])
    texts = [item if counts[item] == 1 else labels[name] for name, item in items.items()]
    return dict(zip(labels, abbreviate_labels(texts, max_length)))


def describe_partition(partition: PartitionContent, content: ReportContent, number: int) -> str:
    def describe_value(name: str) -> str:
        if name not in partition.key:
            return f"group {number}"
        return "(missing)" if (value := partition.key[name]) is None else value

    return ", ".join(f"{content.column_labels[name]}: {describe_value(name)}" for name in content.partition_columns)


def _describe_structure(partition: PartitionContent, content: ReportContent) -> Finding:
    match partition.verdict.structure:
        case Structure.OUTLIERS:
            count = sum(row["size"] for row in partition.clusters if row["is_outlier"])
            return Finding(
                "These are not segments, but one group and its outliers.",
                f"One cluster holds all but {format_count(count, 'row')}. Check the outliers for errors, or set them "
                "aside and cluster the rest.",
                is_warning=True,
            )
        case Structure.NONE:
            return Finding(
                "There is no evidence that these segments are real.",
                "No gaps separate them, and the columns are hardly more related than in shuffled data. Treat the "
                "boundaries as arbitrary.",
                is_warning=True,
            )
        case Structure.CONTINUUM:
            return Finding(
                "The segments are slices of a continuum, not separate groups.",
                "The patterns behind them are stronger than chance, but at least two segments run into each other, so "
                "those near a border could belong to either side.",
            )
        case Structure.NATURAL:
            return Finding("The segments are natural groups.", "Few rows lie between one segment and the next.")
    if len(partition.clusters) > 1:
        return Finding(
            "The segments are untested.", "There are too few rows to tell them from chance.", is_warning=True
        )
    if content.candidates or content.request.selects_k:
        return Finding("The data shows no segments.", "One group describes it better than any split.", is_warning=True)
    return Finding("There is one segment.", "So there is no separation to judge.")


def _describe_stability(partition: PartitionContent) -> Finding:
    verdict = partition.verdict
    if verdict.stability is None:
        return Finding("Their stability was not measured.", "That takes new fits, and this report made none.")
    explanation = (
        f"When the analysis was repeated on resamples of the rows, a segment overlapped with its "
        f"closest match by {format_percent(verdict.stability)} on average. From {MIN_STABLE_JACCARD:.0%} it counts as "
        "stable."
    )
    weak = [str(number) for number, value in verdict.cluster_stabilities.items() if value < MIN_STABLE_JACCARD]
    if verdict.stability < MIN_PATTERN_JACCARD:
        return Finding("They are unstable: another sample would give other segments.", explanation, is_warning=True)
    if verdict.stability < MIN_STABLE_JACCARD:
        return Finding("They are only moderately stable: another sample would move the borders.", explanation)
    if weak:
        return Finding(f"They are stable, except for segment{'s' * (len(weak) > 1)} {', '.join(weak)}.", explanation)
    return Finding("They are stable.", explanation)


def list_findings(partition: PartitionContent, content: ReportContent) -> list[Finding]:
    if not partition.clusters:
        explanation = "No row lies in a dense enough area." if partition.noise_count else "No row has enough values."
        return [Finding("No clusters were found.", explanation, is_warning=True)]
    findings = [_describe_structure(partition, content)]
    if partition.verdict.structure in (Structure.NATURAL, Structure.CONTINUUM):
        findings.append(_describe_stability(partition))
    outliers = [str(row["cluster"]) for row in partition.clusters if row["is_outlier"]]
    if outliers and partition.verdict.structure != Structure.OUTLIERS:
        findings.append(Finding(f"Too small to be a segment: {', '.join(outliers)}.", "Read those rows as outliers."))
    return findings


def describe_choice(partition: PartitionContent, content: ReportContent) -> str:
    """Return where the clusters came from."""
    request, k = content.request, len(partition.clusters)
    method = METHOD_NAMES.get(request.method.name, request.method.name)
    if request.model:
        return f"Each row was assigned by a stored model ({method}), without a new fit."
    if request.label_column:
        return (
            f"The segments are the existing labels in “{content.column_labels[request.label_column]}”. "
            "The columns listed as used are assumed to have formed them."
        )
    if content.candidates:
        reasons = {
            "natural": "its segments are separated by gaps, and recur when the rows are resampled",
            "continuum": "none has natural groups, and it ranks first for how distinct its segments are and how well "
            "they recur when the rows are resampled",
        }
        opening = f"{format_count(len(content.candidates), 'solution')} were compared automatically."
        if k == 1 or (reason := reasons.get(content.candidates[0]["structure"])) is None:
            return f"{opening} None has usable segments with more structure than shuffled data has."
        return f"{opening} The choice is {method} with {k} segments, because {reason}."
    if request.selects_k:
        criterion = "fit (BIC)" if request.has_bic else "silhouette"
        return f"The method is {method}. No number was given, so the report took the one with the best {criterion}."
    return f"The method is {method}" + (f", and {format_count(k, 'segment')} were requested." if content.k else ".")


def describe_rule(rule: str, labels: Mapping[str, str]) -> list[str]:
    """Return the conditions of a predicate of cluster_rules in words."""
    tokens: list[str] = []

    def replace_token(match: re.Match[str]) -> str:
        quote = match[0][0]
        text = match[0][1:-1].replace(2 * quote, quote)
        text = labels.get(text, text) if quote == '"' else text
        if (token := f"“{text}”" if " " in text or quote == "'" else text) not in tokens:
            tokens.append(token)
        return f"{{{tokens.index(token)}}}"

    # Names and values are replaced by format fields, so that no substitution applies within them.
    template = SQL_QUOTED_TOKEN.sub(replace_token, rule)
    while (
        unwrapped := re.sub(r"(?:nullif\((\{\d+\}), [^()]*|TRY_CAST\((\{\d+\}) AS DOUBLE)\)", r"\1\2", template)
    ) != template:
        template = unwrapped
    template = re.sub(r"(\{\d+\})( > [^ ]+) AND \1 <= ", r"\1\2 and at most ", template)
    template = re.sub(r"\(((?:[^()]|\([^()]*\))*) OR \{\d+\} IS NULL\)", r"\1 (or not answered)", template)
    for operator, words in _RULE_WORDS.items():
        template = template.replace(operator, words)
    return [condition.format(*tokens) for condition in template.split(" AND ")]


def describe_answers(answers: list[Answer] | NumberRange) -> str:
    if isinstance(answers, NumberRange):
        noun = "whole number" if answers.is_integer else "number"
        return f"A {noun} from {answers.minimum:,.12g} to {answers.maximum:,.12g}"
    texts = [answer.text for answer in answers]
    return " / ".join(texts if len(texts) <= 7 else [*texts[:6], f"and {len(texts) - 6} more"])


def describe_scale(value_labels: Mapping[str, str]) -> str:
    """Return the end points of a rating scale, or an empty string."""
    entries = [f"{code} = {label}" for code, label in value_labels.items()]
    return f"{entries[0]}, {entries[-1]}" if len(entries) > 1 else ""


def describe_typing_accuracy(partition: PartitionContent) -> str:
    assert partition.typing_tool is not None
    shares = [row["share"] or 0 for row in partition.clusters]
    largest_share = format_percent(max(shares) / sum(shares))
    return (
        f"With {format_count(len(partition.typing_tool.questions), 'question')}, "
        f"{format_percent(partition.typing_tool.accuracy)} of respondents are put in the right segment, in a test on "
        f"rows that the tool had not seen. Always guessing the largest segment gets {largest_share}."
    )
