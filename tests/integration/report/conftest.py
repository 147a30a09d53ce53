import os
import shutil

import duckdb
import pytest
from playwright.sync_api import sync_playwright
from survey import make_survey


def find_program(*names):
    """Return a program's path. Without it, skip the test, or fail it in CI."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"requires {names[0]} on the PATH")


@pytest.fixture(scope="session")
def survey_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("survey") / "survey.csv"
    duckdb.connect().from_arrow(make_survey(400)).write_csv(str(path))
    return path


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, survey_path):
    """The working directory, which contains survey.csv."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(survey_path, tmp_path)
    return tmp_path


@pytest.fixture
def skip_charts(monkeypatch):
    """Replaces chart rendering, which takes a large part of a small report's time."""
    monkeypatch.setattr("duckdb_cluster.report.charts._render_svg", lambda spec: "<svg></svg>")


@pytest.fixture(scope="session")
def libreoffice():
    return find_program("soffice", "libreoffice")


@pytest.fixture(scope="module")
def browser():
    executable = find_program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_report(browser, working_directory):
    """Opens a page offline. A console message, a dialog or a request for another file fails the test."""
    page, events = browser.new_page(offline=True), []
    for event in "console", "pageerror", "dialog":
        page.on(event, events.append)
    page.on("request", lambda request: request.is_navigation_request() or events.append(request))

    def open_page(name="report.html"):
        page.goto((working_directory / name).as_uri())
        return page

    yield open_page
    page.close()
    assert events == []
