"""A whole model: an encoder per sensor, the gates, the decoder and the detector."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError  # nosec B403
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional

from mmsam_geo.errors import InputError
from mmsam_geo.models.adapter import SensorEncoder
from mmsam_geo.models.backbone import Decoder, Encoder, Levels
from mmsam_geo.models.gate import SelectiveFusionGate
from mmsam_geo.models.heads import Detector, Refiner
from mmsam_geo.models.spec import WEIGHTS, AdapterSpec, ModelSpec, damaged
from mmsam_geo.models.stock import fetch


class Network(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.stock, self.decoder = _load_backbone(spec)
        self.spec = replace(spec, adapters={})
        self.encoders = nn.ModuleList([SensorEncoder(self.stock)])
        self.gates: Any = nn.ModuleList()
        self.detector = Detector(self.stock.channels) if spec.finds else None
        self.decoder.refiner = Refiner() if spec.refines else None
        for sensor, adapter in spec.adapters.items():
            self.add_adapter(sensor, adapter)
        if spec.folder:
            self.restore(spec.read_weights({name: parameter.shape for name, parameter in self.learned().items()}))
        self.eval().requires_grad_(False)

    def add_adapter(self, sensor: str, adapter: AdapterSpec, mixing: Tensor | None = None) -> None:
        """Give a sensor a new adapter, and a slot in the gates if it has none."""
        finds = tuple(other for other in self.spec.finds if other != sensor or sensor not in self.spec.adapters)
        self.spec = replace(self.spec, adapters={**self.spec.adapters, sensor: adapter}, finds=finds)
        encoder, slot = SensorEncoder(self.stock, adapter, mixing), self.spec.sensors.index(sensor)
        if slot < len(self.encoders):
            self.encoders[slot] = encoder
        else:
            self.encoders.append(encoder)
            widened = [gate.widened() for gate in self.gates]
            self.gates = nn.ModuleList(
                widened or [SelectiveFusionGate(channels, 2) for channels in self.stock.channels]
            )

    def copy_adapter(self, sensor: str, original: str, mixing: Tensor, normalisation: str | None = None) -> None:
        """Give a sensor an adapter that starts as another sensor's would be on `mixing @ bands`."""
        adapter = replace(self.spec.adapters[original], bands=mixing.shape[1], common_bands=False)
        self.add_adapter(sensor, replace(adapter, normalisation=normalisation or adapter.normalisation))
        self.encoder(sensor).imitate(self.encoder(original), mixing)

    def encoder(self, sensor: str) -> Any:
        return self.encoders[self.spec.sensors.index(sensor)]

    def takes(self, sensor: str, bands: int) -> bool:
        return sensor == "rgb" or (sensor in self.spec.adapters and self.spec.adapters[sensor].bands == bands)

    @property
    def device(self) -> torch.device:
        return self.decoder.frequencies.device

    def adapter_parameters(self, sensor: str) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """Those of the sensor's patch embedding, and those that tune its blocks."""
        encoder: Any = self.encoder(sensor).encoder
        frozen = set(self.stock.parameters())
        return list(encoder.patches.parameters()), [p for p in encoder.blocks.parameters() if p not in frozen]

    def fuse(
        self, sensors: Sequence[str], features: Sequence[Levels], valid: Tensor, newest: Tensor | None = None
    ) -> tuple[Levels, Levels]:
        """The fused levels, and the sensors' weights at each, (batch, sensors, height, width).

        `valid`, (batch, sensors, height, width), is the share of each 4 px that a sensor saw. `newest`, (batch,
        sensors), is 1 for those with the latest date.
        """
        if len(sensors) == 1:
            return features[0], [torch.ones_like(level[:, :1]) for level in features[0]]
        return self.fuse_slots([self.spec.sensors.index(sensor) for sensor in sensors], features, valid, newest)

    def fuse_slots(
        self, slots: Sequence[int] | Tensor, features: Sequence[Levels], valid: Tensor, newest: Tensor | None
    ) -> tuple[Levels, Levels]:
        """`fuse` for two or more sensors, given by their places in `spec.sensors`."""
        fused: Levels = []
        weights: Levels = []
        logits = None
        for depth, gate in enumerate(self.gates[::-1]):
            level = [levels[-1 - depth] for levels in features]
            result, shares, logits = gate(slots, level, functional.avg_pool2d(valid, 4 >> depth), newest, logits)
            fused, weights = [result, *fused], [shares, *weights]
        return fused, weights

    def learned(self) -> dict[str, nn.Parameter]:
        """The parameters that are not stock SAM's, by their names in the model folder."""
        untuned = self.decoder.mask_embed if self.spec.tuned_decoder else self.decoder
        frozen = {*self.stock.parameters(), *untuned.parameters()}
        frozen |= set(self.detector.parameters() if self.detector and not self.spec.finds else ())
        return {name: parameter for name, parameter in self.named_parameters() if parameter not in frozen}

    def snapshot(self) -> dict[str, Tensor]:
        return {name: parameter.detach().cpu().clone() for name, parameter in self.learned().items()}

    @torch.no_grad()
    def restore(self, weights: Mapping[str, Any]) -> None:
        for name, parameter in self.learned().items():
            parameter.copy_(torch.as_tensor(weights[name]))

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        (folder / WEIGHTS).write_bytes(save({name: tensor.half() for name, tensor in self.snapshot().items()}))
        self.spec.write(folder, training)


def _load_backbone(spec: ModelSpec) -> tuple[Encoder, Decoder]:
    if spec.is_sam1 and not (find_spec("segment_anything") and find_spec("torchvision")):
        raise InputError(f'{spec.backbone} needs segment-anything. Run: pip install "mmsam-geo[sam1]"')
    folder = fetch(spec.backbone)
    try:
        if spec.is_sam1:
            from mmsam_geo.models.sam1 import load_sam1

            return load_sam1(folder, spec.backbone)
        from mmsam_geo.models.sam2 import load_sam2

        return load_sam2(folder)
    except (OSError, SafetensorError, UnpicklingError, ValueError, RuntimeError) as error:
        raise damaged(folder, error) from error
