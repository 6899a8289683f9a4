"""What was understood of a scene's sources, in words."""

import numpy as np

from mmsam_geo.scene.scene import Scene
from mmsam_geo.sources.crs import crs_name, extent_text
from mmsam_geo.sources.raster import RasterSource
from mmsam_geo.sources.source import sample_values


def summarise(scene: Scene) -> dict[str, dict[str, str]]:
    """Facts by name, under a heading for each sensor and one for the grid."""
    assert scene.grid.crs is not None  # nosec B101
    grid = {
        "CRS": crs_name(scene.grid.crs),
        "resolution": f"{scene.resolution:g} m",
        "size": f"{scene.grid.width} x {scene.grid.height} px",
        "reference": scene.reference,
    }
    return {f"{name}: {source.label}": _facts(scene, name) for name, source in scene.sources.items()} | {"grid": grid}


def _facts(scene: Scene, sensor: str) -> dict[str, str]:
    source, footprint = scene.sources[sensor], scene.footprints[sensor]
    names = source.bands if len(source.bands) <= 8 else (*source.bands[:2], "...", source.bands[-1])
    facts = {
        "CRS": crs_name(source.crs),
        "units": source.crs.proj.axis_info[0].unit_name,
        "resolution": f"{source.resolution:.3g} m",
        "extent": extent_text(source.footprint).removesuffix(f" in {crs_name(source.crs)}"),
        "area": f"{footprint.area / 1e4:,.2f} ha",
        "bands": f"{len(source.bands)} ({', '.join(names)})",
    }
    if isinstance(source, RasterSource):  # a derived source may need long work before its first pixel
        low, high = np.percentile(sample_values(source), [1, 99])
        facts["values"] = f"{low:.5g} to {high:.5g} (1st to 99th percentile of a sample)"
    if sensor != scene.reference:
        reference = scene.footprints[scene.reference]
        facts["overlap"] = f"covers {(footprint & reference).area / reference.area:.0%} of {scene.reference}"
    return facts | source.describe()
