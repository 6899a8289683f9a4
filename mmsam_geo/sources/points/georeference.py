"""The CRS and the vertical unit that a LAS header states, read from its records as vendors really write them."""

import io
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate

import laspy
import numpy as np
import pyproj
import rasterio
from odc.geo import CRS
from PIL import Image, TiffImagePlugin, TiffTags
from pyproj.exceptions import CRSError
from rasterio.errors import NotGeoreferencedWarning

from mmsam_geo.sources.crs import split_crs

_WKT, _KEYS, _DOUBLES, _TEXT = 2112, 34735, 34736, 34737
_VERTICAL_CRS_KEY, _VERTICAL_UNIT_KEY = 4096, 4099
_METRES_IN_UNIT = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}

Stated = tuple[CRS | None, float | None]
"""A horizontal CRS, and the metres in a unit of z."""


def stated_reference(header: laspy.LasHeader) -> Stated:
    records = {
        record.record_id: bytes(record.record_data_bytes())
        for record in [*header.vlrs, *(header.evlrs or [])]
        if record.user_id == "LASF_Projection"
    }
    from_wkt = _from_wkt(records.get(_WKT, b"").decode(errors="replace").strip("\0"))
    from_keys = _from_keys(*(records.get(number, b"") for number in (_KEYS, _DOUBLES, _TEXT)))
    return from_wkt[0] or from_keys[0], from_wkt[1] or from_keys[1]


@lru_cache
def _from_wkt(text: str) -> Stated:
    # Angles "in metres" are degrees, which PROJ would take for radians.
    text = re.sub(r'(PRIMEM[^]]*]\s*,\s*UNIT\s*\[)\s*"met[^]]*', r'\1"degree",0.0174532925199433', text)
    with suppress(CRSError):
        return split_crs(text)
    # Vendors write compound systems that PROJ rejects round a sound horizontal one.
    unit = re.search(r'VERT_?CS.*UNIT\s*\[\s*"([^"]*)"', text, re.DOTALL)
    vertical = None if unit is None else 0.3048 if re.search("foot|feet|ft", unit[1], re.IGNORECASE) else 1.0
    start = text.find("PROJCS")
    inner = text[start:] if start >= 0 else ""
    depths = accumulate((letter == "[") - (letter == "]") for letter in inner)
    end = next((index for index, depth in enumerate(depths) if inner[index] == "]" and depth == 0), -1)
    try:
        return split_crs(inner[: end + 1])[0], vertical
    except CRSError:
        return None, vertical


@lru_cache
def _from_keys(directory: bytes, doubles: bytes, text: bytes) -> Stated:
    keys = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:]
    keys = keys[keys[:, 0] > 0]
    if not len(keys):
        return None, None
    values = dict(keys[:, [0, 3]].tolist())
    vertical = _METRES_IN_UNIT.get(values.get(_VERTICAL_UNIT_KEY, 0))
    if vertical is None and _VERTICAL_CRS_KEY in values:
        with suppress(CRSError):  # often the code of a datum
            system = pyproj.CRS.from_epsg(values[_VERTICAL_CRS_KEY])
            vertical = system.axis_info[0].unit_conversion_factor if system.is_vertical else None
    return _parsed_by_gdal(keys[keys[:, 0] < _VERTICAL_CRS_KEY], doubles, text), vertical


def _parsed_by_gdal(keys: np.ndarray, doubles: bytes, text: bytes) -> CRS | None:
    """laspy reads only EPSG codes. GDAL also reads custom projections and units, so it gets the keys as a TIFF."""
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.tagtype.update({_KEYS: TiffTags.SHORT, _DOUBLES: TiffTags.DOUBLE, _TEXT: TiffTags.ASCII})
    tags[_KEYS] = (1, 1, 0, len(keys), *keys.ravel().tolist())
    tags[_DOUBLES] = (*np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist(), 0.0)
    tags[_TEXT] = text.replace(b"\0", b"|")
    tiff = io.BytesIO()
    Image.new("L", (1, 1)).save(tiff, "TIFF", tiffinfo=tags)
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(io.BytesIO(tiff.getvalue())) as image,
    ):
        return split_crs(image.crs.to_wkt())[0] if image.crs else None
