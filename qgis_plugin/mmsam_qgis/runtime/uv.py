"""Fetching and configuring uv, which builds an environment with no help from QGIS's Python."""

from __future__ import annotations

import hashlib
import html
import io
import platform
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import urljoin

from qgis.core import QgsBlockingNetworkRequest, QgsFeedback
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtNetwork import QNetworkRequest

from ..messages import UserError

VERSION = "0.13.17"
# The systems for which OpenVINO is built, with part of the name of uv's wheel for each.
WHEEL_TAGS = {
    ("win32", "amd64"): "win_amd64",
    ("win32", "arm64"): "win_amd64",  # Windows on ARM emulates x64, for QGIS too.
    ("darwin", "arm64"): "macosx_11_0_arm64",
    ("linux", "x86_64"): "manylinux_2_17_x86_64",
    ("linux", "aarch64"): "manylinux_2_17_aarch64",
}
PYTHONS = {
    "win32": "cpython->=3.11,<3.14-windows-x86_64-none",  # Not the ARM build that such a computer may have.
    "darwin": "cpython->=3.11,<3.13-macos-aarch64-none",  # pyproj's last wheels for macOS 13 end at Python 3.12.
}
PIP_EQUIVALENTS = {
    "PIP_INDEX_URL": "UV_DEFAULT_INDEX",
    "PIP_EXTRA_INDEX_URL": "UV_INDEX",
    "PIP_FIND_LINKS": "UV_FIND_LINKS",
    "PIP_CONSTRAINT": "UV_CONSTRAINT",
    "PIP_CERT": "SSL_CERT_FILE",
}


def settings(
    variables: Mapping[str, str], folder: Path, system: str = sys.platform, gpu: bool = False
) -> dict[str, str]:
    """`variables` with uv's settings added. The user's own, for uv or for pip, come first."""
    from_pip = {name: variables[pip] for pip, name in PIP_EQUIVALENTS.items() if variables.get(pip)}
    if "UV_FIND_LINKS" in from_pip:
        from_pip["UV_FIND_LINKS"] = ",".join(from_pip["UV_FIND_LINKS"].split())
    users = {**from_pip, **variables}
    defaults = {
        "UV_PYTHON": PYTHONS.get(system, ">=3.11,<3.14"),
        "UV_PYTHON_INSTALL_DIR": str(folder / "python"),
        "UV_CACHE_DIR": str(folder / "downloads"),
        "UV_SYSTEM_CERTS": "1",
        "UV_HTTP_TIMEOUT": "180",
    }
    # PyPI's torch brings 3 GB of CUDA on Linux, and none on Windows. Users with their own sources may reach no other.
    if (gpu or system == "linux") and not users.keys() & {"UV_DEFAULT_INDEX", "UV_INDEX", "UV_FIND_LINKS"}:
        defaults["UV_TORCH_BACKEND"] = "auto" if gpu else "cpu"
    return {**defaults, **users}


def wheel_tag(system: str = sys.platform, machine: str | None = None, kernel: str | None = None) -> str:
    machine = (machine or platform.machine()).lower()
    # An Intel build of QGIS on Apple silicon reports x86_64, but the kernel's version gives it away.
    if system == "darwin" and "ARM64" in (kernel or platform.version()):
        machine = "arm64"
    if (system, machine) not in WHEEL_TAGS:
        raise UserError(
            f"OpenVINO has no build for this computer ({system}, {machine}). "
            "If you have a Python with mmsam_geo, use that."
        )
    return WHEEL_TAGS[system, machine]


def fetch(folder: Path, variables: Mapping[str, str], feedback: QgsFeedback, tag: str | None = None) -> Path:
    """The uv program, taken out of its wheel on the package index unless it is in `folder` already."""
    tag = tag or wheel_tag()
    name = "uv.exe" if tag.startswith("win") else "uv"
    program = folder / f"uv-{VERSION}" / name
    if not program.is_file():
        index = variables.get("UV_DEFAULT_INDEX", "https://pypi.org/simple")
        with zipfile.ZipFile(io.BytesIO(_wheel(f"{index.rstrip('/')}/uv/", tag, feedback))) as wheel:
            member = next(m for m in wheel.namelist() if PurePosixPath(m).parts[-2:] == ("scripts", name))
            draft = program.with_suffix(".draft")
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(wheel.read(member))
        draft.chmod(0o755)
        draft.replace(program)
    return program


def _wheel(page: str, tag: str, feedback: QgsFeedback) -> bytes:
    pattern = rf'href="([^"]*uv-{re.escape(VERSION)}-[^"]*{tag}[^"]*\.whl[^"#]*)#sha256=(\w+)"'
    link = re.search(pattern, _download(page, feedback).decode())
    if not link:
        raise UserError(f"{QUrl(page).host()} does not offer uv {VERSION} for {tag}. Use an index that mirrors PyPI.")
    content = _download(urljoin(page, html.unescape(link[1])), feedback)
    if hashlib.sha256(content).hexdigest() != link[2]:
        raise UserError("The download of uv is damaged: its checksum is wrong. Try again.")
    return content


def _download(url: str, feedback: QgsFeedback) -> bytes:
    request, download = QNetworkRequest(QUrl(url)), QgsBlockingNetworkRequest()
    request.setRawHeader(b"Accept", b"text/html, */*;q=0.1")
    if download.get(request, True, feedback) != QgsBlockingNetworkRequest.ErrorCode.NoError:
        # Qt's own text repeats the URL, which may hold a password.
        status = download.reply().attribute(QNetworkRequest.Attribute.HttpStatusCodeAttribute)
        raise UserError(
            f"The download from {QUrl(url).host()} failed ({f'HTTP {status}' if status else 'no answer'}). "
            "Check the connection, and the proxy in Settings > Options > Network."
        )
    return bytes(download.reply().content())
