from mmsam_geo.outputs.geotiff import write_mask

__all__ = ["write_mask"]
