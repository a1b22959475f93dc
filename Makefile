PYTHON ?= python3
DEMO := .venv-demo
TEST := .venv-test

.PHONY: demo install-test test

demo: $(DEMO)/installed
	$(DEMO)/bin/python examples/demo.py
	@echo
	$(DEMO)/bin/python examples/train_rnn.py

install-test: $(TEST)/installed

test: install-test
	$(TEST)/bin/ruff check .
	$(TEST)/bin/ruff format --check .
	$(TEST)/bin/mypy --strict src
	$(TEST)/bin/lint-imports --no-logo
	$(TEST)/bin/pytest -n 2

$(TEST)/installed: EXTRAS := [dev]

# The stamp is written last, so an interrupted install is done again.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	touch $@
