"""The speed of cluster_auto against R's Mclust, and against one kmedoids fit.

Debian packages the peer as r-cran-mclust.
"""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.datasets import make_likert
from benchmarks.harness import Benchmark, Connection, create_result

_MCLUST_SCRIPT = """
suppressMessages(library(mclust))
paths <- commandArgs(TRUE)
fit <- Mclust(scale(read.csv(paths[1])), verbose = FALSE)
write.csv(data.frame(cluster = fit$classification), paths[2], row.names = FALSE)
"""


def _run_mclust(connection: Connection) -> None:
    if not _has_mclust():
        raise ImportError("Rscript cannot load mclust")
    with tempfile.TemporaryDirectory() as directory:
        script_path, input_path, output_path = (Path(directory, name) for name in ("fit.R", "t.csv", "labels.csv"))
        script_path.write_text(_MCLUST_SCRIPT)
        connection.table("t").write_csv(str(input_path))
        subprocess.run(["Rscript", script_path, input_path, output_path], check=True)
        connection.execute(
            "CREATE OR REPLACE TABLE result AS FROM read_csv(?) POSITIONAL JOIN t", [str(output_path)]
        ).fetchall()


@functools.cache
def _has_mclust() -> bool:
    command = ["Rscript", "-e", "library(mclust)"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True, check=False).returncode == 0


BENCHMARKS = [
    Benchmark(
        "cluster_auto, Likert 5,000 x 16",
        make_likert(16, 3),
        5_000,
        "FROM cluster_auto('t')",
        {"R Mclust": _run_mclust},
        target_speedup=10,
    ),
    Benchmark(
        "cluster_auto, Likert 1,000,000 x 16",
        make_likert(16, 3),
        1_000_000,
        "FROM cluster_auto('t')",
        {"one kmedoids fit": functools.partial(create_result, query="FROM kmedoids('t')")},
        target_speedup=0.1,
    ),
]
