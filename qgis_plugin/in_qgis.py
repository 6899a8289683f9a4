"""Run a module or script inside QGIS Desktop, with the plugin's ZIP freshly built and installed in a clean profile.

    python qgis_plugin/in_qgis.py QGIS_ENV (MODULE | SCRIPT.py) [ARGUMENT ...]

QGIS_ENV is a conda environment. The Python that runs this must hold mmsam_geo, and becomes the plugin's worker.
QGIS runs off screen unless QT_QPA_PLATFORM says otherwise.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from build import build

HERE = Path(__file__).resolve().parent


def main(qgis_env: str, *command: str) -> int:
    with tempfile.TemporaryDirectory(prefix="qgis é ") as scratch:
        status = Path(scratch, "status")
        job = {"command": command, "zip": str(build(Path(scratch))), "status": str(status), "cwd": str(Path.cwd())}
        variables = {
            "QT_QPA_PLATFORM": "offscreen",
            "DISPLAY": "",  # QGIS wants it set, even off screen.
            **os.environ,
            "MMSAM_GEO_PYTHON": sys.executable,
            "MMSAM_QGIS_JOB": json.dumps(job),
            "XDG_DATA_HOME": scratch,
            "PYTHONPATH": str(HERE / "tests"),
        }
        qgis = ["qgis", "--nologo", "--noversioncheck", "--profiles-path", scratch]
        qgis += ["--globalsettingsfile", str(HERE / "tests/qgis.ini"), "--code", str(HERE / "tests/startup.py")]
        prefix = str(Path(qgis_env).resolve())
        ended = subprocess.run(["micromamba", "run", "--prefix", prefix, *qgis], env=variables, check=False)
        return ended.returncode or (int(status.read_text()) if status.exists() else 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
