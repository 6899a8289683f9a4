"""The stock SAMs, and where their weights are."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from mmsam_geo.errors import InputError

logger = logging.getLogger(__name__)


class Release(NamedTuple):
    repository: str
    revision: str
    megabytes: int


TINY = "sam2.1-tiny"
"""The default backbone. Its graphs ship with the package, so it runs with no PyTorch."""
STOCK = {
    TINY: Release("facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5", 156),
    "sam2.1-small": Release("facebook/sam2.1-hiera-small", "ee5bba1d82bb8749febdf90f45e84b687142ba03", 184),
    "sam2.1-base-plus": Release("facebook/sam2.1-hiera-base-plus", "b7320756a13354e7530a63935656d35b2f91a290", 323),
    "sam2.1-large": Release("facebook/sam2.1-hiera-large", "665f8e2ad61cf5f53d65644ff27c8ee525124610", 898),
    "sam-vit-b": Release("facebook/sam-vit-base", "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f", 375),
    "sam-vit-l": Release("facebook/sam-vit-large", "6851e0441005b0fb96f2cc4dfac472f3d1b14af1", 1249),
    "sam-vit-h": Release("facebook/sam-vit-huge", "87aecf0df4ce6b30cd7de76e87673c49644bdf67", 2564),
}
FILES = ("config.json", "model.safetensors")


def local_copy(name: str) -> Path | None:
    """The folder that the user provides in place of a download: `name` under MMSAM_GEO_SAM."""
    root = os.environ.get("MMSAM_GEO_SAM")
    if not root:
        return None
    folder = Path(root) / name
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder, though MMSAM_GEO_SAM is set. {_by_hand(name)}")
    return folder


def fetch(name: str) -> Path:
    """The folder of a stock SAM's files. The network is used only if they are not on this machine yet."""
    if folder := local_copy(name):
        return folder
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, revision, megabytes = STOCK[name]
    paths = [try_to_load_from_cache(repository, file, revision=revision) for file in FILES]
    if not all(isinstance(path, str) for path in paths):
        logger.info("Downloading %s (%d MB) from Hugging Face, once.", repository, megabytes)
        try:
            paths = [hf_hub_download(repository, file, revision=revision) for file in FILES]
        except Exception as error:  # The hub's client raises its own, its HTTP library's and the system's errors.
            raise InputError(
                f"{repository}: the download failed ({type(error).__name__}). "
                f"Check the connection, proxy and free disk space, and run again. {_by_hand(name)}"
            ) from error
    return Path(str(paths[0])).parent


def _by_hand(name: str) -> str:
    return (
        f"To work offline, save {' and '.join(FILES)} from https://huggingface.co/{STOCK[name].repository} "
        f"in a folder named {name}, and set MMSAM_GEO_SAM to its parent."
    )
