"""SAM 2's global attention on a sample of its keys. In full it takes a third of a large tile's time.

Each window of queries reads every cell near it, one in 4 farther off, and one in 16 in the rest of the tile. A sampled
key also counts for the cells that it stands for, so the result estimates the full attention, and needs no training.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from openvino import opset13 as ops

WINDOW, NEAR, FARTHER = 14, 18, 32
"""Sides, in cells, of a window of queries and of the two squares round it."""
SHRINKAGE = 0.7
"""A key counts for its number of cells to this power. Under 1, the features stay closer to full attention's."""


def sample_global_attention(model: Any) -> None:
    """Rewrite an encoder of a fixed size. Attention with prompt tokens, or on few cells, stays as it is."""
    for node in model.get_ordered_ops():
        if node.get_type_name() == "ScaledDotProductAttention":
            batch, _, cells, _ = node.input(1).get_shape()
            side = math.isqrt(cells)
            if batch == 1 and side**2 == cells and side > FARTHER and side % (2 * WINDOW) == 0:
                _sample(node, side)


def sampled_keys(side: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each window, row by row: the cells that it reads, and how many cells each stands for."""
    places, middles = np.arange(side), np.arange(WINDOW // 2, side, WINDOW)[:, None]

    def square(length: int, step: int) -> NDArray[np.bool_]:
        """It starts at a multiple of the step outside it, and moves inwards at the tile's edge."""
        starts = (np.round((middles - length / 2) / step) * step).clip(0, side - length)
        within = (places >= starts) & (places < starts + length)
        return (within[:, None, :, None] & within[None, :, None, :]).reshape(-1, side, side)

    steps = np.where(square(NEAR, 2), 1, np.where(square(FARTHER, 4), 2, 4))
    read = (places[:, None] % steps == steps // 2) & (places % steps == steps // 2)
    return np.flatnonzero(read).reshape(len(read), -1) % side**2, steps[read].reshape(len(read), -1) ** 2


def _sample(attention: Any, side: int) -> None:
    _, heads, _, width = attention.output(0).shape
    across, (cells, counts) = side // WINDOW, sampled_keys(side)
    # The inputs come from, and the output goes to, a transposition of (1, cells, heads, width).
    queries, keys, values = (attention.input_value(i).get_node().input_value(0) for i in range(3))
    [result] = (target.get_node().output(0) for target in attention.output(0).get_target_inputs())

    def regrouped(tokens: Any, rows: int, columns: int, shape: list[int]) -> Any:
        blocks = ops.reshape(tokens, [across, rows, columns, WINDOW * heads * width], False)
        return ops.reshape(ops.transpose(blocks, [0, 2, 1, 3]), shape, False)

    def gathered(tokens: Any) -> Any:
        rows = ops.gather(ops.reshape(tokens, [side**2, heads * width], False), cells.astype(np.int32), 0)
        return ops.reshape(rows, [*cells.shape, heads, width], False)

    inputs = regrouped(queries, WINDOW, across, [across**2, WINDOW**2, heads, width]), gathered(keys), gathered(values)
    bias = ops.constant(SHRINKAGE * np.log(counts, dtype=np.float32)[:, None, None])
    attended = ops.scaled_dot_product_attention(*(ops.transpose(tokens, [0, 2, 1, 3]) for tokens in inputs), bias)
    result.replace(regrouped(ops.transpose(attended, [0, 2, 1, 3]), across, WINDOW, list(result.shape)).output(0))
