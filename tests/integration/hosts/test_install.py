"""`duckdb-cluster install`, and the errors of an extension whose environment has changed."""

import os
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

import duckdb
import pytest

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.udfs.extension import library
from hosts.clients import CLI_COMMAND, LOAD_SQL, parse_csv_rows, run_command

REINSTALL_HINT = "Run `duckdb-cluster install` again"
FUNCTION_QUERY = "SELECT count(*) > 5 FROM cluster_functions()"


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def connect_unsigned(**config):
    return duckdb.connect(config={"allow_unsigned_extensions": True, **config})


def get_load_error(extension):
    """Return the error of LOAD, and check that a retry gives the same error and the connection still works."""
    messages = set()
    with connect_unsigned() as con:
        for _ in range(2):
            with pytest.raises(duckdb.Error) as error:
                con.load_extension(str(extension))
            messages.add(str(error.value))
        assert con.execute("SELECT 42").fetchall() == [(42,)]
    (message,) = messages
    return message


def create_linked_environment(directory):
    """Create a virtual environment that uses this one's packages. Return its Python and the .pth file."""
    venv.create(directory, symlinks=True)
    pth_path = Path(sysconfig.get_path("purelib", "venv", {"base": directory}), "linked.pth")
    pth_path.write_text("".join(f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()))
    return directory / "bin" / "python", pth_path


def write_extension(directory, python_path):
    path = directory / library.EXTENSION_FILE_NAME
    path.write_bytes(library.create_extension(str(python_path)))
    return path


def test_install_without_a_compiler_into_a_custom_directory(tmp_path):
    directory = tmp_path / "my extensions"
    for release in ("v1.4.0", "v2.0.9"):
        (directory / release).mkdir(parents=True)
    arguments = "install", "--only", "extension", "--extension-directory", directory
    output = run_command(*CLI_COMMAND, *arguments, env={**os.environ, "PATH": ""}).stdout
    releases = {path.parts[-3] for path in directory.glob("*/*/cluster.duckdb_extension")}
    assert {"v1.5.6", "v2.0.9"} <= releases
    assert "v1.4.0" not in releases
    with connect_unsigned() as con:
        query = f"SET extension_directories = ['{directory}']; {LOAD_SQL} {FUNCTION_QUERY}"
        assert con.execute(query).fetchall() == [(True,)]
    with connect_unsigned() as con:  # the statement that it prints for a later release
        assert con.execute(f"{output[output.index('INSTALL ') :]} {LOAD_SQL} {FUNCTION_QUERY}").fetchall() == [(True,)]


def test_stock_shell_finds_the_installed_extension(shell):
    run_command(*CLI_COMMAND, "install", "--only", "extension")
    assert parse_csv_rows(run_command(shell, "-unsigned", "-csv", "-c", LOAD_SQL + FUNCTION_QUERY).stdout) == [["true"]]


def test_environment_with_special_characters_then_uninstalled_then_moved(tmp_path):
    directory = tmp_path / 'my "énv" 100%s'
    python_path, pth_path = create_linked_environment(directory)
    run_command(python_path, *CLI_COMMAND[1:], "install", "--only", "extension", env={**os.environ, "LC_ALL": "C"})

    pth_path.unlink()
    message = get_load_error("cluster")
    assert f"{python_path} cannot run duckdb_cluster.udfs.extension.worker (exit code 1" in message
    assert REINSTALL_HINT in message

    shutil.move(directory, tmp_path / "moved")
    message = get_load_error("cluster")
    assert f"{python_path} was moved or deleted" in message
    assert REINSTALL_HINT in message


def test_protocol_version_mismatch(tmp_path):
    python_path, pth_path = create_linked_environment(tmp_path / "environment")
    with pth_path.open("a") as pth_file:
        pth_file.write("import duckdb_cluster.udfs.extension.messages as messages; messages.PROTOCOL_VERSION = 999\n")
    message = get_load_error(write_extension(tmp_path, python_path))
    assert f"the package in {tmp_path / 'environment'} uses version 999" in message
    assert REINSTALL_HINT in message


def test_python_that_is_not_executable(tmp_path):
    (tmp_path / "python").touch()
    assert "Permission denied" in get_load_error(write_extension(tmp_path, tmp_path / "python"))


def test_worker_ignores_the_working_directory_and_python_variables(tmp_path, monkeypatch):
    for name in "pyarrow.py", "duckdb_cluster.py", "sitecustomize.py":
        (tmp_path / name).write_text("import os; os._exit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    with connect_unsigned() as con:
        con.load_extension(str(write_extension(tmp_path, sys.executable)))
        assert con.execute("SELECT count(*) > 5 FROM duckdb_cluster.cluster_functions()").fetchall() == [(True,)]


def test_package_without_the_shim(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "_SHIM_PATH", tmp_path / "shim.bin")
    with pytest.raises(ClusterError, match=r"shim\.bin is missing\. Reinstall duckdb-cluster"):
        library.get_extension_path()


def test_python_path_over_the_limit():
    with pytest.raises(ClusterError, match="exceeds 4095 bytes"):
        library.create_extension("x" * 4096)
