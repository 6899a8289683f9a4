"""The default recipe: small, varied crops, and a loss on outlines rather than on embeddings alone."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from torch import nn

from mmsam_geo.errors import InputError
from mmsam_geo.models.heads import Detector
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import AdapterSpec, ModelSpec
from mmsam_geo.training.lessons import Course
from mmsam_geo.training.loop import Phase
from mmsam_geo.training.samples import TrainingData
from mmsam_geo.training.settings import Settings
from mmsam_geo.training.tutor import Tutor

logger = logging.getLogger(__name__)
RGB_FAVOURS = (2.5, 0.4)
"""RGB's starting logit in the finer gates and in the coarsest: another sensor tells what, more than where."""
TUNING_RATE, WIDE_TUNING_RATE, PATCH_RATE = 3e-3, 8e-4, 5e-4
GATE_RATE, DECODER_RATE, DETECTOR_RATE = 1e-3, 1e-4, 2e-3

Rates = list[tuple[list[nn.Parameter], float]]


def check(spec: ModelSpec, sensors: Collection[str], masks: bool) -> None:
    if not masks and set(sensors) == {"rgb"}:
        raise InputError(
            "RGB alone has nothing to learn from boxes. Add another sensor, or give outlines with --masks."
        )


def prepare(network: Network, data: TrainingData, settings: Settings) -> list[str]:
    """Add what the data can teach, and return the sensors whose adapters will be trained."""
    taught = [sensor for sensor in data.false_colour if sensor != "rgb" or data.has_masks]
    if data.has_masks and (absent := [sensor for sensor in network.spec.sensors[1:] if sensor not in taught]):
        logger.warning("The new model leaves out %s: this data cannot fit it to the new decoder.", " and ".join(absent))
        network.keep_only(taught)
    fresh = not network.gates
    for sensor in taught:
        mixing, adapter = data.false_colour[sensor], network.spec.adapters.get(sensor)
        if not adapter or adapter.bands != mixing.shape[1]:
            network.add_adapter(sensor, AdapterSpec(mixing.shape[1], settings.tuning), mixing)
    if fresh and not data.has_masks and "rgb" in data.false_colour:
        for gate in network.gates:
            gate.output.bias.data[0] = RGB_FAVOURS[gate is network.gates[-1]]
    network.spec = replace(network.spec, tuned_decoder=network.spec.tuned_decoder or data.has_masks)
    return taught


def phases(network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> list[Phase]:
    def phase(name: str, rates: Rates, share: float, fusing: bool = True) -> Phase:
        losses = partial(tutor.losses, Course(network, data, settings, fusing))
        return Phase(name, _scaled(rates, settings.batch**0.3), losses, share, warm_up=0.04, clip=1.0)

    tutor = Tutor(network, data, taught, settings)
    adapters = {sensor: _adapter_rates(network, sensor, data.false_colour[sensor].shape[1]) for sensor in taught}
    others = [rate for sensor, rates in adapters.items() if sensor != "rgb" for rate in rates]
    gates = [(list(network.gates.parameters()), GATE_RATE)] if len(data.false_colour) > 1 else []
    if not data.has_masks:
        transfer = phase("UCMT", others, 0.3 if gates else 1.0, fusing=False)
        return [transfer, phase("WMMF", [*others, *gates], 0.7)] if gates else [transfer]
    heads = [(list(network.decoder.parameters()), DECODER_RATE)]
    if data.complete or tutor.guide:
        network.detector = network.detector or Detector(network.stock.channels).to(network.device)
        heads.append((list(network.detector.parameters()), DETECTOR_RATE))
    network.spec = replace(network.spec, finds=tuple(taught) if len(heads) > 1 else ())
    return [phase("Tuning", [*_scaled([*adapters.get("rgb", []), *others], 0.5), *gates, *heads], 1.0)]


def _scaled(rates: Rates, factor: float) -> Rates:
    return [(parameters, rate * factor) for parameters, rate in rates]


def _adapter_rates(network: Network, sensor: str, bands: int) -> Rates:
    patches, tuning = network.adapter_parameters(sensor)
    wide = network.spec.adapters[sensor].tuning == "lora-all"
    # Adam moves every weight alike, and neighbouring bands are alike, so their steps add up.
    return [(patches, PATCH_RATE / bands), (tuning, WIDE_TUNING_RATE if wide else TUNING_RATE)]
