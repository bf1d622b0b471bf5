# Every target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
FUZZ_SECONDS ?= 600
COMMA := ,
NATIVE := CMakeLists.txt $(shell find native -type f -not -name '*.pyc') src/pushtrace/trace/schema.py $(wildcard src/pushtrace/hw/tables/*.json)

# The tests start Python hundreds of times, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build demo test test-gpu soak sanitize sanitize-address sanitize-thread sanitize-core fuzz lint clean

build: $(VENV)/.built

demo: build
	$(BIN)/pushtrace demo

test: build
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(PYTEST_FLAGS)

test-gpu: build
	$(BIN)/python -m pytest -m gpu $(PYTEST_FLAGS)

soak: build
	SOAK_SUBMISSIONS=10000000 SOAK_SECONDS=600 $(BIN)/python -m pytest -s tests/capture/test_*soak.py $(PYTEST_FLAGS)

sanitize: sanitize-address sanitize-thread sanitize-core

# The library and the fake driver are built with the sanitizers $(1), for the tests that $(2) selects.
define sanitized
	PATH="$(BIN):$$PATH" cmake -S . -B build/$@ -G Ninja -DPUSHTRACE_SANITIZE=$(1) --log-level=WARNING
	MAKEFLAGS= $(BIN)/cmake --build build/$@ --target pushtrace -- --quiet
	PUSHTRACE_LIBRARY=$(abspath build/$@/libpushtrace.so) \
		$(BIN)/python -m pytest tests/capture tests/replay tests/sass/test_recorded.py --fake-cflags=-fsanitize=$(1) $(2) $(PYTEST_FLAGS)
endef

# GPU addresses lie in ASan's shadow gap, as under CUDA, and the programs' own SIGSEGVs must reach them.
sanitize-address: export ASAN_OPTIONS = protect_shadow_gap=0:handle_segv=0:detect_leaks=0:verify_asan_link_order=0
sanitize-address: export UBSAN_OPTIONS = halt_on_error=1:print_stacktrace=1
sanitize-address: build
	$(call sanitized,address$(COMMA)undefined,-m address_sanitizer)

# TSan's symbolizer would call our mmap before TSan is ready. Give a report's offsets to addr2line.
sanitize-thread: export TSAN_OPTIONS = halt_on_error=1:symbolize=0
sanitize-thread: build
	$(call sanitized,thread,-m thread_sanitizer -k relay)

# Python itself is not built with ASan, so the runtime is preloaded. libFuzzer's runs find leaks.
sanitize-core: export ASAN_OPTIONS = detect_leaks=0
sanitize-core: export UBSAN_OPTIONS = halt_on_error=1:print_stacktrace=1
sanitize-core: build
	PATH="$(BIN):$$PATH" cmake -S . -B build/$@ -G Ninja -DPUSHTRACE_SANITIZE=address,undefined --log-level=WARNING
	MAKEFLAGS= $(BIN)/cmake --build build/$@ --target pushtrace_core -- --quiet
	PUSHTRACE_CORE=$(abspath build/$@/libpushtrace_core.so) LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) \
		$(BIN)/python -m pytest --capture=sys tests/fuzz tests/model tests/frozen tests/hw $(PYTEST_FLAGS)

fuzz: $(patsubst tests/fuzz/core/%.c,fuzz-%,$(wildcard tests/fuzz/core/*.c))

build/fuzz/.built: $(VENV)/.built $(wildcard tests/fuzz/core/*)
	PATH="$(BIN):$$PATH" CC=clang cmake -S . -B build/fuzz -G Ninja -DPUSHTRACE_FUZZ=ON --log-level=WARNING
	MAKEFLAGS= $(BIN)/cmake --build build/fuzz -- --quiet
	touch $@

fuzz-%: build/fuzz/.built
	$(BIN)/python -m tests.fuzz.seeds $* build/fuzz/$*-inputs
	cd build/fuzz && ./$* -max_total_time=$(FUZZ_SECONDS) -max_len=32768 -timeout=10 -artifact_prefix=$*- $*-inputs

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist

$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'scikit-build-core>=0.10' 'cmake>=3.20' ninja
	touch $@

# The editable install remembers each module's file, which is wrong once the module has become a package.
$(VENV)/.built: $(VENV)/.tools pyproject.toml $(NATIVE) $(shell find src -name __init__.py)
	PATH="$(BIN):$$PATH" $(BIN)/python -m pip install --quiet --no-compile --no-build-isolation \
		--config-settings=build-dir=build/native --config-settings=cmake.define.PUSHTRACE_WERROR=ON \
		--editable '.[dev]'
	@# pytest takes the editable install's import hook for a part of our plugin, and would warn of it.
	for hook in $(VENV)/lib/*/site-packages/_*pushtrace*.py; do echo '__doc__ = "PYTEST_DONT_REWRITE"' >> "$$hook"; done
	touch $@
