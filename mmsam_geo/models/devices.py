"""Where torch runs, and in which precision."""

import logging
import os

import torch

from mmsam_geo.errors import InputError

logger = logging.getLogger(__name__)


def pick_device() -> torch.device:
    """MMSAM_GEO_DEVICE, else CUDA if it works, else the CPU. Under torchrun each process takes its own GPU.

    Apple's MPS has never been run, so it is used only when it is asked for.
    """
    asked = os.environ.get("MMSAM_GEO_DEVICE")
    name = asked or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
        torch.ones(1, device=device).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        if asked:
            raise InputError(f"MMSAM_GEO_DEVICE: {asked} cannot be used ({cause}). Set cpu, cuda or mps.") from error
        logger.warning("The GPU cannot be used (%s), so the CPU is.", cause)
        return torch.device("cpu")
    if device.type == "cuda":  # cuDNN plans attention anew for every shape, which doubled a short job's time.
        torch.backends.cuda.enable_cudnn_sdp(False)
    return device


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware computes in it; emulating it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a GPU's memory is full. MPS says so only in the text of a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and "out of memory" in str(error)
    )
