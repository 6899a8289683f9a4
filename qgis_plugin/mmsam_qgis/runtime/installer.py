"""Building the private environment, in the background."""

from __future__ import annotations

import shutil

from qgis.core import QgsFeedback, QgsTask
from qgis.PyQt.QtCore import QLockFile, pyqtSignal

from ..messages import UserError
from . import environment, process, uv
from .environment import FINGERPRINT, LIBRARY


class Installer(QgsTask):
    """Safe to cancel at any point: the fingerprint is written last, and a retry reuses the downloads."""

    step_started = pyqtSignal(str)
    logged = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__("Installing mmsam_geo")
        self.error = self._step = ""
        self._feedback = QgsFeedback()
        self._folder = environment.private_folder()
        self._variables = process.child_variables()

    def cancel(self) -> None:
        self._feedback.cancel()
        super().cancel()

    def run(self) -> bool:
        lock = QLockFile(str(self._folder / "lock"))
        lock.setStaleLockTime(0)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if not lock.tryLock():
                raise UserError(f"{self._folder} is read-only, or another QGIS window is installing into it.")
            self._install()
        except (UserError, OSError) as error:
            self.error = "Cancelled." if self.isCanceled() else str(error)
        finally:
            lock.unlock()
        return not self.error

    def _install(self) -> None:
        if not (LIBRARY / FINGERPRINT).is_file():
            raise UserError("This copy of the plugin carries no library. Install the ZIP that `make plugin` builds.")
        updating = environment.is_built() and not environment.is_installed()
        (self._folder / FINGERPRINT).unlink(missing_ok=True)
        settings = uv.settings(self._variables, self._folder)
        env, python = str(self._folder / "env"), str(environment.private_python())

        self._begin(0, "Downloading the installer")
        program = str(uv.fetch(self._folder, settings, self._feedback))
        if not updating:
            self._begin(10, "Preparing Python")
            shutil.rmtree(env, ignore_errors=True)
            self._run([program, "venv", "--no-project", "--allow-existing", env], settings)
        self._begin(20, "Downloading PyTorch and the other libraries")
        library = ["--reinstall-package", "mmsam-geo", str(LIBRARY)]
        self._run([program, "pip", "install", "--python", python, *library], settings)
        self._begin(90, "Checking that it runs")
        self._run(environment.library_command("serve", interpreter=python), self._variables)

        shutil.rmtree(self._folder / "downloads", ignore_errors=True)
        shutil.copyfile(LIBRARY / FINGERPRINT, self._folder / FINGERPRINT)

    def _begin(self, percent: int, step: str) -> None:
        self._step = step
        self.setProgress(percent)
        self.step_started.emit(step)

    def _run(self, command: list[str], variables: dict[str, str]) -> None:
        if not process.run(command, variables, self._note, self._feedback):
            raise UserError(f"{self._step} failed. The log below says why.")

    def _note(self, line: str) -> None:
        self.logged.emit(line)
        # uv names each large package as it arrives, but gives no total.
        if line.strip().startswith("Downloaded"):
            self.setProgress(self.progress() + (90 - self.progress()) / 8)
