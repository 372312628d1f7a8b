PYTHON ?= python3
BIN := .venv/bin

# Tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

IN_PARALLEL := --numprocesses=auto --dist=loadfile --no-loadscope-reorder
# Tests that run an earlier release's code are left out of it, since that code needs newer libraries.
SUBSET := -m pytest $(IN_PARALLEL) @.ci/subset.txt
# For the extras that the subset runs without.
LATE_TESTS := tests/server/features/mcp \
	tests/server/features/passkeys/test_ceremonies.py tests/proof/test_offline.py \
	tests/server/features/slack/test_setup.py

.PHONY: run test test-floors test-newest check format bench bench-server bench-layer chaos pin

run: .venv/.run
	$(BIN)/askonce serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest $(IN_PARALLEL) $(ARGS)

# The subset on the lowest version allowed of every dependency. Nothing else may be newer than its pin.
# Three extras come last, because mcp and webauthn lift some of the others.
test-floors:
	$(PYTHON) -m venv --clear .venv-floors
	sed 's/==/<=/' constraints.txt > .venv-floors/ceilings.txt
	$(PYTHON) .ci/requirements.py tools > .venv-floors/tools.txt
	$(PYTHON) .ci/requirements.py floors base postgres redis notify oidc > .venv-floors/floors.txt
	$(PYTHON) .ci/requirements.py floors mcp passkeys slack > .venv-floors/late.txt
	.venv-floors/bin/pip install --quiet --constraint .venv-floors/ceilings.txt --editable . \
		-r .venv-floors/floors.txt -r .ci/oldest-hosts.txt -r .venv-floors/tools.txt
	.venv-floors/bin/python $(SUBSET) $(ARGS)
	.venv-floors/bin/pip install --quiet --constraint .venv-floors/ceilings.txt --editable . \
		-r .venv-floors/late.txt -r .ci/oldest-hosts.txt
	.venv-floors/bin/python -m pytest $(LATE_TESTS)

# The subset on the newest Python that conda-forge has or, without micromamba, on PYTHON.
test-newest:
	rm -rf .venv-newest
	if command -v micromamba; then micromamba create --quiet --yes --prefix ./.venv-newest --channel conda-forge python pip; \
	else $(PYTHON) -m venv .venv-newest; fi
	$(PYTHON) .ci/requirements.py tools > .venv-newest/tools.txt
	.venv-newest/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[all]' -r .venv-newest/tools.txt
	.venv-newest/bin/python $(SUBSET) $(LATE_TESTS) $(ARGS)

check: .venv/.dev
	sed 's/^--[a-z]*=//; s/::.*//' .ci/subset.txt | xargs ls -d > /dev/null  # A test that moves takes its line in .ci/subset.txt along.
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

.venv/.run: Makefile pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[all]'
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.run
