"""The manual's SQL runs, its links resolve, and the reference matches the declarations."""

import functools
import re
from pathlib import Path

import pytest
from generate_reference import REFERENCE_PATH, SETUP_SQL, find_description_errors, render_reference
from survey import create_survey

from duckdb_cluster.sql.catalog import FUNCTIONS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# tests/integration/hosts runs these pages' examples in the clients that they describe.
CLIENT_PAGES = {"bi-tools.md", "clients.md", "dbt.md", "extension.md"}

each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)


def read_sql_blocks(page):
    return re.findall(r"```sql\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@functools.cache
def read_anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading).strip().lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def example_connection(con):
    create_survey(con)
    con.execute(SETUP_SQL).fetchall()
    return con


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if read_sql_blocks(page) and page.name not in CLIENT_PAGES and page != REFERENCE_PATH],
    ids=lambda page: page.name,
)
def test_page_examples_return_rows(con, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_survey(con)
    for block in read_sql_blocks(page):
        for statement in con.extract_statements(block):
            rows = con.execute(statement.query).fetchall()
            assert rows or statement.type.name != "SELECT", statement.query


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in read_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []


@each_function
def test_declared_example_calls_the_function_and_returns_rows(example_connection, function):
    assert re.search(rf"\b{function.name}\(", function.example)
    assert example_connection.execute(function.example).fetchone()


@each_function
def test_arguments_and_columns_have_descriptions(example_connection, function):
    if errors := list(find_description_errors(example_connection, function)):
        pytest.fail("\n".join([*errors, "Then run `make docs`."]), pytrace=False)


def test_reference_is_up_to_date(example_connection):
    assert REFERENCE_PATH.read_text(encoding="utf-8") == render_reference(example_connection), "Run `make docs`."


def test_every_function_has_a_test():
    test_source = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    untested = [function.name for function in FUNCTIONS if not re.search(rf'\b{function.name}[("]', test_source)]
    assert untested == []
