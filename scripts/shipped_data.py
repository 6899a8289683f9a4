"""The samples that the shipped `buildings` model trains on, and the folder of compressed files that holds them.

Writing the folder needs the whole package. Reading it needs only PyTorch and Pillow, so it can be copied to a GPU.
"""

import io
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from mmsam_geo.models.spec import AdapterSpec, ModelSpec
from mmsam_geo.pixels import LOG_30_METRES
from mmsam_geo.training.prompts import object_boxes
from mmsam_geo.training.samples import UNKNOWN, Sample

ADAPTERS = {
    "rgb": AdapterSpec(3, "lora-all"),
    "height": AdapterSpec(1, "lora-all", half_resolution=True),
    "sar": AdapterSpec(1, half_resolution=True, common_bands=True),
    "hsi": AdapterSpec(4, half_resolution=True, common_bands=True),
    "mslidar": AdapterSpec(2, half_resolution=True, common_bands=True),
}
LEVELS = {"height": 190}
"""Byte values to a normalised unit, where that is not 255. Heights reach 1.34."""


@dataclass(frozen=True)
class Use:
    """How a scene is used: see `Sample` for `weight` and `separation`."""

    resolution: float
    weight: float
    coarse_weight: float = 0
    """That of its photo alone at `COARSE` metres a pixel, the size at which satellite images are read."""
    separation: float = 1.0


COARSE = 0.29
REAL = {
    "beziers-north": Use(0.2, 7, 3.5, 0.6),
    "beziers-south": Use(0.2, 6, 2.5, 0.6),
    "herault-farmland": Use(0.2, 2, 1),
    "herault-quarry": Use(0.2, 1.5, 0.3),
    "banepa": Use(0.13, 5, 6),
    "accra": Use(0.14, 2, 3.5, 0.05),
    "kampala": Use(0.13, 2, 2),
    "catanduanes": Use(0.13, 1, 1),
    "zanzibar": Use(0.14, 1.5, 2.5),
    "austin": Use(0.3, 9),
    "frankfort": Use(0.2, 6.5, 2, 0.3),
    "georgetown": Use(0.2, 4, 0, 0.3),
    "montpellier": Use(0.2, 1.2, 0, 0.05),
    "france-villages": Use(0.2, 1.4, 0, 0.05),
    "gard-coast": Use(0.2, 1, 0, 0.3),
    "st-barth": Use(0.2, 1.2, 0, 0.3),
    "france-wild": Use(0.2, 0.7),
    "kentucky-forest": Use(0.2, 0.4),
}
TOWNS, TOWN_SIDE = range(101, 161), 280
TOWN = Use(0.2, 20 / len(TOWNS), 18 / len(TOWNS))


def write_samples(data: Path, folder: Path) -> None:
    """Write the scenes that the folder lacks, from `data`, which holds scenes/."""
    for name in [*REAL, *(f"town-{seed}" for seed in TOWNS)]:
        if (folder / name).exists():
            continue
        with TemporaryDirectory() as temporary:
            scene = data / "scenes" / name if name in REAL else _town(Path(temporary), int(name.partition("-")[2]))
            draft = folder / f"{name}.draft"
            draft.mkdir(parents=True, exist_ok=True)
            for number, layers in enumerate(_parts(scene, REAL.get(name, TOWN).resolution)):
                np.savez_compressed(draft / f"{number}.npz", **layers)
            draft.rename(folder / name)


def read_samples(folder: Path, without: Collection[str] = ()) -> list[Sample]:
    scenes = [scene for scene in sorted(folder.iterdir()) if scene.name not in without and not scene.suffix]
    with ThreadPoolExecutor() as pool:
        return [sample for samples in pool.map(_read_scene, scenes) for sample in samples]


def _town(folder: Path, seed: int) -> Path:
    """Two towns in three have LiDAR, and the rest a raster of heights. Most have one of the lesser sensors too."""
    from mmsam_geo.synthetic import make_town

    lesser = [("sar",), ("hsi",), ("sar",), ("mslidar",), ("sar",), (), ()][seed % 7]
    make_town(folder, seed, TOWN_SIDE, ("rgb", "lidar" if seed % 3 else "height", *lesser), varied=True)
    return folder


def _parts(folder: Path, resolution: float) -> Iterator[dict[str, Any]]:
    """The layers of each separate piece of a scene's ground."""
    import geopandas as gpd
    import shapely

    from mmsam_geo import Scene
    from mmsam_geo.training.datasets.scenes import paint, read_images

    patterns = {"rgb": "rgb*", "lidar": "lidar*", "height": "height.tif", "nir": "nir.tif"}
    patterns |= {"sar": "sar*.tif", "hsi": "hsi.tif", "mslidar": "mslidar*"}
    sources = {key: found for key, pattern in patterns.items() if (found := sorted(folder.glob(pattern)))}
    # Labels were drawn on the LiDAR where there is one, and only frankfort's photo lies off it.
    alignment = {"align_to": "lidar"} if folder.name == "frankfort" else {"align": False}
    scene = Scene.open(sources, resolution=resolution, **alignment)
    labels = gpd.read_file(folder / "buildings.gpkg").to_crs(scene.grid.crs)
    known = scene.coverage
    if (folder / "area.gpkg").exists():
        known = gpd.read_file(folder / "area.gpkg").to_crs(scene.grid.crs).union_all()
    if "sure" in labels:
        known, labels = (
            known - labels[~labels.sure.astype(bool)].buffer(2).union_all(),
            labels[labels.sure.astype(bool)],
        )
    for piece in shapely.get_parts(scene.footprints[scene.reference].buffer(1)):
        corners = np.array([~scene.grid.affine @ corner for corner in np.reshape(piece.bounds, (2, 2))])
        (left, top), (right, bottom) = corners.min(0).astype(int), corners.max(0).astype(int)
        window = scene.grid.translate_pix(left, top)[: bottom - top, : right - left]
        shapes = labels.geometry[labels.intersects(piece)].to_numpy()
        layers = {"ids": paint(shapes, known, window), "lidar": "lidar" in sources}
        for sensor, pixels in read_images(scene, window, ModelSpec("", "", ADAPTERS)).items():
            if pixels.valid.mean() > 0.3 * layers.setdefault("covered", pixels.valid.mean()):
                levels = np.rint(pixels.values * LEVELS.get(sensor, 255)).clip(0, 255).astype(np.uint8)
                planes = [levels.transpose(1, 2, 0)] if sensor == "rgb" else levels
                layers |= {f"{sensor}/{band}": _jpeg(plane) for band, plane in enumerate(planes)}
                layers[f"{sensor}/valid"] = pixels.valid
        yield layers


def _jpeg(plane: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(plane).save(file, "JPEG", quality=90, subsampling=0)
    return np.frombuffer(file.getbuffer(), np.uint8)


def _read_scene(folder: Path) -> list[Sample]:
    """A sample for each piece, and another of its photo at a satellite's resolution. They share the scene's weights."""
    use = REAL.get(folder.name, TOWN)
    pieces = [_sample(np.load(path), use) for path in sorted(folder.glob("*.npz"))]
    sizes = np.array([len(piece.boxes) + piece.ids.numel() / 1e5 for piece in pieces])
    samples = []
    for piece, share in zip(pieces, sizes / sizes.sum(), strict=True):
        samples.append(replace(piece, weight=use.weight * share))
        if use.coarse_weight:
            samples.append(_coarse(piece, use.resolution / COARSE, use.coarse_weight * share))
    return samples


def _sample(layers: Mapping[str, np.ndarray], use: Use) -> Sample:
    images, valid = {}, {}
    for sensor in (name.partition("/")[0] for name in layers if name.endswith("/valid")):
        names = [name for name in layers if name.startswith(f"{sensor}/") and name[-1].isdigit()]
        planes = np.dstack([Image.open(io.BytesIO(layers[name])) for name in names]).transpose(2, 0, 1).copy()
        valid[sensor] = torch.from_numpy(layers[f"{sensor}/valid"])
        images[sensor] = torch.from_numpy(planes).half() / LEVELS.get(sensor, 255) * valid[sensor]
    if "nir" in images:  # A real near infrared band makes the four bands of a cube, and a laser's intensity.
        infrared, seen = images.pop("nir"), valid.pop("nir")
        metres = torch.expm1(images["height"].float() * LOG_30_METRES)
        images["hsi"] = torch.cat([images["rgb"], infrared])
        images["mslidar"] = torch.cat([(metres / metres[0, ::4, ::4].quantile(0.995)).clamp(0, 1).half(), infrared])
        valid |= {"hsi": seen, "mslidar": seen}
    ids = torch.from_numpy(np.where(next(iter(valid.values())), layers["ids"], np.int16(UNKNOWN)))
    boxes = np.reshape(list(object_boxes(ids.numpy()).values()), (-1, 4))
    return Sample(images, valid, boxes, ids, separation=use.separation, lidar=bool(layers["lidar"]))


def _coarse(sample: Sample, scale: float, weight: float) -> Sample:
    shape = [round(side * scale) for side in sample.shape]
    photo = functional.interpolate(sample.images["rgb"][None].float(), shape, mode="bicubic", antialias=True)[0]
    layers = torch.stack([sample.valid["rgb"], sample.ids])[None].float()
    valid, ids = functional.interpolate(layers, shape, mode="nearest-exact")[0]
    images = {"rgb": photo.clamp(0, 1).half()}
    return Sample(images, {"rgb": valid > 0}, sample.boxes * scale, ids.short(), weight, sample.separation)
