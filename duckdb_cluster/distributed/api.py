"""`fit_files`, which `duckdb-cluster fit` calls too."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from duckdb_cluster.distributed.fitting import DistributedFit, ProgressCallback
from duckdb_cluster.distributed.runners import open_runner
from duckdb_cluster.distributed.shards import connect_for_file, find_files
from duckdb_cluster.errors import Argument, ClusterError, format_values
from duckdb_cluster.files import replace_atomically, validate_output_path
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.registry import METHODS, create_method
from duckdb_cluster.models.serialization import serialize_model
from duckdb_cluster.parameters import Integer, Number
from duckdb_cluster.preprocessing.options import PREPROCESSING_PARAMETERS, PreprocessingOptions
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.execution import ExecutionContext

type FilePath = str | os.PathLike[str]

DEFAULT_TOLERANCE = 1e-5
FILE_METHODS = tuple(name for name, method in METHODS.items() if method.supports_passes)
# A pass assigns each row alone, so it cannot bound the sizes of the clusters.
_SIZE_BOUNDS = ("min_share", "max_share")
# The parameters of cluster_model that `fit_files` takes.
FILE_PARAMETER_NAMES = (
    "method",
    *dict.fromkeys(
        name for method in FILE_METHODS for name in METHODS[method].get_parameters() if name not in _SIZE_BOUNDS
    ),
    *(name for name in PREPROCESSING_PARAMETERS if name != "partition_by"),
)


def fit_files(
    files: FilePath | Sequence[FilePath],
    output: FilePath | None = None,
    *,
    ray: bool | str = False,
    threads: int | None = None,
    sample_rows: int | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    progress: ProgressCallback | None = None,
    **arguments: Any,
) -> pa.Table:
    """Fit a model on every row of the files, and return its table. `arguments` are those of `cluster_model`.

    `files` are paths or glob patterns. `output` is a Parquet or JSON file to write. `ray` is the address of a Ray
    cluster, or True for the one that this program is connected to. `progress` is called with a stage's name, the
    number of finished files, and the number of all files.
    """
    method, options = _parse_fit_arguments(arguments)
    threads = Integer(1, 10_000).parse("threads", _count_cores() if threads is None else threads)
    sample_rows = None if sample_rows is None else Integer(100, 10**9).parse("sample_rows", sample_rows)
    tolerance = Number(0).parse("tolerance", tolerance)
    paths = find_files([os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)])
    if output is not None:
        validate_output_path(Path(output), (".parquet", ".json"), paths)
    with ExecutionContext(threads).activate(), open_runner(ray) as runner:
        fit = DistributedFit(method, options, runner, progress or (lambda *_: None))
        table = pa.table(serialize_model(fit.run(paths, sample_rows, tolerance)))
    if output is not None:
        _write_model(table, Path(output))
    return table


def _write_model(model: pa.Table, output: Path) -> None:
    with replace_atomically(output) as temporary_path, connect_for_file(str(output)) as connection:
        connection.register("model", model)
        destination = quote_literal(os.path.abspath(temporary_path))
        connection.execute(f"COPY model TO {destination} (FORMAT {output.suffix[1:].lower()})").fetchall()


def _count_cores() -> int:
    """Return DuckDB's default number of threads, which respects a container's limit."""
    with duckdb.connect() as connection:
        return connection.execute("SELECT current_setting('threads')").fetchall()[0][0]


def _parse_fit_arguments(arguments: Mapping[str, Any]) -> tuple[ClusteringMethod, PreprocessingOptions]:
    if unknown_names := [name for name in arguments if name not in FILE_PARAMETER_NAMES]:
        raise ClusterError(
            f"a fit on files does not take {format_values(unknown_names)}",
            hint=f"It takes {', '.join(FILE_PARAMETER_NAMES)}",
            parameter=unknown_names[0],
        )
    method, options = create_method(arguments), PreprocessingOptions.from_arguments(arguments)
    options.resolve_scale(method.get_metric())
    if not method.supports_passes:
        raise ClusterError(
            t"{Argument('method', method.name)} cannot be fitted in passes",
            hint=f"Use one of {', '.join(FILE_METHODS)}, or cluster_model in SQL",
            parameter="method",
            value=method.name,
        )
    return method, options
