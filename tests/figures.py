"""Shapes to test with, and measures of them."""

from itertools import pairwise

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize
from scipy.ndimage import gaussian_filter

from mmsam_geo.pixels import Pixels
from mmsam_geo.polygons.edges import EdgeMap
from mmsam_geo.polygons.trace import trace
from mmsam_geo.scene.normalise import normaliser

PIXEL = 0.2
TURNS, SEEDS = (0.0, 360.0), (0, 10_000)


def given(*ranges, draws=25):
    """Run the test on seeded draws, each from a list or between two bounds."""

    def draw(rng, span):
        if isinstance(span, list):
            return span[rng.integers(len(span))]
        return int(rng.integers(*span)) if isinstance(span[0], int) else rng.uniform(*span)

    def decorate(test):
        def run():
            rng = np.random.default_rng(0)
            for _ in range(draws):
                test(*(draw(rng, span) for span in ranges))

        return run

    return decorate


def box(*bounds):
    return shapely.MultiPolygon([shapely.box(*bounds)])


def iou(first, second):
    return (first & second).area / (first | second).area


def picture(truth):
    """The share of each pixel that the shape covers, and the pixels' transform."""
    west, south, east, north = truth.buffer(4).bounds
    x, y = np.meshgrid(np.arange(west, east, PIXEL), np.arange(north, south, -PIXEL))
    return shapely.contains_xy(truth, x + PIXEL / 2, y - PIXEL / 2) * 1.0, Affine(PIXEL, 0, west, 0, -PIXEL, north)


def heights(*roofs):
    """The edges of flat roofs, each a shape and its height, as a scene would give them."""
    ground, transform = picture(shapely.union_all([shape for shape, _ in roofs]))
    metres = rasterize(roofs, ground.shape, transform=transform, dtype="float32")
    scaled = normaliser("height", None)(Pixels(metres[None], np.ones(ground.shape, bool)))
    return EdgeMap([(scaled.values, scaled.valid)], transform)


def traced(truth):
    """The outline that a smooth model would give: blurred by 3 pixels, and traced on cells of 4."""
    mask, transform = picture(truth)
    logits = gaussian_filter(mask - 0.5, 3)[::4, ::4]
    return trace(logits, transform @ Affine.translation(-1.5, -1.5) @ Affine.scale(4))


def blob(seed, smoothing=1.5):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(24, 24)), smoothing)
    return trace(noise - np.median(noise), Affine(4 * PIXEL, 0, 0, 0, -4 * PIXEL, 0))


def bends(shape):
    """By how many degrees the outline turns at each corner. A vertex on a straight wall is no corner."""
    edges = [np.diff(np.array(ring.coords) @ [1, 1j]) for ring in shapely.get_rings(shapely.get_parts(shape))]
    turns = np.concatenate([np.abs(np.angle(ring / np.roll(ring, 1), deg=True)) for ring in edges])
    return turns[turns > 0.5]


def common_wall(first, second):
    """The length of the segments that both have, vertex for vertex."""

    def segments(shape):
        rings = (ring.coords[:] for ring in shapely.get_rings(shapely.get_parts(shape)))
        return {frozenset(pair) for ring in rings for pair in pairwise(ring)}

    return sum(shapely.LineString(list(pair)).length for pair in segments(first) & segments(second))
