from mmsam_geo.outputs.picture import write_preview

__all__ = ["write_preview"]
