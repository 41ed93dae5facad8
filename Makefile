# Each target needs only Python 3.11+ and make. They share one environment, which the first makes.
PYTHON ?= python3
BIN := .venv/bin
# Compiled as they are installed, modules load quickly even where Python may not write its caches.
export UV_COMPILE_BYTECODE ?= 1

.PHONY: demo test test-full test-newer test-gpu test-oldest h100 lint lint-page docs

demo: .venv/has-base
	$(BIN)/instdisc train demo $(ARGS)

test: .venv/has-test
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m "not slow" $(ARGS)

# The rest. Needs Chromium with its chromedriver, and downloads PyTorch and five models.
test-full: .venv/has-test .venv/has-full
	$(BIN)/pytest --numprocesses=3 --dist=worksteal -o norecursedirs= -m slow $(ARGS)

# Python 3.12 and later get a newer JAX: the method's tests and a short demo with that.
test-newer: .venv/has-newer
	.venv/newer/bin/pytest $(addprefix tests/test_,golden.py objective.py library.py) \
	  tests/test_training.py::test_the_demo_learns -k "not one_device_too" $(ARGS)

# These two use XLA's GPU compiler, on Linux. They need no card.
test-gpu: .venv/has-gpu-compiler
	.venv/newer/bin/python -m pytest tests/with_gpu_compiler.py $(ARGS)

h100: .venv/has-gpu-compiler
	.venv/newer/bin/python -m benchmarks.h100 $(ARGS)

# With the lowest version of each package that setup.cfg allows.
test-oldest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution=lowest-direct --editable '.[test]'
	.venv/oldest/bin/pytest --numprocesses=2 --dist=worksteal -m "not slow" $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck --external-sources --source-path=SCRIPTDIR launch/*.sh benchmarks/*.sh .ci/run

# The report's JavaScript. Needs Node.js.
lint-page:
	npx --yes --package=typescript@5.9.3 tsc
	npx --yes @biomejs/biome@2.3.8 check --error-on-warnings $(ARGS)

docs: .venv/has-base
	$(BIN)/python docs/keys.py > docs/keys.md

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/has-base: setup.cfg pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	@touch $@

.venv/has-test .venv/has-lint: .venv/has-%: .venv/has-base
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	@touch $@

.venv/has-newer: setup.cfg pyproject.toml | $(BIN)/uv
	PYENV_VERSION=3.12 $(BIN)/uv venv --quiet --allow-existing --python 3.12 .venv/newer
	$(BIN)/uv pip install --quiet --python .venv/newer --editable '.[test]'
	@touch $@

.venv/has-gpu-compiler: .venv/has-newer
	$(BIN)/uv pip install --quiet --python .venv/newer --editable '.[test,gpu-compiler]'
	@touch $@

# With pip, which follows the machine's own settings for where PyTorch's builds come from.
.venv/has-full: .venv/has-base
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[full]'
	@touch $@
