# MetaDrive needs Python 3.11. Under a newer one, everything else installs and runs.
PYTHON ?= $(shell python3.11 -c 'import sys; print(sys.executable)' 2>/dev/null || echo python3)
CONF ?= confs/ppg_metadrive.gin
PIP := .venv/bin/python -m pip --disable-pip-version-check install --constraint constraints.txt

.PHONY: install train test lint benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	"$(PYTHON)" -m venv .venv
	$(PIP) --editable '.[dev,envpool,minari,ray,sumo]'
# MetaDrive's pygame and highway-env's pygame-ce write to one folder. pygame-ce serves both, so it goes last.
	$(PIP) --force-reinstall --no-deps pygame-ce
	.venv/bin/python -c 'from envs.metadrive.requirements import warn_if_unmet; warn_if_unmet()'
	touch $@

train: install
	.venv/bin/python -m framework.train --conf "$(CONF)" $(ARGS)

test: install
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmark: install
	$(PIP) --editable '.[benchmark]'
	.venv/bin/python -m benchmarks.peer $(ARGS)
