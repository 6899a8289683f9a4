"""Child processes that see nothing of QGIS's Python, PROJ, GDAL or native libraries."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath
from urllib.parse import quote, urlsplit

from qgis.core import QgsApplication, QgsFeedback, QgsNetworkAccessManager
from qgis.PyQt.QtCore import QProcess, QProcessEnvironment
from qgis.PyQt.QtNetwork import QNetworkProxy

from ..messages import UserError

QGIS_VARIABLES = (
    *("PYTHONHOME", "PYTHONPATH", "PYTHONEXECUTABLE", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("PROJ_LIB", "PROJ_DATA", "PROJ_NETWORK", "GDAL_DATA", "GDAL_DRIVER_PATH", "GEOTIFF_CSV"),
)
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH")
# QGIS's own lists of certificates lack the one that a company's proxy signs with, which the system's store has.
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
PROXY_SCHEMES = {
    QNetworkProxy.ProxyType.HttpProxy: "http",
    QNetworkProxy.ProxyType.HttpCachingProxy: "http",
    QNetworkProxy.ProxyType.Socks5Proxy: "socks5h",  # The proxy looks names up, as it does for QGIS.
}


def child_variables() -> dict[str, str]:
    variables = without_qgis(os.environ, Path(QgsApplication.prefixPath()), os.pathsep)
    return {**variables, **proxy_variables(), "PYTHONUTF8": "1", "MMSAM_GEO_PROGRESS": "lines"}


def without_qgis(variables: Mapping[str, str], prefix: PurePath, separator: str) -> dict[str, str]:
    """`variables` less those of the QGIS installed at `prefix`."""
    path = type(prefix)
    roots = [parent for parent in prefix.parents if parent.suffix == ".app"]
    roots += [path(variables["OSGEO4W_ROOT"])] if "OSGEO4W_ROOT" in variables else []
    roots += [] if prefix in (path("/usr"), path("/usr/local")) else [prefix]

    def is_qgis(entry: str) -> bool:
        return any(path(entry).is_relative_to(root) for root in roots)

    dropped = {*QGIS_VARIABLES, *(name for name in CERTIFICATES if is_qgis(variables.get(name, "")))}
    kept = {name: value for name, value in variables.items() if name not in dropped}
    for name in kept.keys() & set(SEARCH_PATHS):
        kept[name] = separator.join(entry for entry in kept[name].split(separator) if not is_qgis(entry))
    return kept


def proxy_variables() -> dict[str, str]:
    """The proxy set in QGIS's options. A child finds the system's proxy by itself."""
    network = QgsNetworkAccessManager.instance()
    proxy = network.fallbackProxy()
    if proxy.type() not in PROXY_SCHEMES or not proxy.hostName():
        return {}
    login = f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@" if proxy.user() else ""
    address = f"{PROXY_SCHEMES[proxy.type()]}://{login}{proxy.hostName()}:{proxy.port()}"
    direct = ",".join(urlsplit(url).hostname or url for url in network.noProxyList())
    return {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": direct}


def start(process: QProcess, command: Sequence[str], variables: Mapping[str, str]) -> None:
    """Start with no shell. On Windows, QProcess also opens no console."""
    environment = QProcessEnvironment()
    for name, value in variables.items():
        environment.insert(name, value)
    process.setProcessEnvironment(environment)
    process.start(command[0], list(command[1:]))


def read_lines(
    process: QProcess, channel: QProcess.ProcessChannel = QProcess.ProcessChannel.StandardOutput
) -> list[str]:
    """The whole lines that have arrived."""
    process.setReadChannel(channel)
    lines = []
    while process.canReadLine():
        lines.append(bytes(process.readLine()).decode(errors="replace").rstrip())
    return [line for line in lines if line]


def parse_progress(line: str) -> tuple[int, str] | None:
    """The percentage and task, if this is one of the library's progress lines."""
    match = re.fullmatch(r"progress (\d+) (.*)", line)
    return (int(match[1]), match[2]) if match else None


def run(
    command: Sequence[str], variables: Mapping[str, str], on_line: Callable[[str], None], feedback: QgsFeedback
) -> bool:
    """Run until done or cancelled, and say whether it succeeded. This blocks, so call it off the main thread."""
    process = QProcess()
    process.setProcessChannelMode(QProcess.ProcessChannelMode.MergedChannels)
    start(process, command, variables)
    if not process.waitForStarted():
        raise UserError(f"{command[0]} does not start: {process.errorString()}.")
    process.closeWriteChannel()
    while process.state() != QProcess.ProcessState.NotRunning:
        if feedback.isCanceled():
            process.kill()
        process.waitForFinished(100)
        for line in read_lines(process):
            on_line(line)
    return process.exitStatus() == QProcess.ExitStatus.NormalExit and process.exitCode() == 0
