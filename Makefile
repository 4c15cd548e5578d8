PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint mutations benchmark soak messages constraints clean

demo: $(VENV)/has-example
	@$(BIN)/python manage.py demo

test: $(VENV)/has-test
	$(BIN)/pytest -q -n 2
	$(BIN)/pytest -q -n 2 --ds example_project.settings example_project

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

mutations: $(VENV)/has-test
	$(BIN)/pytest -q -n 2 -m mutation

benchmark: $(VENV)/has-dev .venv-peers/has-benchmark
	SERVERS=postgres .ci/with-servers $(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/has-dev
	SERVERS=postgres .ci/with-servers $(BIN)/python -m benchmarks.soak $(ARGS)

# The other payment apps, which need PYTHON to be 3.12 or newer.
.venv-peers/has-benchmark: pyproject.toml tests/peers/requirements.txt
	test -d .venv-peers || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --editable '.[example]' 'psycopg[binary]' -r tests/peers/requirements.txt
	@touch $@

messages: $(VENV)/has-base
	for app in obh_django example_project; do (cd $$app && \
	  $(abspath $(BIN))/django-admin makemessages -l fa --no-location --no-obsolete --no-wrap && \
	  $(abspath $(BIN))/django-admin compilemessages) || exit 1; done

# Pins the newest releases that work on every Python that we support.
constraints: | $(BIN)/pip
	$(BIN)/pip install --quiet --upgrade uv
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --all-extras --universal --python-version 3.11 \
	  --fork-strategy fewest --no-annotate --custom-compile-command 'make constraints' --output-file constraints.txt

clean:
	rm -f demo.sqlite3* demo-obh.*

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@
