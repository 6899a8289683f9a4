"""An encoder's linear layers in int8, which is twice as fast as float32 and closer to it than bfloat16 is.

Each layer's input is rounded to 256 levels of a fixed range. The ranges are measured on generated images, so they need
no data, suit any model folder and any bands, and are the same on every run.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops

IMAGES, RECTANGLES = 2, 150
MOVES = ("Reshape", "Transpose")


@dataclass(frozen=True)
class Range:
    """The values of an input are `step * (level - zero)`, for levels from 0 to 255."""

    step: float
    zero: int


def calibrate(model: Any) -> list[Range]:
    """The range of each linear layer's input, in an encoder of a fixed size."""
    inputs = [layer.input_value(0) for layer in _linear_layers(model)]
    ends = [end(x, list(range(len(x.shape)))).output(0) for x in inputs for end in (ops.reduce_min, ops.reduce_max)]
    settings = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    measure = openvino.Core().compile_model(openvino.Model(ends, model.get_parameters()), "CPU", settings)
    _, bands, side, _ = model.input(0).shape
    seen = np.array([measure(_generated_image(bands, side, seed)).to_tuple() for seed in range(IMAGES)])
    lows, highs = seen[:, 0::2].min(0, initial=0), seen[:, 1::2].max(0, initial=1e-6)
    steps = (highs - lows) / 255
    return [Range(float(step), round(-low / step)) for low, step in zip(lows, steps, strict=True)]


def quantize(model: Any, ranges: list[Range], vnni: bool) -> None:
    """Rewrite the linear layers of an encoder of a fixed size, in the form for which OpenVINO is fastest."""
    for layer, limits in zip(_linear_layers(model), ranges, strict=True):
        _round_input(layer, limits)
        stored = layer.input_value(1).get_node().data
        weights = stored if layer.get_transpose_b() else stored.T
        # Without VNNI, products are added in pairs in 16 bits, which only weights of 7 bits never overflow.
        scale = np.abs(weights).max(1, keepdims=True) / (127 if vnni else 64) + 1e-12
        levels, scale = np.round(weights / scale).astype(np.int8), scale * limits.step
        [last] = _users(layer)
        bias = last.input_value(1).get_node().data.ravel() - limits.zero * levels.sum(1) * scale[:, 0]
        # A GELU joins its layer's kernel, and three layers for query, key and value cost less than splitting one.
        follower = _users(last)[0]
        kind = follower.get_type_name()
        outputs = (follower if kind in ("Gelu", "VariadicSplit") else last).outputs()
        parts = (np.split(values, len(outputs)) for values in (levels, scale, bias))
        for output, rows, steps, offsets in zip(outputs, *parts, strict=True):
            result = _convolution(layer.input_value(0), rows, steps, offsets, gelu=kind == "Gelu")
            output.replace(ops.reshape(result, list(output.shape), False).output(0))


def _linear_layers(model: Any) -> list[Any]:
    """Matrix products with fixed weights, each followed by its bias."""
    return [
        node
        for node in model.get_ordered_ops()
        if node.get_type_name() == "MatMul" and node.input_value(1).get_node().get_type_name() == "Constant"
    ]


def _users(node: Any) -> list[Any]:
    return [target.get_node() for target in node.output(0).get_target_inputs()]


def _round_input(layer: Any, limits: Range) -> None:
    """Round before the steps that only move values into windows, which then move a quarter of the bytes."""
    while (before := layer.input_value(0).get_node()).get_type_name() in MOVES and len(_users(before)) == 1:
        layer = before
    ends = -limits.zero * limits.step, (255 - limits.zero) * limits.step, 0, 255
    rounded = ops.fake_quantize(layer.input_value(0), *map(_constant, ends), 256)
    layer.input(0).replace_source_output(rounded.output(0))


def _convolution(tokens: Any, levels: NDArray, scale: NDArray, bias: NDArray, gelu: bool) -> Any:
    """The layer as a 1 x 1 convolution, since without VNNI OpenVINO's int8 matrix product is slower than float."""
    image = ops.transpose(ops.reshape(tokens, [1, 1, -1, levels.shape[1]], False), [0, 3, 1, 2])
    stored = ops.constant(np.ascontiguousarray(levels[..., None, None]))
    weights = ops.multiply(ops.convert(stored, "f32"), _constant(scale[..., None, None]))
    result = ops.convolution(image, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    result = ops.add(result, _constant(bias[None, :, None, None]))
    return ops.transpose(ops.gelu(result, "erf") if gelu else result, [0, 2, 3, 1])


def _constant(values: Any) -> Any:
    return ops.constant(np.array(values, np.float32))


def _generated_image(bands: int, side: int, seed: int) -> NDArray[np.float32]:
    """Ever smaller rectangles on top of each other, flat or noisy: the edges and textures of a scene, in 0..1."""
    rng, image = np.random.default_rng(seed), np.zeros((1, bands, side, side), np.float32)
    for number in range(RECTANGLES):
        height, width = (side * rng.random(2) ** 2 / (1 + number / 25)).astype(int) + 2
        top, left = rng.integers(0, side, 2) - (height // 2, width // 2)
        patch = image[0, :, max(top, 0) : top + height, max(left, 0) : left + width]
        colour = rng.random() ** 2 + rng.normal(0, 0.1, (bands, 1, 1))
        patch[:] = colour + rng.normal(0, 0.15 * rng.random() ** 3, patch.shape[1:])
    return image.clip(0, 1)
