PYTHON ?= python3
BIN := .venv/bin

.PHONY: reproduce demo test lab

reproduce: .venv/ready
	$(BIN)/fslib reproduce

demo: .venv/ready
	$(BIN)/fslib run

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 3 --dist worksteal

lab: .venv/ready
	$(BIN)/fslib lab

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
