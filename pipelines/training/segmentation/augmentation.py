"""Random backgrounds, recoloring and camera artifacts. Images are (H, W, 3) float32 RGB from 0 to 255."""

import cv2
import numpy as np
from numpy.random import Generator

NEUTRAL_BACKGROUND_PROBABILITY = 0.8
DROP_SHADOW_PROBABILITY = 0.35

FOLD_STD_OFFSET_LEVELS = 4  # Limits the amplification of noise in plain cloth.
FOLD_Z_SCORE_RANGE = -3, 2

GAUSSIAN_BLUR_PROBABILITY = 0.1
BILATERAL_FILTER_PROBABILITY = 0.1
JPEG_PROBABILITY = 0.4


def generate_smooth_noise(rng: Generator, shape: tuple[int, ...], grid_side: int) -> np.ndarray:
    """Return (H, W, 1) noise with a standard deviation of about 1, interpolated from a square random grid."""
    grid = rng.standard_normal((grid_side, grid_side), np.float32)
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)[..., None]


def generate_plain_background(rng: Generator, alpha: np.ndarray) -> np.ndarray:
    """Return a studio background, usually white or gray, and sometimes with a drop shadow of the (H, W) `alpha`."""
    if rng.random() < NEUTRAL_BACKGROUND_PROBABILITY:
        color = rng.choice([255, 246, rng.uniform(225, 255), rng.uniform(170, 245)]) + rng.normal(0, 1.5, 3)
    else:
        color = rng.uniform(10, 245) + rng.normal(0, 35, 3)
    noise = generate_smooth_noise(rng, alpha.shape, 3) * float(rng.choice([0, 0, 2, 7]))
    background = color.astype(np.float32) + noise
    if rng.random() < DROP_SHADOW_PROBABILITY:
        translation = np.array([[1, 0, rng.normal(0, 7)], [0, 1, rng.normal(3, 4)]])
        shadow = cv2.warpAffine(alpha, translation, alpha.shape[::-1])
        shadow = cv2.GaussianBlur(shadow, (0, 0), rng.uniform(2, 8))
        background = background * (1 - rng.uniform(0.03, 0.25) * shadow[..., None])
    return background.clip(0, 255)


def recolor_cloth(rng: Generator, image: np.ndarray, cloth_mask: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return `image` in `color`, with its luminance, standardized over the (H, W) bool `cloth_mask`, as faint folds."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    folds = (gray - gray[cloth_mask].mean()) / (gray[cloth_mask].std() + FOLD_STD_OFFSET_LEVELS)
    return (color.astype(np.float32) + folds.clip(*FOLD_Z_SCORE_RANGE)[..., None] * rng.uniform(4, 18)).clip(0, 255)


def blend_images(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return background + (foreground - background) * alpha[..., None]


def jitter_colors(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Randomize the saturation, white balance, exposure and gamma."""
    saturation = rng.uniform(0.7, 1.25)
    channel_gains = rng.normal(1, 0.04, (3, 1))
    exposure_gain = rng.uniform(0.8, 1.25)
    gamma = rng.uniform(0.75, 1.25)
    color_matrix = (np.eye(3) * saturation + (1 - saturation) / 3) * channel_gains * exposure_gain
    return cv2.pow(cv2.transform(image, color_matrix).clip(0, 255) / 255, gamma) * 255


def simulate_camera_artifacts(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Convert to uint8, randomly with blur (as in video), bilateral smoothing (as in renders) and JPEG artifacts."""
    pixels = image.round().clip(0, 255).astype(np.uint8)
    filter_selector = rng.random()
    if filter_selector < GAUSSIAN_BLUR_PROBABILITY:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.6, 1.3))
    elif filter_selector < GAUSSIAN_BLUR_PROBABILITY + BILATERAL_FILTER_PROBABILITY:
        pixels = cv2.bilateralFilter(pixels, d=7, sigmaColor=40, sigmaSpace=4)
    if rng.random() < JPEG_PROBABILITY:
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))])[1]
        pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    return pixels


def sample_affine_transform(
    rng: Generator, center: np.ndarray, scale: float, size: tuple[int, int], rotation_std_degrees: float
) -> np.ndarray:
    """Return a (2, 3) map of `center` to the center of a view of `size` (width, height), mirrored half the time."""
    linear_map = cv2.getRotationMatrix2D((0, 0), rng.normal(0, rotation_std_degrees), scale)[:, :2]
    linear_map[0] *= rng.choice([-1, 1]) * rng.uniform(0.9, 1.15)
    return np.c_[linear_map, np.array(size) / 2 - linear_map @ center]


def downsample_targets(targets: np.ndarray) -> np.ndarray:
    """Resize (H, W, classes) uint8 `targets` to the decoder's output resolution, (H/2, W/2)."""
    return cv2.resize(targets, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
