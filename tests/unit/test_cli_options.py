"""Command-line options derive from the parameter declarations, and errors print options that can be pasted."""

import argparse
import shlex
from collections.abc import Mapping

import pytest

from duckdb_cluster.cli import fit_options, main
from duckdb_cluster.cli.fit_options import FIT_PARAMETERS, add_fit_options
from duckdb_cluster.cli.options import format_option
from duckdb_cluster.errors import Argument
from duckdb_cluster.parameters import Boolean, Parameter, ParameterType


class NumbersByColumn(ParameterType):
    """A type that the command line has no code for: a list of numbers, or a map from columns to such lists."""

    sql_type = "DOUBLE[]"

    def describe(self):
        return "numbers"

    def convert(self, value):
        lists = value.values() if isinstance(value, Mapping) else [value]
        is_valid = all(isinstance(items, list) and all(isinstance(x, int | float) for x in items) for items in lists)
        return value if is_valid else None


@pytest.fixture
def parser(monkeypatch):
    parameters = FIT_PARAMETERS | {
        "codes": Parameter(NumbersByColumn(), None, "Up to 5% of the codes."),
        "is_exact": Parameter(Boolean(), False, "A flag."),
    }
    monkeypatch.setattr(fit_options, "FIT_PARAMETERS", parameters)
    parser = argparse.ArgumentParser()
    add_fit_options(parser, parameters)
    return parser


def parse_options(parser, line):
    return {name: value for name, value in vars(parser.parse_args(shlex.split(line))).items() if value is not None}


@pytest.mark.parametrize(
    ("name", "value", "line"),
    [
        ("k", 4, "-k 4"),
        ("height", 2.5, "--height 2.5"),
        ("metric", "gower", "--metric gower"),
        ("weight", "2024", "--weight 2024"),
        ("partition_by", ["1", "a=b", "my region"], "--partition-by 1 a=b 'my region'"),
        ("levels", ["Don't", "Do"], """--levels 'Don'"'"'t' Do"""),
        ("levels", [["No", "Yes"], ["1", "2"]], "--levels No Yes --levels 1 2"),
        ("codes", [-99, 9.5], "--codes -99 9.5"),
        ("codes", [], "--codes"),
        ("codes", {"q 1": [98, 99], "age": []}, "--codes 'q 1=98,99' --codes age="),
        ("is_exact", True, "--is-exact"),
        ("is_exact", False, "--no-is-exact"),
    ],
)
def test_formatted_option_parses_to_its_argument(parser, name, value, line):
    assert format_option(Argument(name, value)) == line
    assert parse_options(parser, line) == {name: value}


def test_repeated_option_extends_a_list_and_replaces_a_scalar(parser):
    assert parse_options(parser, "--columns a b --columns c -k 2 -k 5") == {"columns": ["a", "b", "c"], "k": 5}
    assert parse_options(parser, "--columns d") == {"columns": ["d"]}


def test_help_has_description_choices_and_default(parser):
    help_text = " ".join(parser.format_help().split())
    assert "Up to 5% of the codes." in help_text
    assert "Choices: auto, skip, impute, error. Default: auto." in help_text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report a.csv --metrc gower", "unknown option --metrc. Did you mean --metric?"),
        ("fit a.csv -o m.json --max_iter=3", "unknown option --max_iter. Did you mean --max-iter?"),
        ("reprot", "maybe you meant 'report'"),
    ],
)
def test_unknown_name_gets_a_suggestion(capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert message in capsys.readouterr().err


def test_invalid_value_is_named(capsys):
    assert main(["report", "a.csv", "-k", "three"]) == 1
    assert "k must be an integer from 1 to 10,000, not 'three'" in capsys.readouterr().err
