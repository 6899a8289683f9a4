"""The optimisation loop: a budget of steps or of time, a cosine schedule, and checkpoints."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from mmsam_geo.models.devices import mixed_precision
from mmsam_geo.models.network import Network
from mmsam_geo.progress import progress
from mmsam_geo.training import distributed

logger = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 30
MIN_RATE = 1e-5


@dataclass(frozen=True)
class Checkpoints:
    """The state of an unfinished run, from which the same command carries on."""

    folder: Path
    key: str
    """A digest of the data, the starting model and the settings. Files with another key are ignored."""

    def write(self, name: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        if distributed.rank() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = self.folder / f"{name}.draft"
            content = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            draft.write_bytes(save(content, {"key": self.key, "facts": json.dumps(facts)}))
            draft.replace(self.folder / f"{name}.checkpoint")

    def read(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        try:
            with safe_open(self.folder / f"{name}.checkpoint", "pt") as file:
                if file.metadata().get("key") != self.key:
                    return None
                names = file.keys()
                return {name: file.get_tensor(name).clone() for name in names}, json.loads(file.metadata()["facts"])
        except (FileNotFoundError, SafetensorError):
            return None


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
    only: Mapping[nn.Parameter, Tensor] = field(default_factory=dict)
    """For parameters of which only some entries may change, a mask of those."""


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
                loss = _step(optimiser, phase, parameters, step)
                if step % 50 == 0:
                    logger.debug("%s, step %d, %.0f s: the loss is %.3f.", phase.name, step, spent, loss)
                step, spent = step + 1, distributed.highest(time.monotonic() - began)
            if finished or spent - saved > CHECKPOINT_SECONDS:
                _save(network, optimiser, phase, checkpoints, {"step": step, "spent": spent, "finished": finished})
                saved = spent
    network.requires_grad_(False)
    return step


def _schedule(optimiser: torch.optim.Optimizer, phase: Phase, share: float) -> None:
    warmth = min(1.0, 0.05 + share / phase.warm_up) if phase.warm_up else 1.0
    for group, (_, peak) in zip(optimiser.param_groups, phase.rates, strict=True):
        group["lr"] = warmth * (MIN_RATE + (peak - MIN_RATE) * (1 + math.cos(math.pi * share)) / 2)


def _step(optimiser: torch.optim.Optimizer, phase: Phase, parameters: list[nn.Parameter], step: int) -> Tensor:
    losses, device = phase.losses(step), parameters[0].device
    total = torch.zeros((), device=device)
    while True:
        with mixed_precision(device):
            loss = next(losses, None)
        if loss is None:
            break
        total += loss.detach()
        if loss.requires_grad:
            loss.backward()
    distributed.average_gradients(parameters)
    kept = {parameter: parameter.detach().clone() for parameter in phase.only}
    # The fused optimiser skips a step whose gradients are not finite, without making the processor wait for a GPU.
    broken = ~nn.utils.clip_grad_norm_(parameters, phase.clip).isfinite()
    optimiser.found_inf = broken.float().to(device)  # type: ignore[attr-defined]
    optimiser.step()
    optimiser.zero_grad()
    for parameter, mask in phase.only.items():
        parameter.data = torch.where(mask, parameter.data, kept[parameter])
    return total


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
