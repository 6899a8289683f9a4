"""The plugin as QGIS unpacked it from the ZIP."""

import ast
import sys

import qgis.utils

from mmsam_qgis import FOLDER

SOURCES = [path for path in FOLDER.rglob("*.py") if FOLDER / "library" not in path.parents]


def test_it_imports_only_the_standard_library_and_qgis():
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 9)))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {"qgis"}


def test_it_has_a_licence_metadata_and_no_binaries():
    assert (FOLDER / "LICENSE").is_file()
    for key in ("name", "description", "about", "version", "author", "qgisMinimumVersion", "qgisMaximumVersion"):
        assert qgis.utils.pluginMetadata("mmsam_qgis", key) not in ("", "__error__")
    assert not {path.suffix for path in FOLDER.rglob("*")} & {".so", ".dll", ".dylib", ".pyd", ".exe", ".whl"}
