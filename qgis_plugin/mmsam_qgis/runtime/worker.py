"""The client of `mmsam-geo serve`."""

from __future__ import annotations

import json
from typing import Any

from qgis.PyQt.QtCore import QObject, QProcess, pyqtSignal

from ..messages import log
from . import environment, process

PROTOCOL = 1

Message = dict[str, Any]


class Worker(QObject):
    """One run of the process. Replies come in the order of the requests, and no call waits for one."""

    replied = pyqtSignal(object)
    warned = pyqtSignal(str)
    progressed = pyqtSignal(int, str)
    died = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__()
        self.greeted = False
        self._command = environment.library_command("serve")
        self._last_words = ""
        self._process = QProcess(self)
        self._process.readyReadStandardOutput.connect(self._read_messages)
        self._process.readyReadStandardError.connect(self._read_log)
        self._process.errorOccurred.connect(self._check_started)
        self._process.finished.connect(self._ended)

    @property
    def pid(self) -> int:
        return self._process.processId()

    def start(self) -> None:
        process.start(self._process, self._command, process.child_variables())

    def send(self, method: str, params: Message) -> None:
        self._process.write(json.dumps({"method": method, "params": params}).encode() + b"\n")

    def stop(self) -> None:
        self.blockSignals(True)
        self._process.kill()
        self._process.waitForFinished(2000)
        self.deleteLater()

    def _read_messages(self) -> None:
        for line in process.read_lines(self._process):
            if line.startswith("{"):
                self._receive(json.loads(line))
            else:  # Printed while Python was starting, before the server took over its output.
                log(line)

    def _receive(self, message: Message) -> None:
        event = message.get("event")
        if event is None:
            self.replied.emit(message)
        elif event == "notice" and message["level"] != "info":
            self.warned.emit(message["message"])
        elif event == "ready":
            self.greeted = message["protocol"] == PROTOCOL
            if not self.greeted:
                self.died.emit(f"mmsam_geo {message['version']} does not match this version of the plugin")

    def _read_log(self) -> None:
        for line in process.read_lines(self._process, QProcess.ProcessChannel.StandardError):
            if progress := process.parse_progress(line):
                self.progressed.emit(*progress)
            else:
                self._last_words = line
                log(line)

    def _check_started(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            self.died.emit(f"{self._command[0]}: {self._process.errorString()}")

    def _ended(self, code: int, status: QProcess.ExitStatus) -> None:
        self._read_log()
        crashed = status == QProcess.ExitStatus.CrashExit
        self.died.emit("it was killed, or crashed" if crashed else self._last_words or f"exit status {code}")
