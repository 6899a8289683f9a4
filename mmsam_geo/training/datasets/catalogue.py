"""The data sets that can be named."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from mmsam_geo.errors import InputError
from mmsam_geo.frames.dataset import Dataset, Entry, Split
from mmsam_geo.training.datasets import aerial, cameras, geo

_MFNET = "car,person,bike,curve,car stop,guardrail,color cone,bump"
_FREIBURG = "road,sidewalk,building,curb,fence,pole,vegetation,terrain,sky,person,car,bicycle"
_SUN = (
    "wall,floor,cabinet,bed,chair,sofa,table,door,window,bookshelf,picture,counter,blinds,desk,shelves,curtain,"
    "dresser,pillow,mirror,floor mat,clothes,ceiling,books,fridge,tv,paper,towel,shower curtain,box,whiteboard,"
    "person,night stand,toilet,sink,lamp,bathtub,bag"
)
READERS: dict[str, tuple[Callable[[Path, Split], Sequence[Entry]], list[str]]] = {
    "dfc2018": (aerial.dfc2018, ["building"]),
    "dfc2023": (aerial.dfc2023, ["building"]),
    "potsdam": (aerial.potsdam, ["building"]),
    "mfnet": (cameras.mfnet, _MFNET.split(",")),
    "freiburgthermal": (cameras.freiburg, _FREIBURG.split(",")),
    "sunrgbd": (cameras.sun_rgbd, _SUN.split(",")),
    "semantickitti": (cameras.semantic_kitti, list(cameras.KITTI_CLASSES)),
    "spacenet6": (geo.spacenet6, ["building"]),
    "mdas": (geo.mdas, ["building"]),
}


def open_dataset(name: str, folder: str | os.PathLike[str]) -> Dataset:
    """Nothing is downloaded. The name's case and punctuation do not matter."""
    key, path = "".join(filter(str.isalnum, name.lower())), Path(folder).expanduser()
    if key not in READERS:
        raise InputError(f"{name}: not a data set. Choose one of {', '.join(READERS)}.")
    if not path.is_dir():
        raise InputError(f"{folder}: no such folder. Check the path.")
    lister, classes = READERS[key]
    return Dataset(str(path), classes, partial(lister, path))
