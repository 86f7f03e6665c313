# `make demo` and `make test` set themselves up in .venv*, given C and C++ compilers and Python 3.10
# or later. `make dev` needs CMake and nothing from the network.

PYTHON ?= python3
JOBS ?= 2
CMAKE ?= cmake
DIST := dist

BIN := $(CURDIR)/.venv/bin
WITH_TOOLS := PATH="$(BIN):$$PATH"
# Without bytecode, and with PYTHONDONTWRITEBYTECODE set, each import of PyTorch takes ten seconds.
INSTALL := .venv/bin/uv pip install --compile-bytecode
PYTEST := -m pytest --numprocesses $(JOBS) --dist worksteal --durations 0 --durations-min 5
# The program itself, since its launcher in .venv/bin needs an old setuptools.
CLANG_TIDY := .venv/lib/python*/site-packages/clang_tidy/data/bin/clang-tidy
# Nearly all of its time goes into the analyzer. `make test-all` gives that its own default depth.
ANALYZER_NODES := 30000
C_FILES = $(shell find cli examples fuzz include src tests -name '*.[ch]')

.PHONY: dev demo dist test test-launchers test-long test-all quick lint lint-python test-c test-neon \
    test-python test-oldest clean
.NOTPARALLEL:

# Builds, and puts the library and the executable in the package. Renaming spares running processes.
dev:
	$(WITH_TOOLS) $(CMAKE) -S . -B build/dev
	$(WITH_TOOLS) $(CMAKE) --build build/dev --parallel $(JOBS)
	@for file in build/dev/gradsan build/dev/libgradsan.so build/dev/libgradsan.dylib; do \
	    [ -e $$file ] || continue; \
	    cp $$file build/dev/staged && mv -f build/dev/staged python/gradsan/$${file##*/} || exit; \
	done

demo: .venv/demo.installed dev
	GRADSAN_PYTHON="$(BIN)/python" python/gradsan/gradsan demo

# The wheel is built from the sdist, for the oldest glibc that PyTorch's own wheels allow.
dist: MACHINE := $(shell uname -m)
dist: .venv/dist.installed
	rm -f "$(DIST)"/gradsan-*.whl "$(DIST)"/gradsan-*.tar.gz
	$(WITH_TOOLS) CC="python-zig cc -target $(MACHINE)-linux-gnu.2.28" \
	    CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) .venv/bin/python -m build --outdir "$(DIST)"
	$(WITH_TOOLS) auditwheel repair --only-plat --plat manylinux_2_28_$(MACHINE) \
	    --wheel-dir "$(DIST)" "$(DIST)"/gradsan-*.whl
	rm "$(DIST)"/gradsan-*-linux_$(MACHINE).whl
	.venv/bin/auditwheel show "$(DIST)"/gradsan-*.whl
	.venv/bin/twine check --strict "$(DIST)"/gradsan-*

# TESTS chooses among the Python tests, by their markers.
test: TESTS := not launchers and not long and not exhaustive
test: lint test-c test-neon test-python test-oldest

test-launchers: TESTS := launchers and not exhaustive
test-launchers: .venv/launchers.installed test-python

test-long: TESTS := long
test-long: test-python test-oldest

test-all: ANALYZER_NODES := 225000
test-all: .venv/test.installed .venv/launchers.installed lint test-c test-neon test-python test-oldest

quick: TESTS := not slow and not long and not exhaustive and not gpu
quick: lint-python test-c test-python

lint-python: .venv/lint.installed .venv/test.installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	PYTHONPATH=python .venv/bin/lint-imports --no-cache --no-logo

lint: lint-python
	@.venv/bin/clang-format --dry-run --Werror $(C_FILES)
	$(WITH_TOOLS) $(CMAKE) -S . -B build/lint -DGRADSAN_TESTS=ON --log-level=WARNING
	sh tests/tidy.sh $(CLANG_TIDY) build/lint $(JOBS) $(ANALYZER_NODES)

test-c: .venv/build.installed
	$(WITH_TOOLS) $(CMAKE) -S . -B build/sanitized -DGRADSAN_TESTS=ON -DGRADSAN_SANITIZE=ON \
	    -DCMAKE_C_FLAGS_RELEASE=-O1
	$(WITH_TOOLS) $(CMAKE) --build build/sanitized --parallel $(JOBS)
	cd build/sanitized && $(WITH_TOOLS) ctest --output-on-failure --parallel $(JOBS)

test-neon: .venv/build.installed
	if [ -e tests/neon.sh ]; then $(WITH_TOOLS) bash tests/neon.sh; fi

test-python test-oldest: export PYTHONPATH := $(CURDIR)/python
test-python test-oldest: export PYTHONDONTWRITEBYTECODE :=
test-python test-oldest: export TORCHINDUCTOR_CACHE_DIR := $(CURDIR)/build/inductor
# Each worker has one core. Inductor need not start a Python to try out each instruction set.
test-python test-oldest: export OMP_NUM_THREADS := 1
test-python test-oldest: export TORCHINDUCTOR_COMPILE_THREADS := 1
test-python test-oldest: export TORCHINDUCTOR_VEC_ISA_OK := 1
test-python: .venv/test.installed .venv/dist.installed dev
	$(WITH_TOOLS) .venv/bin/python $(PYTEST) -m "$(TESTS)"

test-oldest: .venv-oldest/installed dev
	$(WITH_TOOLS) .venv-oldest/bin/python $(PYTEST) -m "every_torch$(if $(TESTS), and ($(TESTS)))"

clean:
	rm -rf build dist python/gradsan/gradsan python/gradsan/libgradsan.*

.venv/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
	    { echo 'Python 3.10 or later is needed: make PYTHON=/path/to/python'; exit 1; }
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv==0.13.15

# Each stamp stands for the dependency group of its name in pyproject.toml.
.venv/%.installed: pyproject.toml .venv/bin/uv
	$(INSTALL) --python .venv/bin/python --group $*
	@touch $@

.venv-oldest/installed: pyproject.toml .venv/bin/uv
	$(PYTHON) -m venv --without-pip .venv-oldest
	$(INSTALL) --python .venv-oldest/bin/python --group test torch==2.10.0
	@touch $@
