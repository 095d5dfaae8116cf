PORT ?= 8000
# Any Python 3 with the venv module. It only installs uv, which finds or downloads the version in .python-version.
PYTHON ?= python3
UV := $(if $(shell command -v uv),uv,.uv/bin/uv)
UV_BOOTSTRAP := $(filter .uv/%,$(UV))
# Tools run as `python -m`, because a script's #! line breaks under a path with spaces.
VENV_PYTHON = .venv/bin/python
INSTALL = $(UV) pip install --python $(VENV_PYTHON) --compile-bytecode --constraints constraints.txt

.PHONY: run install test constraints

run: install
	@exec $(VENV_PYTHON) manage.py up --port $(PORT)

install: .venv/requirements.stamp

test: .venv/requirements-dev.stamp
	$(VENV_PYTHON) -m ruff check .
	$(VENV_PYTHON) -m ruff format --check .
	$(VENV_PYTHON) -c 'from importlinter.cli import lint_imports_command; lint_imports_command()'
	TRODDEN_HOME=.mypy_cache/home $(VENV_PYTHON) -m mypy
	$(VENV_PYTHON) -m pytest

constraints: | $(UV_BOOTSTRAP)
	$(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate --python-version $$(cat .python-version) \
		--output-file constraints.txt requirements-dev.txt

# Run from /, because pyenv refuses to start any Python here unless it has the one in .python-version.
.uv/bin/uv:
	@target="$$PWD/.uv"; cd / && $(PYTHON) -m venv "$$target" \
		|| { echo "Cannot create a virtual environment with $(PYTHON). Install uv, then run make again." >&2; exit 1; }
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv/python.stamp: .python-version | $(UV_BOOTSTRAP)
	@$(VENV_PYTHON) --version 2>/dev/null | grep -qF "Python $$(cat $<)." || $(UV) venv --clear --seed .venv
	@touch $@

.venv/requirements.stamp: requirements.txt constraints.txt client/pyproject.toml .venv/python.stamp | $(UV_BOOTSTRAP)
	$(INSTALL) --requirements $< --editable client
	@touch $@

.venv/requirements-dev.stamp: requirements-dev.txt .venv/requirements.stamp | $(UV_BOOTSTRAP)
	$(INSTALL) --requirements $<
	@touch $@
