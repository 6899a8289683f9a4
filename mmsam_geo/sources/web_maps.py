"""Web maps as rasters: XYZ and WMS services, through GDAL's WMS driver, and folders of z/x/y tiles."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode
from xml.sax.saxutils import escape  # nosec B406

import numpy as np
from affine import Affine
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox
from odc.geo.geom import BoundingBox
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import metres_per_unit, project, stated_crs
from mmsam_geo.sources.handles import Handles
from mmsam_geo.sources.paths import slippy_tile
from mmsam_geo.sources.raster_file import RasterFile
from mmsam_geo.sources.remote import TIMEOUT, is_url, redacted
from mmsam_geo.sources.stored import StoredRaster

WEB_MERCATOR = CRS("EPSG:3857")
_HALF_WORLD = math.pi * 6378137
_TILE = 256  # pixels
_MARGIN = 100  # metres round the area, since the model looks at a building's surroundings
_COARSEST_PIXEL = 0.3  # metres: the zoom asked for first is the lowest that is at least this fine
_ZOOMS_TRIED = 5
_WMS_PIXEL, _WMS_BLOCK = 0.2, 1024  # metres, pixels
_WMS_KEYS = {"service", "request", "version", "layers", "styles", "format", "crs", "srs", "bbox", "width", "height"}


def is_service(location: str) -> bool:
    return _is_xyz(location) or (is_url(location) and _is_wms(location))


def open_service(url: str, area: Geometry | None) -> StoredRaster:
    """The part of an XYZ or WMS service that holds `area`, with a margin."""
    if area is None:
        raise InputError(
            f"{redacted(url)}: a web map has no edges, so say where to read it. Give --area, --boxes or --points."
        )
    return _open_xyz(url, area) if _is_xyz(url) else _open_wms(url, area)


def place_slippy_tiles(tiles: Sequence[StoredRaster]) -> None:
    """Give each tile of a z/x/y folder its grid. Rows count from the north, unless the tiles show otherwise."""
    named = {name: tile for tile in tiles if (name := slippy_tile(tile.label))}
    from_south = _rows_count_northwards(named)
    for (zoom, column, row), tile in named.items():
        side = 2 * _HALF_WORLD / 2**zoom
        top = (row + 1) * side - _HALF_WORLD if from_south else _HALF_WORLD - row * side
        height, width = tile.grid.shape
        transform = Affine(side / width, 0, column * side - _HALF_WORLD, 0, -side / height, top)
        tile.grid = GeoBox((height, width), transform, WEB_MERCATOR)


def _rows_count_northwards(tiles: Mapping[tuple[int, int, int], StoredRaster]) -> bool:
    """gdal2tiles numbers rows that way (TMS). The picture tells: it runs on across the right pair of edges."""

    def edge(tile: StoredRaster, last: bool) -> np.ndarray:
        window = Window(0, tile.grid.height - 1 if last else 0, tile.grid.width, 1)
        return tile.read(tile.data_bands, window, (1, _TILE)).mean(axis=0)

    pairs = [(tile, tiles[z, x, y + 1]) for (z, x, y), tile in tiles.items() if (z, x, y + 1) in tiles]
    breaks = np.zeros(2)
    for tile, following in pairs[:: len(pairs) // 16 + 1]:
        steps = np.abs([edge(tile, last) - edge(following, not last) for last in (True, False)])
        breaks += np.nan_to_num(steps, nan=64).sum(axis=(1, 2))
    if breaks[0] != breaks[1]:
        return bool(breaks[1] < breaks[0])
    return any((Path(tile.label).absolute().parents[2] / "tilemapresource.xml").is_file() for tile in tiles.values())


def _is_xyz(location: str) -> bool:
    return is_url(location) and "{z}" in unquote(location)


def _is_wms(url: str) -> bool:
    query = {key.lower(): value for key, value in parse_qsl(url.partition("?")[2])}
    return query.get("service", "").upper() == "WMS" or "layers" in query


def _open_xyz(url: str, area: Geometry) -> StoredRaster:
    address, _, option = url.replace("%7B", "{").replace("%7D", "}").partition("#")
    bounds, unit = _surroundings(area, WEB_MERCATOR)
    template = address.replace("{s}", "a").replace("{-y}", "{y}").replace("{", "${")
    handles = Handles()

    def at(zoom: int, overviews: int = 0) -> RasterFile:
        world = _corners(BoundingBox(-_HALF_WORLD, -_HALF_WORLD, _HALF_WORLD, _HALF_WORLD))
        origin = "bottom" if "{-y}" in address else "top"
        levels = _elements(TileLevel=zoom, TileCountX=1, TileCountY=1, YOrigin=origin)
        xml = _description("TMS", _elements(ServerUrl=template), world + levels, WEB_MERCATOR, _TILE, overviews)
        return RasterFile(xml, WEB_MERCATOR, handles, label=redacted(url), bounds=bounds)

    def has_tiles(zoom: int) -> bool:
        raster = at(zoom)
        left, bottom, right, top = project(area, WEB_MERCATOR).boundingbox
        for across, up in (0.5, 0.5), (0, 0), (1, 1), (0, 1), (1, 0):
            place = ~raster.grid.affine @ (left + across * (right - left), bottom + up * (top - bottom))
            if raster.numbers(raster.bands[3:], Window(*map(int, place), 1, 1), (1, 1)).any():
                return True
        return False

    first = math.ceil(math.log2(2 * _HALF_WORLD * unit / _TILE / _COARSEST_PIXEL))
    stated = option.removeprefix("zoom=")
    zooms = [int(stated)] if stated.isdigit() and int(stated) <= 22 else range(first, first - _ZOOMS_TRIED, -1)
    zoom = next(filter(has_tiles, zooms), None)
    if zoom is None:
        raise InputError(
            f"{redacted(url)}: has no tile at this place, at zoom {', '.join(map(str, zooms))}. "
            "Check the address, and the CRS of the area or prompts."
        )
    coarser = next((count for count in range(_ZOOMS_TRIED) if not has_tiles(zoom - count - 1)), _ZOOMS_TRIED)
    return at(zoom, coarser)


def _open_wms(url: str, area: Geometry) -> StoredRaster:
    address, _, text = url.partition("?")
    pairs = parse_qsl(text, keep_blank_values=True)
    query = {key.lower(): value for key, value in pairs}
    if not query.get("layers"):
        raise InputError(f"{redacted(url)}: names no layer. Add it to the address, as in &LAYERS=ortho.")
    code, version = query.get("crs") or query.get("srs") or "EPSG:3857", query.get("version", "1.3.0")
    crs = stated_crs("OGC:CRS84" if code.upper() == "CRS:84" else code)
    bounds, unit = _surroundings(area, crs)
    # Requests lie on one lattice whatever the area, so that a building gets the same pixels in every job.
    step = float(f"{_WMS_PIXEL / unit:.2g}") * _WMS_BLOCK
    left, bottom = (math.floor(edge / step) for edge in bounds[:2])
    right, top = (math.ceil(edge / step) for edge in bounds[2:])
    is_new, north_first = version >= "1.3", crs.proj.axis_info[0].direction == "north"
    service = _elements(
        Version=version,
        ServerUrl=f"{address}?{urlencode([pair for pair in pairs if pair[0].lower() not in _WMS_KEYS])}",
        Layers=query["layers"],
        Styles=query.get("styles", ""),
        ImageFormat=query.get("format", "image/png"),
        Transparent="TRUE" if "png" in query.get("format", "png") else "FALSE",
        BBoxOrder="yxYX" if is_new and north_first else "xyXY",
        **{"CRS" if is_new else "SRS": code},
    )
    window = _corners(BoundingBox(left * step, bottom * step, right * step, top * step))
    window += _elements(SizeX=(right - left) * _WMS_BLOCK, SizeY=(top - bottom) * _WMS_BLOCK)
    overviews = int(math.log2(min(right - left, top - bottom)))
    xml = _description("WMS", service, window, crs, _WMS_BLOCK, overviews)
    return RasterFile(xml, crs, Handles(), label=redacted(url), bounds=bounds)


def _surroundings(area: Geometry, crs: CRS) -> tuple[BoundingBox, float]:
    """The bounds to read, and the metres of ground in a unit there."""
    there = project(area, crs)
    if there.is_empty:
        raise InputError("The area or prompts lie outside the web map. Check their CRS.")
    left, bottom, right, top = bounds = there.boundingbox
    unit = metres_per_unit(crs, (left + right) / 2, (bottom + top) / 2)
    return bounds.buffered(_MARGIN / unit), unit


def _description(kind: str, service: str, window: str, crs: CRS, block: int, overviews: int) -> str:
    settings = _elements(
        Projection=crs.wkt,
        BandsCount=4,
        BlockSizeX=block,
        BlockSizeY=block,
        OverviewCount=overviews,
        Timeout=2 * TIMEOUT,
        UserAgent="mmsam-geo",
        ZeroBlockHttpCodes="204,404" if kind == "TMS" else "204",
    )
    return f'<GDAL_WMS><Service name="{kind}">{service}</Service><DataWindow>{window}</DataWindow>{settings}</GDAL_WMS>'


def _corners(bounds: BoundingBox) -> str:
    return _elements(UpperLeftX=bounds.left, UpperLeftY=bounds.top, LowerRightX=bounds.right, LowerRightY=bounds.bottom)


def _elements(**values: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())
