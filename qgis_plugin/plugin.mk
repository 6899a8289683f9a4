# Included by the top Makefile, which provides $(PYTHON) and .venv/installed.
QGIS_ENV ?= .qgis
QGIS_VERSION ?= 3.44
# Arguments for pytest, such as QGIS_TESTS="-k 'not install'".
QGIS_TESTS ?=

.PHONY: plugin test-qgis

plugin: .venv/installed
	$(PYTHON) qgis_plugin/build.py dist

$(QGIS_ENV)/bin/qgis:
	micromamba create --quiet --yes --prefix $(abspath $(QGIS_ENV)) --channel conda-forge qgis=$(QGIS_VERSION) pytest

test-qgis: .venv/installed $(QGIS_ENV)/bin/qgis
	$(PYTHON) qgis_plugin/in_qgis.py $(QGIS_ENV) pytest qgis_plugin/tests $(QGIS_TESTS)
