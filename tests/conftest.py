import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from mmsam_geo.cli import main
from mmsam_geo.synthetic import make_town


@pytest.fixture(scope="session")
def data():
    """The folder of real scenes, sensors and formats."""
    folder = os.environ.get("MMSAM_GEO_DATA")
    if not folder:
        pytest.skip("set MMSAM_GEO_DATA to the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def run():
    """Run the command line in this process; anything but a clean exit or a message is raised."""
    return lambda *arguments: CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """The synthetic town, with RGB and a DSM in different CRSs. Tests share it, so none may change its files."""
    return make_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="session")
def web_server():
    """A context in which a raster is served on the loopback address, as a file, as tiles and as WMS."""

    @contextmanager
    def serving(raster):
        command = [sys.executable, Path(__file__).with_name("web_server.py"), raster]
        with pytest.MonkeyPatch.context() as patch, subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            patch.setenv("no_proxy", "127.0.0.1")
            try:
                yield f"127.0.0.1:{int(server.stdout.readline())}"
            finally:
                server.terminate()

    return serving
