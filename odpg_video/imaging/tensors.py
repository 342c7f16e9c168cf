"""Conversion between uint8 images and the [-1, 1] tensors of the networks."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def resize_bicubic(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize a uint8 `image` to `size` (width, height), with antialiasing."""
    return np.array(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


def to_image_batch(images: Sequence[np.ndarray]) -> Tensor:
    """Convert (H, W, 3) uint8 RGB `images` to (B, 3, H, W) in [-1, 1]."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1


def to_image_tensor(image: np.ndarray, size: tuple[int, int]) -> Tensor:
    """Resize an RGB uint8 `image` to `size` (width, height), and return it as (1, 3, height, width) in [-1, 1]."""
    # The batch axis is added last: its stride decides whether PyTorch treats the tensor as channels-last.
    return to_image_batch([resize_bicubic(image, size)])[0][None]


def to_uint8_images(outputs: Tensor) -> np.ndarray:
    """Convert (B, 3, H, W) in [-1, 1] to (B, H, W, 3) uint8."""
    return (127.5 * (outputs + 1)).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
