"""What the town is made of. The values are plausible, not measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Material:
    colours: tuple[str, ...]  # each object takes one
    infrared: tuple[float, float]  # reflectance at 850 and 1550 nm
    backscatter: float  # dB
    grain: float  # strength of the fine texture


MATERIALS = {
    "grass": Material(("5f7444", "6c7c4a", "56693f", "7c8252", "8c8a5e"), (0.45, 0.25), -13, 0.07),
    "soil": Material(("9b8868", "8a7558", "ab9c80"), (0.28, 0.36), -12, 0.06),
    "asphalt": Material(("68696c", "747476", "5b5d62", "807e7c"), (0.09, 0.12), -22, 0.025),
    "paving": Material(("b0aba0", "9c9890", "bfb5a2", "a8988a"), (0.33, 0.38), -18, 0.03),
    "water": Material(("4fb0c8", "62bfcc", "3f98bd"), (0.02, 0.005), -26, 0.02),
    "leaves": Material(("41592f", "4c6636", "37502f", "5b6d38", "465a3e"), (0.52, 0.2), -8, 0.12),
    "paint": Material(("e6e6e4", "26282c", "a3a7ad", "96292a", "2d4673", "d8d8d8", "55585e"), (0.35, 0.3), -2, 0.01),
    "tile": Material(("b4704f", "a65f45", "c08a66", "8d5a48", "b98060", "7b5a4c"), (0.36, 0.45), -9, 0.05),
    "slate": Material(("565a62", "666970", "484b52", "767472"), (0.13, 0.16), -10, 0.035),
    "felt": Material(("8f8d88", "a9a69e", "636364", "c2c0b8"), (0.2, 0.24), -15, 0.03),
    "metal": Material(("c5c9cc", "a5adb4", "dcdcd8", "7f93a3"), (0.32, 0.45), -5, 0.012),
    "panel": Material(("3a4a66", "56657d", "2c3445", "6f7f96", "454f60"), (0.08, 0.1), -12, 0.015),
    "court": Material(("a5533f", "3f6b4a", "3d5f9a", "2f4a38", "6f6f72", "b9694a", "4d7d45"), (0.15, 0.2), -20, 0.015),
    "sand": Material(("d2c3a2", "c2ad88", "b8b2a6", "e0d8c4", "a07c5c"), (0.4, 0.5), -14, 0.04),
}
CODES = {name: code for code, name in enumerate(MATERIALS)}


def pick_colour(material: str, rng: np.random.Generator) -> NDArray[np.float32]:
    channels = np.array(list(bytes.fromhex(rng.choice(MATERIALS[material].colours)))) / 255
    return (channels * rng.uniform(0.92, 1.08) * rng.uniform(0.98, 1.02, 3)).astype(np.float32)


def reflectance(colour: NDArray, material: NDArray, wavelengths: Sequence[float] | NDArray) -> NDArray[np.float32]:
    """(wavelengths, ...) from display colour (3, ...) in the visible, and past the red edge from the material."""
    red, green, blue = 0.6 * colour**2.2
    near, short = np.moveaxis(np.array([kind.infrared for kind in MATERIALS.values()])[material], -1, 0)
    texture = 0.7 + 0.7 * colour[1]
    knots = {380: 0.7 * blue, 460: blue, 550: green, 650: red, 690: red, 750: 0.95 * near * texture}
    knots |= {850: near * texture, 1100: near * texture, 1550: short * texture}
    weights = np.array([np.interp(wavelengths, list(knots), row) for row in np.eye(len(knots))], np.float32)
    return np.einsum("kw,k...->w...", weights, np.array(list(knots.values()), np.float32))
