"""The decoder that maps frozen backbone features to per-pixel class logits."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odpg_video.backbones import DINO_CHANNELS, load_backbone, load_dino
from odpg_video.imaging.tensors import to_image_batch

STAGE_CHANNELS = (96, 192, 384, 768)  # of the Swin backbone, at strides 4, 8, 16 and 32
MAX_STRIDE = 32
FEATURE_DROPOUT_PROBABILITY = 0.15
ATTENTION_HEAD_COUNT = 4
TRANSFORMER_LAYER_COUNT = 2
STRIDE_4_CHANNELS = 32
STRIDE_2_CHANNELS = 16


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize `image`, by area averaging if its height decreases and bilinearly otherwise."""
    is_downscaling = height < len(image)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)


def compute_padded_slices(box: tuple[float, float, float, float], margin_fraction: float) -> tuple[slice, slice]:
    """Return the row and column slices of `box` (x0, y0, x1, y1), padded by `margin_fraction` of its longer side."""
    x0, y0, x1, y1 = box
    margin = margin_fraction * max(x1 - x0, y1 - y0)
    left, top, right, bottom = (max(round(edge), 0) for edge in (x0 - margin, y0 - margin, x1 + margin, y1 + margin))
    return np.s_[top:bottom, left:right]


def _build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(True),
    )


class _UpsampleFusionBlock(nn.Module):
    """Upsamples a coarse feature map by 2 and fuses it with a finer one."""

    def __init__(self, coarse_channels: int, fine_channels: int, out_channels: int) -> None:
        super().__init__()
        self.coarse = nn.Conv2d(coarse_channels, out_channels, 1, bias=False)
        self.fine = _build_conv_block(fine_channels, out_channels, 1)
        self.mix = nn.Sequential(
            _build_conv_block(out_channels, out_channels), _build_conv_block(out_channels, out_channels)
        )

    def forward(self, coarse_features: Tensor, fine_features: Tensor) -> Tensor:
        fused = F.interpolate(self.coarse(coarse_features), scale_factor=2, mode="bilinear") + self.fine(fine_features)
        return fused + self.mix(fused)


class SegmentationDecoder(nn.Module):
    """Self-attention on the coarsest backbone stage, then a feature pyramid whose last level uses the input pixels.

    `with_dino` concatenates DINOv2 features to Swin's at stride 16: DINOv2's are better for classification, and
    Swin's for boundaries. The submodule names are keys in the weight files.
    """

    def __init__(self, class_count: int, width: int, with_dino: bool = False) -> None:
        super().__init__()
        self.with_dino = with_dino
        channels = list(STAGE_CHANNELS)
        channels[2] += DINO_CHANNELS * with_dino
        self.standardise = nn.ModuleList(nn.BatchNorm2d(channel_count, affine=False) for channel_count in channels)
        self.dropout = nn.Dropout2d(FEATURE_DROPOUT_PROBABILITY)
        self.enter = nn.Conv2d(channels[3] + channels[2], width, 1)
        self.position = nn.Conv2d(width, width, 7, padding=3, groups=width)
        # Distinguishing a dress from a top requires global context.
        self.context = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, ATTENTION_HEAD_COUNT, 2 * width, 0.0, batch_first=True, norm_first=True
                )
                for _ in range(TRANSFORMER_LAYER_COUNT)
            )
        )
        self.pixels = _build_conv_block(3, STRIDE_2_CHANNELS, 4, stride=2)
        self.merges = nn.ModuleList(
            [
                _UpsampleFusionBlock(width, channels[2], width),
                _UpsampleFusionBlock(width, channels[1], width // 2),
                _UpsampleFusionBlock(width // 2, channels[0], STRIDE_4_CHANNELS),
            ]
        )
        self.narrow = nn.Conv2d(STRIDE_4_CHANNELS, STRIDE_2_CHANNELS, 1)
        self.sharpen = _build_conv_block(2 * STRIDE_2_CHANNELS, STRIDE_2_CHANNELS)
        self.classify = nn.Conv2d(STRIDE_2_CHANNELS, class_count, 1)

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the frozen backbones' feature maps of (B, 3, H, W) `images`, at strides 4, 8, 16 and 32."""
        features = load_backbone()(images)
        if self.with_dino:
            features[2] = torch.cat([features[2], load_dino()(images)[0]], 1)
        return features

    def forward(self, images: Tensor, features: list[Tensor]) -> Tensor:
        """Return (B, class, H/2, W/2) logits for (B, 3, H, W) `images` and their `extract_features` maps.

        H and W must be multiples of `MAX_STRIDE`.
        """
        stride_4, stride_8, stride_16, stride_32 = (
            norm(feature_map) for norm, feature_map in zip(self.standardise, features, strict=True)
        )
        stride_16 = self.dropout(stride_16)
        stride_32 = self.dropout(stride_32)
        x = self.enter(torch.cat([stride_32, F.avg_pool2d(stride_16, 2)], 1))
        x = (x + self.position(x)).permute(0, 2, 3, 1)
        x = self.context(x.flatten(1, 2)).reshape(x.shape).permute(0, 3, 1, 2)
        for fusion_block, skip_features in zip(self.merges, (stride_16, stride_8, stride_4), strict=True):
            x = fusion_block(x, skip_features)
        x = F.interpolate(self.narrow(x), scale_factor=2, mode="bilinear")
        return self.classify(x + self.sharpen(torch.cat([x, self.pixels(images)], 1)))

    @torch.inference_mode()
    def predict_logits(self, image: np.ndarray, input_area: int) -> Tensor:
        """Return (h, w, class) logits for an (H, W, 3) uint8 `image` resized to about `input_area` pixels.

        The logits are averaged with those of the horizontally flipped image.
        """
        scale = (input_area / (image.shape[0] * image.shape[1])) ** 0.5
        input_shape = (MAX_STRIDE * max(round(side * scale / MAX_STRIDE), 1) for side in image.shape[:2])
        resized = resize_image(image, *input_shape)
        images = to_image_batch([resized, resized[:, ::-1]])
        logits, flipped_logits = self(images, self.extract_features(images))
        return (logits + flipped_logits.flip(-1)).permute(1, 2, 0).float() / 2
