"""The Selective Fusion Gate: per cell, a weighted mean of the sensors' features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN_PER_SENSOR = 16
NEWCOMER = -2.0
"""The logit at which a sensor joins a trained gate, so that it must earn its weight."""


class SelectiveFusionGate(nn.Module):
    """The gate of one feature level. It serves any subset of its sensors, and starts as their plain mean."""

    def __init__(self, channels: int, sensors: int) -> None:
        super().__init__()
        self.channels = channels
        self.hidden = nn.Conv2d(channels * sensors, HIDDEN_PER_SENSOR * sensors, 3, padding=1)
        self.output = nn.Conv2d(HIDDEN_PER_SENSOR * sensors, sensors, 3, padding=1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, slots: Sequence[int], features: Sequence[Tensor], valid: Tensor) -> tuple[Tensor, Tensor]:
        """Fuse the features of the sensors in `slots`, and return their weights, (batch, sensors, height, width).

        `valid` has that shape too: the share of each cell that the sensor saw.
        """
        seen = torch.cat([level * valid[:, i : i + 1] for i, level in enumerate(features)], 1)
        filters = torch.cat([self.hidden.weight.split(self.channels, 1)[slot] for slot in slots], 1)
        logits = self.output(functional.gelu(functional.conv2d(seen, filters, self.hidden.bias, padding=1)))
        logits = torch.cat([logits[:, slot : slot + 1] for slot in slots], 1)
        weights = (logits + 100 * (valid - 1) ** 3).softmax(1)
        weighted = [level * weights[:, i : i + 1] for i, level in enumerate(features)]
        return sum(weighted[1:], weighted[0]), weights

    @torch.no_grad()
    def widened(self) -> "SelectiveFusionGate":
        """A gate with one more slot, which fuses the present sensors exactly as this one does."""
        wider = SelectiveFusionGate(self.channels, self.output.out_channels + 1)
        for old, new in zip(self.parameters(), wider.parameters(), strict=True):
            new[: len(old)] = 0
            new[tuple(slice(n) for n in old.shape)] = old
        wider.output.bias[-1] = NEWCOMER  # type: ignore[index]
        return wider

    def freeze_all_but(self, slots: Sequence[int]) -> None:
        """Let training change only what weighs the sensors in `slots`."""
        free = torch.tensor([slot in slots for slot in range(self.output.out_channels)])
        for layer, rows in ((self.hidden, free.repeat_interleave(HIDDEN_PER_SENSOR)), (self.output, free)):
            for parameter in layer.parameters():
                mask = rows.view(-1, *[1] * (parameter.ndim - 1)).to(parameter.device)
                parameter.requires_grad_().register_hook(mask.mul)
