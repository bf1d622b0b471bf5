# Every target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
NATIVE := CMakeLists.txt $(shell find native -type f -not -name '*.pyc')

.PHONY: build demo test test-gpu lint clean

build: $(VENV)/.built

demo: build
	$(BIN)/pushtrace demo

test: build
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

test-gpu: build
	$(BIN)/python -m pytest -m gpu $(PYTEST_FLAGS)

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist

$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'scikit-build-core>=0.10' 'cmake>=3.20' ninja
	touch $@

$(VENV)/.built: $(VENV)/.tools pyproject.toml $(NATIVE)
	PATH="$(BIN):$$PATH" $(BIN)/python -m pip install --quiet --no-build-isolation \
		--config-settings=build-dir=build/native --config-settings=cmake.define.PUSHTRACE_WERROR=ON \
		--editable '.[dev]'
	touch $@
