"""Building the private environment, and adding the library's extras to it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from qgis.core import QgsProcessingFeedback
from qgis.PyQt.QtCore import QLockFile
from qgis.PyQt.QtGui import QColor, QImage, QPainter

from ..messages import UserError
from . import environment, process, uv
from .environment import EXTRAS, FINGERPRINT, LIBRARY

# A package with no wheel for this computer would need a compiler. This makes uv take an older release that has one.
WHEELS_ONLY = ("--only-binary", ":all:", "--no-binary", "mmsam-geo")


class Installer:
    """Make it on the main thread, and run it on another. It is safe to cancel, and a retry reuses the downloads."""

    def __init__(self) -> None:
        self._folder = environment.private_folder()
        self._python = str(environment.private_python())
        self._variables = process.child_variables()

    def install(self, feedback: QgsProcessingFeedback) -> None:
        """Install or update the library, with the extras that were added before."""
        if not (LIBRARY / FINGERPRINT).is_file():
            raise UserError("This copy of the plugin carries no library. Install the ZIP that `make plugin` builds.")
        with self._locked():
            updating, extras = environment.is_built() and not environment.is_installed(), environment.extras()
            (self._folder / FINGERPRINT).unlink(missing_ok=True)
            settings = uv.settings(self._variables, self._folder, gpu="gpu" in extras)
            feedback.setProgressText("Downloading the installer")
            program, env = str(uv.fetch(self._folder, settings, feedback)), str(self._folder / "env")
            if not updating:
                shutil.rmtree(env, ignore_errors=True)
                command = [program, "venv", "--no-project", "--allow-existing", env]
                _run_step("Preparing Python", 5, command, settings, feedback)
            library = f"{LIBRARY}[{','.join(sorted(extras))}]" if extras else str(LIBRARY)
            command = [*self._pip(program), "--reinstall-package", "mmsam-geo", library]
            _run_step("Downloading the libraries", 10, command, settings, feedback)
            _run_step("Downloading SAM and outlining a first building", 80, self._trial(), self._variables, feedback)
            shutil.copyfile(LIBRARY / FINGERPRINT, self._folder / FINGERPRINT)

    def add(self, extra: str, feedback: QgsProcessingFeedback) -> None:
        """Install what an extra needs. The library's own files stay, as the worker may have them open."""
        with self._locked():
            extras = environment.extras() | {extra}
            settings = uv.settings(self._variables, self._folder, gpu="gpu" in extras)
            command = self._pip(str(uv.fetch(self._folder, settings, feedback)))
            command += ["--requirement", str(LIBRARY / "pyproject.toml"), "--extra", extra]
            command += ["--reinstall-package", "torch"] if extra == "gpu" else []  # It may be the build for CPUs.
            _run_step(f"Downloading the libraries for {environment.purpose(extra)}", 0, command, settings, feedback)
            (self._folder / EXTRAS).write_text(" ".join(sorted(extras)))

    def _pip(self, program: str) -> list[str]:
        return [program, "pip", "install", "--python", self._python, *WHEELS_ONLY]

    def _trial(self) -> list[str]:
        """A command that outlines a painted roof, and so loads the model and every native library that a box needs."""
        folder = self._folder / "downloads" / "trial"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        image = QImage(200, 200, QImage.Format.Format_RGB32)
        image.fill(QColor("olivedrab"))
        painter = QPainter(image)
        painter.fillRect(70, 80, 60, 40, QColor("firebrick"))
        painter.end()
        image.save(str(folder / "roof.png"))
        (folder / "roof.pgw").write_text("0.25\n0\n0\n-0.25\n500000\n5000050\n")
        (folder / "box.csv").write_text("xmin,ymin,xmax,ymax,crs\n500016,5000019,500034,5000031,EPSG:32631\n")
        files = [f"--rgb={folder / 'roof.png'}", f"--boxes={folder / 'box.csv'}", f"--output={folder / 'roof.gpkg'}"]
        return environment.library_command("segment", "--crs=EPSG:32631", *files, interpreter=self._python)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        lock = QLockFile(str(self._folder / "lock"))
        lock.setStaleLockTime(0)
        if not lock.tryLock():
            raise UserError(f"{self._folder} is read-only, or something else is installing into it.")
        try:
            yield
            shutil.rmtree(self._folder / "downloads", ignore_errors=True)
        finally:
            lock.unlock()


def _run_step(
    step: str, percent: int, command: list[str], variables: dict[str, str], feedback: QgsProcessingFeedback
) -> None:
    lines = []

    def note(line: str) -> None:
        if not process.parse_progress(line):
            lines.append(line)
            feedback.pushInfo(line)
        # uv names each large package as it arrives, but gives no total.
        if line.strip().startswith("Downloaded"):
            feedback.setProgress(feedback.progress() + (80 - feedback.progress()) / 8)

    feedback.setProgress(percent)
    feedback.setProgressText(step)
    if not process.run(command, variables, note, feedback):
        raise UserError(f"{step} failed. {remedy(' '.join(lines))}")


def remedy(log: str) -> str:
    if "DLL load failed" in log:
        return "Windows lacks a library. Install Microsoft's Visual C++ Redistributable (x64), and try again."
    if "no usable wheels" in log or "no wheels with a matching platform" in log:
        return "A library has no build for this release of your operating system. The log names it."
    return "The log says why."
