"""An xarray DataArray as a raster. A lazy array stays lazy: only the windows read are computed."""

from collections.abc import Sequence

import numpy as np
import xarray
from numpy.typing import NDArray
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.xr import ODCExtensionDa
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import chosen_crs, split_crs
from mmsam_geo.sources.raster_file import nanometres
from mmsam_geo.sources.stored import Band, StoredRaster, nearest_indices


class ArrayRaster(StoredRaster):
    def __init__(self, array: xarray.DataArray, label: str, crs: CRS | None) -> None:
        self.label = label
        geography = ODCExtensionDa(array)
        grid, spatial = geography.geobox, geography.spatial_dims
        if not isinstance(grid, GeoBox) or spatial is None:
            raise InputError(f"{label}: has no regular x and y coordinates. Open it with rioxarray or odc-geo.")
        if grid.crs is not None:
            stated, self.vertical_unit = split_crs(grid.crs.wkt)
            crs = chosen_crs(stated, crs)
        if crs is None:
            raise InputError(f"{label}: states no CRS. Name it, as in crs='EPSG:2154'.")
        array = array.squeeze([dim for dim in array.dims if dim not in spatial and array.sizes[dim] == 1])
        others = [dim for dim in array.dims if dim not in spatial]
        if len(others) > 1 or "time" in others:
            raise InputError(f"{label}: has the dimensions {array.dims}. Select one image, as in .isel(time=0).")
        self._array = array.transpose(*others, *spatial) if others else array.transpose(*spatial).expand_dims("layer")
        self.grid = GeoBox(grid.shape, grid.affine, crs)
        self.dtype = array.dtype
        self.nodata = geography.nodata
        self.bands = _bands(self._array)

    def numbers(self, bands: Sequence[Band], window: Window, shape: tuple[int, int]) -> NDArray:
        rows, columns = nearest_indices(window, shape)
        whole = shape == (window.height, window.width)
        part = self._array.variable[(slice(None), *(window.toslices() if whole else (rows, columns)))]
        return part.to_numpy()[[band.number - 1 for band in bands]]


def _bands(array: xarray.DataArray) -> tuple[Band, ...]:
    count = array.shape[0]
    names = [name if isinstance(name, str) else "" for name in array[array.dims[0]].to_numpy().tolist()]
    wavelengths = np.broadcast_to(array.coords.get("wavelength", 0), count)
    scale, offset = float(array.attrs.get("scale_factor", 1)), float(array.attrs.get("add_offset", 0))
    unit = str(array.attrs.get("units", ""))
    return tuple(
        Band(number, name, unit=unit, scale=scale, offset=offset, wavelength=nanometres(float(wavelength)) or None)
        for number, (name, wavelength) in enumerate(zip(names, wavelengths, strict=True), 1)
    )
