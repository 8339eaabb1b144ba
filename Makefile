PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet
UV_INSTALL := $(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python
# xdist's own order would leave the files of few, slow tests for last. Idle BLAS threads would spin.
PYTEST := OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest --numprocesses logical --maxprocesses 4 \
	--dist loadfile --no-loadscope-reorder

# Without bytecode, each of the many processes that tests start would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint bench constraints

# make run ARGS="--port 9000"
run: .venv/.service
	$(BIN)/linserve serve $(ARGS)

# The quick tier. make test ARGS="-k alias"
test: .venv/.development
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.development
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ARGS="serving training"
bench: .venv/.development
	$(BIN)/python -m benchmarks $(ARGS)

# Pins whatever pyproject.toml now needs. ARGS=--upgrade moves the pins.
constraints: .venv/.development
	$(BIN)/uv pip compile pyproject.toml --system-certs --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate --quiet -o constraints.txt $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Where a pin has no wheel for this machine, the newest releases that do have one are installed.
UNPINNED := echo "The pinned versions cannot be installed here. Trying others."

.venv/.service: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) --only-binary :all: -c constraints.txt -e . \
		|| { $(UNPINNED); $(PIP_INSTALL) --prefer-binary -e .; }
	touch $@

# uv installs the many test packages in a tenth of pip's time.
.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) -c constraints.txt uv
	$(UV_INSTALL) --only-binary :all: -c constraints.txt -e '.[dev]' \
		|| { $(UNPINNED); $(PIP_INSTALL) --prefer-binary -e '.[dev]'; }
	touch $@ .venv/.service
