"""The result of every read: values with their validity."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Pixels:
    """`values` is (bands, height, width) and is 0 wherever `valid`, (height, width), is false."""

    values: NDArray[np.float32]
    valid: NDArray[np.bool_]
