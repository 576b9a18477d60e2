PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

# uv leaves bytecode to the first import, and without it every process would take seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint docs bench

demo: .venv/.core
	$(BIN)/tfpipe build --flagfile=configs/demo.flags --overwrite
	$(BIN)/python examples/demo.py --data_dir=out/demo

quick: .venv/.dev
	$(PYTEST) -m "not (slow or process or beside)" --hypothesis-profile=quick

# Numba checks every index here, which it otherwise never does.
test: .venv/.dev
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -m "not beside" --durations=10

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	rm -rf build/api
	$(BIN)/python docs/api/write_pages.py build/api/pages
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/api build/api/pages build/api/html

# For example: make bench ARGS="--quick build reading"
bench: .venv/.dev
	$(INSTALL) --group bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/.core: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

# .ci/check-wheel reuses the wheel in build/wheels, so that gensim is compiled once.
.venv/.gensim: | .venv/.core
	$(BIN)/tfpipe install_gensim --wheel_dir=build/wheels
	touch $@

.venv/.dev: pyproject.toml .venv/.gensim
	$(INSTALL) -e ".[beam,dask,gensim,huggingface,jieba,s3,text]" --group dev
	touch $@ .venv/.core
