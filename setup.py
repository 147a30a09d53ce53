"""Compiles the extension's shim with Zig when a wheel is built. pyproject.toml holds the rest of the configuration.

Set DUCKDB_CLUSTER_PLATFORM to a key of TARGETS to build the wheel of another platform.
"""

import importlib.util
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

SOURCE_DIRECTORY = Path("udfs/extension/shim")
DUCKDB_API_VERSION = "v1.5.6"


class Target(NamedTuple):
    zig_target: str
    wheel_tag: str


# By DuckDB's platform name.
TARGETS = {
    "linux_amd64": Target("x86_64-linux-gnu.2.28", "manylinux_2_28_x86_64"),
    "linux_arm64": Target("aarch64-linux-gnu.2.28", "manylinux_2_28_aarch64"),
    "osx_amd64": Target("x86_64-macos.11.0", "macosx_11_0_x86_64"),
    "osx_arm64": Target("aarch64-macos.11.0", "macosx_11_0_arm64"),
    "windows_amd64": Target("x86_64-windows-gnu", "win_amd64"),
}


def get_target_platform() -> str | None:
    """Return None on a platform without a shim, where the package installs without the extension."""
    if name := os.environ.get("DUCKDB_CLUSTER_PLATFORM"):
        if name not in TARGETS:
            sys.exit(f"DUCKDB_CLUSTER_PLATFORM is {name!r}; expected one of {', '.join(TARGETS)}")
        return name
    if sys.platform == "win32":  # platform.machine() names the hardware, also in an emulated process
        return "windows_amd64" if "AMD64" in sys.version else None
    system = "osx" if sys.platform == "darwin" else sys.platform if platform.libc_ver()[0] == "glibc" else None
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    return name if (name := f"{system}_{architecture}") in TARGETS else None


def create_footer(duckdb_platform: str) -> bytes:
    """Return the metadata that DuckDB validates at LOAD: eight fields in reverse order, and a blank signature."""
    fields = ["4", duckdb_platform, DUCKDB_API_VERSION, "shim", "C_STRUCT", "", "", ""]
    return b"".join(field.encode().ljust(32, b"\0") for field in reversed(fields)) + bytes(256)


def compile_shim(duckdb_platform: str, build_directory: Path) -> bytes:
    is_windows = duckdb_platform.startswith("windows")
    excluded_source = "os_posix.c" if is_windows else "os_windows.c"
    sources = [path for path in sorted(SOURCE_DIRECTORY.glob("*.c")) if path.name != excluded_source]
    build_directory.mkdir(parents=True, exist_ok=True)
    library_path = build_directory / f"cluster-{duckdb_platform}.{'dll' if is_windows else 'so'}"
    command = [sys.executable, "-m", "ziglang", "cc", "-target", TARGETS[duckdb_platform].zig_target]
    command += ["-std=gnu17", "-O2", "-s", "-Wall", "-shared", "-fvisibility=hidden"]
    if is_windows:  # link to the system's C runtime: Zig takes over a minute to compile MinGW's
        header_directory = Path(importlib.util.find_spec("ziglang").origin).parent / "lib/libc/include/any-windows-any"
        command += ["-nostdlib", "-isystem", header_directory, "-D_UCRT", "-D__USE_MINGW_ANSI_STDIO=0"]
        command += ["-lkernel32", "-lucrtbase"]
    environment = dict(os.environ)
    if not os.access(os.path.expanduser("~"), os.W_OK):
        environment.setdefault("ZIG_GLOBAL_CACHE_DIR", str(build_directory.absolute()))
    subprocess.run([*command, *sources, "-o", library_path], env=environment, check=True)
    return library_path.read_bytes() + create_footer(duckdb_platform)


class BuildShim(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".bin"

    def build_extension(self, extension: Extension) -> None:
        output_path = Path(self.get_ext_fullpath(extension.name))
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.write_bytes(compile_shim(get_target_platform(), Path(self.build_temp)))


class BuildWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The shim does not use Python's C API, so one wheel serves every Python version."""
        name = get_target_platform()
        return "py3", "none", TARGETS[name].wheel_tag if name else "any"


if __name__ == "__main__":
    shim = Extension("duckdb_cluster.udfs.extension.shim", sources=[])
    setup(
        ext_modules=[shim] if get_target_platform() else [],
        cmdclass={"build_ext": BuildShim, "bdist_wheel": BuildWheel},
    )
