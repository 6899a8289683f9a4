BASE_PYTHON ?= python3
PYTHON := .venv/bin/python

# Arguments for pytest. Each of its processes runs whole files, so that their fixtures are built once,
# and torch on one thread, since its idle threads would spin on the other's core.
TESTS ?= --numprocesses 2 --dist loadfile

.PHONY: demo test test-quick lint graphs weights wine

demo: .venv/core-installed
	$(PYTHON) -m mmsam_geo demo --overwrite

test: .venv/installed
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest $(TESTS)

test-quick: .venv/installed
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest $(TESTS) -m "not slow"

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy mmsam_geo qgis_plugin/mmsam_qgis qgis_plugin/build.py qgis_plugin/in_qgis.py
	.venv/bin/lint-imports
	.venv/bin/bandit --quiet --recursive mmsam_geo qgis_plugin/mmsam_qgis

# After any change to what the network computes.
graphs: .venv/installed
	$(PYTHON) -m mmsam_geo.inference.cpu.tracing

# Outside CI. Needs Debian's wine, wine64 and binutils-mingw-w64-x86-64, and micromamba.
wine: .venv/installed
	$(PYTHON) -m pytest .ci/test_wine.py

# Needs the real scenes: see docs/model.md.
WEIGHTS ?= --start buildings --rate 0.3 --batch 4 --steps 1400 --seed 3 --keep 0.3
weights: .venv/installed
	$(PYTHON) scripts/train_shipped.py "$(MMSAM_GEO_DATA)" buildings $(WEIGHTS)

$(PYTHON):
	$(BASE_PYTHON) -m venv .venv

.venv/core-installed: pyproject.toml | $(PYTHON)
	$(PYTHON) -m pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml | $(PYTHON)
	$(PYTHON) -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/core-installed

include qgis_plugin/plugin.mk
