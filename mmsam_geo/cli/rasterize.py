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

    from mmsam_geo.outputs.drafts import protect_inputs
    from mmsam_geo.outputs.geotiff import check_geotiff, write_cog
    from mmsam_geo.outputs.provenance import provenance
    from mmsam_geo.scene.grid import plan_grid
    from mmsam_geo.sources.crs import stated_crs
    from mmsam_geo.sources.sensors import input_files, open_sources
    from mmsam_geo.sources.source import has_ground

    protect_inputs([output], [file for files in input_files(sources).values() for file in files])
    check_geotiff(output, overwrite)
    crs = scene_options["crs"] and stated_crs(scene_options["crs"])
    opened = open_sources(sources, crs, scene_options["bands"], units=scene_options.get("units"))
    source = opened[next((sensor for sensor in opened if sensor != "rgb"), "rgb")]
    if not has_ground(source):
        raise click.ClickException(f"{source.label}: has no ground to measure heights from. Give --dtm with it.")
    resolution = scene_options["resolution"]
    grid = plan_grid([source], source, source.resolution if resolution is None else resolution)
    write_cog(output, grid, source.bands, source.read, overwrite=overwrite, metadata=provenance(sources, scene_options))
    click.echo(f"Wrote {output}")
