"""The contract between the predictor and whatever runs the network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Levels = list[NDArray[np.float16]]
"""Feature maps, (1, channels, side, side), from fine to coarse. The last has one cell per 16 px."""


@dataclass(frozen=True)
class Subgraph:
    """A piece of the network that runs as one graph. Feature levels go in and come out as float16.

    - encode: one sensor's image of `size` pixels a side -> its levels
    - fuse: validity, which sensors are newest, then each sensor's levels -> the fused levels, then the sensors' weights
    - decode: windows of the levels, points, labels, origins, the logits to correct or zeros -> logits, scores
    - detect: the levels -> the detector's logits
    """

    kind: Literal["encode", "fuse", "decode", "detect"]
    sensors: tuple[str, ...] = ()
    size: int = 0
    sparse: bool = False
    """Whether an encoder may read only a sample of the distant cells: see `cpu/sparse.py`."""


class Interrupted(Exception):
    """The run was abandoned for more urgent work."""


class Runtime(Protocol):
    tiles_in_hand: int
    """How many tiles to work on at once, so that reading and tracing keep the encoder fed."""
    decoded_together: int | None
    """How many prompts to decode in one run, or None for all that have windows of one size."""

    @property
    def fingerprint(self) -> str:
        """Changes whenever the same inputs could give other outputs."""

    def prepare(self, parts: Iterable[Subgraph]) -> None:
        """Name the parts that will run. Compiling them together is quicker than one by one."""

    def load(self, part: Subgraph) -> object:
        """Get the part ready now, rather than at its first run."""

    def run(self, part: Subgraph, inputs: Sequence[NDArray]) -> list[NDArray]:
        """Safe to call from any thread."""

    def interrupt(self, thread: int) -> None:
        """If that thread is encoding, end it with `Interrupted`."""
