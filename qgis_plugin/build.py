"""Build the plugin's ZIP: `python qgis_plugin/build.py dist`. It carries the library's source and weights."""

import hashlib
import sys
import zipfile
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parent.parent
PLUGIN = ROOT / "qgis_plugin" / "mmsam_qgis"
LARGEST_ZIP = 25_000_000  # The plugin repository's limit.


def build(folder: Path) -> Path:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    library = _contents(ROOT / "mmsam_geo", relative_to=ROOT)
    library |= {name: (ROOT / name).read_bytes() for name in ("pyproject.toml", "README.md", "LICENSE")}
    files = _contents(PLUGIN, relative_to=PLUGIN)
    files["metadata.txt"] += _metadata_from(project).encode()
    files["LICENSE"] = library["LICENSE"]
    files |= {f"library/{name}": content for name, content in library.items()}
    files["library/fingerprint.txt"] = _fingerprint(library).encode()

    path = folder / f"{PLUGIN.name}-{project['version']}.zip"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(f"{PLUGIN.name}/{name}")
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    if path.stat().st_size > LARGEST_ZIP:
        sys.exit(f"{path} is larger than the plugin repository allows ({LARGEST_ZIP:,} bytes).")
    return path


def _contents(folder: Path, relative_to: Path) -> dict[str, bytes]:
    paths = (path.relative_to(relative_to) for path in sorted(folder.rglob("*")) if path.is_file())
    wanted = (path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts))
    return {path.as_posix(): (relative_to / path).read_bytes() for path in wanted}


def _metadata_from(project: dict) -> str:
    """What pyproject.toml already says: the version, and its `urls` and first author's `email` where given."""
    links = {name.lower(): url for name, url in project.get("urls", {}).items()}
    values = {
        "version": project["version"],
        "email": project.get("authors", [{}])[0].get("email"),
        "homepage": links.get("homepage"),
        "repository": links.get("repository"),
        "tracker": links.get("issues"),
    }
    return "".join(f"{key}={value}\n" for key, value in values.items() if value)


def _fingerprint(files: dict[str, bytes]) -> str:
    """Tells the plugin, after an update, that its private environment holds an older library."""
    return hashlib.sha256(b"".join(name.encode() + content for name, content in files.items())).hexdigest()


if __name__ == "__main__":
    sys.stdout.write(f"{build(Path(sys.argv[1]))}\n")
