"""Rewrites that make SAM 2's encoder, at a fixed size, quicker on a CPU."""

from typing import Any

from openvino import opset13 as ops


def keep_channels_last(model: Any) -> None:
    """Spare SAM 2's tokens, (batch, height, width, channels), the changes of layout that take a tenth of its time."""
    nodes = model.get_ordered_ops()
    # After a transposition in four dimensions, OpenVINO would carry the patch embedding's layout through the blocks.
    first = next(node for node in nodes if node.get_type_name() == "Transpose")
    batch, height, width, channels = first.output(0).shape
    tokens = ops.transpose(ops.reshape(first.input_value(0), [batch, channels, -1], False), [0, 2, 1])
    first.output(0).replace(ops.reshape(tokens, [batch, height, width, channels], False).output(0))
    # Each 2 x 2 pooling lies between two transpositions. A maximum over two axes needs neither.
    for pooling in (node for node in nodes if node.get_type_name() == "MaxPool"):
        tokens = pooling.input_value(0).get_node().input_value(0)
        [pooled] = (target.get_node().output(0) for target in pooling.output(0).get_target_inputs())
        batch, height, width, channels = pooled.shape
        highest = ops.reduce_max(ops.reshape(tokens, [batch * height, 2, width, 2, channels], False), [1, 3])
        pooled.replace(ops.reshape(highest, [batch, height, width, channels], False).output(0))
