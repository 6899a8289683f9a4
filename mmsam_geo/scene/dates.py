"""When each sensor was flown, and which of them show the ground as it is now."""

import datetime
import re
from collections.abc import Collection, Mapping

from mmsam_geo.errors import InputError

DateLike = str | int | datetime.date
Date = tuple[int, ...]
"""The year, and the month and day as far as they are known."""

_UNDATED_PHOTO: Date = (datetime.MAXYEAR + 1,)
_UNDATED: Date = (0,)


def parse_date(name: str, given: DateLike) -> Date:
    """From 2021, "2021-06", "2021-06-15" or a `datetime.date`."""
    if isinstance(given, datetime.date):
        return given.year, given.month, given.day
    found = re.fullmatch(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?))?)?", str(given).strip())
    date = tuple(int(part) for part in found.groups() if part) if found else _UNDATED
    try:
        datetime.date(*(*date, 1, 1)[:3])
    except ValueError:
        raise InputError(f"--date {name}={given} is not a date. Write it as 2021, 2021-06 or 2021-06-15.") from None
    return date


def newest_sensors(sensors: Collection[str], dates: Mapping[str, Date], photos: Collection[str]) -> frozenset[str]:
    """The sensors than which no other is plainly later: 2021 ties with 2021-06.

    Without a date, one of `photos` counts as later than any date, and any other sensor as earlier.
    """
    known = {sensor: dates.get(sensor, _UNDATED_PHOTO if sensor in photos else _UNDATED) for sensor in sensors}
    return frozenset(
        sensor
        for sensor, date in known.items()
        if not any(other[: len(date)] > date[: len(other)] for other in known.values())
    )
