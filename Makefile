PYTHON ?= python3
DEMO := .venv-demo
TEST := .venv-test
BENCH := .venv-bench
RECORDS := $(BENCH)/records.jsonl

# Modules are byte-compiled when they are first imported, since most of those installed never are.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: bench demo install-test lint pytest test

demo: $(DEMO)/installed
	$(DEMO)/bin/python examples/demo.py
	@echo
	$(DEMO)/bin/python examples/train_rnn.py

install-test: $(TEST)/installed

test: lint pytest

lint: install-test
	$(TEST)/bin/ruff check .
	$(TEST)/bin/ruff format --check .
	$(TEST)/bin/mypy --strict src
	$(TEST)/bin/lint-imports --no-logo --no-cache

pytest: install-test
	$(TEST)/bin/pytest -n 2 --dist worksteal --durations 10

bench: $(BENCH)/installed
	rm -f $(RECORDS)
	for name in models steps networks sweep; do \
		$(BENCH)/bin/python benchmarks/$$name.py --record $(RECORDS) || exit; \
	done
	$(BENCH)/bin/python benchmarks/chart.py $(RECORDS) docs/performance.svg

$(TEST)/installed: EXTRAS := [dev]
$(BENCH)/installed: EXTRAS := [bench]

# The stamp is written last, so an interrupted install is done again.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --editable ".$(EXTRAS)"
	touch $@
