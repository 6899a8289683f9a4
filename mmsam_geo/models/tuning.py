"""Ways to tune a frozen encoder with few parameters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LORA_RANK = 4
BOTTLENECK, BOTTLENECK_SCALE = 64, 0.1
PROMPT_TOKENS = 10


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


class AdaptFormer(nn.Module):
    """A narrow branch beside a block's MLP, silent at first."""

    def __init__(self, mlp: nn.Module, width: int) -> None:
        super().__init__()
        self.mlp, self.down, self.up = mlp, nn.Linear(width, BOTTLENECK), nn.Linear(BOTTLENECK, width)
        for parameter in self.up.parameters():
            nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.mlp(tokens) + BOTTLENECK_SCALE * self.up(self.down(tokens).relu())


def _adaptformer(block: Any) -> None:
    block.mlp = AdaptFormer(block.mlp, block.attn.proj.out_features)


def _vpt(block: Any) -> None:
    """Deep visual prompts. Each block has its own, so they matter only as keys and values, in every window."""
    block.attn.prompts = nn.Parameter(0.02 * torch.randn(1, PROMPT_TOKENS, block.attn.qkv.in_features))


def _lora(block: Any) -> None:
    block.attn.qkv = LoRA(block.attn.qkv)


TUNE_BLOCK: dict[str, Callable[[Any], None]] = {"lora": _lora, "adaptformer": _adaptformer, "vpt": _vpt}
