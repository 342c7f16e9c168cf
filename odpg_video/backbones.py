"""The frozen pretrained image encoders: Swin for multiscale detail, and DINOv2 for semantic features."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odpg_video.utils.hub import DINO_SMALL, SWIN_TINY, fetch_weights

DINO_CHANNELS = 384
DINO_PATCH_PIXELS = 14
DINO_STRIDE_PIXELS = 16  # of the output map, relative to the input before it is resized


class Backbone(nn.Module):
    """A frozen timm network."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, **options: Any) -> None:
        import timm  # The import takes seconds, and is not needed when features are cached.

        super().__init__()
        weights = {"file": str(fetch_weights(f"timm/{name}"))}
        self.network: Any = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=weights, weight_init="skip", **options
        )
        config = timm.data.resolve_model_data_config(self.network)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(config[key]).view(3, 1, 1), persistent=False)
        self.requires_grad_(False).eval()

    def normalize_images(self, images: Tensor) -> Tensor:
        return (images / 2 + 0.5 - self.mean) / self.std


class Swin(Backbone):
    def __init__(self, name: str) -> None:
        super().__init__(name, features_only=True, strict_img_size=False)
        self.channels: tuple[int, ...] = tuple(self.network.feature_info.channels())

    def forward(self, images: Tensor) -> list[Tensor]:
        """Encode (B, 3, H, W) images in [-1, 1] as four (B, C, H/s, W/s) maps at strides 4, 8, 16 and 32."""
        return [stage.permute(0, 3, 1, 2) for stage in self.network(self.normalize_images(images))]


class Dino(Backbone):
    def __init__(self) -> None:
        super().__init__(DINO_SMALL, dynamic_img_size=True)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Encode (B, 3, H, W) images in [-1, 1] as a (B, C, H/16, W/16) feature map and (B, C) class tokens."""
        rows, columns = (side // DINO_STRIDE_PIXELS for side in images.shape[2:])
        resized = F.interpolate(
            images.float(), (DINO_PATCH_PIXELS * rows, DINO_PATCH_PIXELS * columns), mode="bilinear"
        )
        tokens = self.network.forward_features(self.normalize_images(resized))
        return tokens[:, 1:].unflatten(1, (rows, columns)).permute(0, 3, 1, 2), tokens[:, 0]


def load_backbone(name: str = SWIN_TINY) -> Swin:
    """Return the process-wide instance, in fp32 on the CPU. Deep-copy it before changing its device or dtype."""
    return _load_swin(name)


@cache
def _load_swin(name: str) -> Swin:
    return Swin(name)


@cache
def load_dino() -> Dino:
    return Dino()


def has_fast_bf16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Without them, bfloat16 is slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
