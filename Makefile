PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs lint test test-bounds test-oldest test-slow

demo: .venv/package
	$(BIN)/streamtree simulate agrawal --rows 200000 --labelled-nodes 0,4,8,12,16 --label-delay 50 \
		--protocol local,central-packed,exact --out results/demo --overwrite

docs: .venv/installed
	$(BIN)/mkdocs build --strict

test: .venv/installed
	$(BIN)/pytest -q -rfEs -n 2 --dist loadfile

# The programs that earlier releases documented, and our kernels under a Numba that we have not tried.
test-slow: .venv/installed
	$(BIN)/pytest -q -rfEs -n 2 -m slow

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

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The package alone. Byte-compiling all its dependencies would take longer than the demo does.
.venv/package: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

# The package with all its extras, and the tools that check it.
.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/package
