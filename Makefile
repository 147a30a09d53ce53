# Each target installs its own dependencies. The only prerequisite is Python 3.14 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
UV = build/uv/bin/uv
CLIENTS = build/clients
LEGACY_VENV = build/duckdb-1.5.6
# A change to any of these files requires reinstalling the editable package.
PACKAGE_INPUTS = pyproject.toml setup.py $(wildcard udfs/extension/shim/*)

# uv installs no bytecode, so without this cache every process compiles all of its imports again.
unexport PYTHONDONTWRITEBYTECODE

# The test processes already occupy every core, so each gets one BLAS and OpenMP thread.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest
PARALLEL = --numprocesses auto --maxprocesses 8 --dist worksteal
PORTABILITY_TESTS = -m "not numerical and not client"

.PHONY: demo test test-extension test-duckdb-1.5 clients superset windows lint docs benchmark

demo: $(VENV)/has-core
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(PYTEST) $(PARALLEL) -m "not client" $(ARGS)

# The SQL tests whose outcome can depend on the host.
test-extension: $(VENV)/has-test
	$(PYTEST) $(PARALLEL) $(PORTABILITY_TESTS) --host extension tests/sql $(ARGS)

# The tests whose outcome can depend on the DuckDB version. The extension repeats those that cover Arrow conversion.
test-duckdb-1.5: BIN = $(LEGACY_VENV)/bin
test-duckdb-1.5: $(LEGACY_VENV)/has-duckdb-1.5
	$(PYTEST) $(PARALLEL) $(PORTABILITY_TESTS) tests/sql tests/integration/report \
		$(patsubst %,tests/integration/hosts/test_%.py,both_hosts register sqlalchemy worker) $(ARGS)
	$(PYTEST) $(PARALLEL) $(PORTABILITY_TESTS) --host extension \
		$(patsubst %,tests/sql/test_%.py,models session_settings sources types) $(ARGS)

# Requires Node.js and npm.
clients: $(VENV)/has-test $(patsubst %,$(CLIENTS)/%/installed,shell-1.5.6 shell-2.0.1 node harlequin dbt)
	$(PYTEST) $(PARALLEL) -m "client and not superset" tests/integration/hosts $(ARGS)

superset: $(VENV)/has-test $(CLIENTS)/superset/installed
	$(PYTEST) -m superset tests/integration/hosts $(ARGS)

# Runs the README's query with the Windows wheel. Requires Wine and micromamba.
windows: | $(UV)
	tests/windows/run.sh $(UV) build/windows

# mypy checks a copy in the installed layout, where sql/ and udfs/ are subpackages.
lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed && cp -R duckdb_cluster build/typed && cp -R sql udfs build/typed/duckdb_cluster
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p duckdb_cluster

# Regenerates docs/reference.md.
docs: $(VENV)/has-core
	$(BIN)/python docs/generate_reference.py

benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

# Environments

$(UV):
	$(PYTHON) -m venv build/uv
	build/uv/bin/python -m pip install --quiet uv

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# has-core installs the package, and has-NAME installs it with the extra NAME.
$(VENV)/has-%: $(PACKAGE_INPUTS) | $(UV) $(VENV)/pyvenv.cfg
	$(UV) pip install --quiet --python $(VENV) --reinstall-package duckdb-cluster \
		--editable '.$(if $(filter core,$*),,[$*])'
	touch $@

# $(call install_environment,PYTHON_VERSION,REQUIREMENTS) recreates the environment that contains the target.
# uv downloads that Python version if it is not installed.
define install_environment
$(UV) venv --quiet --clear --python $(1) $(@D)
$(UV) pip install --quiet --python $(@D) $(2)
touch $@
endef

# DuckDB 1.5.6 has no wheel for Python 3.15.
$(LEGACY_VENV)/has-duckdb-1.5: $(PACKAGE_INPUTS) | $(UV)
	$(call install_environment,3.14,--editable '.[test]' duckdb==1.5.6)

$(CLIENTS)/shell-%/installed: | $(UV) $(VENV)/pyvenv.cfg
	$(UV) pip install --quiet --python $(VENV) --target $(@D) duckdb-cli==$*
	touch $@

$(CLIENTS)/node/installed: Makefile
	npm install --silent --no-save --no-package-lock --prefix $(@D) @duckdb/node-api@2.0.1-r.2
	touch $@

$(CLIENTS)/harlequin/installed: Makefile | $(UV)
	$(call install_environment,3.14,harlequin duckdb==2.0.1)

# dbt's optional experimental parser is excluded, because its build downloads a binary from outside the package index.
$(CLIENTS)/dbt/installed: $(PACKAGE_INPUTS) | $(UV)
	mkdir -p $(CLIENTS) && echo dbt-core-experimental-parser > $(CLIENTS)/dbt-excludes.txt
	$(call install_environment,3.14,--excludes $(CLIENTS)/dbt-excludes.txt --editable '.[dbt]')

# Superset 6.1 imports rich and cachetools without declaring them, and fails with later versions of Flask-Caching.
$(CLIENTS)/superset/installed: Makefile | $(UV)
	$(call install_environment,3.11,'apache-superset[duckdb]==6.1.0' duckdb==1.5.6 rich cachetools flask-caching==2.3.1)
