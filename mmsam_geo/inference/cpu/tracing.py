"""From the PyTorch definition to OpenVINO's graphs. Run as a module, it writes the shipped templates."""

import base64
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import openvino
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from mmsam_geo.inference import graphs
from mmsam_geo.inference.cpu.templates import FOLDER, MAX_FUSED, Template, Weight, bands_of, template_names
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import NORMALISATIONS, TUNINGS, AdapterSpec, ModelSpec
from mmsam_geo.models.stock import TINY, fetch

COUNT = 11
"""The bands and the sensors of the traced network. No fixed length in an encoder or a gate is a multiple of this prime,
so the lengths that are show which ones depend on the model."""

Example = tuple[Tensor, tuple[int, ...]]
"""An input, and its axes that vary."""


def trace_subgraph(network: Network, part: Subgraph) -> Any:
    """The subgraph with its weights, for a model that the templates do not cover."""
    if part.kind == "encode":
        examples: list[Example] = [(torch.rand(1, bands_of(network.spec, part), part.size, part.size), ())]
    else:
        examples = _examples(network, part)
    return _convert(lambda *inputs: graphs.run_subgraph(network, part, inputs), examples)


def trace_templates() -> Iterator[tuple[str, Template]]:
    """Every template, by name."""
    network, sensor = Network(ModelSpec("stock", TINY)), Subgraph("encode", ("sensor",))
    yield from _encoder_templates(network, Subgraph("encode", ("rgb",)))
    done: set[str] = set()
    for choices in product(TUNINGS, NORMALISATIONS, (False, True)):
        adapter = AdapterSpec(COUNT, *choices)
        if names := set(template_names(replace(network.spec, adapters={"sensor": adapter}), sensor)) - done:
            network.add_adapter("sensor", adapter)
            yield from _encoder_templates(network, sensor, skipped=done)
            done |= names

    decode, detect = Subgraph("decode"), Subgraph("detect")
    for tuned, refines in ((False, False), (True, False), (True, True)):
        network = Network(ModelSpec("tuned", TINY, tuned_decoder=tuned, refines=refines, finds=("rgb",)))
        template = _template(network, network.decoder, partial(graphs.decode, network), _examples(network, decode))
        yield template_names(network.spec, decode)[0], template
    assert network.detector is not None  # nosec B101
    yield "detect", _template(network, network.detector, partial(graphs.detect, network), _examples(network, detect))

    for number in range(COUNT - 1):
        network.add_adapter(f"sensor {number}", AdapterSpec(1))
    for count in range(2, MAX_FUSED + 1):
        part = Subgraph("fuse", network.spec.sensors[:count])
        examples = [(torch.arange(count), ()), *_examples(network, part)]
        yield (
            template_names(network.spec, part)[0],
            _template(network, network.gates, partial(graphs.fuse, network), examples, COUNT),
        )


def _encoder_templates(
    network: Network, part: Subgraph, skipped: set[str] | None = None
) -> Iterator[tuple[str, Template]]:
    encoder: Any = network.encoder(part.sensors[0])
    image = [(torch.rand(1, bands_of(network.spec, part), 128, 192), (1, 2, 3))]
    steps = (nn.Identity(), encoder.standardise), (encoder, lambda pixels: graphs.halved(encoder.encode(pixels)))
    for name, (module, function) in zip(template_names(network.spec, part), steps, strict=True):
        if name not in (skipped or ()):
            yield name, _template(network, module, function, image, COUNT)


def _examples(network: Network, part: Subgraph) -> list[Example]:
    def levels(batch: int, axes: tuple[int, ...]) -> list[Example]:
        channels = network.stock.channels
        sides = (8 << level for level in reversed(range(len(channels))))
        return [(torch.rand(batch, c, side, side).half(), axes) for c, side in zip(channels, sides, strict=True)]

    if part.kind == "fuse":
        count = len(part.sensors)
        features = [example for _ in part.sensors for example in levels(1, (2, 3))]
        return [(torch.ones(1, count, 32, 32), (2, 3)), (torch.ones(1, count), ()), *features]
    if part.kind == "decode":
        prompts = (torch.rand(2, 3, 2), (0, 1)), (torch.ones(2, 3).long(), (0, 1)), (torch.rand(2, 2), (0,))
        return [*levels(2, (0, 2, 3)), *prompts, (torch.rand(2, 1, 32, 32), (0, 2, 3))]
    return levels(1, (2, 3))


def _convert(function: Callable[..., Any], examples: Sequence[Example], weights: Sequence[Example] = ()) -> Any:
    """The tracer knows a tensor by its identity, so `weights` become inputs though the function is not given them."""
    tensors = tuple(tensor for tensor, _ in [*examples, *weights])
    shapes = [
        (openvino.PartialShape([-1 if axis in axes else n for axis, n in enumerate(tensor.shape)]), tensor.dtype)
        for tensor, axes in [*examples, *weights]
    ]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(
            lambda *given: function(*given[: len(examples)]), tensors, check_trace=False, strict=False
        )
        return openvino.convert_model(traced, input=shapes, example_input=tensors, share_weights=False)


def _template(
    network: Network, module: nn.Module, function: Callable[..., Any], examples: Sequence[Example], count: int = 0
) -> Template:
    """`function` without the parameters of `module`. Their lengths that are multiples of `count` are left free."""
    network.eval().requires_grad_(False)
    names = {parameter: name for name, parameter in network.named_parameters()}
    learned = network.learned()
    weights = {
        parameter: Weight(
            names[parameter].replace("encoders.1.", "encoders.{slot}."),
            [-n // count if count and n % count == 0 else n for n in parameter.shape],
            [] if names[parameter] in learned else _find_in_sam(parameter),
        )
        for parameter in module.parameters()
    }
    free = [(parameter, tuple(a for a, n in enumerate(weight.shape) if n < 0)) for parameter, weight in weights.items()]
    model = _convert(function, examples, free)
    for node in model.get_ordered_ops():  # Names are half of the file, and differ from one tracing to the next.
        node.set_friendly_name("")
        for output in node.outputs():
            output.tensor.set_names(set())
    with tempfile.TemporaryDirectory() as folder:
        xml, constants = Path(folder, "graph.xml"), Path(folder, "graph.bin")
        openvino.serialize(model, xml, constants)
        return Template(xml.read_text("utf-8"), base64.b64encode(constants.read_bytes()).decode(), [*weights.values()])


def _find_in_sam(parameter: Tensor) -> list[str]:
    """The names of the download's tensors whose values, end to end, are the parameter's."""
    keys, rest = [], parameter.detach().flatten()
    while len(rest):
        starts = (key for key, tensor in _sam().items() if torch.equal(tensor, rest[: len(tensor)]))
        if (key := next(starts, None)) is None:
            raise ValueError("a frozen parameter must hold SAM's own values. Derive others in `forward`.")
        keys.append(key)
        rest = rest[len(_sam()[key]) :]
    return keys


@cache
def _sam() -> Mapping[str, Tensor]:
    return {key: tensor.flatten() for key, tensor in load_file(fetch(TINY) / "model.safetensors").items()}


if __name__ == "__main__":
    traced = dict(trace_templates())
    for stale in FOLDER.glob("*.xz"):
        stale.unlink()
    for name, template in traced.items():
        template.write(name)
