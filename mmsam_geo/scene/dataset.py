"""A scene as a lazy xarray Dataset."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from uuid import uuid4

import dask.array
import numpy as np
import xarray
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords

from mmsam_geo.sources.stored import Values

CHUNK = 1024


def lazy_dataset(
    grid: GeoBox, bands: Mapping[str, Sequence[str]], read: Callable[[str, GeoBox], Values]
) -> xarray.Dataset:
    dataset = xarray.Dataset(coords=xr_coords(grid))
    for sensor, names in bands.items():
        values = dask.array.map_blocks(
            partial(_read_chunk, partial(read, sensor), grid),
            name=f"{sensor}-{uuid4().hex}",
            chunks=dask.array.core.normalize_chunks((-1, CHUNK, CHUNK), (len(names), *grid.shape)),
            dtype=np.float32,
            meta=np.empty((0, 0, 0), np.float32),
        )
        array = xarray.DataArray(values, {f"{sensor}_band": list(names)}, (f"{sensor}_band", "y", "x"))
        dataset[sensor] = array.squeeze(f"{sensor}_band", drop=True) if len(names) == 1 else array
        dataset[sensor].encoding["grid_mapping"] = "spatial_ref"
    return dataset


def _read_chunk(read: Callable[[GeoBox], Values], grid: GeoBox, block_info: dict) -> Values:
    _, rows, columns = block_info[None]["array-location"]
    return read(grid[slice(*rows), slice(*columns)])
