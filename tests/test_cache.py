from pathlib import Path

import pytest

from mmsam_geo.cache import CacheEntry, CacheError


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("MMSAM_GEO_CACHE", str(tmp_path / "cache"))
    return lambda: CacheEntry("kind", "key", lambda folder: (folder / "a").write_text("content"))


def content(entry):
    return entry.read(lambda folder: (folder / "a").read_text())


@pytest.mark.parametrize("damage", [lambda a: a.write_text("contend"), lambda a: a.write_text(""), Path.unlink])
def test_a_damaged_entry_is_built_again_and_a_sound_one_is_not(entry, tmp_path, damage):
    content(entry())
    assert content(CacheEntry("kind", "key", pytest.fail)) == "content"
    damage(tmp_path / "cache/kind/key/a")
    assert content(entry()) == "content"


def test_a_rename_outlasts_a_virus_scanner(entry, monkeypatch):
    refusals, rename = [PermissionError(13, "in use")] * 2, Path.rename

    def scanned(path, name):
        if refusals:
            raise refusals.pop()
        return rename(path, name)

    monkeypatch.setattr(Path, "rename", scanned)
    assert content(entry()) == "content"
    assert not refusals


def test_an_unwritable_cache_is_named(entry, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(CacheError, match="MMSAM_GEO_CACHE"):
        content(entry())
