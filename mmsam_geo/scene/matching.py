"""The shift between two sensors' pictures of one place, from the directions of their edges."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mmsam_geo.pixels import Pixels

MIN_BLOCKS = 6  # fewer cannot show that they agree


@dataclass(frozen=True)
class Match:
    """What lies at a pixel of the reference lies `right` and `down` pixels from it in the other picture."""

    right: float
    down: float
    confidence: float  # standard errors, over the blocks, by which this shift beats the best one elsewhere
    clearest: tuple[int, int]  # column and row of the block that matches best


def edge_directions(pixels: Pixels) -> NDArray[np.complex64]:
    """Each edge's direction as a doubled angle, so that light-to-dark matches dark-to-light. Strong edges saturate."""
    valid = np.pad(pixels.valid, 1)
    inside = valid[1:-1, 1:-1] & valid[:-2, 1:-1] & valid[2:, 1:-1] & valid[1:-1, :-2] & valid[1:-1, 2:]
    directions = _directions(pixels.values, inside)
    if len(pixels.values) > 1:  # edges of hue count double: shadows, which lie beside their objects, have weaker ones
        directions += 2 * _directions(pixels.values / (pixels.values.sum(axis=0) + np.float32(0.1)), inside)
    return directions


def match(reference: Pixels, other: Pixels, *, block: int, reach: int, apart: float) -> Match | None:
    """The best shift of up to `reach` pixels, or None if the pictures share too few edges or it lies beyond.

    Each square of `block` pixels gives its own correlations. A rival shift lies at least `apart` pixels away.
    """
    surfaces = _correlations(edge_directions(reference), edge_directions(other), block, reach)
    used = surfaces.any(axis=(2, 3))
    if used.sum() < MIN_BLOCKS:
        return None
    total = surfaces.sum(axis=(0, 1))
    row, column = np.unravel_index(total.argmax(), total.shape)
    if not (0 < row < 2 * reach and 0 < column < 2 * reach):
        return None
    rows, columns = np.indices(total.shape)
    elsewhere = np.where(np.hypot(rows - row, columns - column) >= apart, total, -np.inf)
    rival_row, rival_column = np.unravel_index(elsewhere.argmax(), total.shape)
    leads = surfaces[..., row, column] - surfaces[..., rival_row, rival_column]
    standard_error = leads[used].std(ddof=1) / np.sqrt(used.sum())
    best_row, best_column = np.unravel_index(leads.argmax(), leads.shape)
    return Match(
        right=float(column - reach + _vertex(*total[row, column - 1 : column + 2])),
        down=float(row - reach + _vertex(*total[row - 1 : row + 2, column])),
        confidence=float(leads[used].mean() / (standard_error + 1e-6)),
        clearest=(int((best_column + 0.5) * block), int((best_row + 0.5) * block)),
    )


def _directions(values: NDArray[np.float32], inside: NDArray[np.bool_]) -> NDArray[np.complex64]:
    across, down = values[:, 1:-1, 2:] - values[:, 1:-1, :-2], values[:, 2:, 1:-1] - values[:, :-2, 1:-1]
    doubled = np.zeros(inside.shape, np.complex64)
    doubled.real[1:-1, 1:-1] = (across * across - down * down).sum(axis=0)
    doubled.imag[1:-1, 1:-1] = 2 * (across * down).sum(axis=0)
    doubled *= inside
    strength = np.abs(doubled)
    return doubled / (strength + np.float32(strength.sum() / max(inside.sum(), 1) + 1e-7))


def _correlations(reference: NDArray, other: NDArray, block: int, reach: int) -> NDArray[np.float32]:
    """(block rows, block columns, down, right): each block of the reference against the other at every shift."""
    side = block + 2 * reach
    to_whole_blocks = [(0, -length % block) for length in reference.shape]
    blocks = sliding_window_view(np.pad(reference, to_whole_blocks), (block, block))[::block, ::block]
    around = sliding_window_view(np.pad(np.pad(other, to_whole_blocks), reach), (side, side))[::block, ::block]
    blocks = blocks - blocks.mean(axis=(2, 3), keepdims=True)
    spectra = np.fft.fft2(around) * np.fft.fft2(blocks, (side, side)).conj()
    return np.fft.ifft2(spectra).real[..., : 2 * reach + 1, : 2 * reach + 1]


def _vertex(before: float, peak: float, after: float) -> float:
    """Where a parabola through three neighbours peaks, relative to the middle one."""
    return (before - after) / min(2 * (before - 2 * peak + after), -1e-12)
