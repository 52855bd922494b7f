PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test evidence bench install lock

run: install  ## run the flow on the simulated sample shop, and search it
	.venv/bin/clicktower run
	.venv/bin/clicktower search 西红柿 --k 5

# The tests run two at a time, and start many processes that would each compile the sources again.
test: export OMP_WAIT_POLICY = PASSIVE
test: export PYTHONDONTWRITEBYTECODE =
test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy -p clicktower
	.venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

evidence: install  ## write docs/evidence.md; with DATA=folder, first do the runs that have no kept result
	.venv/bin/python -m benchmarks.evidence $(if $(DATA),--data "$(DATA)") $(ARGS)

bench: install  ## time clicktower beside its peers, and write bench.json and docs/speed.md's table
	.venv/bin/python -m benchmarks.speed --data "$(or $(DATA),$(error give DATA=folder))" $(ARGS)

install: .venv/installed

# uv is several times quicker, but does not read pip's settings. So pip picks the build of torch, and does
# the rest too where only its mirror can be reached.
PACKAGES = --quiet --constraint constraints.txt --editable '.[dev]'
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "clicktower needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --no-deps --no-compile --constraint constraints.txt torch uv
	.venv/bin/uv pip install --python .venv/bin/python --compile-bytecode $(PACKAGES) \
		|| .venv/bin/python -m pip install $(PACKAGES)
	touch $@

lock:  ## pin again after changing pyproject.toml
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt
