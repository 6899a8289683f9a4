"""torchgeo's data sets, read by indexing alone: its samplers change between releases."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmsam_geo.errors import InputError
from mmsam_geo.frames.dataset import LAYOUT_REMEDY, Dataset, Entry, Split
from mmsam_geo.frames.frame import Frame, labelled
from mmsam_geo.frames.pictures import as_pixels

TEST_SHARE = 0.2
MDAS_LAYERS = {"rgb": "3K_RGB", "height": "3K_DSM", "hsi": "HySpex", "labels": "osm_buildings"}
MDAS_BANDS = tuple(map(str, range(368)))


def from_torchgeo(
    sensors: Mapping[str, Any], labels: Any, *, classes: Sequence[str] = ("building",), chip: int = 1024
) -> Dataset:
    """A data set from one torchgeo data set for each sensor's `image`, and one for the `mask` of classes.

    `GeoDataset`s are cut into chips of the first one's pixels where they all have data, and take its CRS. Others are
    paired by index. The last fifth, which on the ground is the easternmost, is the test split.
    """
    from torchgeo.datasets import GeoDataset

    sensors = {sensor: sensors[sensor] for sensor in sorted(sensors, key=lambda name: name != "rgb")}
    layers, label = [*sensors.values(), labels], type(labels).__name__
    if all(isinstance(layer, GeoDataset) for layer in layers):
        keys: Sequence[Any] = _chips(layers, chip)
    elif any(isinstance(layer, GeoDataset) or len(layer) != len(labels) for layer in layers):
        raise InputError(f"{label}: cannot be paired. Give only GeoDatasets, or only data sets of the same length.")
    else:
        keys = range(len(labels))
    entries = [Entry(f"{label}, item {n}", partial(_read, sensors, labels, key)) for n, key in enumerate(keys)]
    boundary = len(entries) - max(1, round(TEST_SHARE * len(entries)))
    return Dataset(label, classes, lambda split: entries[:boundary] if split == "train" else entries[boundary:])


def _chips(layers: Sequence[Any], chip: int) -> list[tuple[slice, slice]]:
    """Column by column, from the west."""
    for layer in layers:
        layer.crs = layers[0].crs
    x_step, y_step = layers[0].res
    shared = shapely.intersection_all([layer.index.union_all() for layer in layers])
    chips = []
    for part in shapely.get_parts(shared) if shared.area else []:
        west, south, east, north = part.bounds
        for x in np.arange(west, east - x_step, chip * x_step):
            for y in np.arange(south, north - y_step, chip * y_step):
                square = shapely.box(x, y, min(x + chip * x_step, east), min(y + chip * y_step, north))
                if part.intersection(square).area > square.area / 2:
                    chips.append(square.bounds)
    return [(slice(x0, x1, x_step), slice(y0, y1, y_step)) for x0, y0, x1, y1 in sorted(chips)]


def _read(sensors: Mapping[str, Any], labels: Any, key: Any) -> Frame:
    pixels = {sensor: as_pixels(layer[key]["image"].numpy(), sensor) for sensor, layer in sensors.items()}
    mask = labels[key]["mask"].numpy()
    return labelled(pixels, mask.reshape(mask.shape[-2:]))


def spacenet6(folder: Path, split: Split) -> Sequence[Entry]:
    rgb, sar = (_open("SpaceNet6", folder, image=product) for product in ("PS-RGB", "SAR-Intensity"))
    return from_torchgeo({"rgb": rgb, "sar": sar}, rgb).lister(split)


def mdas(folder: Path, split: Split) -> Sequence[Entry]:
    """torchgeo's MDAS loads a whole district at once, so its files are read as `GeoDataset`s."""
    districts = [path.name for path in sorted(folder.glob("Augsburg_data_4_publication/sub_area_[123]"))]
    files = _open("MDAS", folder, subareas=districts or ["sub_area_1"], modalities=list(MDAS_LAYERS.values())).files
    from torchgeo.datasets import RasterDataset

    class Spectra(RasterDataset):
        all_bands = MDAS_BANDS

    class Labels(RasterDataset):
        is_image = False

    paths = {name: [district[layer] for district in files] for name, layer in MDAS_LAYERS.items()}
    rgb = RasterDataset(paths["rgb"])
    height, hsi = RasterDataset(paths["height"], rgb.crs), Spectra(paths["hsi"], rgb.crs, bands=MDAS_BANDS[::8])
    return from_torchgeo({"rgb": rgb, "height": height, "hsi": hsi}, Labels(paths["labels"], rgb.crs)).lister(split)


def _open(name: str, folder: Path, **options: Any) -> Any:
    if not find_spec("torchgeo"):
        raise InputError(f'{name} needs torchgeo. Run: pip install "mmsam-geo[torchgeo]"')
    from torchgeo import datasets

    try:
        return getattr(datasets, name)(folder, **options)
    except datasets.DatasetNotFoundError as error:
        raise InputError(f"{folder}: torchgeo finds no {name} here. {LAYOUT_REMEDY}") from error
