# `make compare` and `make test` do all set-up, into .venv.
# Pass parameters to the recipe with ARGS: make compare ARGS='-P model=resnet18'

PYTHON ?= python3
BIN := .venv/bin

export PATH := $(CURDIR)/$(BIN):$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
export MLFLOW_MODEL_CATALOG_URI :=

.PHONY: compare ui test lint setup setup-dev generate pins benchmark builtin-model image-test thorough-test \
	gpu-test

# `mlflow run` would create a new store itself, and crashes if another does so at the same time.
compare: setup
	@$(BIN)/python -m toolkit.tracking
	$(BIN)/mlflow run . -e compare --env-manager local $(ARGS)

ui: setup
	$(BIN)/samerun ui $(ARGS)

PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
test: lint
	@scripts/install_browser.sh
	$(PYTEST) -m 'not thorough' --durations 15 $(ARGS)

# Every fault for every recipe, every command of the manual, and more: see docs/architecture.md.
thorough-test: setup-dev
	$(PYTEST) -m thorough $(ARGS)

# Needs a Docker engine. BASE and NETWORK are passed to the build: see docs/image.md.
image-test: setup-dev
	$(BIN)/pytest tests/image/check_image.py $(ARGS)

# Needs a GPU, and no set-up: PYTHON has the frameworks. See docs/backends.md.
gpu-test:
	$(PYTHON) -m tests.gpu $(ARGS)

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/project_files.py --check

setup:
	@$(PYTHON) scripts/install.py requirements/host.txt

setup-dev:
	@$(PYTHON) scripts/install.py requirements/host.txt requirements/dev.txt

generate: setup
	$(BIN)/python scripts/project_files.py

# Keeps the present versions where pyproject.toml allows. ARGS=--upgrade takes the newest.
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--no-annotate --custom-compile-command 'make pins'
pins: setup
	$(COMPILE) $(ARGS) --extra onnx -o requirements/host.txt
	$(COMPILE) $(ARGS) --extra dev -c requirements/host.txt -o requirements/dev.txt
	$(BIN)/python scripts/project_files.py

# Needs the Debian packages that configs/builtin.yaml names.
builtin-model: setup
	$(BIN)/python scripts/builtin_model.py $(ARGS)

benchmark: setup
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/mutants.py
	$(BIN)/python benchmarks/mutants.py --held-out
	$(BIN)/python benchmarks/jit_loop.py
	$(BIN)/python benchmarks/shipped.py
	$(BIN)/python benchmarks/exports.py
	$(BIN)/python benchmarks/exporter.py
	$(BIN)/python benchmarks/sizes.py
	$(BIN)/python benchmarks/location.py
	$(BIN)/python benchmarks/provenance.py
	$(BIN)/python benchmarks/watching.py
	$(BIN)/python benchmarks/crnn.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/operators.py
	$(BIN)/python benchmarks/pointcloud.py
	$(BIN)/python benchmarks/bisection.py
	$(BIN)/python benchmarks/timing.py $(ARGS)
