"""From predictions to footprints. Jobs and the `Segmenter` both shape here, and nowhere else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import shapely

from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.polygons.footprints import regularise, separate


@dataclass(frozen=True)
class Shaping:
    """The user's choices. Dask workers receive them, and their `repr` is part of a job's identity."""

    raw_outlines: bool = False
    corners: str = "auto"


@dataclass(frozen=True)
class Shaper:
    """Both steps return one prediction for each that they are given, in order, with a new geometry."""

    predictor: Predictor
    options: Shaping = Shaping()

    def shape(self, predictions: Sequence[Prediction]) -> list[Prediction]:
        """Straighten the walls of one tile's predictions, and drop their logits.

        A building that was joined from several tiles comes with no logits.
        """
        shapes = [prediction.geometry for prediction in predictions]
        if not self.options.raw_outlines:
            shapes = [regularise(shape, self.predictor.grid.affine.a) for shape in shapes]
        return [replace(p, geometry=shape, logits=None) for p, shape in zip(predictions, shapes, strict=True)]

    def partition(self, shaped: Sequence[Prediction], neighbours: Sequence[shapely.Geometry] = ()) -> list[Prediction]:
        """Settle the ground that footprints share with each other, and with `neighbours`, which stay as they are."""
        if self.options.raw_outlines:
            return list(shaped)
        shapes = separate(
            [*(p.geometry for p in shaped), *neighbours],
            [*(p.score for p in shaped), *[float("inf")] * len(neighbours)],
        )
        return [replace(p, geometry=shape) for p, shape in zip(shaped, shapes, strict=False)]
