"""`fit_files` on a local Ray with two workers."""

import ipaddress
import logging
import os
import subprocess
import sys
import time
from unittest import mock

import pandas as pd
import psutil
import pyarrow.parquet
import pytest
from model_support import write_shards
from support import make_blobs

from duckdb_cluster import fit_files
from duckdb_cluster.errors import ClusterError

ray = pytest.importorskip("ray")

KMEANS = {"method": "kmeans", "k": 8, "sample_rows": 2000, "tolerance": 1e-4}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("events")
    frame = pd.DataFrame(make_blobs(600_000, 4, 8, spread=2)).add_prefix("x")
    write_shards(
        frame.assign(sign=frame["x0"].gt(0).map({True: "plus", False: "minus"}), step=frame["x1"] // 2), 8, directory
    )
    return str(directory / "*.parquet")


def assert_command_matches_threads(files, tmp_path, *address):
    options = ["--method", "kmeans", "-k", "8", "--sample-rows", "2000", "--tolerance", "1e-4", "--threads", "2"]
    command = [sys.executable, "-m", "duckdb_cluster", "fit", files, *options, "-o", "m.parquet", "--ray", *address]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=True)
    assert "pass 1: 8 of 8 files" in process.stderr
    assert pyarrow.parquet.read_table(tmp_path / "m.parquet").to_pylist() == fit_files(files, **KMEANS).to_pylist()


@pytest.fixture(scope="module")
def ray_cluster():
    """A Ray that listens only on the loopback interface and contacts no other host.

    Ray has no public option for omitting its dashboard process, which can query cloud metadata addresses.
    """
    with (
        mock.patch.dict(os.environ, {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        try:
            ray.init("local", num_cpus=2, include_dashboard=False, logging_level=logging.ERROR)
            yield
        finally:
            ray.shutdown()


def list_child_processes():
    """Yield each descendant of this process, which includes the fixture's Ray, with its command line."""
    for process in psutil.Process().children(recursive=True):
        try:
            yield process, " ".join(process.cmdline())
        except psutil.NoSuchProcess:
            continue


@pytest.mark.parametrize(
    "arguments",
    [KMEANS, {"method": "kmodes", "sample_rows": 500}, {"metric": "gower", "sample_rows": 500, "samples": 2}],
    ids=str,
)
def test_ray_matches_threads(files, ray_cluster, arguments):
    assert fit_files(files, ray=True, **arguments).equals(fit_files(files, **arguments))


def test_command_connects_to_an_address(files, ray_cluster, tmp_path):
    assert_command_matches_threads(files, tmp_path, ray.get_runtime_context().gcs_address)


def test_killed_worker_does_not_change_the_model(files, ray_cluster):
    killed = []

    def kill_busy_worker(stage, finished_count, total):
        deadline = time.monotonic() + 0.5
        while (
            stage.startswith("pass") and 0 < finished_count < total - 2 and not killed and time.monotonic() < deadline
        ):
            for process in [
                process
                for process, command_line in list_child_processes()
                if command_line.startswith("ray::score_shard")
            ][:1]:
                process.suspend()  # so that it cannot finish its task between the check and the kill
                if process.cmdline()[0].startswith("ray::score_shard"):
                    process.kill()
                    killed.append(process)
                else:
                    process.resume()

    model = fit_files(files, ray=True, progress=kill_busy_worker, **KMEANS)
    assert len(killed) == 1
    assert not psutil.wait_procs(killed, timeout=10)[1]
    assert model.equals(fit_files(files, **KMEANS))


def test_worker_error_is_raised_as_cluster_error(files, ray_cluster, tmp_path):
    (tmp_path / "broken.parquet").write_text("no Parquet")
    with pytest.raises(ClusterError, match=r"^\S*broken.parquet: "):
        fit_files([files, tmp_path / "broken.parquet"], ray=True)


def test_fixture_has_no_dashboard_and_listens_only_on_loopback(ray_cluster):
    assert not [command_line for _, command_line in list_child_processes() if "dashboard.py" in command_line]
    sockets = [socket for process, _ in list_child_processes() for socket in process.net_connections("tcp")]
    hosts = {ipaddress.ip_address(socket.laddr.ip.removeprefix("::ffff:")) for socket in sockets}
    assert hosts
    assert all(host.is_loopback for host in hosts), hosts
