"""TableProfile: a call's arguments, its columns' profiles, and the facts that span several columns."""

import hashlib
from functools import cached_property

import numpy as np

from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.errors import Argument, ClusterError, format_values
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.answer_scales import Scale, find_answer_scale, find_answer_scales
from duckdb_cluster.preprocessing.column_names import find_unnamed_index, get_name_hint
from duckdb_cluster.preprocessing.column_profile import ColumnProfile
from duckdb_cluster.preprocessing.export_artifacts import detect_header_row, detect_source_platform
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Column, Source

_MAX_HEADER_ROWS = 5
_MIN_RANKING_COUNT = 3
# A checkbox that is saved as a number holds 1, or its option's position.
_MAX_OPTION_NUMBER = 50
# A single-valued column is evidence of a checkbox if more than this share of it is missing.
_MIN_UNCHECKED_SHARE = 0.1
# In a larger table, a text that one row holds is a comment and not an option.
_MAX_ROWS_FOR_SINGLE_CHECK = 20


class TableProfile:
    def __init__(
        self, source: Source, options: PreprocessingOptions, metric: Metric, accepts_continuous: bool, may_skim: bool
    ) -> None:
        """`may_skim` lets free text be recognized without counting it, which changes reasons but no decision."""
        self.source, self.options, self.metric, self.accepts_continuous = source, options, metric, accepts_continuous
        self.named_columns = source.find_columns(options.columns or (), "columns")
        self.ordinal_columns = set(source.find_columns(options.ordinal or (), "ordinal"))
        exactly_named = {column for name in options.columns or () if (column := source.get_column(name))}
        # The reason of each column that the arguments or its role leave out.
        self.explicit_reasons = self._find_explicit_reasons(exactly_named)

        named, missing_by_column = set(self.named_columns), self._resolve_missing_values()
        missing_list = None if options.missing_values is None or missing_by_column else options.missing_value_list
        may_skim = may_skim and not (metric.accepts_categories or options.levels or options.missing_values)
        self.columns = [
            ColumnProfile(
                source,
                column,
                is_named=column in named,
                is_matched_by_pattern=column in named and column not in exactly_named,
                declared_missing_values=(declared := missing_by_column.get(column, missing_list)),
                is_declared_by_column=column in missing_by_column,
                keeps_non_answers=declared == () and metric.accepts_categories,
                may_skim=may_skim and column not in named and column not in self.ordinal_columns,
            )
            for column in source.columns
        ]
        self._own_columns = [column for column in source.columns if not column.is_result]
        self.platform = detect_source_platform(source, self._own_columns)
        indices = self.platform.metadata_indices if self.platform else ()
        self.metadata_columns = {self._own_columns[index] for index in indices} - named

    def _find_explicit_reasons(self, exactly_named: set[Column]) -> dict[Column, str]:
        source, options = self.source, self.options
        reasons = {column: "a result column" for column in source.columns if column.is_result}
        for name in options.partition_by or ():
            reasons[source.find_column(name, "partition_by")] = "a partition column"
        for parameter in "weight", "label", "key":
            if (name := getattr(options, parameter)) is not None:
                # The macros return the label and the key, and select them by these exact names.
                column = source.find_column(name, parameter, prefer_result=parameter != "weight")
                reasons[column] = f"the {parameter} column"
        excluded = source.find_columns(options.exclude or (), "exclude")
        if conflicts := [name for name in options.exclude or () if source.get_column(name) in exactly_named]:
            remaining = Argument("exclude", [name for name in options.exclude or () if name not in conflicts])
            raise ClusterError(
                f"{format_values(conflicts)} is in both columns and exclude",
                hint=t"Take it out of one, as in {remaining}",
                parameter="exclude",
                column=conflicts[0],
            )
        reasons |= dict.fromkeys(excluded, "in exclude")
        if options.columns is not None:
            reasons |= dict.fromkeys(set(source.columns).difference(self.named_columns), "not in columns")
        return {column: reason for column, reason in reasons.items() if column not in exactly_named}

    def _resolve_missing_values(self) -> dict[Column, tuple[str, ...]]:
        """Return the MAP's values by column. A column that several keys select gets the values of all."""
        values_by_column: dict[Column, tuple[str, ...]] = {}
        for name, values in self.options.missing_values_by_column.items():
            for column in self.source.find_columns([name], "missing_values"):
                values_by_column[column] = (*values_by_column.get(column, ()), *values)
        return values_by_column

    @cached_property
    def candidates(self) -> list[ColumnProfile]:
        """The columns that their names and values decide on."""
        return [
            profile
            for profile in self.columns
            if profile.column not in self.explicit_reasons and profile.column not in self.metadata_columns
        ]

    @cached_property
    def is_single_column(self) -> bool:
        """Whether the source has just one column besides those with a role."""
        return len(self.candidates) == 1 and not self.options.exclude and not self.metadata_columns

    @cached_property
    def unnamed_index(self) -> str | None:
        return find_unnamed_index([column.source_name for column in self._own_columns])

    @cached_property
    def rankings(self) -> set[ColumnProfile]:
        """Columns that rank the rows: three or more different permutations of 1..n, which no name marks as keys."""
        permutations = {
            profile: hashlib.sha256(profile.read_numbers()).digest()
            for profile in self.candidates
            if profile.is_numeric
            and not (get_name_hint(profile.name) or profile.name == self.unnamed_index)
            and (integers := profile.unique_integers) is not None
            and integers[:1].tolist() == [1]
            and integers[-1] == self.source.row_count
        }
        return set(permutations) if len(set(permutations.values())) >= _MIN_RANKING_COUNT else set()

    @cached_property
    def answer_scales(self) -> dict[ColumnProfile, Scale]:
        """The known ordered scale of each text column that has one, in the column's spelling."""
        spellings = {}
        for profile in self.candidates:
            if profile.question_answers and not profile.is_numeric:
                is_enum = profile.family == "enum"
                labels = profile.values.chunk(0).dictionary.to_pylist() if is_enum else profile.question_answers
                # R's factor labels often have underscores for spaces.
                spellings[profile] = {label.replace("_", " ").strip(): label for label in labels}
        return {
            profile: tuple(spellings[profile].get(level, level) for level in scale)
            for profile, scale in find_answer_scales(spellings).items()
        }

    @cached_property
    def checkboxes(self) -> set[ColumnProfile]:
        """Columns that hold one label or nothing.

        The evidence is two such columns that are often empty in different rows, since a join leaves constants empty in
        the same rows, or one whose label is a word such as 'Selected'.
        """
        checkboxes, patterns, has_evidence = set(), set(), False
        row_count = self.source.row_count
        for profile in self.candidates:
            if (label := _get_checkbox_label(profile)) is None:
                continue
            feature = Feature(profile.name, "category", (label,), missing_values=profile.missing_values)
            is_checked = np.concatenate([feature.read(chunk) == 0 for chunk in profile.values.chunks])
            checked_count, means_true = (
                np.count_nonzero(is_checked),
                text.parse_value(label) == 1 or label in ("x", "X"),
            )
            is_single_comment = checked_count == 1 and row_count > _MAX_ROWS_FOR_SINGLE_CHECK and not means_true
            if checked_count == row_count or is_single_comment:
                continue
            checkboxes.add(profile)
            if checked_count < (1 - _MIN_UNCHECKED_SHARE) * row_count:
                patterns.add(hashlib.sha256(np.packbits(is_checked)).digest())
                has_evidence |= len(patterns) > 1 or (means_true and not profile.is_numeric)
        return checkboxes if has_evidence else set()

    @cached_property
    def header_row_error(self) -> ClusterError | None:
        outliers = {
            profile.column.name: (profile.values, texts)
            for profile in self.candidates
            if profile.family == "text" and not profile.is_free_text and (texts := _find_heading_candidates(profile))
        }
        return detect_header_row(outliers)


def _get_checkbox_label(profile: ColumnProfile) -> str | None:
    if (label := profile.constant_label) is None or text.matches_pattern(label, text.DATE_PATTERN):
        return None
    value = text.parse_value(label)
    return label if value is None or (value % 1 == 0 and 1 <= value <= _MAX_OPTION_NUMBER) else None


def _find_heading_candidates(profile: ColumnProfile) -> list[str]:
    """Return the few texts that occur once in a column that otherwise holds numbers, ratings or yes and no."""
    answers = profile.answers
    if profile.is_mostly_numbers:
        is_outlier = (answers.counts == 1) & ~profile.is_number_like
    elif profile.question_answers and (is_outlier := answers.counts == 1).any():
        repeated = answers.select(~is_outlier).list_texts()
        scale = find_answer_scale(repeated) or text.BOOLEAN_WORDS
        index = text.TextIndex(scale)
        is_outlier &= ~answers.match_index(index) & (len(repeated) >= 2 and all(label in index for label in repeated))
    else:
        return []
    return answers.select(is_outlier).list_texts() if 0 < is_outlier.sum() <= _MAX_HEADER_ROWS else []
