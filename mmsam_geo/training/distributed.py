"""Several processes under torchrun, each with its own batches. With one process all of this does nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import distributed, nn


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if several:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        if several:
            distributed.destroy_process_group()


def _several() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if int(os.environ.get("WORLD_SIZE", 1)) > 1 else 0


def count() -> int:
    return distributed.get_world_size() if _several() else 1


def highest(value: float) -> float:
    """The same answer in every process, so that all take the same decisions."""
    shared = torch.tensor(value, dtype=torch.float64)
    if _several():
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
    return shared.item()


def average_gradients(parameters: Sequence[nn.Parameter]) -> None:
    if not _several():
        return
    flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
    distributed.all_reduce(flat)
    for parameter, gradient in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.grad = gradient.view(parameter.shape) / count()
