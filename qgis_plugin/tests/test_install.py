"""From the ZIP in a clean profile, through the install button, to a first polygon."""

import os
from pathlib import Path

import pytest
from qgis.core import QgsProcessingFeedback

from driver import iou, wait_until
from mmsam_qgis.runtime import environment
from mmsam_qgis.runtime.commands import CommandLine


@pytest.fixture
def setup(user, monkeypatch):
    """The setup page of someone who has no Python with the library."""
    python = os.environ["MMSAM_GEO_PYTHON"]
    monkeypatch.setenv("UV_PYTHON", os.environ.get("UV_PYTHON", os.path.realpath(python)))
    user.dock.setup.use_python("")
    user.page.setup.click()
    yield user.dock.setup
    user.dock.setup.abort()
    user.dock.setup.use_python(python)


def test_install_survives_a_failure_a_cancel_and_an_update(user, town, houses, setup, web, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_DEFAULT_INDEX", web(tmp_path))
        setup.install.click()
    wait_until(setup.install.isVisible)
    assert "failed (HTTP 404)" in setup.status.text()

    setup.install.click()
    wait_until(lambda: "Resolved" in setup.log.toPlainText() or setup.install.isVisible())
    setup.cancel.click()
    wait_until(setup.install.isVisible)
    assert (setup.status.text(), environment.python()) == ("Cancelled.", None), setup.log.toPlainText()

    setup.install.click()
    wait_until(lambda: not setup.busy, seconds=900)
    assert environment.python() == str(environment.private_python()), setup.status.text() + setup.log.toPlainText()

    user.drag(houses[0])
    assert iou(user.outline(), houses[0]) > 0.7
    assert environment.private_folder().as_posix() in Path(f"/proc/{user.session.worker.pid}/cmdline").read_text()

    assert not list(environment.private_folder().glob("env/lib/*/site-packages/torch"))

    with pytest.MonkeyPatch.context() as patch:  # An extra that the worker asks for is offered.
        patch.setenv("MMSAM_GEO_DEVICE", "cuda")
        user.session.stop()
        user.drag(houses[0])
        wait_until(setup.add_extra.isVisible)
    assert "graphics card" in setup.add_extra.text()

    # A command gets its extra by itself, as training gets PyTorch. GeoParquet's is the smallest.
    arguments = ["heights", f"--dsm={town['dsm']}", f"--footprints={town['buildings']}", f"-o{tmp_path}/h.parquet"]
    CommandLine().run(arguments, QgsProcessingFeedback())
    assert (environment.extras(), (tmp_path / "h.parquet").is_file()) == ({"parquet"}, True)

    (environment.private_folder() / environment.FINGERPRINT).write_text("an older library")
    assert environment.python() is None
    user.page.setup.click()
    assert setup.install.text() == "Update"
    setup.install.click()
    wait_until(lambda: not setup.busy)
    assert environment.is_installed()
    assert "Installed 1 package" in setup.log.toPlainText()
