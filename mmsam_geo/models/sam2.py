"""SAM 2.1, from the parts that transformers provides."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Sam2Model
from transformers.utils import logging as transformers_logging

from mmsam_geo.models.attention import Attention
from mmsam_geo.models.backbone import Corner, Decoder, Encoder, Levels


def load_sam2(folder: Path) -> tuple[Encoder, Decoder]:
    # The checkpoints also hold the video tracker, and transformers would report each of its unused weights.
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    sam, report = Sam2Model.from_pretrained(folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True)  # nosec B615
    if report["missing_keys"]:
        raise ValueError(f"{len(report['missing_keys'])} weights are missing")
    return Sam2Encoder(sam), Sam2Decoder(sam)


class Sam2Encoder(Encoder):
    """It holds SAM's tensors as the download has them, so that a traced graph can be filled from that file."""

    channels = (32, 64, 256)

    def __init__(self, sam: Any) -> None:
        super().__init__()
        hiera, neck = sam.vision_encoder.backbone, sam.vision_encoder.neck.convs
        self.patches, self.blocks, self.stage_ends = hiera.patch_embed.projection, hiera.blocks, hiera.stage_ends
        for block in self.blocks:
            old = block.attn
            block.attn = Attention(old.qkv, old.proj, old.num_attention_heads, old.query_stride)
        # The large model's attention windows, of 256 px, divide the 1024 px that it was trained on. So it alone has
        # never seen a window that is part padding, and it loses over 10 points of IoU on one.
        self.needs_whole_windows = any(block.window_size == 16 for block in self.blocks)
        self.positions, self.window_positions = hiera.pos_embed, hiera.pos_embed_window
        # Bicubic enlargement to the 256 tokens a side that SAM was trained on, as a matrix to apply along each axis.
        side = self.positions.shape[-1]
        self.enlargement = nn.Buffer(functional.interpolate(torch.eye(side)[None, None], (256, side), mode="bicubic"))
        self.no_memory = nn.Parameter(sam.no_memory_embedding.view(1, -1, 1, 1))
        fine = _Chain(neck[3], sam.mask_decoder.conv_s0), _Chain(neck[2], sam.mask_decoder.conv_s1)
        self.laterals = nn.ModuleList([*fine, neck[1], neck[0]])

    def embed(self, image: Tensor, corner: Corner) -> Tensor:
        tokens = self.patches(image)
        (height, width), window = tokens.shape[2:], self.window_positions.shape[-1]
        column, row = (pixels // self.patches.stride[0] for pixels in corner)
        rows, columns = self.enlargement[:, :, row : row + height], self.enlargement[:, :, column : column + width]
        smooth = rows @ self.positions @ columns.transpose(2, 3)
        positions = smooth + self.window_positions.repeat(1, 1, height // window, width // window)
        return (tokens + positions).permute(0, 2, 3, 1)

    def forward(self, image: Tensor, corner: Corner = (0, 0)) -> Levels:
        if not self.needs_whole_windows:
            return self._encode(image, corner)
        rows, columns = image.shape[2:]
        levels = self._encode(functional.pad(image, (0, -columns % 256, 0, -rows % 256)), (0, 0))
        return [level[..., : rows // step, : columns // step] for level, step in zip(levels, (4, 8, 16), strict=True)]

    def _encode(self, image: Tensor, corner: Corner) -> Levels:
        tokens = self.embed(image, corner)
        stages = []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self.stage_ends:
                stages.append(tokens.permute(0, 3, 1, 2))
        fine, middle, coarse, top = (lateral(stage) for lateral, stage in zip(self.laterals, stages, strict=True))
        return [fine, middle, coarse + functional.interpolate(top, scale_factor=2.0) + self.no_memory]


class _Chain(nn.Module):
    """Two 1 x 1 convolutions as one, which skips a 256-channel map at the finest resolutions."""

    def __init__(self, first: Any, second: Any) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, features: Tensor) -> Tensor:
        outer = self.second.weight.flatten(1)
        weight, bias = outer @ self.first.weight.flatten(1), (outer * self.first.bias).sum(1) + self.second.bias
        return functional.conv2d(features, weight[..., None, None], bias)


class Sam2Decoder(Decoder):
    def __init__(self, sam: Any) -> None:
        super().__init__()
        prompts = sam.prompt_encoder
        self.frequencies = nn.Buffer(prompts.shared_embedding.positional_embedding)
        self.label_embeddings = nn.Parameter(torch.cat([prompts.not_a_point_embed.weight, prompts.point_embed.weight]))
        self.no_mask = nn.Parameter(prompts.no_mask_embed.weight.view(1, -1, 1, 1))
        self.mask_embed, self.head = prompts.mask_embed, sam.mask_decoder
        del self.head.conv_s0, self.head.conv_s1, self.head.pred_obj_score_head

    def predict(self, levels: Levels, positions: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        head, (fine, middle, coarse) = self.head, levels
        outputs = torch.cat([head.obj_score_token.weight, head.iou_token.weight, head.mask_tokens.weight])
        tokens = torch.cat([outputs.expand(tokens.shape[0], -1, -1), tokens], 1)
        tokens, cells = self._attend(tokens[:, None], coarse.flatten(1, 2)[:, None], positions.flatten(1, 2)[:, None])
        cells, norm = _upscaled(cells.reshape(coarse.shape), head.upscale_conv1) + middle, head.upscale_layer_norm
        cells = head.activation(functional.layer_norm(cells, norm.normalized_shape, norm.weight, norm.bias, norm.eps))
        return self.masks(head, tokens[:, 0, 1:], head.activation(_upscaled(cells, head.upscale_conv2) + fine))

    def _attend(self, prompt: Tensor, cells: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """SAM's two-way transformer, on inputs that are already (batch, 1, count, channels)."""
        transformer, tokens = self.head.transformer, prompt
        for layer in transformer.layers:
            tokens, cells, _ = layer(tokens, cells, prompt, positions, None)
        attended, _ = transformer.final_attn_token_to_image(tokens + prompt, cells + positions, cells)
        return transformer.layer_norm_final_attn(tokens + attended), cells


def _upscaled(cells: Tensor, layer: Any) -> Tensor:
    """A 2 x 2 transposed convolution, on cells with their channels last."""
    quarters = functional.linear(cells, layer.weight.permute(2, 3, 1, 0).flatten(0, 2), layer.bias.repeat(4))
    batch, height, width, _ = cells.shape
    rows = quarters.reshape(batch * height, width, 2, 2 * layer.out_channels).transpose(1, 2)
    return rows.reshape(batch, 2 * height, 2 * width, layer.out_channels)
