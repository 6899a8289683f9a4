from pathlib import Path
from typing import Any

import click

from mmsam_geo.cli.options import geotiff_options, source_options


@click.command()
@source_options
@geotiff_options
def rasterize(sources: dict[str, Any], scene_options: dict[str, Any], output: Path, overwrite: bool) -> None:
    """Write a point cloud or a DSM as a cloud-optimised GeoTIFF.

    --lidar and --dsm give metres above ground, --mslidar six channels, and --rgb alone the points' colours.
    """
    if len(sources.keys() - {"rgb", "dtm"}) > 1:
        raise click.UsageError("rasterize writes one source. For several on one grid, use mmsam-geo align.")

    from mmsam_geo.outputs.drafts import check_file, resolved
    from mmsam_geo.outputs.geotiff import write_cog
    from mmsam_geo.scene.grid import plan_grid
    from mmsam_geo.sources.crs import stated_crs
    from mmsam_geo.sources.sensors import open_sources

    check_file(resolved(output), overwrite)
    crs = scene_options["crs"] and stated_crs(scene_options["crs"])
    *_, source = open_sources(sources, crs, scene_options["bands"]).values()  # RGB comes first
    resolution = scene_options["resolution"]
    grid = plan_grid([source], source, source.resolution if resolution is None else resolution)
    write_cog(output, grid, source.bands, source.read, overwrite=overwrite)
    click.echo(f"Wrote {output}")
