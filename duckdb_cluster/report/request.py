"""The report's options, validated before any data is read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from duckdb_cluster.errors import Argument, ClusterError, find_closest_name
from duckdb_cluster.methods.auto import AUTO, AutoMethod
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.registry import METHOD_PARAMETERS, create_method
from duckdb_cluster.parameters import SILHOUETTE, ColumnNames, Integer, parse_arguments
from duckdb_cluster.preprocessing.options import PREPROCESSING_PARAMETERS, PreprocessingOptions
from duckdb_cluster.quoting import quote_literal

# More clusters would not have distinguishable colors.
MAX_REPORT_CLUSTERS = 20
MAX_PARTITIONS = 12
DEFAULT_MAX_K = 10

# Under the model and label_column options, nothing is fitted, so only these arguments apply.
_MODEL_ARGUMENTS = frozenset({"weight"})
_LABEL_ARGUMENTS = frozenset({*PREPROCESSING_PARAMETERS, "metric", "p", "seed"})
_AUTO_ARGUMENTS = frozenset({*PREPROCESSING_PARAMETERS, *AutoMethod.get_parameters(), "silhouette"}) - {"partition_by"}

FIT_PARAMETERS = METHOD_PARAMETERS | PREPROCESSING_PARAMETERS | {"silhouette": SILHOUETTE}


@dataclass(frozen=True)
class ReportRequest:
    # The fit arguments that the caller passed.
    arguments: Mapping[str, Any]
    method: ClusteringMethod
    preprocessing: PreprocessingOptions
    max_k: int
    hide: tuple[str, ...]
    show: tuple[str, ...]
    # Whether cluster_auto has yet to choose `method`.
    is_auto: bool = False
    # The table or file of a stored model, or the column of existing labels.
    model: str | None = None
    label_column: str | None = None

    @property
    def is_fit(self) -> bool:
        return self.model is None and self.label_column is None

    @property
    def has_k_parameter(self) -> bool:
        return "k" in self.method.get_parameters()

    @property
    def selects_k(self) -> bool:
        return self.is_fit and self.has_k_parameter and self.arguments.keys().isdisjoint(("k", "height"))

    @property
    def has_bic(self) -> bool:
        return "bic" in self.method.score_columns


def _validate_applicable(arguments: Mapping[str, Any], applicable: Collection[str], option: Argument) -> None:
    if name := next((name for name in arguments if name not in applicable), None):
        raise ClusterError(
            t"{Argument(name, arguments[name])} does not apply with {option}", hint="Omit one of them", parameter=name
        )


def parse_request(
    arguments: Mapping[str, Any],
    max_k: int = DEFAULT_MAX_K,
    hide: Sequence[str] = (),
    show: Sequence[str] = (),
    other_names: Sequence[str] = (),
    model: str | None = None,
    label_column: str | None = None,
) -> ReportRequest:
    """Validate the options. `other_names` are valid option names besides the fit's, to suggest for an unknown one."""
    if unknown_name := next((name for name in arguments if name not in FIT_PARAMETERS), None):
        closest_name = find_closest_name(unknown_name, [*FIT_PARAMETERS, *other_names])
        raise ClusterError(
            f"unknown option {quote_literal(unknown_name)}",
            hint=f"Did you mean {quote_literal(closest_name)}?",
            parameter=unknown_name,
        )
    arguments = {name: value for name, value in arguments.items() if value is not None}
    is_auto = model is None and label_column is None and arguments.keys() <= _AUTO_ARGUMENTS - {"k"}
    if model is not None:
        given = arguments if label_column is None else {"label_column": label_column}
        _validate_applicable(given, _MODEL_ARGUMENTS, Argument("model", model))
    elif label_column is not None:
        _validate_applicable(arguments, _LABEL_ARGUMENTS, Argument("label_column", label_column))
    elif arguments.get("method") == AUTO:
        del arguments["method"]
        _validate_applicable(arguments, _AUTO_ARGUMENTS, Argument("method", AUTO))
        is_auto = True
    silhouette = parse_arguments(FIT_PARAMETERS, arguments)["silhouette"]
    request = ReportRequest(
        arguments,
        create_method(arguments),
        PreprocessingOptions.from_arguments(arguments),
        Integer(2, MAX_REPORT_CLUSTERS).parse("max_k", max_k),
        ColumnNames().parse("hide", hide if isinstance(hide, str) else list(hide)),
        ColumnNames().parse("show", show if isinstance(show, str) else list(show)),
        is_auto,
        model,
        label_column,
    )
    request.preprocessing.resolve_scale(request.method.get_metric())
    validate_cluster_count(request.method.k or 0)
    if silhouette == "none" and request.selects_k and not (request.has_bic or is_auto):
        raise ClusterError(
            t"k is selected by the mean silhouette, which {Argument('silhouette', 'none')} disables",
            hint=t"Pass {Argument('k', 3)} or another number, or omit that option",
            parameter="silhouette",
            value="none",
        )
    return request


def validate_cluster_count(cluster_count: int) -> None:
    if cluster_count > MAX_REPORT_CLUSTERS:
        raise ClusterError(
            f"a report shows at most {MAX_REPORT_CLUSTERS} clusters, not {cluster_count:,}",
            hint="Fit fewer clusters, or use the SQL functions",
            parameter="k",
            value=cluster_count,
        )
