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
    channels = (32, 64, 256)

    def __init__(self, sam: Any) -> None:
        super().__init__()
        hiera, neck = sam.vision_encoder.backbone, sam.vision_encoder.neck.convs
        self.patches, self.blocks, self.stage_ends = hiera.patch_embed.projection, hiera.blocks, hiera.stage_ends
        for block in self.blocks:
            old = block.attn
            block.attn = Attention(old.qkv, old.proj, old.num_attention_heads, old.query_stride)
        self.positions = nn.Buffer(hiera._get_pos_embed((256, 256)).detach())
        self.no_memory = nn.Buffer(sam.no_memory_embedding.detach().view(1, -1, 1, 1))
        fine = _chain(neck[3], sam.mask_decoder.conv_s0), _chain(neck[2], sam.mask_decoder.conv_s1)
        self.laterals = nn.ModuleList([*fine, neck[1], neck[0]])

    def forward(self, image: Tensor, corner: Corner = (0, 0)) -> Levels:
        tokens = self.embed(image, corner)
        stages = []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self.stage_ends:
                stages.append(tokens.permute(0, 3, 1, 2))
        fine, middle, coarse, top = (lateral(stage) for lateral, stage in zip(self.laterals, stages, strict=True))
        return [fine, middle, coarse + functional.interpolate(top, scale_factor=2.0) + self.no_memory]


@torch.no_grad()
def _chain(first: Any, second: Any) -> nn.Conv2d:
    """Two 1 x 1 convolutions as one, which skips a 256-channel map at the finest resolutions."""
    both = nn.Conv2d(first.in_channels, second.out_channels, 1)
    weight = second.weight.flatten(1) @ first.weight.flatten(1)
    both.load_state_dict(
        {"weight": weight[..., None, None], "bias": second.weight.flatten(1) @ first.bias + second.bias}
    )
    return both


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
        tokens, cells = head.transformer(tokens[:, None], coarse, positions, None)
        tokens, cells = tokens[:, 0], cells[:, 0].transpose(1, 2).reshape(coarse.shape)
        cells = head.activation(head.upscale_layer_norm(head.upscale_conv1(cells) + middle))
        cells = head.activation(head.upscale_conv2(cells) + fine)
        return self.masks(head, tokens[:, 1:], cells)
