"""The installer's and the launcher's branches for each system, as far as they can run on this one."""

import hashlib
import zipfile
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from qgis.core import QgsFeedback, QgsNetworkAccessManager
from qgis.PyQt.QtNetwork import QNetworkProxy

from driver import in_library
from mmsam_qgis.messages import UserError
from mmsam_qgis.runtime import environment, installer, process, uv


def test_a_windows_child_sees_nothing_of_osgeo4w():
    root = r"C:\PROGRA~1\QGIS34~1"
    variables = {
        "OSGEO4W_ROOT": root,
        "PATH": rf"{root}\apps\qgis\bin;{root.lower()}\bin;C:\WINDOWS\system32",
        "PYTHONHOME": rf"{root}\apps\Python312",
        "PROJ_DATA": rf"{root}\share\proj",
        "GDAL_DRIVER_PATH": rf"{root}\apps\gdal\lib\gdalplugins",
        "SSL_CERT_FILE": rf"{root}\bin\curl-ca-bundle.crt",
        "SSL_CERT_DIR": rf"{root}\apps\openssl\certs",
        "CURL_CA_BUNDLE": r"C:\company\proxy.pem",
    }
    kept = process.without_qgis(variables, PureWindowsPath("C:/PROGRA~1/QGIS34~1/apps/qgis"), ";")
    assert kept == {"OSGEO4W_ROOT": root, "PATH": r"C:\WINDOWS\system32", "CURL_CA_BUNDLE": r"C:\company\proxy.pem"}


def test_a_macos_child_sees_nothing_of_the_bundle():
    bundle = "/Applications/QGIS.app/Contents"
    variables = {"PATH": f"{bundle}/MacOS/bin:/usr/bin", "DYLD_FRAMEWORK_PATH": f"{bundle}/Frameworks", "PROJ_LIB": "x"}
    kept = process.without_qgis(variables, PurePosixPath(f"{bundle}/MacOS"), ":")
    assert kept == {"PATH": "/usr/bin", "DYLD_FRAMEWORK_PATH": ""}


def test_a_linux_package_leaves_the_system_path():
    assert process.without_qgis({"PATH": "/usr/bin"}, PurePosixPath("/usr"), ":") == {"PATH": "/usr/bin"}


def test_the_proxy_of_qgis_is_passed_on():
    network = QgsNetworkAccessManager.instance()
    proxy = QNetworkProxy(QNetworkProxy.ProxyType.HttpProxy, "127.0.0.1", 3128, "a b", "p@ss")
    before = QNetworkProxy(network.fallbackProxy())
    network.setFallbackProxyAndExcludes(proxy, [], ["http://localhost/tiles"])
    variables = process.child_variables()
    network.setFallbackProxyAndExcludes(before, [], [])
    assert variables["HTTPS_PROXY"] == "http://a%20b:p%40ss@127.0.0.1:3128"
    assert variables["NO_PROXY"] == "localhost"


def test_the_librarys_downloader_starts_behind_a_socks_proxy():
    network = QgsNetworkAccessManager.instance()
    before = QNetworkProxy(network.fallbackProxy())
    network.setFallbackProxyAndExcludes(QNetworkProxy(QNetworkProxy.ProxyType.Socks5Proxy, "127.0.0.1", 1080), [], [])
    code = "import json, os, huggingface_hub as hub; hub.get_session(); print(json.dumps(os.environ['HTTPS_PROXY']))"
    try:
        assert in_library(code) == "socks5h://127.0.0.1:1080"  # It sets the proxy up, and connects to nothing.
    finally:
        network.setFallbackProxyAndExcludes(before, [], [])


def test_the_private_python_is_where_each_system_puts_it():
    assert environment.private_python("win32").parts[-2:] == ("Scripts", "python.exe")
    assert environment.private_python("darwin").parts[-2:] == ("bin", "python")


def test_the_cpu_index_is_for_linux_users_with_no_sources_of_their_own():
    folder = Path("private")
    assert uv.settings({}, folder, "linux")["UV_TORCH_BACKEND"] == "cpu"
    assert "UV_TORCH_BACKEND" not in uv.settings({}, folder, "win32")
    own = uv.settings({"PIP_FIND_LINKS": "a b", "PIP_INDEX_URL": "pip", "UV_DEFAULT_INDEX": "uv"}, folder, "linux")
    assert (own["UV_FIND_LINKS"], own["UV_DEFAULT_INDEX"]) == ("a,b", "uv")
    assert "UV_TORCH_BACKEND" not in own


def test_an_intel_qgis_on_apple_silicon_installs_for_arm():
    assert uv.wheel_tag("darwin", "x86_64", "xnu-11215/RELEASE_ARM64_T8103") == "macosx_11_0_arm64"
    with pytest.raises(UserError, match="no build for this computer"):
        uv.wheel_tag("darwin", "x86_64", "xnu-11215/RELEASE_X86_64")


def test_windows_on_arm_gets_x64_builds_and_a_mac_gets_a_python_with_wheels():
    assert uv.wheel_tag("win32", "ARM64") == "win_amd64"
    assert uv.settings({}, Path(), "win32")["UV_PYTHON"].endswith("windows-x86_64-none")
    assert "<3.13-macos-aarch64" in uv.settings({}, Path(), "darwin")["UV_PYTHON"]
    assert uv.settings({}, Path(), "win32", gpu=True)["UV_TORCH_BACKEND"] == "auto"


def test_a_missing_runtime_library_is_named():
    assert "Visual C++" in installer.remedy("ImportError: DLL load failed while importing _pyopenvino")


def publish_uv(folder, tag, member, checksum=None):
    wheel = folder / "uv" / f"uv-{uv.VERSION}-py3-none-{tag}.whl"
    wheel.parent.mkdir()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"uv-{uv.VERSION}.data/scripts/{member}", tag)
    checksum = checksum or hashlib.sha256(wheel.read_bytes()).hexdigest()
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}#sha256={checksum}">uv</a>')


@pytest.mark.parametrize(("system", "machine", "name"), [("win32", "AMD64", "uv.exe"), ("darwin", "arm64", "uv")])
def test_uv_is_taken_from_the_wheel_for_the_system(tmp_path, web, system, machine, name):
    tag = uv.wheel_tag(system, machine)
    publish_uv(tmp_path, tag, name)
    program = uv.fetch(tmp_path / "private", {"UV_DEFAULT_INDEX": web(tmp_path)}, QgsFeedback(), tag)
    assert (program.name, program.read_text()) == (name, tag)


def test_a_damaged_download_is_not_kept(tmp_path, web):
    publish_uv(tmp_path, "win_amd64", "uv.exe", checksum="0" * 64)
    with pytest.raises(UserError, match="checksum"):
        uv.fetch(tmp_path / "private", {"UV_DEFAULT_INDEX": web(tmp_path)}, QgsFeedback(), "win_amd64")
    assert not (tmp_path / "private").exists()
