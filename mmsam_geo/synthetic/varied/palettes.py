"""The colours of a varied town. They are plausible, not measured."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmsam_geo.synthetic.materials import CODES

# Each palette's material, and the colours from which an object takes one.
PALETTES = {
    "lawn": ("grass", "5f7444 6c7c4a 56693f 7c8252 4c6040 66705a"),
    "dry grass": ("grass", "8c8a5e 9a8f6c 7d7858 a39878 6f6c50"),
    "leaf litter": ("soil", "6b5d4c 5c5244 77695a 615a50"),
    "soil": ("soil", "9b8868 8a7558 ab9c80 7a6a58"),
    "laterite": ("soil", "a5795a 9a7a60 b08d6c 8c7868"),
    "gravel": ("sand", "b8a48e a8927e c2b4a0 9c8c80 b09078"),
    "mud": ("sand", "b39b7c a88e70 bfa888 9e8870 b8a48c"),
    "asphalt": ("asphalt", "68696c 747476 55575c 807e7c 45474b 8c8a86"),
    "concrete": ("paving", "b0aba0 9c9890 bfb8aa a8988a cac6bc 8a8884"),
    "pool": ("water", "4fb0c8 62bfcc 3f98bd 3f8f8a 2f6ea0 8fcfd8 3c5a50"),
    "river": ("water", "34463f 3d4f52 5a5f48 26343c 6f6a52"),
    "leaves": ("leaves", "41592f 4c6636 37502f 5b6d38 465a3e 2f4430 56643c"),
    "autumn": ("leaves", "7a6a3a 80573a 6c6c3c 5c4638"),
    "twigs": ("leaves", "6f655a 7d7468 5c544c 877c6c"),
    "crop": ("grass", "55783c 7d8c48 b0a060 405c34"),
    "vehicle": ("paint", "e6e6e4 26282c a3a7ad 96292a 2d4673 d8d8d8 55585e f0f0f0 34363a"),
    "white": ("paint", "e6e6e4 dcdcd8 f0f0ee"),
    "glass": ("paint", "20262e 2c343c 3c4854"),
    "container": ("metal", "9a4030 2f5488 c8c8c4 b8702c 3c6c54 7c3430 8a8e92"),
    "court": ("court", "a5533f 3f6b4a 3d5f9a 2f4a38 6f6f72 b9694a 4d7d45"),
    "panel": ("panel", "3a4a66 56657d 2c3445 232a38 454f60"),
    "shingle": ("slate", "4a4a4c 5c5c5e 707070 38393c 5e554c 858482 6c6258 4c5450 9a9894 54463e"),
    "desert tile": ("tile", "9a7c68 8a7468 a88c78 7c6c64 a07058 8c8480 b0a090 6c625c"),
    "clay": ("tile", "b4704f a65f45 c08a66 8d5a48 b98060 c49c7c a88468"),
    "old clay": ("tile", "7b5a4c 6c5048 8a6450 5c4c48 94604a 55504e"),
    "slate": ("slate", "565a62 666970 484b52 767472 3a3d44 8a929c"),
    "felt": ("felt", "8f8d88 a9a69e 636364 c2c0b8 48484a 7c766c dcdad4"),
    "tin": ("metal", "a5adb4 8c9094 c5c9cc 8a6a58 7c5844 9a8c80 707478 b8b4ac 94847a"),
    "painted": ("metal", "3f6fb0 5588c4 a04838 4c8068 d8dcdc 8c3c38 7f93a3"),
    "cladding": ("metal", "c5c9cc a5adb4 e4e4e0 7f93a3 8c8c88 b8b0a0 5c6064"),
    "wall": ("paving", "d8d2c4 c4b8a4 e4e2dc a8a49c 9c6c58 c8a890 b8bcc0"),
}
COLOURS = {
    name: np.array([list(bytes.fromhex(colour)) for colour in colours.split()], np.float32) / 255
    for name, (_, colours) in PALETTES.items()
}


class Paint(NamedTuple):
    material: int
    colour: NDArray[np.float32]

    def shaded(self, factor: float) -> "Paint":
        return Paint(self.material, self.colour * np.float32(factor))


def pick_paint(palette: str, rng: Generator) -> Paint:
    colours = COLOURS[palette]
    tint = 1 + 0.015 * rng.standard_normal(3, np.float32) + (rng.random() - 0.5) * 0.2
    return Paint(CODES[PALETTES[palette][0]], colours[int(rng.random() * len(colours))] * tint)
