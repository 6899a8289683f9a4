"""The number formats that this processor computes in.

OpenVINO's list of capabilities has BF16 for processors that only convert it, and says nothing of VNNI. So a small layer
is compiled, to see which kernel OpenVINO really takes.
"""

import os
import platform
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops

from mmsam_geo.errors import InputError

VARIABLE = "MMSAM_GEO_PRECISION"
CHOICES = ("auto", "int8", "bfloat16", "float32")
WIDTH = 64


@dataclass(frozen=True)
class Precision:
    int8: bool
    """For an encoder's linear layers."""
    vnni: bool
    """Whether int8 products are summed in 32 bits."""
    bfloat16: bool
    """For the other layers, but the decoder's."""


def pick_precision() -> Precision:
    """The fastest that the processor has, within what MMSAM_GEO_PRECISION allows."""
    asked = os.environ.get(VARIABLE) or "auto"
    if asked not in CHOICES:
        raise InputError(f"{VARIABLE}: {asked} is not a precision. Set it to one of: {', '.join(CHOICES)}.")
    if platform.machine().lower() not in ("x86_64", "amd64"):  # The int8 graphs have never run on ARM's kernels.
        return Precision(int8=False, vnni=False, bfloat16=False)
    int8 = asked in ("auto", "int8")
    return Precision(int8, int8 and _has_vnni(), asked in ("auto", "bfloat16") and _computes_bfloat16())


@cache
def _has_vnni() -> bool:
    """Without it, the sum of the two largest products overflows."""
    levels = ops.parameter([WIDTH, WIDTH], np.uint8)
    weights = ops.convert(ops.constant(np.full((WIDTH, WIDTH), 127, np.int8)), "f32")
    ends = [ops.constant(np.float32(end)) for end in (0, 255, 0, 255)]
    rounded = ops.fake_quantize(ops.convert(levels, "f32"), *ends, 256)
    layer = _compiled(ops.matmul(rounded, ops.multiply(weights, np.float32(0.5)), False, True), levels, "f32")
    return bool(layer(np.full((WIDTH, WIDTH), 255, np.uint8))[0].min() == WIDTH * 255 * 127 / 2)


@cache
def _computes_bfloat16() -> bool:
    """Only AVX-512 and AMX multiply in it."""
    values = ops.parameter([WIDTH, WIDTH], np.float32)
    try:
        layer = _compiled(ops.matmul(values, np.tri(WIDTH, dtype=np.float32), False, True), values, "bf16")
    except RuntimeError:  # It has no kernel at all.
        return False
    kernels = [node.get_rt_info()["primitiveType"].astype(str) for node in layer.get_runtime_model().get_ops()]
    return any(kernel.startswith("brgemm_avx512") and kernel.endswith("bf16") for kernel in kernels)


def _compiled(result: Any, given: Any, precision: str) -> Any:
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    return openvino.Core().compile_model(openvino.Model([result], [given]), "CPU", settings)
