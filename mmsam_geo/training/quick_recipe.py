"""The default recipe: small, varied crops, and a loss on outlines rather than on embeddings alone."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from mmsam_geo.errors import InputError
from mmsam_geo.models.heads import Detector, Refiner
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import AdapterSpec, ModelSpec
from mmsam_geo.training.assess import assess
from mmsam_geo.training.batches import CropDataset
from mmsam_geo.training.loop import Phase
from mmsam_geo.training.objective import Objective
from mmsam_geo.training.samples import Sample, TrainingData
from mmsam_geo.training.settings import Settings

logger = logging.getLogger(__name__)
RGB_LOGITS = (2.5, 0.4)
"""RGB's starting logit in the finer gates and in the coarsest. A photo mostly has the sharpest edges, while another
sensor helps most with the coarse features, which say what is a building."""
TUNING_RATE, WIDE_TUNING_RATE, PATCH_RATE, NECK_RATE = 3e-3, 8e-4, 5e-4, 1e-3
GATE_RATE, DECODER_RATE, HEAD_RATE = 6e-4, 6e-5, 8e-4
WEIGHT_DECAY = 0.03
"""Of a general model. It draws the adapters back towards stock SAM, which carries over better to new places."""

Rates = list[tuple[list[nn.Parameter], float]]


def check(spec: ModelSpec, sensors: Collection[str], masks: bool) -> None:
    if not masks and set(sensors) == {"rgb"}:
        raise InputError(
            "RGB alone has nothing to learn from boxes. Add another sensor, or give outlines with --masks."
        )


def prepare(network: Network, data: TrainingData, settings: Settings) -> list[str]:
    """Add what the data can teach, and return the sensors whose adapters will be trained."""
    taught, fresh = _sensors_to_teach(network, data), not network.gates
    for sensor in taught:
        mixing, adapter = data.false_colour[sensor], network.spec.adapters.get(sensor)
        if adapter and adapter.bands == mixing.shape[1]:
            continue
        if "rgb" not in network.spec.adapters or settings.tuning or sensor == "rgb":
            network.add_adapter(sensor, AdapterSpec(mixing.shape[1], settings.tuning or "lora"), mixing)
        else:
            _start_from_the_closest(network, data, sensor)
    if fresh and not data.has_masks and "rgb" in data.false_colour:
        for gate in network.gates:
            gate.output.bias.data[0] = RGB_LOGITS[gate is network.gates[-1]]
    if data.has_masks and not _absent(network, data):
        network.decoder.refiner = network.decoder.refiner or Refiner()
        network.spec = replace(network.spec, tuned_decoder=True, refines=True)
    if data.has_masks and (data.complete or network.spec.finds):
        network.detector = network.detector or Detector(network.stock.channels)
        learnt = [sensor for sensor in taught if data.complete or sensor in network.spec.finds]
        network.spec = replace(network.spec, finds=tuple(dict.fromkeys([*network.spec.finds, *learnt])))
    return taught


def phases(network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> list[Phase]:
    def phase(name: str, rates: Rates, share: float, shown: TrainingData = data, fusing: bool = True) -> Phase:
        losses = partial(objective.losses, CropDataset(network, shown, taught, settings, fusing))
        rates = _scaled([rate for rate in rates if rate[0]], settings.batch**0.25)
        decay = WEIGHT_DECAY if data.general else 0.0
        return Phase(name, rates, losses, share, warm_up=0.04, clip=1.0, weight_decay=decay)

    objective = Objective(network, data, settings)
    adapters = [rate for sensor in taught for rate in _adapter_rates(network, sensor)]
    gates = [(list(network.gates.parameters()), GATE_RATE)] if len(data.false_colour) > 1 else []
    if not data.has_masks:
        transfer, fusion, shown, share = adapters, adapters, data, 0.3
        if network.spec.tuned_decoder:
            # The adapter starts as a trained one, whose embedding is like RGB's already. Large steps would undo that.
            transfer, fusion, share = _scaled(adapters, 0.4), _scaled(adapters, 0.04), 0.7
            shown = replace(data, false_colour={sensor: data.false_colour[sensor] for sensor in taught})
        first = phase("UCMT", transfer, share if gates else 1.0, shown, fusing=False)
        return [first, phase("WMMF", [*fusion, *gates], 1 - share)] if gates else [first]
    # The decoder and the detector serve every sensor, so they may change only if all that rely on them are here.
    heads: Rates = []
    if not _absent(network, data) and network.decoder.refiner:
        refiner = list(network.decoder.refiner.parameters())
        fixed = {*refiner, *network.decoder.mask_embed.parameters()}
        heads += [([p for p in network.decoder.parameters() if p not in fixed], DECODER_RATE), (refiner, HEAD_RATE)]
    if network.detector and network.spec.finds and set(network.spec.finds) <= set(taught):
        heads.append((list(network.detector.parameters()), HEAD_RATE))
    # Under heads that stay as they are, an adapter is already good, and a few buildings must not undo that.
    return [phase("Tuning", [*_scaled(adapters, 0.5 if heads else 0.1), *gates, *heads], 1.0)]


def _absent(network: Network, data: TrainingData) -> set[str]:
    return set(network.spec.adapters) - set(data.false_colour)


def _sensors_to_teach(network: Network, data: TrainingData) -> list[str]:
    """With masks, all. With none, those that the model knows least, so that the others stay as they are."""
    if data.has_masks:
        return list(data.false_colour)
    others = [sensor for sensor in data.false_colour if sensor != "rgb"]
    new = [sensor for sensor in others if not network.takes(sensor, data.false_colour[sensor].shape[1])]
    return new or [sensor for sensor in others if network.spec.adapters[sensor].common_bands] or others


def _start_from_the_closest(network: Network, data: TrainingData, sensor: str) -> None:
    """Give a sensor a copy of the adapter that outlines a few of its samples best. RGB's is shown its false colour."""
    colours = data.false_colour[sensor]
    bands, starts = colours.shape[1], [partial(network.copy_adapter, sensor, "rgb", colours)]
    for name, adapter in network.spec.adapters.items():
        if name != "rgb" and adapter.bands == bands:
            # Heights reach their adapter as logarithms, and an unknown sensor is stretched linearly.
            normalisation = "log" if name == "height" else None
            starts.append(partial(network.copy_adapter, sensor, name, torch.eye(bands), normalisation))
    samples = [data.train[index] for index in range(min(len(data.train), 16))]
    samples = sorted((s for s in samples if sensor in s.images), key=lambda sample: -len(sample.boxes))[:2]
    alone = [Sample({sensor: s.images[sensor]}, {sensor: s.valid[sensor]}, s.boxes, s.ids) for s in samples]

    def score(start: Callable[[], None]) -> float:
        start()
        return float(np.mean(assess(network, alone, data.false_colour).ious.get(sensor) or 0))

    best = max(starts, key=score) if len(starts) > 1 else starts[0]
    logger.info("%s starts from the adapter for %s.", sensor, best.args[1])
    best()


def _scaled(rates: Rates, factor: float) -> Rates:
    return [(parameters, rate * factor) for parameters, rate in rates]


def _adapter_rates(network: Network, sensor: str) -> Rates:
    (patches, tuning), adapter = network.adapter_parameters(sensor), network.spec.adapters[sensor]
    neck = network.encoder(sensor).neck
    return [
        # Adam moves every weight alike, and neighbouring bands are alike, so their steps add up.
        (patches, PATCH_RATE / adapter.bands),
        (tuning, WIDE_TUNING_RATE if adapter.tuning == "lora-all" else TUNING_RATE),
        (list(neck.parameters()) if neck else [], NECK_RATE),
    ]
