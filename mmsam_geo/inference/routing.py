"""Which of a model's encoders each sensor goes through."""

import logging
from collections.abc import Mapping

from mmsam_geo.errors import InputError
from mmsam_geo.models.spec import ModelSpec

logger = logging.getLogger(__name__)
OWN_OPTION = ("rgb", "height", "mslidar", "sar", "hsi")


def route(spec: ModelSpec, bands: Mapping[str, int]) -> dict[str, str]:
    """By sensor, its encoder. A lone sensor with no adapter goes through RGB's, as false colour."""
    for sensor, count in bands.items():
        adapter = spec.adapters.get(sensor)
        if adapter and adapter.bands != count and not adapter.common_bands:
            raise InputError(
                f"{spec.name}: its {sensor} adapter takes {adapter.bands} bands, and this source has {count}. "
                f"Pick the bands with --bands, or train on this source: {train_command(bands)}"
            )
    unknown = [sensor for sensor in bands if sensor not in spec.sensors]
    if unknown and len(bands) > 1:
        raise InputError(
            f"{spec.name}: has no adapter for {' or '.join(unknown)}, and fusing a sensor without one lowers accuracy. "
            f"Leave it out, or train one and pass the folder as --model: {train_command(bands)}"
        )
    if unknown:
        logger.warning("%s has no adapter for %s, so it is read as false colour.", spec.name, unknown[0])
        return {unknown[0]: "rgb"}
    return {sensor: sensor for sensor in bands}


def train_command(sensors: Mapping[str, object], labels: str = "--boxes FILE") -> str:
    options = (f"--{sensor} PATH" if sensor in OWN_OPTION else f"--source {sensor}=PATH" for sensor in sensors)
    return f"mmsam-geo train {' '.join(options)} {labels} -o FOLDER"
