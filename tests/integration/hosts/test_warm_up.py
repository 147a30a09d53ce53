"""`duckdb-cluster install --only kernels` compiles every kernel that typical queries use."""

import gc
import os
import sys

from numba.core.dispatcher import Dispatcher
from support import BFI_ITEMS, call_function, create_table, load_dataset, make_blobs, make_likert

import duckdb_cluster
from duckdb_cluster.cli import main
from hosts.clients import run_command


def get_loaded_kernel_signatures():
    dispatchers = [item for item in gc.get_objects() if isinstance(item, Dispatcher)]
    return {f"{item.py_func.__qualname__}{signature}" for item in dispatchers for signature in item.signatures}


def run_typical_queries():
    con = duckdb_cluster.connect()
    create_table(con, load_dataset("psych/bfi")[BFI_ITEMS], "bfi")
    create_table(con, load_dataset("palmerpenguins/penguins"), "penguins")
    create_table(con, make_likert(60_000, 8, 5), "likert")
    create_table(con, make_blobs(40_000, 3, 12), "blobs")
    for source in "bfi", "penguins", "likert", "blobs":
        for function in "kmedoids", "kmeans", "ward":
            if (source, function) != ("likert", "ward"):
                call_function(con, function, source, k=4)
    for source in "bfi", "likert":
        call_function(con, "kmodes", source)
        call_function(con, "kmedoids", source, metric="gower")
        call_function(con, "kmeans", source, metric="cosine", k=12)
    call_function(con, "kmedoids", "bfi", algorithm="clara", metric="euclidean", scale="robust")
    call_function(con, "kmeans", "bfi", algorithm="elkan", init="random_partition", missing="impute")
    call_function(con, "kmeans", "penguins", partition_by="species", weight="year")
    create_table(con, make_blobs(110_000, 3, 3), "customers")
    call_function(con, "cluster_sweep", "customers", k=3)
    call_function(con, "hclust", "penguins", metric="gower", linkage="average")


def check_warm_up_coverage():
    """Must run in a new process, in which no kernel is loaded yet."""
    assert main(["install", "--only", "kernels"]) == 0
    warmed_signatures = get_loaded_kernel_signatures()
    assert warmed_signatures
    run_typical_queries()
    missing_signatures = get_loaded_kernel_signatures() - warmed_signatures
    assert not missing_signatures, missing_signatures


def test_typical_queries_need_no_kernel_beyond_warm_up():
    script = f"from {__name__} import check_warm_up_coverage; check_warm_up_coverage()"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = run_command(sys.executable, "-c", script, env=env).stdout
    assert "]: k-medoids\n" in output
    assert "The kernels are ready" in output
