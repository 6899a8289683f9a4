"""Ways to tune a frozen encoder with few parameters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LORA_RANK = 4


class LoRA(nn.Module):
    """Low-rank updates of q and v in a fused qkv layer. They are merged into its weight, so they cost nothing."""

    def __init__(self, qkv: nn.Linear) -> None:
        super().__init__()
        self.qkv = qkv
        bound = qkv.in_features**-0.5
        self.down = nn.Parameter(torch.empty(2, LORA_RANK, qkv.in_features).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(2, qkv.out_features // 3, LORA_RANK))

    def forward(self, tokens: Tensor) -> Tensor:
        query, value = self.up @ self.down
        return functional.linear(tokens, self.qkv.weight + torch.cat([query, 0 * query, value]), self.qkv.bias)


def _lora(block: Any) -> None:
    block.attn.qkv = LoRA(block.attn.qkv)


TUNE_BLOCK: dict[str, Callable[[Any], None]] = {"lora": _lora}
