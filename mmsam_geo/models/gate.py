"""The paper's Selective Fusion Gate (SFG): in each cell, a weighted mean of the sensors' features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN_PER_SENSOR = 16
NEW_SENSOR_LOGIT = -2.0
"""A sensor joins a trained gate with this logit, which gives it about a tenth of the weight."""
VOID_PENALTY = 100.0


class SelectiveFusionGate(nn.Module):
    """The gate of one feature level. It serves any subset of its sensors, and starts as their plain mean.

    `hidden` and `output` are the paper's two convolutions. Two parameters are added to them, and do nothing while they
    are zero: `recency` lets the gate know which sensors were flown last, and `inheritance` lets a fine level follow the
    next coarser one, which sees enough context to tell a changed or hidden building.
    """

    def __init__(self, channels: int, sensors: int) -> None:
        super().__init__()
        self.channels = channels
        self.hidden = nn.Conv2d(channels * sensors, HIDDEN_PER_SENSOR * sensors, 3, padding=1)
        self.output = nn.Conv2d(HIDDEN_PER_SENSOR * sensors, sensors, 3, padding=1)
        self.recency = nn.Parameter(torch.zeros(HIDDEN_PER_SENSOR * sensors, sensors))
        self.inheritance = nn.Parameter(torch.zeros(1))
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self,
        slots: Sequence[int] | Tensor,
        features: Sequence[Tensor],
        valid: Tensor,
        newest: Tensor | None = None,
        coarser: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Fuse the features of the sensors in `slots`. Returns them fused, the sensors' weights, and the logits.

        Weights and logits are (batch, sensors, height, width). So is `valid`, the share of each cell that a sensor saw.
        `newest`, (batch, sensors), is 1 for those with the latest date. `coarser` is the coarser level's logits.
        """
        seen = torch.cat([level * valid[:, i : i + 1] for i, level in enumerate(features)], 1)
        filters = self.hidden.weight.unflatten(1, (-1, self.channels))[:, slots].flatten(1, 2)
        hidden = functional.conv2d(seen, filters, self.hidden.bias, padding=1)
        if newest is not None:
            hidden = hidden + functional.linear(newest, self.recency[:, slots])[..., None, None]
        assert self.output.bias is not None  # nosec B101
        logits = functional.conv2d(
            functional.gelu(hidden), self.output.weight[slots], self.output.bias[slots], padding=1
        )
        if coarser is not None:
            logits = logits + self.inheritance * functional.interpolate(coarser, scale_factor=2.0, mode="bilinear")
        # A void cell's logit falls by 100, which leaves it no weight. The cube spares a cell that is mostly valid.
        weights = (logits - VOID_PENALTY * (1 - valid) ** 3).softmax(1)
        weighted = [level * weights[:, i : i + 1].to(level.dtype) for i, level in enumerate(features)]
        return sum(weighted[1:], weighted[0]), weights, logits

    @torch.no_grad()
    def widened(self) -> "SelectiveFusionGate":
        """A gate with one more slot, which fuses the present sensors exactly as this one does."""
        wider = SelectiveFusionGate(self.channels, self.output.out_channels + 1)
        for old, new in zip(self.parameters(), wider.parameters(), strict=True):
            new[: len(old)] = 0
            new[tuple(slice(n) for n in old.shape)] = old
        wider.output.bias[-1] = NEW_SENSOR_LOGIT  # type: ignore[index]
        return wider

    def private_to(self, slots: Sequence[int]) -> dict[nn.Parameter, Tensor]:
        """By parameter, a mask of the entries that have no effect unless one of the sensors in `slots` is present.

        These are the filters on such a sensor's features, the filters that give its logit, and any hidden unit that no
        other sensor's logit reads.
        """
        own = torch.tensor([slot in slots for slot in range(self.output.out_channels)], device=self.recency.device)
        units = ~(self.output.weight[~own] != 0).any((0, 2, 3))
        inputs = units[:, None] | own.repeat_interleave(self.channels)
        assert self.hidden.bias is not None and self.output.bias is not None  # nosec B101
        return {
            self.hidden.weight: inputs[..., None, None],  # type: ignore[dict-item]
            self.hidden.bias: units,  # type: ignore[dict-item]
            self.recency: units[:, None] | own,
            self.output.weight: own[:, None, None, None],  # type: ignore[dict-item]
            self.output.bias: own,  # type: ignore[dict-item]
            self.inheritance: own[:1] & False,
        }
