"""An encoder's linear layers in int8. OpenVINO scales their inputs as it runs, so no model needs calibrating."""

from typing import Any

import numpy as np
import torch

GROUP = 32
"""Inputs that share one scale. It is OpenVINO's default."""


def has_vnni() -> bool:
    """Without these instructions, int8 is slower than float32."""
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx_vnni") or abilities.get("avx512_vnni"))


def quantize(model: Any) -> None:
    """Store the weights in the form for which OpenVINO picks its int8 kernels."""
    # Imported late, so that the runtime has blocked its telemetry.
    from openvino import opset13 as ops
    from openvino.passes import ConstantFolding, Manager

    passes = Manager()
    passes.register_pass(ConstantFolding())  # which merges LoRA into the weights
    passes.run_passes(model)
    for node in model.get_ordered_ops():
        if node.get_type_name() != "MatMul" or (stored := node.input_value(1).get_node()).get_type_name() != "Constant":
            continue
        weights = stored.data if node.get_transpose_b() else stored.data.T
        if weights.ndim == 2 and weights.shape[1] % GROUP == 0:
            step = np.abs(weights).max(1, keepdims=True) / 127 + 1e-12
            levels, zero = (
                ops.convert(ops.constant(np.ascontiguousarray(values, np.uint8)), "f32")
                for values in (np.round(weights / step) + 128, np.full(step.shape, 128))
            )
            restored = ops.multiply(ops.subtract(levels, zero), ops.constant(step))
            node.output(0).replace(ops.matmul(node.input_value(0), restored, node.get_transpose_a(), True).output(0))
