"""Rewrites that make SAM 2's encoder, at a fixed size, quicker on a CPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from openvino import opset13 as ops

WINDOW_CELLS = 14
"""The side of a window of SAM 2's attention, in cells of 16 px."""
NEIGHBOURHOOD_CELLS = 28
"""The side of the square, centred on a window, to which global attention can be limited: that of a small tile."""


def keep_channels_last(model: Any) -> None:
    """Spare SAM 2's tokens, (batch, height, width, channels), the changes of layout that take a tenth of its time."""
    nodes = model.get_ordered_ops()
    # After a transposition in four dimensions, OpenVINO would carry the patch embedding's layout through the blocks.
    first = next(node for node in nodes if node.get_type_name() == "Transpose")
    batch, height, width, channels = first.output(0).shape
    tokens = ops.transpose(ops.reshape(first.input_value(0), [batch, channels, -1], False), [0, 2, 1])
    first.output(0).replace(ops.reshape(tokens, [batch, height, width, channels], False).output(0))
    # Each 2 x 2 pooling lies between two transpositions. The maximum of its rows, then of its columns, needs neither.
    for pooling in (node for node in nodes if node.get_type_name() == "MaxPool"):
        tokens = pooling.input_value(0).get_node().input_value(0)
        [pooled] = (target.get_node().output(0) for target in pooling.output(0).get_target_inputs())
        batch, height, width, channels = pooled.shape
        pairs = ops.reshape(tokens, [batch * height, 2, width, 2 * channels], False)
        for axis in (1, 3):
            pairs = ops.maximum(*ops.split(pairs, axis, 2).outputs())
        pooled.replace(ops.reshape(pairs, [batch, height, width, channels], False).output(0))


def attend_nearby(model: Any) -> None:
    """Limit global attention to each window's neighbourhood, but in the last such block, which a search needs whole."""
    blocks = [node for node in model.get_ordered_ops() if node.get_type_name() == "ScaledDotProductAttention"]
    for node in [node for node in blocks if node.output(0).shape[2] > NEIGHBOURHOOD_CELLS**2][:-1]:
        node.output(0).replace(_nearby_attention(*node.input_values()[:3]).output(0))


def _nearby_attention(query: Any, key: Any, value: Any) -> Any:
    """Tokens are the cells of a square, row by row. Any keys after those are prompt tokens, which every cell sees."""
    cells = query.shape[2]
    windows, nearby = (_squares(math.isqrt(cells), size) for size in (WINDOW_CELLS, NEIGHBOURHOOD_CELLS))
    nearby = np.hstack([nearby, np.tile(np.arange(cells, key.shape[2]), (len(nearby), 1))])
    result = ops.scaled_dot_product_attention(*map(_regrouped, (query, key, value), (windows, nearby, nearby)))
    return _regrouped(result, windows.argsort(None)[None])


def _squares(side: int, size: int) -> NDArray[np.intp]:
    """For each window, the numbers of the cells in a square of this size around it, slid to lie within the tile."""
    starts = (np.arange(0, side, WINDOW_CELLS) - (size - WINDOW_CELLS) // 2).clip(0, side - size)
    spans = starts[:, None] + np.arange(size)
    return (side * spans[:, None, :, None] + spans[None, :, None, :]).reshape(-1, size**2)


def _regrouped(tokens: Any, numbers: NDArray[np.intp]) -> Any:
    """Tokens, (batch, heads, count, channels), as a new batch with a member for each row of their `numbers`."""
    _, heads, _, channels = tokens.shape
    listed = ops.reshape(ops.transpose(tokens, [0, 2, 1, 3]), [-1, heads, channels], False)
    return ops.transpose(ops.gather(listed, numbers, 0), [0, 2, 1, 3])
