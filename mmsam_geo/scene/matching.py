"""The shift between two sensors' pictures of one place, from the directions of their edges."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mmsam_geo.pixels import Pixels

MIN_BLOCKS = 6  # fewer cannot show that they agree
SIGN_WEIGHT = 0.7  # the least error on the four Hérault training scenes, of weights from 0 to 1


@dataclass(frozen=True)
class Match:
    """What lies at a pixel of the reference lies `right` and `down` pixels from it in the other picture."""

    right: float
    down: float
    confidence: float  # standard errors, over the blocks, by which this shift beats the best one elsewhere
    gain: float  # standard errors by which it beats no shift at all
    clearest: tuple[int, int]  # column and row of the block that matches best


def match(
    reference: Pixels, other: Pixels, *, block: int, reach: int, apart: float, shadows: bool, speckle: bool
) -> Match | None:
    """The best shift of up to `reach` pixels, or None if the pictures share too few edges or it lies beyond.

    Each square of `block` pixels gives its own correlations. A rival shift lies at least `apart` pixels away.
    `shadows` says that one picture shows heights and the other is lit by the sun, and `speckle` that one is radar.
    """
    edges = _smoothed_edges if speckle else partial(_edges, shadows=shadows)
    surfaces = _correlations(edges(reference), edges(other), block, reach)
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
    best_row, best_column = np.unravel_index(leads.argmax(), leads.shape)
    down, right = centre_of_peak(total, int(row), int(column))
    return Match(
        right=right - reach,
        down=down - reach,
        confidence=standard_errors(leads[used]),
        gain=standard_errors((surfaces[..., row, column] - surfaces[..., reach, reach])[used]),
        clearest=(int((best_column + 0.5) * block), int((best_row + 0.5) * block)),
    )


def standard_errors(leads: NDArray[np.floating]) -> float:
    """By how many standard errors the mean lies above zero."""
    return float(leads.mean() / (leads.std(ddof=1) / np.sqrt(len(leads)) + 1e-6))


def _edges(pixels: Pixels, shadows: bool) -> NDArray[np.complex64]:
    """(cues, rows, columns): each edge's direction as a complex number. Strong edges saturate."""
    valid = np.pad(pixels.valid, 1)
    inside = valid[1:-1, 1:-1] & valid[:-2, 1:-1] & valid[2:, 1:-1] & valid[1:-1, :-2] & valid[1:-1, 2:]
    gradients = _gradients(pixels.values, inside)
    # Squaring doubles the angle, so that light-to-dark matches dark-to-light.
    lines = _saturated(np.square(gradients).sum(axis=0), inside)
    if len(pixels.values) > 1:  # edges of hue count double, being less often those of shadows
        hues = pixels.values / (pixels.values.sum(axis=0) + np.float32(0.1))
        lines += 2 * _saturated(np.square(_gradients(hues, inside)).sum(axis=0), inside)
    if not shadows:
        return lines[None]
    # A shadow's far edge runs beside a wall and would pull the height about a metre towards it. Brightness falls
    # across that edge as height rises, but rises from the shadow onto the roof, so the sign tells them apart.
    rising = gradients.sum(axis=0)
    return np.stack([lines, _saturated(rising * np.abs(rising), inside) * SIGN_WEIGHT**0.5])


def _smoothed_edges(pixels: Pixels) -> NDArray[np.complex64]:
    """Like `_edges`, but averaged over a few pixels: speckle's random directions cancel, and a wall's add up."""
    from scipy import ndimage  # slow to import, and only radar needs it

    inside = ndimage.binary_erosion(pixels.valid, iterations=3)
    gradients = _gradients(ndimage.gaussian_filter(pixels.values, (0, 0.8, 0.8)), inside)
    return _saturated(ndimage.gaussian_filter(np.square(gradients).sum(axis=0), 2), inside)[None]


def _gradients(values: NDArray[np.float32], inside: NDArray[np.bool_]) -> NDArray[np.complex64]:
    gradients = np.zeros(values.shape, np.complex64)
    gradients.real[..., 1:-1] = values[..., 2:] - values[..., :-2]
    gradients.imag[:, 1:-1] = values[:, 2:] - values[:, :-2]
    gradients[:, ~inside] = 0
    return gradients


def _saturated(field: NDArray[np.complex64], inside: NDArray[np.bool_]) -> NDArray[np.complex64]:
    """Scaled so that an edge of mean strength counts a half, and none more than 1."""
    strength = np.abs(field)
    return field * (1 / (strength + np.float32(strength.sum() / max(inside.sum(), 1) + 1e-7)))


def _correlations(reference: NDArray, other: NDArray, block: int, reach: int) -> NDArray[np.float32]:
    """(block rows, block columns, down, right): each block of the reference against the other at every shift."""
    side, shifts = block + 2 * reach, 2 * reach + 1
    rows, columns = (-length % block for length in reference.shape[1:])
    reference = np.pad(reference, [(0, 0), (0, rows), (0, columns)])
    other = np.pad(other, [(0, 0), (reach, reach + rows), (reach, reach + columns)])
    surfaces = []
    for top in range(0, reference.shape[1], block):  # a row of blocks fits in the processor's cache
        blocks = sliding_window_view(reference[:, top : top + block], (block, block), (1, 2))[:, 0, ::block]
        around = sliding_window_view(other[:, top : top + side], (side, side), (1, 2))[:, 0, ::block]
        blocks = blocks - blocks.mean(axis=(2, 3), keepdims=True)
        # With "ortho" NumPy stays in single precision.
        spectra = np.fft.fft2(around, norm="ortho") * np.fft.fft2(blocks, (side, side), norm="ortho").conj()
        surfaces.append(np.fft.ifft2(spectra.sum(axis=0), norm="ortho").real[:, :shifts, :shifts])
    return np.stack(surfaces)


def centre_of_peak(surface: NDArray[np.float32], row: int, column: int) -> tuple[float, float]:
    """The centre of mass of the peak's cap, which depends less than its tip on how the two sets of pixels lie."""
    rows, columns = np.indices(surface.shape)
    floor = surface.max() - 0.3 * (surface.max() - np.median(surface))
    cap = np.maximum(surface - floor, 0) * (np.hypot(rows - row, columns - column) <= 4)
    cap[row, column] += 1e-9
    return float(np.average(rows, weights=cap)), float(np.average(columns, weights=cap))
