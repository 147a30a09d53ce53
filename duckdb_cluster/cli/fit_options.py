"""A fit's parameters as command-line options, derived from their declarations."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from duckdb_cluster.cli.options import get_flags
from duckdb_cluster.methods.registry import METHOD_PARAMETERS
from duckdb_cluster.parameters import SILHOUETTE, AnswerScales, Boolean, Choice, ColumnName, ColumnNames, Parameter
from duckdb_cluster.preprocessing.options import PREPROCESSING_PARAMETERS

FIT_PARAMETERS = METHOD_PARAMETERS | PREPROCESSING_PARAMETERS | {"silhouette": SILHOUETTE}

_METAVARS: Mapping[type, str] = {AnswerScales: "ANSWER", Choice: "NAME", ColumnName: "COLUMN", ColumnNames: "COLUMN"}


class _ReadWordsAction(argparse.Action):
    """Stores the argument that the words of all occurrences of an option stand for."""

    def __init__(self, *args: Any, parameter: Parameter, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._parameter = parameter
        self._namespace: argparse.Namespace | None = None
        self._occurrences: list[list[str]] = []

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if namespace is not self._namespace:
            self._namespace, self._occurrences = namespace, []
        self._occurrences.append(values)
        setattr(namespace, self.dest, self._parameter.type.read_words(self._occurrences))


def _format_help(parameter: Parameter, description: str | None) -> str:
    if description:
        return description
    choices = f" Choices: {', '.join(parameter.type.choices)}." if isinstance(parameter.type, Choice) else ""
    default = "" if parameter.default is None else f" Default: {parameter.default}."
    return parameter.description + choices + default


def add_fit_options(parser: argparse.ArgumentParser, names: Iterable[str], **descriptions: str) -> None:
    """Add an option for each parameter in `names`. An absent option is None. `descriptions` replace the help texts."""
    group = parser.add_argument_group(
        "fit options",
        "The arguments of the SQL functions. Write a list as A B C, a list of lists by repeating the option, and a "
        "MAP as COLUMN=VALUE or COLUMN=VALUE,VALUE.",
    )
    selected_names = set(names)
    for name, parameter in FIT_PARAMETERS.items():
        if name not in selected_names:
            continue
        help_text = _format_help(parameter, descriptions.get(name)).replace("%", "%%")
        if isinstance(parameter.type, Boolean):
            group.add_argument(*get_flags(name), action=argparse.BooleanOptionalAction, help=help_text)
            continue
        group.add_argument(
            *get_flags(name),
            action=_ReadWordsAction,
            parameter=parameter,
            nargs="*" if parameter.type.is_multivalued else 1,
            metavar=_METAVARS.get(type(parameter.type), "N" if parameter.type.sql_type == "BIGINT" else "VALUE"),
            help=help_text,
        )
