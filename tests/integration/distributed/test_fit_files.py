"""`fit_files` and `duckdb-cluster fit`, in this process."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from model_support import create_model, predict_table, write_shards
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from support import BFI_ITEMS, compute_zscores, load_dataset, make_blobs

from duckdb_cluster import fit_files
from duckdb_cluster.cli import main
from duckdb_cluster.distributed import fitting
from duckdb_cluster.errors import ClusterError

FILES = "events/*.parquet"


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_matrix(model, column="centre"):
    return model.to_pandas().pivot(index="cluster", columns="coordinate", values=column).to_numpy()


def get_first_value(model, column):
    return model[column][0].as_py()


def test_kmeans_ends_at_a_fixed_point_of_lloyd_on_all_rows():
    values = make_blobs(60_000, 4, 6, spread=2) * [1, 10, 100, 1] + [0, 0, 0, 1e9]
    write_shards(values, 5)
    model = fit_files(FILES, method="kmeans", k=6, sample_rows=1000, tolerance=0)
    means, deviations = values.mean(axis=0), values.std(axis=0, ddof=1)
    np.testing.assert_allclose([get_matrix(model, "origin")[0], get_matrix(model, "spread")[0]], [means, deviations])
    centers = (get_matrix(model) - means) / deviations
    oracle = KMeans(6, init=centers, n_init=1, tol=0).fit(compute_zscores(values))
    np.testing.assert_allclose(centers, oracle.cluster_centers_, atol=1e-5)
    assert get_first_value(model, "cost") == pytest.approx(oracle.inertia_, rel=1e-8)
    assert (
        get_first_value(model, "cost")
        <= 1.0001 * KMeans(6, n_init=5, random_state=0).fit(compute_zscores(values)).inertia_
    )
    assert get_matrix(model, "size")[:, 0].tolist() == sorted(np.bincount(oracle.labels_), reverse=True)
    assert get_first_value(model, "iterations") > 2
    assert [get_first_value(model, name) for name in ("converged", "sampled", "rows_fitted")] == [True, False, 60_000]


@pytest.mark.parametrize("missing", ["auto", "skip", "impute"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "kmeans", "weight": "age"},
        {"method": "kmeans", "metric": "cosine"},
        {"method": "kmeans", "scale": "robust"},
        {"method": "kmodes"},
        {"method": "kmedoids", "scale": "range"},
        {"method": "kmedoids", "metric": "gower", "algorithm": "clara", "samples": 3},
        {"method": "kmedoids", "metric": "minkowski", "p": 3, "algorithm": "pam", "scale": "none"},
    ],
    ids=str,
)
def test_sizes_and_quantiles_match_a_prediction_of_all_rows(con, arguments, missing):
    write_shards(load_dataset("psych/bfi"), 3)
    all_arguments = {"columns": BFI_ITEMS[:8], "missing": missing, **arguments}
    model, in_memory_model = (
        fit_files(FILES, "m.parquet", sample_rows=600, **all_arguments),
        create_model(con, FILES, **all_arguments),
    )
    result = predict_table(con, FILES, "m.parquet").dropna(subset="cluster")
    result["w"] = result["age"] if "weight" in arguments else 1
    assert get_matrix(model, "size")[:, 0].tolist() == result.groupby("cluster").size().tolist()
    assert result.groupby("cluster")["w"].sum().is_monotonic_decreasing
    if arguments.get("scale") != "robust" and missing != "impute":
        np.testing.assert_allclose(model["spread"].to_pylist(), in_memory_model["spread"], rtol=1e-4)
    assert get_first_value(model, "cost") == pytest.approx(
        in_memory_model["cost"][0], rel=0.25 if "scale" in arguments else 0.06
    )
    for row in model.to_pandas().dropna(subset="rank_shares").itertuples():
        rows = result[result["cluster"] == row.cluster]
        shares = [rows["w"][rows["distance"] <= d * (1 + 1e-10)].sum() / rows["w"].sum() for d in row.rank_distances]
        np.testing.assert_allclose(row.rank_shares, shares)
        assert row.rank_distances[-1] == pytest.approx(rows["distance"].max())


@pytest.mark.parametrize("k", [1, 4])
def test_modes_are_counted_over_all_rows(con, k):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(list("abcdef"), 20_000) for name in "pqrs"}).assign(
        n=rng.integers(4, size=20_000)
    )
    frame.loc[::997, "p"] = [f"Rare {n}" for n in range(21)]
    write_shards(frame, 4)
    model = fit_files(FILES, "m.parquet", method="kmodes", k=k, sample_rows=200, tolerance=0).to_pandas()
    result = predict_table(con, FILES, "m.parquet")
    for row in model.itertuples():
        counts = result[result["cluster"] == row.cluster][row.feature].value_counts()
        assert counts[row.centre if row.feature == "n" else row.level] == counts.max()
    assert model["cost"][0] == pytest.approx(result["distance"].sum())
    if k == 1:
        assert model["iterations"][0] > 1  # the sample had other modes


def test_medoids_are_real_rows_and_more_samples_score_better_on_all_rows():
    values = make_blobs(30_000, 3, 5)
    write_shards(values, 3)
    costs = []
    for samples in 1, 12:
        model = fit_files(FILES, k=5, scale="none", samples=samples, sample_size=40, sample_rows=2000)
        distances = cdist(values, get_matrix(model), "cityblock")
        assert (distances.min(axis=0) == 0).all()
        assert get_first_value(model, "cost") == pytest.approx(distances.min(axis=1).sum())
        costs.append(get_first_value(model, "cost"))
    assert costs[1] < costs[0]


def test_empty_cluster_restarts_at_the_farthest_row(monkeypatch):
    def build_with_distant_center(*arguments, build=fitting.build_partition_model):
        partition = build(*arguments)
        partition.state.centers[0] = 1e6
        return partition

    monkeypatch.setattr(fitting, "build_partition_model", build_with_distant_center)
    write_shards(np.repeat([0, 10, 30], 400) + np.random.default_rng(0).random(1200), 2)
    model = fit_files(FILES, method="kmeans", sample_rows=100)
    assert get_matrix(model, "size")[:, 0].tolist() == [400] * 3
    assert sorted(get_matrix(model)[:, 0] // 1) == [0, 10, 30]


def test_column_that_is_constant_only_in_the_sample_is_used():
    values = np.column_stack([make_blobs(20_000, 2, 3), np.full(20_000, 5.0)])
    values[123, 2] = 6
    write_shards(values, 2)
    model = fit_files(FILES, method="kmeans", sample_rows=100)
    np.testing.assert_allclose(get_matrix(model, "spread")[0], values.std(axis=0, ddof=1))


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "kmodes"])
def test_small_input_matches_cluster_model(con, method):
    write_shards(load_dataset("psych/bfi"), 4)
    fit_files(FILES, "m.parquet", method=method)
    create_model(con, FILES, method=method)
    assert con.execute("FROM 'm.parquet'").fetchall() == con.execute("FROM m").fetchall()


def test_model_is_independent_of_thread_count():
    write_shards(make_blobs(400_000, 3, 4), 2)
    one, many = (fit_files(FILES, method="kmeans", k=4, sample_rows=5000, threads=threads) for threads in (1, 5))
    assert one.equals(many)


def test_formats_types_and_column_orders_are_unified(tmp_path):
    frame = pd.DataFrame(make_blobs(3000, 2, 3), columns=["a", "b"])
    frame.loc[:999, "a"] = frame["a"].round()
    write_shards(frame, 3)
    frame[:1000].astype({"a": int}).to_csv("part[0].csv", index=False)
    (frame[:10] + 1000).to_csv("part0.csv", index=False)
    frame[1000:2000][["b", "a"]].rename(columns=str.upper).assign(
        note=lambda rows: "note " + rows.index.astype(str)
    ).to_parquet("part[1].parquet")
    frame[2000:].to_json("part[2].json", orient="records", double_precision=15)
    frame[:0].to_csv("part[3].csv", index=False)
    mixed, clean = (fit_files(files, method="kmeans") for files in ("part?[0-9]?.*", FILES))
    np.testing.assert_allclose(get_matrix(mixed), get_matrix(clean))


def test_command_reports_stages_and_non_convergence(capsys):
    write_shards(make_blobs(5000, 2, 1), 2)
    command = [
        "fit",
        FILES,
        "--method",
        "kmeans",
        "-k",
        "7",
        "--sample-rows",
        "200",
        "--max-iter",
        "2",
        "-o",
        "m.parquet",
    ]
    assert main(command) == 0
    model = pyarrow.parquet.read_table("m.parquet")
    assert (get_first_value(model, "iterations"), get_first_value(model, "converged")) == (2, False)
    output = capsys.readouterr()
    assert "Wrote m.parquet: 7 clusters of 5,000 rows, by x0, x1\nThe fit has not converged" in output.out
    stages = [line.split("s  ")[1].split(":")[0] for line in output.err.splitlines()]
    assert stages == ["counting rows", "sampling", "scaling", "fitting the sample", "pass 1", "pass 2"]


def test_command_takes_lists_and_writes_json(con, capsys):
    write_shards(load_dataset("palmerpenguins/penguins"), 2)
    list_options = [
        "--columns",
        "sex",
        "island",
        "--levels",
        "male",
        "female",
        "--levels",
        "Dream",
        "Biscoe",
        "Torgersen",
    ]
    assert main(["fit", FILES, *list_options, "-o", "m.json", "-q"]) == 0
    assert capsys.readouterr() == ("", "")
    create_model(con, FILES, columns=["sex", "island"], levels=[["male", "female"], ["Dream", "Biscoe", "Torgersen"]])
    pd.testing.assert_frame_equal(predict_table(con, FILES, "m.json"), predict_table(con, FILES))


def test_output_suffix_is_case_insensitive(tmp_path):
    write_shards(make_blobs(200, 2, 2), 2)
    model = fit_files(FILES, "M.PARQUET")
    assert pyarrow.parquet.read_table("M.PARQUET").to_pylist() == model.to_pylist()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["M.PARQUET", "events"]


def test_command_hints_name_its_options(capsys):
    write_shards(load_dataset("palmerpenguins/penguins"), 2)
    assert main(["fit", FILES, "--columns", "island", "-o", "m.json", "-q"]) == 1
    assert "with --levels ...; or use kmedoids with --metric gower" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"files": "nothing/*.parquet"}, r"nothing/\*.parquet: no file matches"),
        ({"files": "events"}, r"For a directory's files, write 'events/\*.parquet'"),
        ({"files": []}, "no rows"),
        ({"files": [FILES, "broken.parquet"]}, "broken.parquet: "),
        ({"files": [FILES, "narrow.parquet"]}, "narrow.parquet lacks the column 'x1'"),
        ({"output": "events/000.parquet"}, "is the source, and would be overwritten"),
        ({"output": "m.csv"}, "must end in .parquet or .json"),
        ({"output": "nowhere/m.parquet"}, "cannot write"),
        ({"method": "ward"}, "method := 'ward' cannot be fitted in passes"),
        ({"partition_by": "x0"}, "does not take 'partition_by'"),
        ({"columns": ["x9"]}, "columns names 'x9', which is no column"),
        ({"k": 0}, "k must be an integer"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_invalid_input_is_an_error_and_changes_no_file(tmp_path, arguments, message):
    write_shards(make_blobs(200, 2, 2), 2)
    pd.DataFrame({"x0": [1.0]}).to_parquet("narrow.parquet")
    for name in "broken.parquet", "m.parquet":
        (tmp_path / name).write_text("as it was")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    with pytest.raises(ClusterError, match=message):
        fit_files(**{"files": FILES, "output": "m.parquet", **arguments})
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before


def test_invalid_value_outside_the_sample_names_its_file():
    frame = pd.DataFrame(make_blobs(20_000, 2, 2)).add_prefix("x").astype(str)
    frame.loc[15_000, "x1"] = "high"
    write_shards(frame, 2)
    with pytest.raises(ClusterError, match=r"001.parquet: the column 'x1' holds 'high'"):
        fit_files(FILES, sample_rows=100)


def test_file_that_changes_during_the_fit_is_an_error():
    write_shards(make_blobs(2000, 2, 2), 2)

    def truncate_files(stage, done, total):
        if (stage, done) == ("scaling", total):
            write_shards(make_blobs(1000, 2, 2), 2)

    with pytest.raises(ClusterError, match="it had 1,000 rows and now has 500"):
        fit_files(FILES, sample_rows=100, progress=truncate_files)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_types_are_inferred_from_all_rows(suffix):
    values = [row % 2 * 10 for row in range(25_000)] + [0.4] * 5000
    lines = ["x", *map(str, values)] if suffix == "csv" else [f'{{"x": {value}}}' for value in values]
    Path(f"late.{suffix}").write_text("\n".join(lines))
    model = fit_files(f"late.{suffix}", method="kmeans", k=1, sample_rows=100)
    assert get_first_value(model, "centre") == pytest.approx(np.mean(values))


def test_integer_file_before_a_double_file_is_widened(con):
    Path("events").mkdir()
    pd.DataFrame({"x": [0, 1, 1]}).to_parquet("events/0.parquet")
    pd.DataFrame({"x": [0.4, 0.6]}).to_parquet("events/1.parquet")
    assert get_first_value(fit_files(FILES, "m.parquet", method="kmeans", k=1), "centre") == pytest.approx(0.6)
    assert predict_table(con, FILES, "m.parquet")["x"].tolist() == [0, 1, 1, 0.4, 0.6]


def test_csv_answers_keep_their_spelling_where_one_file_looks_boolean():
    Path("a.csv").write_text("answer\nYes\nNo\nYes\n")
    Path("b.csv").write_text("answer\nYes\nSpeedboat\nNo\n")
    model = fit_files("?.csv", method="kmodes", columns="answer")
    assert (model["level"].to_pylist(), model["size"].to_pylist()) == (["Yes", "No", "Speedboat"], [3, 2, 1])


def test_fit_runs_on_a_thread_that_outlives_the_main_thread():
    write_shards(make_blobs(3000, 2, 3), 3)
    script = f"""if True:
        import threading
        from duckdb_cluster import fit_files

        def run_fit():
            threading.main_thread().join()
            fit_files({FILES!r}, "m.parquet", method="kmeans", sample_rows=200, threads=2)

        threading.Thread(target=run_fit).start()
    """
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300, check=True)
    assert process.stderr == ""
    expected = fit_files(FILES, method="kmeans", sample_rows=200)
    assert pyarrow.parquet.read_table("m.parquet").to_pylist() == expected.to_pylist()


@pytest.mark.parametrize("ray", [True, "local"])
def test_ray_without_a_cluster_runs_on_threads(monkeypatch, ray):
    monkeypatch.setitem(sys.modules, "ray", None)  # importing it would raise
    write_shards(make_blobs(300, 2, 3), 2)
    assert fit_files(FILES, ray=ray).equals(fit_files(FILES))
