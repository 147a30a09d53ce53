"""Every registered method, and the parameters of the functions that take `method`."""

import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import REGISTERED_METHODS, ClusteringMethod
from duckdb_cluster.methods.linear_classifier import LinearClassifier
from duckdb_cluster.parameters import Choice, Parameter
from duckdb_cluster.quoting import quote_literal

for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    importlib.import_module(f"{__package__}.{_module.name}")

METHODS: Mapping[str, type[ClusteringMethod]] = dict(sorted(REGISTERED_METHODS.items()))
# The methods that a model table can name.
MODEL_METHODS: Mapping[str, type[ClusteringMethod]] = {**METHODS, LinearClassifier.name: LinearClassifier}


def find_declarations(name: str) -> dict[str, Parameter]:
    """Return each method's declaration of the parameter `name`, by method name."""
    return {key: method.get_parameters()[name] for key, method in METHODS.items() if name in method.get_parameters()}


def _merge_declarations(declarations: Mapping[str, Parameter]) -> Parameter:
    """Return a parameter that accepts what any of the methods does. Where their defaults differ, its own is NULL."""
    first, *others = parameters = list(declarations.values())
    choices = [choice for item in parameters if isinstance(item.type, Choice) for choice in item.type.choices]
    descriptions: dict[str, list[str]] = {}
    for method_name, parameter in declarations.items():
        descriptions.setdefault(parameter.description, []).append(method_name)
    return Parameter(
        Choice(tuple(dict.fromkeys(choices))) if choices else first.type,
        first.default if all(other.default == first.default for other in others) else None,
        " ".join(
            text if len(names) == len(METHODS) else f"{', '.join(names)}: {text}"
            for text, names in descriptions.items()
        ),
    )


_PARAMETER_NAMES = dict.fromkeys(["k", *(name for method in METHODS.values() for name in method.get_parameters())])
METHOD = Parameter(Choice(tuple(METHODS)), "kmedoids", "The clustering method.")
# `method`, and the parameters of all methods.
METHOD_PARAMETERS = {"method": METHOD} | {
    name: _merge_declarations(find_declarations(name)) for name in _PARAMETER_NAMES
}


def create_method(arguments: Mapping[str, Any]) -> ClusteringMethod:
    """Return the method that `arguments["method"]` names, with its own arguments. None stands for the default.

    Another method's argument is an error unless it has that method's default value. Unknown names are ignored.
    """
    method_class = METHODS[METHOD.parse("method", arguments.get("method", METHOD.default))]
    given = {name: arguments[name] for name in _PARAMETER_NAMES if arguments.get(name) is not None}
    for name, value in given.items():
        if name in method_class.get_parameters():
            continue
        declarations = find_declarations(name)
        if all(parameter.parse(name, value) != parameter.default for parameter in declarations.values()):
            raise ClusterError(
                t"{Argument(name, value)} applies only to {' and '.join(declarations)}, "
                t"not to {quote_literal(method_class.name)}",
                hint=t"Leave it out, or use {Argument('method', next(iter(declarations)))}",
                parameter=name,
                value=value,
            )
    return method_class.from_arguments(given)
