"""SAM ViT-B, L and H, from the parts that segment-anything provides."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from segment_anything import sam_model_registry
from segment_anything.modeling.image_encoder import get_rel_pos
from torch import Tensor, nn

from mmsam_geo.models.attention import Attention
from mmsam_geo.models.backbone import Corner, Decoder, Encoder, Levels

_RENAMES = (
    (r"^vision_encoder\.layers", "image_encoder.blocks"),
    (r"^vision_encoder", "image_encoder"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r".*\.positional_embedding", "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix"),
    (r"\.point_embed\.", ".point_embeddings."),
    (r"\.layer_norm", ".norm"),
    *((rf"neck\.{name}", f"neck.{index}") for index, name in enumerate(("conv1", "norm1", "conv2", "norm2"))),
    *(
        (rf"\.mask_embed\.{name}", f".mask_downscaling.{index}")
        for name, index in {"conv1": 0, "norm1": 1, "conv2": 3, "norm2": 4, "conv3": 6}.items()
    ),
    *(
        (f"upscale_{name}", f"output_upscaling.{index}")
        for name, index in {"conv1": 0, "layer_norm": 1, "conv2": 3}.items()
    ),
    (r"(mlps\.\d|head)\.layers\.0", r"\1.layers.1"),
    (r"\.proj_in", ".layers.0"),
    (r"\.proj_out", ".layers.2"),
)
"""From the names in Hugging Face's checkpoints to Meta's, in order."""


def load_sam1(folder: Path, name: str) -> tuple[Encoder, Decoder]:
    sam = build_sam1(folder, name)
    return Sam1Encoder(sam.image_encoder), Sam1Decoder(sam)


def build_sam1(folder: Path, name: str) -> Any:
    """The library's own model, from Meta's `.pth` if the folder has one, else from Hugging Face's file."""
    if original := next(folder.glob("*.pth"), None):
        weights = torch.load(original, map_location="cpu", weights_only=True)
    else:
        weights = {_renamed(key): tensor for key, tensor in load_file(folder / "model.safetensors").items()}
    sam = sam_model_registry[name.removeprefix("sam-").replace("-", "_")]()
    sam.load_state_dict(weights)
    return sam


def _renamed(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


class _RelativeAttention(Attention):
    def __init__(self, original: Any) -> None:
        super().__init__(original.qkv, original.proj, original.num_heads)
        self.rows, self.columns = original.rel_pos_h, original.rel_pos_w

    def position_bias(self, query: Tensor, height: int, width: int) -> Tensor:
        cells = query.unflatten(2, (height, width))
        rows = torch.einsum("bnhwc,hkc->bnhwk", cells, _offsets(self.rows, height))
        columns = torch.einsum("bnhwc,wkc->bnhwk", cells, _offsets(self.columns, width))
        return (rows[..., None] + columns[..., None, :]).flatten(4).flatten(2, 3)


def _offsets(table: Tensor, side: int) -> Tensor:
    """A smaller image takes the middle of the table: its cells are as far apart as a whole tile's."""
    middle = len(table) // 2
    return get_rel_pos(side, side, table[middle - side + 1 : middle + side])


class Sam1Encoder(Encoder):
    channels = (256,)

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.patches, self.blocks, self.neck = vit.patch_embed.proj, vit.blocks, vit.neck
        self.positions = nn.Buffer(vit.pos_embed.detach())
        for block in self.blocks:
            block.attn = _RelativeAttention(block.attn)

    def forward(self, image: Tensor, corner: Corner = (0, 0)) -> Levels:
        tokens = self.embed(image, corner)
        for block in self.blocks:
            tokens = block(tokens)
        return [self.neck(tokens.permute(0, 3, 1, 2))]


class Sam1Decoder(Decoder):
    def __init__(self, sam: Any) -> None:
        super().__init__()
        prompts = sam.prompt_encoder
        self.frequencies = nn.Buffer(prompts.pe_layer.positional_encoding_gaussian_matrix)
        labels = (prompts.not_a_point_embed, *prompts.point_embeddings)
        self.label_embeddings = nn.Parameter(torch.cat([label.weight for label in labels]))
        self.no_mask = nn.Parameter(prompts.no_mask_embed.weight.view(1, -1, 1, 1))
        self.mask_embed, self.head = prompts.mask_downscaling, sam.mask_decoder

    def predict(self, levels: Levels, positions: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        head, (coarse, positions) = self.head, (cells.permute(0, 3, 1, 2) for cells in (*levels, positions))
        outputs = torch.cat([head.iou_token.weight, head.mask_tokens.weight])
        tokens = torch.cat([outputs.expand(tokens.shape[0], -1, -1), tokens], 1)
        tokens, cells = head.transformer(coarse, positions, tokens)
        cells = head.output_upscaling(cells.transpose(1, 2).reshape(coarse.shape))
        return self.masks(head, tokens, cells.permute(0, 2, 3, 1))
