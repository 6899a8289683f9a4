"""Graphs without their weights, and how NumPy fills them from SAM's download and a model folder.

The package ships a template of every subgraph that a model on SAM 2.1 tiny can have. `make graphs` traces them from
the PyTorch definition. Their shapes are free, so one template serves any tile size, band count and sensor names.
"""

import base64
import json
import lzma
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops
from safetensors import SafetensorError, safe_open

from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.spec import ModelSpec, damaged
from mmsam_geo.models.stock import TINY, fetch

FOLDER = Path(__file__).with_name("graphs")
MAX_FUSED = 8
"""More sensors at once are traced when they are met, which needs torch."""


@dataclass(frozen=True)
class Weight:
    """An input of a template that is one of the network's tensors."""

    name: str
    """As in a model folder, with `{slot}` for the encoder's number."""
    shape: list[int]
    """A negative length counts for each band in an encoder, and for each of the model's sensors in a gate."""
    in_sam: list[str]
    """The tensors of SAM's download that make it up. With none, it is in the model folder."""


@dataclass(frozen=True)
class Template:
    """OpenVINO's two files for a graph whose last inputs are the weights. The constants are only shapes and factors."""

    xml: str
    constants: str
    """In base 64."""
    weights: list[Weight]

    @staticmethod
    def path(name: str) -> Path:
        return FOLDER / f"{name}.json.xz"

    @classmethod
    def read(cls, name: str) -> "Template":
        content = json.loads(lzma.decompress(cls.path(name).read_bytes()))
        return cls(content["xml"], content["constants"], [Weight(**weight) for weight in content["weights"]])

    def write(self, name: str) -> None:
        self.path(name).write_bytes(lzma.compress(json.dumps(asdict(self)).encode()))

    def filled(self, spec: ModelSpec, slot: int = 0, count: int = 0) -> Any:
        """The graph with a model's weights. `count` is that of the encoder's bands, or of the gate's sensors."""
        shapes = [[length if length > 0 else -length * count for length in weight.shape] for weight in self.weights]
        names = [weight.name.format(slot=slot) for weight in self.weights]
        rows = list(zip(self.weights, names, shapes, strict=True))
        learned = {name: shape for weight, name, shape in rows if not weight.in_sam}
        tensors = spec.read_weights(learned) if learned else {}
        tensors |= _read_sam({name: (weight.in_sam, shape) for weight, name, shape in rows if weight.in_sam})
        model = openvino.Core().read_model(self.xml.encode(), base64.b64decode(self.constants))
        first = len(model.inputs) - len(names)
        return _with_constants(model, {first + index: tensors.pop(name) for index, name in enumerate(names)})


def template_names(spec: ModelSpec, part: Subgraph) -> list[str]:
    """The templates that make up a subgraph, each feeding the next."""
    match part.kind:
        case "encode" if adapter := spec.adapters.get(part.sensors[0]):
            return [
                f"standardise-{adapter.normalisation}",
                f"encode-{adapter.tuning}" + "-half" * adapter.half_resolution,
            ]
        case "encode":
            return ["standardise-stock", "encode-stock"]
        case "fuse":
            return [f"fuse-{len(part.sensors)}"]
        case "decode":
            return ["decode-" + ("refined" if spec.refines else "tuned" if spec.tuned_decoder else "stock")]
        case "detect":
            return ["detect"]


def is_shipped(spec: ModelSpec, part: Subgraph) -> bool:
    return spec.backbone == TINY and all(Template.path(name).exists() for name in template_names(spec, part))


def build(spec: ModelSpec, part: Subgraph) -> Any:
    """The subgraph of this model, from the shipped templates."""
    templates = [Template.read(name) for name in template_names(spec, part)]
    slots = [spec.sensors.index(sensor) for sensor in part.sensors]
    if part.kind == "encode":
        standardise, encode = (template.filled(spec, slots[0], bands_of(spec, part)) for template in templates)
        encode.get_parameters()[0].output(0).replace(standardise.get_results()[0].input_value(0))
        return openvino.Model(encode.get_results(), standardise.get_parameters())
    model = templates[0].filled(spec, count=len(spec.sensors))
    return _with_constants(model, {0: np.array(slots, np.int64)}) if part.kind == "fuse" else model


def bands_of(spec: ModelSpec, part: Subgraph) -> int:
    adapter = spec.adapters.get(part.sensors[0])
    return adapter.bands if adapter else 3


def _with_constants(model: Any, values: Mapping[int, NDArray]) -> Any:
    """The graph with these values in place of the inputs of these numbers."""
    inputs = model.get_parameters()
    for number, value in values.items():
        inputs[number].output(0).replace(ops.constant(value, shared_memory=False).output(0))
    return openvino.Model(model.get_results(), [kept for number, kept in enumerate(inputs) if number not in values])


def _read_sam(wanted: Mapping[str, tuple[list[str], list[int]]]) -> dict[str, NDArray[np.float32]]:
    """By name, the tensor that some of SAM's make up, in a shape."""
    path = fetch(TINY) / "model.safetensors"
    try:
        with safe_open(path, "numpy") as sam:
            return {
                name: np.concatenate([sam.get_tensor(key).ravel() for key in keys], dtype=np.float32).reshape(shape)
                for name, (keys, shape) in wanted.items()
            }
    except (OSError, SafetensorError, ValueError) as error:
        raise damaged(path, error) from error
