"""The networks that encode the garment, the person and the pose as conditioning for the UNet."""

from typing import Any

import torch
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn
from torch.nn import functional

from odpg_video.model.config import SWIN_OUTPUT_STRIDE_PIXELS, ModelConfig, SwinConfig

POSE_CHANNELS = 21  # an RGB skeleton and 18 heatmaps
_POSITION_EMBEDDING_INIT_STD = 0.02


def zero_parameters(layer: nn.Conv2d) -> nn.Conv2d:
    """Set the parameters of `layer` to zero in place, and return it."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def flatten_to_tokens(feature_map: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (B, H·W, C), in row-major order."""
    return feature_map.flatten(2).transpose(1, 2)


class TrainableSwin(nn.Module):
    """The image encoder for both the person and the garment."""

    def __init__(self, config: SwinConfig) -> None:
        from timm.models.swin_transformer import SwinTransformer  # slow to import, and few models need it

        super().__init__()
        assert config.trained
        self.network: Any = SwinTransformer(
            img_size=config.picture_size,
            embed_dim=config.channels[0],
            depths=config.trained.depths,
            num_heads=config.trained.heads,
            window_size=config.trained.window,  # In a smaller stage, timm reduces the window and does not shift it.
            drop_path_rate=config.trained.drop_path,
            num_classes=0,
        )
        self.network.norm = nn.Identity()

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """Map (B, 3, H, W) in [-1, 1] to each stage's (B, C, H, W) features, before patch merging and unnormalized."""
        return dict(enumerate(self.network.forward_intermediates(images, intermediates_only=True)))


class GarmentDecoder(nn.Module):
    """Learnable queries that attend to the garment's last Swin stage. The output replaces the UNet's text tokens."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        garment = config.garment
        memory_channels = config.swin.channels[-1]
        memory_length = (config.swin.picture_size // SWIN_OUTPUT_STRIDE_PIXELS) ** 2
        self.queries = nn.Parameter(garment.query_spread * torch.randn(garment.tokens, garment.width))
        self.query_positions = nn.Parameter(_POSITION_EMBEDDING_INIT_STD * torch.randn(garment.tokens, garment.width))
        self.memory_positions = nn.Parameter(_POSITION_EMBEDDING_INIT_STD * torch.randn(memory_length, memory_channels))
        self.blocks = nn.ModuleList(
            BasicTransformerBlock(
                garment.width, garment.heads, garment.width // garment.heads, cross_attention_dim=memory_channels
            )
            for _ in range(garment.blocks)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map (B, C, H, W) `features` to (B, tokens, width)."""
        memory = flatten_to_tokens(features) + self.memory_positions
        hidden_states = self.queries.expand(len(features), -1, -1)
        block: Any
        for block in self.blocks:  # Cross-attention precedes self-attention, unlike in the block's own `forward`.
            hidden_states = hidden_states + self.query_positions
            hidden_states = hidden_states + block.attn2(block.norm2(hidden_states), memory)
            hidden_states = hidden_states + self.query_positions
            hidden_states = hidden_states + block.attn1(block.norm1(hidden_states))
            hidden_states = hidden_states + block.ff(block.norm3(hidden_states))
        return hidden_states


class AppearanceBranch(nn.Module):
    """One branch of the appearance encoder φ, which maps a Swin stage to one attention layer's query bias."""

    def __init__(self, config: ModelConfig, level: int) -> None:
        super().__init__()
        self.level = level
        appearance = config.appearance
        width = appearance.widths[config.unet.attention_levels.index(level)]
        head_count = width // appearance.head_width
        # `enter` and `leave` are the input and output projections. Their names are stored weight keys.
        self.enter = zero_parameters(nn.Conv2d(config.swin.channels[level], width, 1))
        self.blocks = nn.Sequential(
            *(
                BasicTransformerBlock(width, head_count, appearance.head_width, double_self_attention=True)
                for _ in range(appearance.blocks)
            )
        )
        self.leave = zero_parameters(nn.Conv2d(width, config.unet.widths[level], 1))

    def forward(self, features: dict[int, Tensor]) -> Tensor:
        """Return a (B, C, H, W) bias on the grid of Swin stage `level`, in the reference image's coordinates."""
        feature_map = features[self.level]
        hidden_states = self.blocks(flatten_to_tokens(self.enter(feature_map)))
        return self.leave(hidden_states.transpose(1, 2).unflatten(2, feature_map.shape[2:]))


class PoseEncoder(nn.Module):
    """Maps a pose map to one residual for each of the UNet's first `pose.levels` down blocks."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.patch_size = config.pose.patch
        unet = config.unet
        widths = unet.widths[: config.pose.levels]
        # diffusers adds the residual before the downsampler of a block with attention, and after that of any other.
        residual_levels = [
            level if level in unet.attention_levels else min(level + 1, len(unet.widths) - 1)
            for level in range(len(widths))
        ]
        self.pooling_factors = [
            2 ** (level - previous_level)
            for previous_level, level in zip([0, *residual_levels], residual_levels, strict=False)
        ]
        self.enter = nn.Conv2d(POSE_CHANNELS * self.patch_size**2, widths[0], 1)
        self.blocks = nn.ModuleList(
            ResnetBlock2D(in_channels=input_width, out_channels=width, temb_channels=None, groups=unet.norm_groups)  # type: ignore[arg-type]
            for input_width, width in zip([widths[0], *widths], widths, strict=False)
        )

    def forward(self, pose_map: Tensor) -> list[Tensor]:
        """Return the residuals, finest first, for a (B, 21, H, W) `pose_map` in [0, 1]."""
        hidden_states = self.enter(functional.pixel_unshuffle(pose_map, self.patch_size))
        residuals = []
        for pooling_factor, block in zip(self.pooling_factors, self.blocks, strict=True):
            hidden_states = block(functional.avg_pool2d(hidden_states, pooling_factor), None)
            residuals.append(hidden_states)
        return residuals
