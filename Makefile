PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INTELEX_PYTHON ?= python3.14
INTELEX_VENV := build/intelex
CORE_SOURCES := $(wildcard src/kta/_core/*.pyx src/kta/_core/*.px[di] src/kta/_core/simd/*)
CORE_TESTS := $(patsubst %,tests/test_%.py,kernels operators pca kernel_pca axis_search stats \
  l1_hinge_lp svm weights sinkhorn_ot passes one_vs_one margin_methods subspace auto_solvers)
# Two workers share the cores, so idle threads must not spin.
PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test test-real-data lint docs bench sweep performance accuracy sanitize check-wheels clean
.PRECIOUS: $(VENV)/with-%

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/with-test
	$(PYTEST) --doctest-modules tests src/kta

test-real-data: $(VENV)/with-test
	$(PYTEST) bench/real_data

lint: $(VENV)/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(BIN):$$PATH" cython-lint src/kta/_core/*.pyx src/kta/_core/*.pxd
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: $(VENV)/with-docs
	$(BIN)/sphinx-build -q -W --keep-going docs build/html

bench: $(VENV)/with-bench $(INTELEX_VENV)/built
	KTA_INTELEX_PYTHON=$(abspath $(INTELEX_VENV))/bin/python \
	  $(BIN)/pytest bench --ignore bench/real_data --benchmark-columns=min,median,rounds $(ONLY)

sweep: $(VENV)/with-bench
	$(BIN)/python bench/sweep.py $(ONLY)

# Writes the tables of docs/performance.md. Needs an idle x86-64 machine.
performance:
	$(MAKE) bench
	KTA_ISA=avx2 OPENBLAS_CORETYPE=Haswell NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" \
	  $(MAKE) bench ONLY="-k 'test_kernels or test_svm or test_margin'"
	$(BIN)/python bench/speed_table.py
	$(BIN)/python bench/sweep.py
	$(BIN)/python bench/switches.py
	$(BIN)/python bench/scaling.py

# Writes the tables of docs/accuracy.md. ONLY="labels selection" runs other bench/accuracy_*.py.
accuracy: $(VENV)/with-bench
	set -e; for script in $(patsubst %,bench/accuracy_%.py,$(or $(ONLY),auto adapters diagnose)); do \
	  echo "# $$script"; $(BIN)/python $$script; \
	done

# The `instruction_set` fixture runs each SIMD variant that this CPU supports.
sanitize:
	CFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all -g" \
	  $(MAKE) VENV=build/sanitized build/sanitized/with-test
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 $(PYTEST:$(BIN)/%=build/sanitized/bin/%) $(CORE_TESTS)

check-wheels:
	PYTHON=$(PYTHON) bash .ci/check-wheels

clean:
	rm -rf $(VENV) build dist wheelhouse docs/gallery

$(VENV)/created: .python-version
	$(PYTHON) -m venv --clear $(VENV)
	touch $@

$(VENV)/built: $(VENV)/created pyproject.toml CMakeLists.txt $(CORE_SOURCES)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/with-%: $(VENV)/built
	$(BIN)/pip install --quiet --group $*
	touch $@

$(INTELEX_VENV)/built: pyproject.toml
	$(INTELEX_PYTHON) -m venv $(INTELEX_VENV)
	$(INTELEX_VENV)/bin/pip install --quiet --group intelex
	touch $@
