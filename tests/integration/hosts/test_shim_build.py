"""The shim compiles for every platform that has a wheel."""

import runpy
import struct

import pytest

from hosts.clients import ROOT

# File signature, and the offset and value of the field that names the processor, from each format's specification.
EXPECTED_HEADERS = {
    "linux_amd64": (b"\x7fELF", 18, 62),
    "linux_arm64": (b"\x7fELF", 18, 183),
    "osx_amd64": (b"\xcf\xfa\xed\xfe", 4, 7),
    "osx_arm64": (b"\xcf\xfa\xed\xfe", 4, 12),
    "windows_amd64": (b"MZ", None, 0x8664),
}


@pytest.fixture(scope="module")
def setup_module_globals():
    return runpy.run_path(ROOT / "setup.py")


def test_every_target_is_covered(setup_module_globals):
    assert setup_module_globals["TARGETS"].keys() == EXPECTED_HEADERS.keys()


@pytest.mark.parametrize("duckdb_platform", EXPECTED_HEADERS)
def test_shim_compiles_without_warnings(setup_module_globals, duckdb_platform, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(ROOT)
    shim = setup_module_globals["compile_shim"](duckdb_platform, tmp_path)
    assert "warning" not in capfd.readouterr().err
    signature, machine_offset, expected_machine = EXPECTED_HEADERS[duckdb_platform]
    assert shim.startswith(signature)
    assert struct.unpack_from("<H", shim, machine_offset or shim.index(b"PE\0\0") + 4) == (expected_machine,)
    assert b"cluster_init_c_api" in shim
    assert duckdb_platform.encode() in shim[-512:]
