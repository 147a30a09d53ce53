#!/usr/bin/env bash
# Builds the Windows wheel and runs check_installation.py with it under Wine. Requires wine and micromamba.
# Usage: run.sh UV OUTPUT_DIRECTORY
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
uv=$1
output_directory=$(realpath -m "$2")
for program in wine wineserver micromamba; do
    command -v "$program" >/dev/null || { echo "$program is not on the PATH" >&2; exit 1; }
done

# Wine's own ucrtbase lacks functions that NumPy calls, so Python's copy takes precedence.
export WINEPREFIX=$output_directory/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
export LC_ALL=C.UTF-8
unset XDG_CACHE_HOME
python_directory=$output_directory/python
environment=$output_directory/"Zoë's environment"
trap 'wineserver --kill || true' EXIT

if [[ ! -e $output_directory/initialized ]]; then
    CONDA_OVERRIDE_WIN=10 micromamba create --yes --quiet --prefix "$python_directory" --platform win-64 \
        --channel conda-forge python=3.14
    rm "$python_directory/DLLs/_wmi.pyd" # WMI queries fail under Wine
    wine winecfg -v win10
    touch "$output_directory/initialized"
fi
export WINEPATH="Z:$python_directory;Z:$python_directory/Library/bin"

rm -rf "$output_directory/dist" "$environment"
DUCKDB_CLUSTER_PLATFORM=windows_amd64 "$uv" build --quiet --out-dir "$output_directory/dist" "$repository"
# Wine 8 does not implement CopyFile2. Without that attribute, shutil copies files itself.
create_environment='import _winapi, sys, venv; del _winapi.CopyFile2; venv.create(sys.argv[1])'
wine "$python_directory/python.exe" -c "$create_environment" "Z:$environment" </dev/null 2>&1 | cat
"$uv" pip install --quiet --target "$environment/Lib/site-packages" --python-platform windows --python-version 3.14 \
    --only-binary :all: "$(echo "$output_directory"/dist/*.whl)[shell]" psutil

# Pipes, because Python under Wine cannot use a redirected file as a standard stream.
cd "$output_directory"
wine "$environment/Scripts/python.exe" "Z:$repository/tests/windows/check_installation.py" </dev/null 2>&1 | cat
