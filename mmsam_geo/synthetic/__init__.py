"""A synthetic town with known footprints, as each sensor would record it."""

from mmsam_geo.synthetic.town import SENSORS, Town, make_town

__all__ = ["SENSORS", "Town", "make_town"]
