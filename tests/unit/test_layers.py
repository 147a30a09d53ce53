"""A module imports only from its own layer and lower ones, also inside functions and under TYPE_CHECKING."""

import ast
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = "duckdb_cluster"
# The package's direct children, from the top layer down. "" is the package's own __init__.py.
LAYERS = (
    {"", "__main__", "dbt", "cli", "report", "distributed", "importers", "integrations"},
    {"udfs"},
    {"sql"},
    {"functions"},
    {"models"},
    {"preprocessing"},
    {"evaluation"},
    {"methods"},
    {"distances"},
    {"kernels"},
    {"runtime"},
    {"errors", "parameters", "quoting", "abbreviation", "arrays", "files"},
)
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def find_modules():
    """Yield each source file with its installed name as a tuple. sql/ and udfs/ install as subpackages."""
    for directory, prefix in (PACKAGE, ()), ("sql", (PACKAGE,)), ("udfs", (PACKAGE,)):
        for path in sorted((ROOT / directory).rglob("*.py")):
            yield path, (*prefix, *path.relative_to(ROOT).with_suffix("").parts)


def find_upward_imports(source, module_parts):
    """Return the line number and name of each import from a higher layer."""
    own_depth, upward_imports = DEPTHS.get(module_parts[1], 0), []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(module_parts[:-1]))
            names = [f"{base}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            package, child, *_ = f"{name}.".split(".")
            # A child that is not a module is an export of the package's __init__.py, in the top layer.
            if package == PACKAGE and DEPTHS.get(child, 0) < own_depth:
                upward_imports.append((node.lineno, name))
    return upward_imports


def test_every_module_has_a_layer():
    assert {parts[1].replace("__init__", "") for _, parts in find_modules()} == set(DEPTHS), "Update LAYERS."


def test_imports_go_down_the_layers():
    violations = [
        f"{path.relative_to(ROOT)}:{line_number} imports {name}"
        for path, parts in find_modules()
        for line_number, name in find_upward_imports(path.read_text(encoding="utf-8"), parts)
    ]
    assert violations == []


@pytest.mark.parametrize(
    ("source", "is_upward"),
    [
        ("import duckdb_cluster.udfs.jobs", True),
        ("import duckdb_cluster", True),
        ("from duckdb_cluster import connect", True),
        ("from duckdb_cluster import models", True),
        ("from ..models import model", True),
        ("def load():\n    from duckdb_cluster.sql.catalog import FUNCTIONS", True),
        ("from duckdb_cluster import kernels", False),
        ("from .base import ClusteringMethod", False),
        ("import numpy", False),
    ],
)
def test_upward_import_detection(source, is_upward):
    assert bool(find_upward_imports(source, (PACKAGE, "methods", "kmodes"))) == is_upward
