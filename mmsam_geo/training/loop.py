"""The optimisation loop: a budget of steps or of time, a cosine schedule, and checkpoints."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mmsam_geo.models.devices import mixed_precision
from mmsam_geo.models.network import Network
from mmsam_geo.progress import progress
from mmsam_geo.training import workers
from mmsam_geo.training.checkpoint import Checkpoints

logger = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 20
MIN_RATE = 1e-5


@dataclass(frozen=True)
class Phase:
    name: str
    rates: Sequence[tuple[Sequence[nn.Parameter], float]]
    """Parameters, and their peak learning rate."""
    losses: Callable[[int], Iterator[Tensor]]
    """For a step's number, the losses whose gradients add up to the step. It depends on nothing else."""
    share: float
    """Of the run's budget."""
    steps: float = math.inf
    warm_up: float = 0.0
    clip: float = math.inf
    weight_decay: float = 0.0


def optimise(network: Network, phase: Phase, steps: float, seconds: float, checkpoints: Checkpoints) -> int:
    """Run a phase until either budget is spent, and return the steps that it has taken."""
    parameters = [parameter for group, _ in phase.rates for parameter in group]
    for parameter in parameters:
        parameter.requires_grad_()
    groups = [{"params": list(group), "lr": rate} for group, rate in phase.rates]
    optimiser = torch.optim.AdamW(groups, weight_decay=phase.weight_decay, fused=True)
    step, spent, finished = _resume(network, optimiser, phase, checkpoints)
    began, saved, shown = time.monotonic() - spent, spent, 0.0
    with progress(phase.name, 100, "%") as advance:
        while not finished:
            share = max(step / min(steps, phase.steps), spent / seconds if step else 0)
            if not (finished := share >= 1):
                advance(100 * (share - shown))
                _schedule(optimiser, phase, shown := share)
                _step(optimiser, phase, parameters, step)
                step, spent = step + 1, workers.highest(time.monotonic() - began)
            if finished or spent - saved > CHECKPOINT_SECONDS:
                _save(network, optimiser, phase, checkpoints, {"step": step, "spent": spent, "finished": finished})
                saved = spent
    network.requires_grad_(False)
    return step


def _schedule(optimiser: torch.optim.Optimizer, phase: Phase, share: float) -> None:
    warmth = min(1.0, 0.05 + share / phase.warm_up) if phase.warm_up else 1.0
    for group, (_, peak) in zip(optimiser.param_groups, phase.rates, strict=True):
        group["lr"] = warmth * (MIN_RATE + (peak - MIN_RATE) * (1 + math.cos(math.pi * share)) / 2)


def _step(optimiser: torch.optim.Optimizer, phase: Phase, parameters: list[nn.Parameter], step: int) -> None:
    losses = phase.losses(step)
    while True:
        with mixed_precision(parameters[0].device):
            loss = next(losses, None)
        if loss is None:
            break
        if loss.requires_grad:
            loss.backward()
    workers.average_gradients(parameters)
    if nn.utils.clip_grad_norm_(parameters, phase.clip).isfinite():
        optimiser.step()
    optimiser.zero_grad()


def _save(
    network: Network, optimiser: torch.optim.Optimizer, phase: Phase, checkpoints: Checkpoints, facts: dict[str, Any]
) -> None:
    states = optimiser.state_dict()["state"].items()
    moments = {f"{index}/{name}": tensor for index, state in states for name, tensor in state.items()}
    checkpoints.write(phase.name, network.snapshot() | moments, facts)


def _resume(
    network: Network, optimiser: torch.optim.Optimizer, phase: Phase, checkpoints: Checkpoints
) -> tuple[int, float, bool]:
    if not (saved := checkpoints.read(phase.name)):
        return 0, 0.0, False
    tensors, facts = saved
    network.restore({name: tensor for name, tensor in tensors.items() if "/" not in name})
    states: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for index, _, name in (key.partition("/") for key in tensors if "/" in key):
        states[int(index)][name] = tensors[f"{index}/{name}"]
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(states)})
    logger.info("Resuming %s from step %d.", phase.name, facts["step"])
    return facts["step"], facts["spent"], facts["finished"]
