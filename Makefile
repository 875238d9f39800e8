# Every target sets up the virtual environment that it needs.
PYTHON ?= python3
# Extra arguments for the command, as in `make all-designs ARGS="--replicates 20"`.
ARGS ?=

DESIGNS := $(foreach n,1 2 3 4 5 6 7 8 9,configs/design$(n).yaml)
SIDE_STUDIES := configs/interactions.yaml configs/laa_intervals.yaml configs/architecture.yaml \
	configs/where_networks_win.yaml

.PHONY: help install test lint all-designs side-studies publish validate accuracy bench

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{printf "%-14s%s\n", $$1, $$2}'

install: .venv/has-core ## Install the command as .venv/bin/nnsurv-sim

all-designs: .venv/has-core ## Run the nine designs; their table is results/c_index.csv
	.venv/bin/nnsurv-sim run $(DESIGNS) $(ARGS)

# One at a time, so that the joined table stays that of the nine designs.
side-studies: .venv/has-core ## Run the side studies
	for design in $(SIDE_STUDIES); do .venv/bin/nnsurv-sim run $$design $(ARGS) || exit; done

publish: .venv/has-core ## Copy the small tables of complete bundled studies to results/published/
	.venv/bin/python scripts/publish.py

# The check compiles the kernels once, for all of pytest's workers and the runs that they start.
test: .venv/has-test ## Run the tests
	.venv/bin/nnsurv-sim check configs/design3.yaml >/dev/null
	.venv/bin/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/has-lint ## Check style, types and the direction of imports
	.venv/bin/ruff format --check .
	.venv/bin/ruff check .
	.venv/bin/mypy
	.venv/bin/lint-imports

validate: .venv/has-trees ## Check every interval's coverage, every metric and every method's curves
	.venv/bin/python -m benchmarks.validation $(ARGS)

accuracy: .venv/has-trees ## Compare the methods' accuracy with the truth's and their peers'
	.venv/bin/python -m benchmarks.accuracy $(ARGS)

bench: .venv-bench/has-bench ## Compare speed with the peers
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

.venv/bin/pip .venv-bench/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed; name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(@D:/bin=)

.venv/has-core: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/has-test .venv/has-lint .venv/has-trees: .venv/has-%: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@ .venv/has-core

# The peers bring PyTorch and JAX, so they are kept apart.
.venv-bench/has-bench: pyproject.toml | .venv-bench/bin/pip
	.venv-bench/bin/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	touch $@
