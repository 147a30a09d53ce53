"""The declaration of a public SQL function. Its macro, validation and reference entry derive from it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from duckdb_cluster.distances.metrics import METRIC, MINKOWSKI_P, get_metric
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.functions.initial_centers import CENTERS, validate_centers
from duckdb_cluster.functions.model_arguments import apply_model_arguments
from duckdb_cluster.methods.auto import AUTO, AutoMethod
from duckdb_cluster.methods.registry import METHOD_PARAMETERS, create_method
from duckdb_cluster.models.deserialization import deserialize_model
from duckdb_cluster.parameters import (
    MAX_SWEEP_LENGTH,
    SEED,
    SILHOUETTE,
    ColumnName,
    Parameter,
    TableName,
    parse_arguments,
)
from duckdb_cluster.preprocessing.collector import BatchCollector
from duckdb_cluster.preprocessing.options import PREPROCESSING_PARAMETERS, PreprocessingOptions

# The type of a column of source row indices, with -1 for none. The macro receives them as row ids, to join on.
ROW_REFERENCE = "ROW"


@dataclass(frozen=True)
class Handler:
    """The Python computation behind a macro.

    Its callables name the inputs that they need as keyword parameters: `method`, `options`, `metric`, `load_model`, or
    any parameter of the SQL function.
    """

    # Handlers with equal names must have equal columns, since they share the UDF that returns the result.
    name: str
    # Called with the `Source` first.
    compute: Callable[..., ResultColumns]
    # The SQL type of each column that `compute` returns, or ROW_REFERENCE.
    columns: Mapping[str, str]
    # Called with the `ExecutionContext` first.
    create_collector: Callable[..., BatchCollector] = BatchCollector
    # Whether `compute` returns one row for each source row, in source order.
    is_per_row: bool = False
    # Called with the number of rows so far, while a long read is in progress.
    validate_row_count: Callable[..., None] | None = None


@functools.cache
def _get_input_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)[1:]


def call_with_inputs[R](function: Callable[..., R], first: Any, inputs: Mapping[str, Any]) -> R:
    """Call one of a handler's callables with the inputs that its signature names."""
    return function(first, **{name: inputs[name] for name in _get_input_names(function)})


def _validate_distances_arguments(parameters: Mapping[str, Parameter], inputs: Mapping[str, Any]) -> None:
    if (inputs["distances"] is None) != (inputs["key"] is None):
        absent = "key" if inputs["key"] is None else "distances"
        raise ClusterError("distances and key go together", hint=t"Add {Argument(absent)}", parameter=absent)
    for name in sorted(
        (PREPROCESSING_PARAMETERS | METRIC_PARAMETERS).keys() - {"partition_by", "weight"} | {"centers", "model"}
    ):
        if inputs["distances"] is not None and name in parameters and inputs[name] != parameters[name].default:
            raise ClusterError(
                f"{name} does not apply to precomputed distances",
                hint="Leave it out",
                parameter=name,
                value=inputs[name],
            )


@dataclass(frozen=True)
class SqlFunction:
    name: str
    description: str
    example: str
    # The name of its file in templates/.
    template: str
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    handler: Handler | None = None
    # Arguments that the handler receives, but that the user cannot pass.
    fixed_arguments: Mapping[str, Any] = field(default_factory=dict)
    # The leading parameters, which have no default. The first names the table to read.
    required: tuple[str, ...] = ("source",)
    returns_table: bool = True
    # Which columns the handler receives: "features", a fit's "results", or both.
    reads: tuple[str, ...] = ("features",)

    def bind_arguments(self, arguments: Mapping[str, Any], tables: Mapping[str, Any]) -> dict[str, Any]:
        """Validate one call's arguments, and return the handler's inputs. `tables` has the rows of each TableName."""
        assert self.handler is not None
        if arguments.get("is_k_too_long"):  # the macro has replaced k by NULL
            expected = self.parameters["k"].type.describe()
            raise ClusterError(f"k must be {expected}, not a list of more than {MAX_SWEEP_LENGTH}", parameter="k")
        inputs: dict[str, Any] = parse_arguments(self.parameters, arguments) | dict(self.fixed_arguments)
        inputs["source_model"] = inputs["fitted_model"] = None
        if inputs.get("model") is not None and inputs.get("distances") is None:
            inputs = apply_model_arguments(deserialize_model(tables["model"]), inputs)
        options, metric = PreprocessingOptions.from_arguments(inputs), None
        inputs["center_rows"] = None if inputs.get("centers") is None else tables["centers"]
        if "distances" in self.parameters:
            _validate_distances_arguments(self.parameters, inputs)
            options = dataclasses.replace(options, pairs=None if inputs["distances"] is None else tables["distances"])
        if inputs.get("method") == AUTO:
            inputs["method"] = AutoMethod.from_call(inputs, METHOD_PARAMETERS | {"centers": CENTERS})
        elif "method" in inputs:
            # An argument that the handler names is its own, as is the list `k` of cluster_sweep.
            own_names = _get_input_names(self.handler.compute)
            method = create_method(
                {name: value for name, value in inputs.items() if name == "method" or name not in own_names}
            )
            if "k" in own_names and "k" not in method.get_parameters():
                raise ClusterError(
                    t"{Argument('method', method.name)} finds the number of clusters itself, so there is no k to vary",
                    hint=f"Call {method.name}, and compare its results with cluster_score",
                    parameter="method",
                    value=method.name,
                )
            if inputs["center_rows"] is not None:
                validate_centers(method, inputs["center_rows"])
            inputs["method"], metric = method, method.get_metric()
            options = options.adapt_to_method(method)
        elif inputs.get("metric") is not None:
            metric = get_metric(inputs["metric"], inputs["p"])
        if metric:
            options.resolve_scale(metric)
        return inputs | {"options": options, "metric": metric}


# Accepted by every function that reads features, so that one argument list serves a fit and its evaluation.
SHARED_PARAMETERS = PREPROCESSING_PARAMETERS | {"silhouette": SILHOUETTE, "seed": SEED}
METRIC_PARAMETERS = {"metric": METRIC, "p": MINKOWSKI_P}
DISTANCES_PARAMETERS = {
    "distances": Parameter(TableName(), None, "Instead of columns and a metric: a table of (key, key, distance)."),
    "key": Parameter(ColumnName(), None, "The source's column that the keys in `distances` refer to."),
}


def omit_parameters(parameters: Mapping[str, Parameter], *names: str) -> dict[str, Parameter]:
    return {name: parameter for name, parameter in parameters.items() if name not in names}


def add_shared_parameters(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Return `parameters`, followed by the shared ones."""
    return omit_parameters(parameters, *SHARED_PARAMETERS) | SHARED_PARAMETERS
