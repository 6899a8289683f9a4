"""From predictions to footprints. Jobs and the `Segmenter` both shape here, and nowhere else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import shapely

from mmsam_geo.errors import InputError
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.polygons.evidence import roofed_walls
from mmsam_geo.polygons.footprints import CORNERS, Evidence, regularise_all, separate
from mmsam_geo.polygons.parcels import split


@dataclass(frozen=True)
class Shaping:
    """The user's choices. Dask workers receive them, and their `repr` is part of a job's identity."""

    raw_outlines: bool = False
    corners: str = "auto"

    def __post_init__(self) -> None:
        if self.corners not in CORNERS:
            raise InputError(f"{self.corners}: not a kind of corners. Choose from {', '.join(CORNERS)}.")


@dataclass(frozen=True)
class Shaper:
    """The steps, in their order. With raw outlines, the first two change no geometry."""

    predictor: Predictor
    options: Shaping = Shaping()

    @property
    def resolution(self) -> float:
        return float(self.predictor.grid.affine.a)

    def shape(self, predictions: Sequence[Prediction]) -> list[Prediction]:
        """Straighten the walls of each prediction, and drop its logits.

        A building that was joined from several tiles comes with no logits.
        """
        if self.options.raw_outlines:
            return [replace(prediction, logits=None) for prediction in predictions]
        outlines, evidence = [prediction.geometry for prediction in predictions], list(map(_evidence, predictions))
        shapes = regularise_all(outlines, self.resolution, self.options.corners, evidence)
        return [
            replace(prediction, geometry=shape, logits=None, roofed=tuple(roofed))
            for prediction, shape, roofed in zip(predictions, shapes, roofed_walls(shapes, evidence), strict=True)
        ]

    def partition(
        self,
        shaped: Sequence[Prediction],
        neighbours: Sequence[shapely.Geometry] = (),
        nearby: Sequence[Prediction] = (),
    ) -> list[Prediction]:
        """Settle the walls that footprints share with each other, and with `neighbours`, which stay as they are.

        `nearby` are shaped predictions in the same street that touch none of them.
        """
        if self.options.raw_outlines:
            return list(shaped)
        shapes = separate(
            [prediction.geometry for prediction in shaped],
            [prediction.score for prediction in shaped],
            resolution=self.resolution,
            corners=self.options.corners,
            fixed=neighbours,
            roofed=[middle for prediction in shaped for middle in prediction.roofed],
            nearby=[prediction.geometry for prediction in nearby],
        )
        # A building that was given twice gets the same footprint twice. Each prompt keeps it, but only one find does.
        surest = {shapes[i]: i for i in sorted(range(len(shaped)), key=lambda i: shaped[i].score)}
        return [
            replace(prediction, geometry=shape if prediction.prompted or surest[shape] == index else None)
            for index, (prediction, shape) in enumerate(zip(shaped, shapes, strict=True))
        ]

    def split(self, footprints: Sequence[Prediction], cutters: shapely.STRtree) -> list[tuple[int, int, Prediction]]:
        """The pieces between parcels or lines, each after the index of its footprint and that of its parcel, or -1."""
        pieces = split([footprint.geometry for footprint in footprints], cutters)
        return [(index, parcel, replace(footprints[index], geometry=shape)) for index, parcel, shape in pieces]


def _evidence(prediction: Prediction) -> Evidence:
    logits = prediction.logits
    return Evidence((logits.values, logits.transform), logits.edges, prediction.prompt_shape) if logits else Evidence()
