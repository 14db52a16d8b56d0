PYTHON ?= python3
BIN := .venv/bin

.PHONY: run install test test-slow lint format docs

run: install
	$(BIN)/rollboard serve $(ARGS)

install: .venv/.installed

# Two files at a time, each on one core: torch's threads would fight over them.
test: lint .venv/.browser
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-slow: .venv/.installed-dev
	$(BIN)/pytest -m slow $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy rollboard
	$(BIN)/lint-imports

format: .venv/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.installed-dev
	$(BIN)/python tests/support/reference.py
	$(BIN)/mkdocs build --quiet

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rollboard needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -r requirements.txt
	@touch $@

.venv/.installed-dev: requirements-dev.txt .venv/.installed
	$(BIN)/pip install -r requirements-dev.txt
	@touch $@

.venv/.browser: .venv/.installed-dev
	@sh tests/install_browser.sh $(BIN) && touch $@ || echo "No Chromium: the browser tests will be skipped."
