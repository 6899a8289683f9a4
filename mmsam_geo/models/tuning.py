"""Ways to tune a frozen encoder with few parameters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LORA_RANK, WIDE_RANK = 4, 16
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


class WideLoRA(nn.Module):
    """A low-rank update of a whole linear layer, merged in the same way."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer
        bound = layer.in_features**-0.5
        self.down = nn.Parameter(torch.empty(WIDE_RANK, layer.in_features).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(layer.out_features, WIDE_RANK))

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.is_cpu and self.up.requires_grad:  # Merging would need the gradient of the whole weight.
            return self.layer(tokens) + functional.linear(functional.linear(tokens, self.down), self.up)
        return functional.linear(tokens, self.layer.weight + self.up @ self.down, self.layer.bias)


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


def _lora_all(block: Any) -> None:
    for name, layer in list(block.named_modules()):
        if isinstance(layer, nn.Linear):
            block.set_submodule(name, WideLoRA(layer))


TUNE_BLOCK: dict[str, Callable[[Any], None]] = {
    "lora": _lora,
    "lora-all": _lora_all,
    "adaptformer": _adaptformer,
    "vpt": _vpt,
}
