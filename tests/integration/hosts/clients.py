"""Helpers for running client programs, and the queries whose results must match the Python host's."""

import csv
import io
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
# `make clients` and `make superset` install the clients here.
CLIENTS_DIRECTORY = ROOT / "build" / "clients"
CLI_COMMAND = [sys.executable, "-m", "duckdb_cluster"]
TIMEOUT_SECONDS = 120

LOAD_SQL = "LOAD cluster; SET search_path = 'main,duckdb_cluster.main';"
# The table spans more than one DuckDB vector (2,048 rows), and column c contains NULLs.
CREATE_SURVEY_SQL = """
    CREATE TABLE survey AS
    SELECT i AS id, (i % 3 * 2 + i * i % 7 / 3)::DOUBLE AS a, (i % 3 + i * 7 % 11 / 5)::DECIMAL(6, 2) AS b,
        nullif(i * i * i % 53, 0) % 5 AS c, ['north', 'south', 'øst'][1 + i % 5 % 3] AS region
    FROM range(3000) t(i)
"""
LABELS_SQL = """
    WITH mixed AS (SELECT id, a, c, region FROM survey), ab AS (SELECT id, a, b FROM survey),
        bc AS (SELECT id, b, c FROM survey)
    SELECT 'kmedoids' AS method, id, cluster, is_medoid::INTEGER AS is_medoid FROM kmedoids('survey', k := 3)
    UNION ALL SELECT 'gower', id, cluster, is_medoid::INTEGER FROM kmedoids('mixed', k := 4, metric := 'gower')
    UNION ALL SELECT 'kmeans', id, cluster, is_medoid::INTEGER FROM kmeans('ab', k := 5)
    UNION ALL SELECT 'ward', id, cluster, is_medoid::INTEGER FROM ward('bc', k := 4)
    ORDER BY ALL
"""
# Runs for many minutes unless it is cancelled.
LONG_FIT_SQL = """
    WITH wide AS (SELECT hash(i) % 9973 AS a, hash(-i) % 9967 AS b, hash(i, 1) % 9949 AS c FROM range(20000) t(i))
    SELECT max(cluster) FROM kmeans('wide', k := 100, restarts := 100000, seed := 99)
"""


def get_client_path(relative_path):
    """Return the path of an installed client's file. If it is missing, skip the test, or fail it in CI."""
    path = CLIENTS_DIRECTORY / relative_path
    if not path.exists():
        make_target = "superset" if path.is_relative_to(CLIENTS_DIRECTORY / "superset") else "clients"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is missing: run `make {make_target}`")
    return path


def read_code_block(page_name, language):
    """Return the only code block in `language` on a page of the manual."""
    text = (ROOT / "docs" / page_name).read_text(encoding="utf-8")
    (block,) = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    return block


def run_command(*command, env=None, stdin="", cwd=None, check=True):
    process = subprocess.run(command, input=stdin, env=env, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return process


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.01)


def stringify_rows(rows):
    return [[str(value) for value in row] for row in rows]


def parse_csv_rows(text):
    """Return the rows that follow the header."""
    return list(csv.reader(io.StringIO(text)))[1:]
