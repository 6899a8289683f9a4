"""The library's command line, run for Processing and as background tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from qgis.core import QgsApplication, QgsProcessingFeedback, QgsTask
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ..messages import UserError
from . import environment, process
from .installer import Installer

CANCELLED = "Cancelled."

Work = Callable[[QgsProcessingFeedback], object]


class CommandLine:
    """Make it on the main thread, where the settings may be read, and run it on another."""

    def __init__(self) -> None:
        self._command = environment.library_command()
        self._variables = process.child_variables()
        self._installer = Installer() if environment.is_private() else None

    def run(self, arguments: Sequence[str], feedback: QgsProcessingFeedback) -> list[str]:
        """Return the lines that it printed. An extra that it turns out to need is installed, and it runs again."""
        try:
            return self._run(arguments, feedback)
        except UserError as error:
            extra = environment.missing_extra(str(error))
            if not (extra and self._installer):
                raise
            self._installer.add(extra, feedback)
        return self._run(arguments, feedback)

    def _run(self, arguments: Sequence[str], feedback: QgsProcessingFeedback) -> list[str]:
        lines: list[str] = []
        steps: set[str] = set()

        def follow(line: str) -> None:
            if progress := process.parse_progress(line):
                feedback.setProgress(progress[0])
                if progress[1] not in steps:
                    steps.add(progress[1])
                    feedback.setProgressText(progress[1])
            else:
                lines.append(line)
                feedback.pushInfo(line)

        if not process.run([*self._command, *arguments], self._variables, follow, feedback):
            errors = [i for i, line in enumerate(lines) if line.startswith("Error: ")] or [-1]
            message = " ".join(lines[errors[-1] :]).removeprefix("Error: ")
            raise UserError(message or f"mmsam-geo {arguments[0]} crashed, or was killed.")
        return lines


class Background(QObject):
    """Runs one piece of work at a time, in QGIS's task manager."""

    changed = pyqtSignal()  # Whether it is busy, the step or the percentage.
    logged = pyqtSignal(str)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.title, self.step, self.percent = "", "", -1
        self._task: _Task | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None

    def start(self, title: str, work: Work, done: Callable[[str], None]) -> None:
        """`done` is given the error, or "" after a success."""
        task = self._task = _Task(title, work)
        self._done, self.title, self.step, self.percent = done, title, "", -1
        task.feedback.stepped.connect(self._show_step)
        task.feedback.logged.connect(self.logged)
        task.progressChanged.connect(self._show_percent)
        task.taskCompleted.connect(self._ended)
        task.taskTerminated.connect(self._ended)
        QgsApplication.taskManager().addTask(task)
        self.changed.emit()

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def abort(self) -> None:
        """Cancel, wait for the end, and do not call `done`."""
        if task := self._task:
            self._task = None
            task.cancel()
            task.waitForFinished()
            self.changed.emit()

    def _show_step(self, step: str) -> None:
        self.step = step
        self.changed.emit()

    def _show_percent(self, percent: float) -> None:
        self.percent = int(percent)
        self.changed.emit()

    def _ended(self) -> None:
        if task := self._task:
            self._task = None
            self.changed.emit()
            self._done(CANCELLED if task.feedback.isCanceled() else task.error)


class _Feedback(QgsProcessingFeedback):
    stepped = pyqtSignal(str)
    logged = pyqtSignal(str)

    def setProgressText(self, text: str) -> None:
        self.stepped.emit(text)

    def pushInfo(self, info: str) -> None:
        self.logged.emit(info)


class _Task(QgsTask):
    def __init__(self, title: str, work: Work) -> None:
        super().__init__(title)
        self.error = f"{title} failed unexpectedly."
        self.feedback = _Feedback(False)
        self.feedback.progressChanged.connect(self.setProgress)
        self._work = work

    def cancel(self) -> None:
        self.feedback.cancel()
        super().cancel()

    def run(self) -> bool:
        try:
            self._work(self.feedback)
            self.error = ""
        except (UserError, OSError) as error:
            self.error = str(error)
        return not self.error
