"""Segmenting and training on the user's own images."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mmsam_geo.errors import InputError
from mmsam_geo.extras import require
from mmsam_geo.frames.dataset import Dataset
from mmsam_geo.frames.frame import SIDE, Frame
from mmsam_geo.frames.pairs import BoxesLike, ImageLike, is_folder, list_pairs
from mmsam_geo.images.masks import STOCK_MODEL, Found, Masker
from mmsam_geo.models.spec import find_model
from mmsam_geo.outputs.drafts import check_file, draft_folder, protect_inputs, put_in_place, reporting, resolved
from mmsam_geo.progress import progress
from mmsam_geo.training.settings import Settings

if TYPE_CHECKING:
    from mmsam_geo.teach import TrainedModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Masks:
    masks: NDArray[np.bool_]
    """(boxes, height, width), at the size of the RGB image, or else of the first."""
    scores: NDArray[np.float64]
    """SAM's own estimate of each mask's IoU."""

    @property
    def ids(self) -> NDArray[np.uint16]:
        """One map: i + 1 on the mask of box i. Where masks overlap, the smaller is on top."""
        return _on_one_map(self.masks.shape[1:], zip(range(len(self.masks)), self.masks, self.scores, strict=True))


def _on_one_map(shape: tuple[int, ...], masks: Iterable[Found]) -> NDArray[np.uint16]:
    ids, areas = np.zeros(shape, np.uint16), np.full(shape, np.inf, np.float32)
    for index, mask, _ in masks:
        area = np.count_nonzero(mask)
        won = mask & (areas > area)
        ids[won], areas[won] = index + 1, area
    return ids


class ImageSegmenter:
    """Keeps a model open, and segments one view at a time.

    Args:
        model: A model's name or folder. By default stock SAM 2.1 tiny.
        side: Pixels to scale each image's longer side to. Use the side that the model was trained at.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, side: int = SIDE) -> None:
        self._masker = Masker(find_model(model or STOCK_MODEL), side)
        self._said: set[str] = set()

    def segment(self, images: Mapping[str, ImageLike], boxes: BoxesLike, calibration: ImageLike | None = None) -> Masks:
        """A mask for each box.

        Args:
            images: One view: a file or an array for each sensor.
            boxes: xmin, ymin, xmax, ymax in pixels, as a CSV file, a table or an array.
            calibration: KITTI's calibration file or a (3, 4) matrix, for the sensor `scan`.
        """
        if any(map(is_folder, images.values())):
            raise InputError("ImageSegmenter takes one view at a time. For folders, call segment_images.")
        return self.segment_frame(list_pairs(images, boxes, calibration)[0].read())

    def segment_frame(self, frame: Frame) -> Masks:
        result = Masks(np.zeros((len(frame.boxes), *frame.shape), bool), np.zeros(len(frame.boxes)))
        for index, mask, score in self.each_mask(frame):
            result.masks[index], result.scores[index] = mask, score
        return result

    def each_mask(self, frame: Frame) -> Iterator[Found]:
        name, sensors = self._masker.spec.name, list(frame.pixels)
        unknown = [sensor for sensor in sensors if sensor not in self._masker.taken(frame)]
        if unknown and len(sensors) > 1:
            raise InputError(
                f"{name}: has no adapter for this {unknown[0]} image, and fusing a sensor without one lowers accuracy. "
                "Leave it out, or run `mmsam-geo images train` and pass its folder as --model."
            )
        for sensor in set(unknown) - self._said:
            logger.warning("%s has no adapter for this %s image, so it is read as false colour.", name, sensor)
        self._said.update(unknown)
        levels = self._masker.as_colour(frame, unknown[0]) if unknown else self._masker.fused(frame, [sensors])[0]
        return self._masker.masks(frame, levels)


def segment_images(
    images: Mapping[str, ImageLike],
    boxes: BoxesLike,
    output: str | os.PathLike[str],
    *,
    calibration: ImageLike | None = None,
    model: str | os.PathLike[str] | None = None,
    side: int = SIDE,
    overwrite: bool = False,
) -> list[Path]:
    """Write `Masks.ids` as a 16-bit PNG or, where the images are folders, a folder with a PNG for each view.

    Args:
        images: A file, an array or a folder for each sensor. Folders are paired by their files' names.
        boxes: xmin, ymin, xmax, ymax in pixels, as a CSV file, a table or an array. Folders need a column `image`.
        output: The PNG or the folder to write.
        calibration: KITTI's calibration, for the sensor `scan`: a file, a folder of them, or a (3, 4) matrix.
        model: A model's name or folder. By default stock SAM 2.1 tiny.
        side: Pixels to scale each image's longer side to.
        overwrite: Whether to replace masks that are already there.

    Returns:
        The files written.
    """
    entries, output = list_pairs(images, boxes, calibration), resolved(output)
    given = [resolved(image) for image in images.values() if not isinstance(image, np.ndarray)]
    if output in given:
        raise InputError(f"{output}: is one of the inputs. Choose another output.")
    if any(map(is_folder, given)):
        with reporting(output):
            output.mkdir(exist_ok=True)
        targets = [output / f"{entry.name}.png" for entry in entries]
    elif output.suffix.lower() == ".png":
        targets = [output]
    else:
        raise InputError(f"{output}: masks are written as PNG. Give a name that ends in .png.")
    inputs = [file for path in given for file in (path.iterdir() if path.is_dir() else [path])]
    protect_inputs(targets, inputs)
    for target in targets:
        check_file(target, overwrite)
    segmenter = ImageSegmenter(model, side)
    with progress("Segmenting", len(entries), "images") as advance:
        for entry, target in zip(entries, targets, strict=True):
            frame = entry.read()
            ids = _on_one_map(frame.shape, segmenter.each_mask(frame))
            with draft_folder(target) as folder, reporting(target):
                Image.fromarray(ids).save(folder / target.name)
                put_in_place(folder / target.name, target, overwrite)
            advance()
    return targets


def train_images(
    images: Mapping[str, ImageLike],
    boxes: BoxesLike,
    output: str | os.PathLike[str],
    *,
    calibration: ImageLike | None = None,
    side: int = SIDE,
    model: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = Settings.seed,
    recipe: str = Settings.recipe,
    tuning: str | None = None,
    loss: str = Settings.loss,
    batch: int = Settings.batch,
    memory: float = Settings.memory,
) -> "TrainedModel":
    """Teach a model new sensors from views with boxes, and no masks.

    Args:
        images: A folder for each sensor. Files are paired by name.
        boxes: A CSV file or table with the columns image, xmin, ymin, xmax and ymax, in pixels.
        output: The model folder to write.
        calibration: KITTI's calibration, for the sensor `scan`: a file, a folder of them, or a (3, 4) matrix.
        side: Pixels to scale each image's longer side to.
        model: The name or folder of the model to start from. By default stock SAM 2.1 tiny.

    The other arguments are those of `mmsam_geo.train`.
    """
    require("train", "Training")
    from mmsam_geo.teach import train_dataset

    entries = list_pairs(images, boxes, calibration)
    first = next(iter(images.values()))
    label = "The arrays" if isinstance(first, np.ndarray) else os.fspath(first)
    return train_dataset(
        Dataset(label, ["object"], lambda split: entries),
        output,
        side=side,
        model=model,
        overwrite=overwrite,
        minutes=minutes,
        steps=steps,
        seed=seed,
        recipe=recipe,
        tuning=tuning,
        loss=loss,
        batch=batch,
        memory=memory,
    )
