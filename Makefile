PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test check format bench bench-server bench-layer chaos pin

run: .venv/.run
	$(BIN)/askonce serve

test: .venv/.dev
	$(BIN)/pytest --numprocesses=auto --dist=loadfile $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# One after the other, even under `make -j`: a benchmark needs the machine to itself.
bench: .venv/.dev
	$(MAKE) bench-server
	$(MAKE) bench-layer

bench-server: .venv/.dev
	$(BIN)/python -m bench.server $(ARGS)

bench-layer: .venv/.dev
	$(BIN)/python -m bench.layer $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m chaos $(ARGS)

# Record the installed versions as the ones that `make` installs.
pin: .venv/.dev
	$(BIN)/pip list --format=freeze --exclude askonce --exclude pip --exclude setuptools > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.run
