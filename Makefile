BASE_PYTHON ?= python3
PYTHON := .venv/bin/python

.PHONY: demo test lint weights

demo: .venv/installed
	$(PYTHON) -m mmsam_geo demo --overwrite

test: .venv/installed
	$(PYTHON) -m pytest

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy mmsam_geo qgis_plugin/mmsam_qgis qgis_plugin/build.py qgis_plugin/in_qgis.py
	.venv/bin/lint-imports
	.venv/bin/bandit --quiet --recursive mmsam_geo qgis_plugin/mmsam_qgis

# Needs the real scenes: see docs/model.md.
weights: .venv/installed
	$(PYTHON) scripts/train_shipped.py "$(MMSAM_GEO_DATA)" mask-free
	$(PYTHON) scripts/train_shipped.py "$(MMSAM_GEO_DATA)" buildings

.venv/installed: pyproject.toml
	test -x $(PYTHON) || $(BASE_PYTHON) -m venv .venv
	$(PYTHON) -m pip install --quiet --editable ".[dev]"
	touch $@

include qgis_plugin/plugin.mk
