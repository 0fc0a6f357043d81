PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest lint docs bench

demo: .venv/core
	mkdir -p out
	$(BIN)/netrecover od data/town/links.csv data/town/counts.csv --prior data/town/prior.csv \
		-o out/flows.csv --report out/report.html

test: .venv/dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadfile

# The tests with every dependency at the floor that pyproject.toml gives it.
test-oldest: .venv-oldest/dev
	OPENBLAS_NUM_THREADS=1 .venv-oldest/bin/pytest -q -n auto --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/python -m zensical build --strict --clean

bench: .venv/dev
	$(BIN)/pip install -q -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/core

.venv-oldest/dev: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-oldest/floors.txt
	.venv-oldest/bin/pip install -q -c .venv-oldest/floors.txt -e ".[dev]"
	touch $@
