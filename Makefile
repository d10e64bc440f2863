# Each recipe line also runs in Windows' cmd.exe.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := Scripts
else
PYTHON ?= python3
BIN := bin
endif
UV := ".uv/$(BIN)/uv"
VENV := .venv/$(BIN)

.PHONY: run test lint lock

run: .venv/installed
	"$(VENV)/nf-uncertainty" fit --config bimodal

test: .venv/installed
	"$(VENV)/pytest" -q -n 2 --dist worksteal

lint: .venv/installed
	"$(VENV)/ruff" check .
	"$(VENV)/ruff" format --check .
	"$(VENV)/mypy"
	"$(VENV)/lint-imports" --no-cache

lock: .uv/installed
	$(UV) pip compile -q pyproject.toml --extra dev --universal --python-version 3.14 --upgrade --no-annotate --custom-compile-command "make lock" -o requirements.lock

# The Python of .python-version, or where uv can neither find nor fetch that, the one at hand.
.venv/installed: pyproject.toml setup.cfg requirements.lock .python-version | .uv/installed
	$(UV) venv -q --clear || $(UV) venv -q --clear --python $(PYTHON)
	$(UV) pip install -q --compile-bytecode --python .venv -r requirements.lock -e .
	echo ok > $@

.uv/installed:
	$(PYTHON) -m venv .uv
	".uv/$(BIN)/python" -m pip install -q -c requirements.lock uv
	echo ok > $@
