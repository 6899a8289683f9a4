"""A file's points as cells in the cache. Every layer keeps a maximum, so files merge in any order without seams."""

import json
import math
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.cache import CacheEntry, cap_bytes, digest, file_stamp
from mmsam_geo.errors import InputError
from mmsam_geo.progress import progress
from mmsam_geo.sources.paths import on_disk
from mmsam_geo.sources.points.files import read_chunks
from mmsam_geo.sources.points.placement import Cloud
from mmsam_geo.sources.points.spill import BLOCK, FIRST, GROUND, WATER, Block, Spill
from mmsam_geo.sources.terrain.cells import CellLattice, Cells, Window

CAP_VARIABLE, DEFAULT_GB = "MMSAM_GEO_LIDAR_CACHE_GB", 10.0
_VERSION = 1
_PATCH = 8  # metres; density is counted in patches, so that empty land does not dilute it
_MIN_DENSITY = 0.1  # pulses per m²
_MIN_PATCHES = 4  # in a block; fewer, far from the rest, are strays
_FINEST = 5  # cells per metre

# Layers on the fine cells: "top", "colour", "water", "intensity0" to "intensity3".
# On metre cells: "ground" and "-ground" (highest and negated lowest), or "-lowest" if no point is classed as ground.
_METRE_LAYERS = ("ground", "-ground", "-lowest")


@dataclass(frozen=True)
class Binned:
    files: CacheEntry
    size: int
    """Fine cells along a block."""
    density: float
    layers: frozenset[str]
    windows: dict[Block, dict[str, Window]]
    """The cells that are stored, by block and layer."""

    def merge_into(self, cells: Cells, window: Window, layer: str) -> None:
        for block in window.blocks(BLOCK if layer in _METRE_LAYERS else self.size):
            stored = self.windows.get(block, {}).get(layer)
            if stored and (shared := stored.overlap(window)):
                values = self.files.read(partial(_load, block=block, layer=layer))
                target = cells[shared.within(window)]
                np.fmax(target, values[shared.within(stored)], out=target)


def binned(cloud: Cloud, lattice: CellLattice, size: int | None, *, intensity: bool) -> Binned:
    """The cells of `cloud`, made on first use. With no `size`, its density chooses one."""
    path = cloud.file.path
    stamp = file_stamp(on_disk(path), exact=True)

    def build(folder: Path) -> None:
        _build(folder, cloud, lattice, size, intensity)
        if file_stamp(on_disk(path), exact=True) != stamp:
            raise InputError(f"{path}: was changed while it was in use. Open it again.")

    key = digest(
        _VERSION,
        stamp,
        path.absolute().relative_to(on_disk(path.absolute())),
        cloud.crs.wkt,
        cloud.z_unit,
        lattice.crs.wkt,
        size,
        intensity,
    )
    files = CacheEntry("lidar", key, build, cap_bytes(CAP_VARIABLE, DEFAULT_GB))
    index = files.read(lambda folder: json.loads((folder / "index.json").read_bytes()))
    windows: dict[Block, dict[str, Window]] = defaultdict(dict)
    for column, row, layer, window in index["windows"]:
        windows[column, row][layer] = Window(*window)
    return Binned(files, index["size"], index["density"], frozenset(row[2] for row in index["windows"]), dict(windows))


def _build(folder: Path, cloud: Cloud, lattice: CellLattice, size: int | None, intensity: bool) -> None:
    path = cloud.file.path
    with tempfile.TemporaryFile(dir=folder) as store:
        spill = Spill(store, cloud, lattice, intensity=intensity)
        with progress(f"Reading {path.name}", cloud.file.count, "points") as advance:
            for points in read_chunks(path, intensity=intensity):
                spill.add(points)
                advance(len(points))
        blocks, density = _survey(spill)
        size = size or _cells_per_block(density, path)
        windows = []
        with progress(f"Rasterizing {path.name}", len(blocks), "blocks") as advance:
            for block in blocks:
                for layer, cells in _bin(spill, block, size, intensity).items():
                    if window := _save(folder / _layer_name(block, layer), cells, block):
                        windows.append((*block, layer, window))
                advance()
    (folder / "index.json").write_text(json.dumps({"size": size, "density": density, "windows": windows}))


def _survey(spill: Spill) -> tuple[list[Block], float]:
    """The blocks that hold more than strays, and the median number of pulses per m² where there are any."""
    side, counts = BLOCK // _PATCH, {}
    for block in spill.blocks:
        total = np.zeros(side**2)
        for points in spill.read(block):
            total += np.bincount(_cell_numbers(points, side), points["kind"] & FIRST, side**2)
        counts[block] = total[total > 0].astype(np.float32)
    enough = min(_MIN_PATCHES, max(map(len, counts.values()), default=0))
    if not enough:
        return [], 0.0
    dense = {block for block, patches in counts.items() if len(patches) >= enough}
    kept = [(x, y) for x, y in counts if not dense.isdisjoint(Window(x - 1, y - 1, x + 2, y + 2).blocks(1))]
    return kept, float(np.median(np.concatenate([counts[block] for block in dense]))) / _PATCH**2


def _cells_per_block(density: float, path: Path) -> int:
    """About one pulse to a cell: more would widen roofs, since a cell keeps its highest point."""
    if density == 0:
        raise InputError(f"{path}: it has no first returns that are not withheld or noise. Export the full cloud.")
    if density < _MIN_DENSITY:
        raise InputError(
            f"{path}: too sparse to outline buildings, with under {_MIN_DENSITY} pulses per m². "
            "Give the cloud before thinning, and check the units of its CRS."
        )
    return BLOCK // 4 * int(np.clip(4 * math.sqrt(density) + 0.25, 1, 4 * _FINEST))


def _cell_numbers(points: NDArray[np.void], size: int) -> NDArray[np.intp]:
    column, row = (points[axis].astype(np.uint32) * size >> 16 for axis in "xy")
    return np.asarray(row * size + column, np.intp)


def _bin(spill: Spill, block: Block, size: int, intensity: bool) -> dict[str, Cells]:
    layers: dict[str, Cells] = {}

    def layer(name: str) -> Cells:
        if name not in layers:
            layers[name] = np.full((BLOCK if name in _METRE_LAYERS else size) ** 2, -np.inf, np.float32)
        return layers[name]

    for points in spill.read(block):
        kind = points["kind"].copy()
        pulses = points.compress(kind & (FIRST | WATER) == FIRST)
        cell, z = _cell_numbers(pulses, size), pulses["z"].copy()
        np.maximum.at(layer("top"), cell, z)
        if spill.has_colour:
            highest = z == layer("top").take(cell)
            layer("colour")[cell[highest]] = pulses["colour"][highest]
        for channel in np.unique(pulses["channel"]) if intensity else ():
            own = pulses["channel"] == channel
            np.maximum.at(layer(f"intensity{channel}"), cell[own], pulses["intensity"][own].astype(np.float32))
        if (water := kind & WATER > 0).any():
            layer("water")[_cell_numbers(points.compress(water), size)] = 1
        low = points.compress(kind & (GROUND | WATER) > 0) if spill.has_ground else points
        cell, z = _cell_numbers(low, BLOCK), low["z"].copy()
        np.maximum.at(layer("-ground" if spill.has_ground else "-lowest"), cell, -z)
        if spill.has_ground:
            np.maximum.at(layer("ground"), cell, z)
    return {name: cells.reshape(math.isqrt(len(cells)), -1) for name, cells in layers.items()}


def _save(path: Path, cells: Cells, block: Block) -> Window | None:
    """Write the part of a block that holds anything, and say which cells those are."""
    held = cells > -np.inf
    rows, columns = (np.flatnonzero(held.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        return None
    np.save(path, cells[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1])
    left, top = (index * len(cells) for index in block)
    return Window(left + columns[0], top + rows[0], left + columns[-1] + 1, top + rows[-1] + 1)


def _load(folder: Path, block: Block, layer: str) -> Cells:
    return np.load(folder / _layer_name(block, layer), mmap_mode="r")


def _layer_name(block: Block, layer: str) -> str:
    return f"{block[0]}_{block[1]}_{layer}.npy"
