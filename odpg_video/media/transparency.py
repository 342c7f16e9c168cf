"""Alpha channel utilities."""

import cv2
import numpy as np

_BLEED_KERNEL_SIZE = (9, 9)
_BLEED_WEIGHT = 1e-3  # small, so that the blurred color matters only where alpha is close to 0


def has_alpha(image: np.ndarray) -> bool:
    return image.shape[2] == 4


def unpremultiply_alpha(image: np.ndarray) -> np.ndarray:
    """Convert (H, W, 4) uint8 premultiplied RGBA to the straight RGBA that files store.

    The foreground color is extended into adjacent transparent pixels, because encoders subsample chroma and black
    would cause a dark fringe.
    """
    premultiplied = image.astype(np.float32)
    premultiplied += _BLEED_WEIGHT * cv2.blur(premultiplied, _BLEED_KERNEL_SIZE)
    straight_rgba = cv2.convertScaleAbs(premultiplied / np.maximum(premultiplied[..., 3:], 1e-6), alpha=255)
    straight_rgba[..., 3] = image[..., 3]
    return straight_rgba
