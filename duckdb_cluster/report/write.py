"""`write_report`: runs the stages of a report, and writes its files atomically."""

import contextlib
import importlib.util
import inspect
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.files import replace_atomically, validate_output_path
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.report.analysis import IMPORTED_TABLE, analyze_clusters
from duckdb_cluster.report.existing_labels import apply_model, read_labels
from duckdb_cluster.report.files import expand_glob, get_source_name, is_file, load_source, write_rows
from duckdb_cluster.report.fit import ProgressCallback, fit_source
from duckdb_cluster.report.privacy import create_policy, resolve_hide_and_show
from duckdb_cluster.report.request import DEFAULT_MAX_K, parse_request
from duckdb_cluster.report.workspace import Workspace
from duckdb_cluster.udfs import interrupts
from duckdb_cluster.udfs.jobs import find_cluster_error
from duckdb_cluster.udfs.python_host import connect, register


class Report(NamedTuple):
    path: Path
    # The largest number of clusters in any partition.
    k: int
    rows: int
    skipped: int


def write_report(
    source: Any,
    output: str | os.PathLike[str] = "report.html",
    *,
    connection: duckdb.DuckDBPyConnection | None = None,
    model: str | os.PathLike[str] | None = None,
    label_column: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    title: str | None = None,
    hide: Sequence[str] = (),
    show: Sequence[str] = (),
    max_k: int = DEFAULT_MAX_K,
    sheet: str | None = None,
    header_row: int | None = None,
    encoding: str | None = None,
    decimal_comma: bool = False,
    progress: ProgressCallback = lambda step: None,
    **options: Any,
) -> Report:
    """Cluster a file, a data frame or a table of `connection`, and write an HTML page or an .xlsx workbook about it.

    `options` are `method` and the arguments of that fit. Without `method` and `k`, cluster_auto chooses both. With
    only `method`, the best k up to `max_k` is used. `model` (a table or file) or `label_column` replaces the fit.
    `labels` is a CSV or Parquet file for the labeled rows. Identifiers, free text and rare levels of unused columns
    are omitted from the report unless `show` names their columns; `hide` omits further columns.
    `sheet`, `header_row`, `encoding` and `decimal_comma` are those of read_survey.
    """
    if not all(map(importlib.util.find_spec, ("jinja2", "vl_convert", "xlsxwriter"))):
        raise ClusterError(
            "the report extra is not installed", hint='In the project directory, run: pip install ".[report]"'
        )
    model = None if model is None else os.fspath(model)
    option_names = list(inspect.signature(write_report).parameters)[:-1]
    request = parse_request(options, max_k, hide, show, option_names, model, label_column)
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    input_paths = expand_glob(source) if isinstance(source, str) else []
    input_paths += expand_glob(model) if model else []
    validate_output_path(Path(output), (".html", ".htm", ".xlsx"), input_paths)
    if labels is not None and label_column is not None:
        raise ClusterError(
            t"with {Argument('label_column', label_column)}, the source already has its labels",
            hint=t"Omit {Argument('labels')}",
            parameter="labels",
        )
    if labels is not None:
        validate_output_path(Path(labels), (".csv", ".parquet"), input_paths)
    for parameter, name in ("source", source), ("model", model):
        if isinstance(name, str) and connection is None and not is_file(name):
            raise ClusterError(
                f"{quote_literal(name)} is not a supported data file",
                hint=t"For a table, pass {Argument('database')} (in Python, connection)",
                parameter=parameter,
                value=name,
            )
    source_name = get_source_name(source)
    file_options = {"sheet": sheet, "header_row": header_row, "encoding": encoding, "decimal_comma": decimal_comma}

    with contextlib.ExitStack() as stack:
        stack.enter_context(_translate_errors())
        output_path = stack.enter_context(replace_atomically(Path(output)))
        labels_path = None if labels is None else stack.enter_context(replace_atomically(Path(labels)))
        workspace = Workspace(stack.enter_context(connect()) if connection is None else register(connection))
        stack.callback(workspace.close)

        progress(f"Reading {source_name}")
        loaded = load_source(workspace, source, **file_options)
        hide, show = resolve_hide_and_show(request, list(workspace.get_column_types(loaded.table)))
        if model is not None:
            progress("Applying the model")
            labeled = apply_model(workspace, loaded.table, request)
        elif label_column is not None:
            labeled = read_labels(workspace, loaded.table, request, loaded.value_labels)
        else:
            labeled = fit_source(workspace, loaded.table, request, progress)
        policy = create_policy(workspace, loaded, labeled, hide, show)
        import_command = _build_import_command(source_name, file_options) if loaded.needs_import else None
        content = analyze_clusters(workspace, loaded, source_name, labeled, import_command, policy, progress)
        title = title or f"Segments in {source_name}"
        if output_path.suffix.lower() == ".xlsx":
            from duckdb_cluster.report.workbook import write_workbook

            progress("Writing the workbook")
            write_workbook(content, title, output_path)
        else:
            from duckdb_cluster.report.page import render_page

            progress("Rendering the charts")
            output_path.write_text(render_page(content, title), encoding="utf-8")
        if labels_path:
            progress("Writing the labeled rows")
            write_rows(workspace.connection, labeled.table, labels_path)
    cluster_count = max(len(partition.clusters) for partition in content.partitions)
    return Report(Path(output), cluster_count, content.row_count, content.skipped_count)


def _build_import_command(file_name: str, file_options: Mapping[str, Any]) -> str:
    words = ["duckdb-cluster", "import", file_name, "-d", f"{IMPORTED_TABLE}.duckdb", "--table", IMPORTED_TABLE]
    for name, value in file_options.items():
        if value:
            words += ["--" + name.replace("_", "-"), *([] if value is True else [str(value)])]
    return shlex.join(words)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Re-raise DuckDB's errors as ClusterError or KeyboardInterrupt, without the report's internal SQL."""
    interrupt_count = interrupts.get_interrupt_count()
    try:
        yield
    except (duckdb.Error, RuntimeError) as error:
        # Depending on when Ctrl-C arrives, DuckDB raises one of its own errors or this RuntimeError.
        if interrupts.get_interrupt_count() > interrupt_count or str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        if not isinstance(error, duckdb.Error):
            raise
        if cluster_error := find_cluster_error(error):
            cluster_error.function = None  # The caller did not call that function.
            if isinstance(cluster_error.value, str) and re.fullmatch(r"[-+]?[\d.]+,\d+", cluster_error.value):
                option = Argument("decimal_comma", True)
                cluster_error.hint = t"If commas are decimal separators, pass {option}. {cluster_error.hint or ''}"
            raise cluster_error from None
        raise ClusterError(str(error).partition("\n\nLINE ")[0]) from None
