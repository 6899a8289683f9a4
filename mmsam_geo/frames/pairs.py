"""The user's own images: one file or array for each sensor, or a folder for each, with boxes in pixels."""

import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.frames import pictures, scans
from mmsam_geo.frames.dataset import Entry
from mmsam_geo.frames.frame import Frame, shape_of
from mmsam_geo.pixels import Pixels
from mmsam_geo.prompts.spreadsheets import read_csv

ImageLike: TypeAlias = str | os.PathLike[str] | NDArray[Any]
BoxesLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame | ArrayLike
CORNERS = ["xmin", "ymin", "xmax", "ymax"]
ASPECT_TOLERANCE = 0.02


def list_pairs(images: Mapping[str, ImageLike], boxes: BoxesLike, calibration: ImageLike | None) -> list[Entry]:
    """Folders are paired by their files' names, less the extension. The boxes then need a column `image`."""
    _check_sensors(images, calibration)
    given = {sensor: images[sensor] for sensor in sorted(images, key=lambda name: (name != "rgb", name == "scan"))}
    first, table = next(iter(given.values())), _read_boxes(boxes)
    label = os.fspath(boxes) if isinstance(boxes, str | os.PathLike) else "The boxes"
    if not is_folder(first):
        name = "image" if isinstance(first, np.ndarray) else Path(first).stem
        table = table[_image_names(table, [name]) == name] if "image" in table else table
        if table.empty:
            raise InputError(f"{label}: has no box for {name}. Give at least one.")
        return [Entry(name, partial(_read, given, table, calibration))]
    if "image" not in table:
        raise InputError(f"{label}: does not say which picture each box is in. Add a column named image.")
    files = {
        sensor: _by_stem(folder, scans.SUFFIXES if sensor == "scan" else pictures.SUFFIXES)
        for sensor, folder in given.items()
    }
    calibrations = _by_stem(calibration, {".txt"}) if is_folder(calibration) else None
    entries = []
    for name, rows in table.groupby(_image_names(table, next(iter(files.values())))):
        own = {sensor: _partner(files[sensor], str(name), folder, label) for sensor, folder in given.items()}
        matrix = calibration if calibrations is None else _partner(calibrations, str(name), calibration, label)
        entries.append(Entry(str(name), partial(_read, own, rows, matrix)))
    return entries


def is_folder(image: object) -> bool:
    return isinstance(image, str | os.PathLike) and Path(image).expanduser().is_dir()


def _check_sensors(images: Mapping[str, ImageLike], calibration: ImageLike | None) -> None:
    if not set(images) - {"scan"}:
        raise InputError("No picture was given. Give at least one, such as rgb; a scan is projected into it.")
    if ("scan" in images) != (calibration is not None):
        raise InputError("A scan and a calibration go together. Give both, or neither.")
    if len({is_folder(image) for image in images.values()}) > 1:
        odd = next(_label(sensor, image) for sensor, image in images.items() if not is_folder(image))
        raise InputError(f"{odd}: is not a folder, and another sensor's is. Give all files, or all folders.")


def _label(sensor: str, image: ImageLike) -> str:
    return f"The {sensor} array" if isinstance(image, np.ndarray) else os.fspath(image)


def _by_stem(folder: Any, suffixes: Collection[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(Path(folder).expanduser().iterdir()):
        if path.suffix.lower() in suffixes and found.setdefault(path.stem, path) != path:
            raise InputError(f"{path}: has the same name as {found[path.stem].name}. Keep one of them.")
    return found


def _partner(files: Mapping[str, Path], name: str, folder: object, boxes: str) -> Path:
    if name not in files:
        raise InputError(f"{folder}: has no file for {name}, which {boxes} names. Name each view's files alike.")
    return files[name]


def _image_names(table: pd.DataFrame, stems: Collection[str]) -> pd.Series:
    """A row may name a file with or without its extension, and spreadsheets drop the zeros of 000010."""
    known = {str(int(stem)): stem for stem in stems if stem.isdecimal()} | {stem: stem for stem in stems}
    return table["image"].map(lambda name: known.get(str(name), Path(str(name)).stem))


def _read_boxes(boxes: BoxesLike) -> pd.DataFrame:
    label = boxes if isinstance(boxes, str | os.PathLike) else "The boxes"
    with pictures.reading(label, f"Give pixels in the columns {', '.join(CORNERS)}."):
        if isinstance(boxes, str | os.PathLike):
            boxes = read_csv(Path(boxes).expanduser())
        table = boxes if isinstance(boxes, pd.DataFrame) else pd.DataFrame(np.atleast_2d(boxes), columns=CORNERS)
        table = table.rename(columns=lambda name: str(name).strip().lower()).reset_index(drop=True)
        corners = np.stack([table[name].to_numpy(float, na_value=np.nan) for name in CORNERS], 1)
    if len(wrong := np.flatnonzero(~((corners[:, 2:] > corners[:, :2]) & np.isfinite(corners).all(1)[:, None]).all(1))):
        raise InputError(f"{label}: row {wrong[0] + 1} is not a box. Give corners, not a width and a height.")
    if table.empty:
        raise InputError(f"{label}: holds no box. Give at least one.")
    return table


def _read(images: Mapping[str, ImageLike], rows: pd.DataFrame, calibration: ImageLike | None) -> Frame:
    pixels: dict[str, Pixels] = {}
    for sensor, image in images.items():
        label = _label(sensor, image)
        pixels[sensor] = _scan(image, calibration, pixels) if sensor == "scan" else _picture(sensor, image)
        (height, width), (own_height, own_width) = shape_of(pixels), pixels[sensor].valid.shape
        if abs(own_width * height / (own_height * width) - 1) > ASPECT_TOLERANCE:
            raise InputError(
                f"{label}: is {own_width} by {own_height} pixels, and its partner is {width} by {height}. "
                "Register and crop them to the same view."
            )
    boxes = rows[CORNERS].to_numpy(float).clip(0, [width, height] * 2)
    if len(outside := rows.index[(boxes[:, 2:] - boxes[:, :2] < 1).any(1)]):
        raise InputError(
            f"{_label(*next(iter(images.items())))}: the box in row {outside[0] + 1} covers none of its {width} by "
            f"{height} pixels. Give boxes in pixels, from the top left corner."
        )
    return Frame(pixels, boxes)


def _picture(sensor: str, image: ImageLike) -> Pixels:
    if not isinstance(image, np.ndarray):
        return pictures.read_picture(Path(image).expanduser(), sensor)
    with pictures.reading(_label(sensor, image), "Check the array."):
        return pictures.from_array(image, sensor)


def _scan(scan: ImageLike, calibration: Any, pixels: Mapping[str, Pixels]) -> Pixels:
    points = scan if isinstance(scan, np.ndarray) else scans.read_points(Path(scan).expanduser())
    if not isinstance(calibration, np.ndarray):
        calibration = scans.read_calibration(Path(calibration).expanduser())
    return scans.project(points, calibration, shape_of(pixels), _label("scan", scan)).pixels
