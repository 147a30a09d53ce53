"""The on-disk cache of compiled kernels."""

import pytest

from duckdb_cluster.kernels import jit


def add_one(value):
    return value + 1


def run_new_dispatcher():
    """Call the kernel as a new process would, and return "loaded" or "compiled"."""
    dispatcher = jit.kernel(add_one)
    assert dispatcher(41) == 42
    return "loaded" if dispatcher.stats.cache_hits else "compiled"


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_get_cache_directory", lambda target: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", ["zeroed bytes", "truncated", "empty"])
def test_a_corrupt_file_is_compiled_again_and_replaced(cache_directory, damage):
    assert [run_new_dispatcher(), run_new_dispatcher()] == ["compiled", "loaded"]
    (path,) = cache_directory.iterdir()
    content = path.read_bytes()
    # Inside the object code, where the file still unpickles.
    start = content.index(b"\x7fELF") + 64 if b"\x7fELF" in content else len(content) // 2
    zeroed = content[:start] + bytes(512) + content[start + 512 :]
    assert zeroed != content and len(zeroed) == len(content)
    path.write_bytes({"zeroed bytes": zeroed, "truncated": content[:-1], "empty": b""}[damage])
    assert [run_new_dispatcher(), run_new_dispatcher()] == ["compiled", "loaded"]


def test_kernels_run_without_a_writable_cache(cache_directory):
    cache_directory.write_text("a file instead of the directory")
    assert [run_new_dispatcher(), run_new_dispatcher()] == ["compiled", "compiled"]
