PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-bounds test-oldest lint

demo: .venv/installed
	$(BIN)/streamtree simulate agrawal --rows 100000 --protocol local,central,sampled,exact

test: .venv/installed
	$(BIN)/pytest -q -rfEs -n 2 --dist loadfile

# Numba's cache does not record whether bounds were checked, so this run needs its own.
test-bounds: .venv/installed
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$$cache" $(BIN)/pytest -q -n 2 --dist loadfile -m kernels

# The oldest allowed versions of some dependencies, laid over the installed ones, under the tests that use them.
test-oldest: .venv/installed
	oldest=$$(mktemp -d) && trap 'rm -rf "$$oldest"' EXIT && pins=$$($(BIN)/python .ci/least_versions.py) && \
	$(BIN)/pip install --quiet --no-deps --no-compile --target "$$oldest" $$pins && \
	PYTHONPATH="$$oldest" $(BIN)/pytest -q -n 2 --dist loadfile tests/shuffle/test_map_reduce.py \
		tests/cli/test_forest.py tests/data/io/test_formats.py tests/sim/topology/test_graph_files.py \
		tests/text/test_tokens.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
