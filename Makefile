# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
VENV := .venv
OLDEST := build/oldest-venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
PIP := $(VENV)/bin/pip --quiet
INSTALL := $(PIP) install --constraint constraints.txt
NATIVE := $(shell find csrc tests/emulator -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
WERROR := $(if $(CI),ON,OFF)

.PHONY: install demo test lint format site pictures dist test-manual test-ranks test-gpu-code test-sanitizers test-extensions test-oldest gpu-check benchmark experiment clean

install: $(VENV)/.installed

demo: install
	$(VENV)/bin/pygno demo --train

# Two processes share the cores, so idle OpenMP threads must sleep, not spin.
test: lint
	OMP_WAIT_POLICY=passive $(VENV)/bin/pytest --numprocesses 2 --dist worksteal \
		-m "not (torchrun or triton or manual)"

test-manual: site
	OMP_WAIT_POLICY=passive $(VENV)/bin/pytest --numprocesses 2 -m "manual and not torchrun"

test-ranks: install
	$(VENV)/bin/pytest -m torchrun

lint: install
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/clang-format --dry-run --Werror $(NATIVE) benchmarks/*.cpp
	$(VENV)/bin/mypy

format: $(VENV)/.tools
	$(VENV)/bin/ruff check --fix --select I
	$(VENV)/bin/ruff format
	$(VENV)/bin/clang-format -i $(NATIVE) benchmarks/*.cpp

site: install
	$(INSTALL) --group site
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees docs build/site

pictures: install
	PYGNO_DRAW=1 $(VENV)/bin/pytest tests/docs -k tutorials

# The wheel is built from the sdist, and gets the oldest manylinux tag that its symbols allow.
dist: $(VENV)/.tools
	$(INSTALL) --group dist
	rm -rf dist build/dist
	PYGNO_CUDA=$${PYGNO_CUDA:-ON} $(VENV)/bin/python -m build --no-isolation --outdir build/dist
	$(VENV)/bin/auditwheel repair --wheel-dir dist build/dist/*.whl
	cp build/dist/*.tar.gz dist

# Without a GPU: a stand-in device, and the Triton kernels interpreted and compiled.
test-gpu-code: install
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses 2 tests/training/on_mock_device.py
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses 2 -m triton
	printf '%s\n' tf32x3 tf32 bfloat16 float16 | xargs -P 2 -n 1 $(VENV)/bin/python tools/compile_triton.py --precisions

# The CPU core, and the CUDA kernels on their emulator.
# Python is not instrumented, so the sanitizer's runtime must be loaded first.
test-sanitizers: install
	$(VENV)/bin/cmake -S . -B build/sanitize -G Ninja --log-level=WARNING \
		-DPYGNO_SANITIZE=ON -DPYGNO_EMULATE=ON -DPYGNO_CUDA=OFF -DPYGNO_WERROR=$(WERROR) \
		-DPython_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python \
		-Dnanobind_DIR=$$($(VENV)/bin/python -m nanobind --cmake_dir)
	$(VENV)/bin/cmake --build build/sanitize
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 $(VENV)/bin/pytest --capture=sys --core build/sanitize \
		-m "(native or emulated) and not large" tests/ops tests/nn tests/mesh/test_nearest.py

test-extensions: install $(VENV)/.extensions
	$(INSTALL) --group benchmark
	$(VENV)/bin/pytest --extensions -m extensions

# The lowest version of each dependency that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv $(OLDEST)
	sed -n '/^dependencies/,/^\[project.scripts/p' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' \
		| sed 's/>=/==/' > $(OLDEST)/floors.txt
	$(OLDEST)/bin/pip --quiet install "pip>=25.1"
	$(OLDEST)/bin/pip --quiet install --constraint $(OLDEST)/floors.txt --group build --group test
	PATH=$(CURDIR)/$(OLDEST)/bin:$$PATH $(OLDEST)/bin/pip --quiet install \
		--constraint $(OLDEST)/floors.txt --no-build-isolation --editable ".[train,calculix]" \
		-Cbuild-dir=build/oldest -Ccmake.define.PYGNO_CUDA=OFF
	OMP_WAIT_POLICY=passive $(OLDEST)/bin/pytest --numprocesses auto -m "not native and not large" \
		tests/test_data.py $(addprefix tests/,io quadrature mesh transforms plotting cli) \
		tests/nn/test_laws.py tests/training/test_runs.py tests/training/test_guards.py

gpu-check: install
	PYTHON=$(VENV)/bin/python tools/gpu-check build/gpu-check

benchmark: install $(VENV)/.extensions
	$(INSTALL) --group benchmark
	for name in speed size steps attention laplacian meshes; do $(VENV)/bin/python benchmarks/$$name.py || exit; done
	$(VENV)/bin/python benchmarks/resolution.py

experiment: install
	$(VENV)/bin/python benchmarks/navier_stokes.py

clean:
	rm -rf $(VENV) build dist

$(VENV)/.tools: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) install "pip>=25.1"
	$(INSTALL) --group build --group test
	touch $@

$(VENV)/.installed: $(VENV)/.tools CMakeLists.txt $(NATIVE)
	$(INSTALL) --no-build-isolation --editable ".[train,calculix]" \
		-Cbuild-dir=build/release -Ccmake.define.PYGNO_WERROR=$(WERROR)
	touch $@

# These two take about 20 minutes to compile, so the wheels are kept for the whole machine.
WHEELS = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pygno/$(shell $(VENV)/bin/python -c \
	"import sys, importlib.metadata as m; print(sys.implementation.cache_tag, m.version('torch'), sep='-')")

$(VENV)/.extensions: constraints.txt | $(VENV)/.installed
	$(MAKE) --jobs=2 wheel-torch_cluster wheel-torch_scatter
	$(INSTALL) --no-deps $(WHEELS)/*.whl
	touch $@

wheel-%:
	ls $(WHEELS)/$*-*.whl || $(PIP) wheel --constraint constraints.txt --no-deps \
		--no-build-isolation --no-cache-dir --wheel-dir $(WHEELS) $*
