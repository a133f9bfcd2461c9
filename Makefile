PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-bounds lint

demo: .venv/installed
	$(BIN)/streamtree simulate sea

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

# Numba's cache does not record whether bounds were checked, so this run needs its own.
test-bounds: .venv/installed
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$$cache" $(BIN)/pytest -q -n 2 --dist loadfile -m kernels

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
