"""The example project, built by dbt-core."""

import os
import re
import shutil

import pytest

import duckdb_cluster
from hosts.clients import ROOT, get_client_path, run_command

pytestmark = pytest.mark.client

EXAMPLE_PROJECT = ROOT / "examples" / "dbt"
SEED_MODELS = ["segments", "short_table", "short_view"]
EPHEMERAL_SOURCE_MODELS = ["web_segments", "short_web_table", "short_web_view"]


@pytest.fixture
def project_directory(tmp_path):
    return shutil.copytree(EXAMPLE_PROJECT, tmp_path / "project", ignore=shutil.ignore_patterns("target", "*.duckdb"))


def run_dbt_build(project_directory, *arguments, expected_status=0):
    env = {**os.environ, "DO_NOT_TRACK": "1"}
    command = get_client_path("dbt/bin/dbt"), "build", "--no-use-colors", *arguments
    process = run_command(*command, cwd=project_directory, env=env, check=False)
    assert process.returncode == expected_status, process.stdout + process.stderr
    return process.stdout


def read_models(project_directory, models):
    with duckdb_cluster.connect(project_directory / "segments.duckdb", read_only=True) as connection:
        return {model: connection.execute(f"FROM {model} ORDER BY respondent_id").fetchall() for model in models}


def compute_expected_rows(predicate="true"):
    seed_path = str(EXAMPLE_PROJECT / "seeds" / "survey.csv")
    with duckdb_cluster.connect() as connection:
        connection.execute(f"CREATE TABLE survey AS FROM read_csv(?) WHERE {predicate}", [seed_path])
        return connection.execute("FROM kmedoids('survey', k := 3) ORDER BY respondent_id").fetchall()


def test_repeated_builds_match_python_host(project_directory):
    models = [*SEED_MODELS, *EPHEMERAL_SOURCE_MODELS, "medoids"]
    assert "Concurrency: 4 threads" in run_dbt_build(project_directory, "--exclude", "rfm")
    first_build = read_models(project_directory, models)
    expected_rows, expected_web_rows = compute_expected_rows(), compute_expected_rows("channel = 'web'")
    assert [first_build[model] for model in SEED_MODELS] == [expected_rows] * 3
    assert [first_build[model] for model in EPHEMERAL_SOURCE_MODELS] == [expected_web_rows] * 3
    assert len(first_build["medoids"]) == 3
    assert first_build["medoids"] == [(row[0], *row[3:]) for row in expected_rows if row[1]]

    run_dbt_build(project_directory, "--exclude", "rfm")
    assert read_models(project_directory, models) == first_build
    with duckdb_cluster.connect(project_directory / "segments.duckdb") as connection:
        views = connection.execute("SELECT view_name FROM duckdb_views ORDER BY 1").fetchall()
        assert views == [("short_view",), ("short_web_view",), ("web_segments",)]
        assert not connection.execute("FROM duckdb_functions() WHERE database_name = 'segments'").fetchall()


def test_cte_form_builds_with_empty_flag(project_directory):
    run_dbt_build(project_directory, "--empty", "--exclude", "short_form")
    models = ["segments", "web_segments", "medoids"]
    assert read_models(project_directory, models) == {model: [] for model in models}


@pytest.mark.parametrize("options", [[], ["--empty"]], ids=str)
def test_cluster_model_is_usable_through_ref(project_directory, options):
    survey_cte, model_cte = "s as (from {{ ref('survey') }})", "m as (from {{ ref('fitted') }})"
    models_directory = project_directory / "models"
    (models_directory / "fitted.sql").write_text(f"with {survey_cte} select * from cluster_model('s', k := 3)")
    (models_directory / "scored.sql").write_text(
        f"with {survey_cte}, {model_cte} select * from cluster_predict('s', 'm')"
    )
    run_dbt_build(project_directory, "--select", "+scored", *options)
    expected = [] if options else [(row[0], *row[4:]) for row in compute_expected_rows()]
    assert [(row[0], *row[3:]) for row in read_models(project_directory, ["scored"])["scored"]] == expected


def test_monthly_segmentation_keeps_its_model_and_fails_on_drift(project_directory):
    def run_query(query):
        with duckdb_cluster.connect(project_directory / "segments.duckdb", read_only=True) as connection:
            return connection.execute(query).fetchall()

    model_query, selection = "FROM rfm_model ORDER BY cluster, coordinate", ("--select", "path:models/rfm")
    assert "PASS assert_no_drift" in run_dbt_build(project_directory, *selection)
    stored_model = run_query(model_query)
    assert run_query("SELECT from_cluster, to_cluster, rows FROM rfm_migration ORDER BY ALL") == run_query("""
        SELECT may.cluster, june.cluster, count(*)
        FROM (FROM rfm_segments WHERE month = '2026-05-01') may
        FULL JOIN (FROM rfm_segments WHERE month = '2026-06-01') june USING (customer_id)
        GROUP BY ALL ORDER BY ALL
    """)
    assert len(run_query("SELECT DISTINCT status FROM rfm_migration")) == 4

    orders_path = project_directory / "models" / "rfm" / "orders.sql"
    inflated_amount = "if(ordered_on >= '2026-02-01', 20 * amount, amount)"
    orders_path.write_text(f"select * replace ({inflated_amount} as amount) from ({orders_path.read_text()})")
    output = run_dbt_build(project_directory, *selection, "--full-refresh", expected_status=1)
    assert re.search(r"FAIL \d+ assert_no_drift", output)
    assert run_query(model_query) == stored_model

    assert "PASS assert_no_drift" in run_dbt_build(project_directory, *selection, "--vars", "{refit: true}")
    assert len(run_query(model_query)) == len(stored_model)
    assert run_query("SELECT max(psi) < 1e-9 FROM rfm_drift") == [(True,)]
