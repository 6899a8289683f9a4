"""The attention of both SAMs' encoders, on their own weights.

The libraries' versions build the whole attention matrix (transformers then discards it), and take no prompt tokens.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, qkv: nn.Linear, proj: nn.Linear, heads: int, stride: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.qkv, self.proj, self.heads, self.stride = qkv, proj, heads, stride
        self.prompts: nn.Parameter | None = None

    def forward(self, hidden_states: Tensor) -> Tensor:
        """(batch, height, width, channels) in and out; with a stride, the output is pooled."""
        query, key, value = self.qkv(hidden_states).chunk(3, -1)
        if self.stride:
            query = functional.max_pool2d(query.permute(0, 3, 1, 2), self.stride).permute(0, 2, 3, 1)
        shape = query.shape
        query, key, value = (self._split(part.flatten(1, 2)) for part in (query, key, value))
        bias = self.position_bias(query, shape[1], shape[2])
        if self.prompts is not None:
            _, *extra = (self._split(part).expand(shape[0], -1, -1, -1) for part in self.qkv(self.prompts).chunk(3, -1))
            key, value = torch.cat([key, extra[0]], 2), torch.cat([value, extra[1]], 2)
            bias = None if bias is None else functional.pad(bias, (0, self.prompts.shape[1]))
        return self.proj(_attend(query, key, value, bias).transpose(1, 2).reshape(shape))

    def position_bias(self, query: Tensor, height: int, width: int) -> Tensor | None:
        """What to add to the attention logits, (batch, heads, cells, cells)."""
        return None

    def _split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(2, (self.heads, -1)).transpose(1, 2)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    if query.requires_grad and query.is_cpu and key.shape[2] <= 1024:  # The fused kernel's backward is 4 times slower.
        logits = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
        return (logits if bias is None else logits + bias).softmax(-1) @ value
    return functional.scaled_dot_product_attention(query, key, value, bias)
