"""Training views of garments: amateur images, and segmented or synthetic garments on random backgrounds."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from pipelines.training.segmentation import augmentation
from pipelines.training.segmentation.synthetic_tops import CANVAS_SIDE_PIXELS, synthesize_top
from pipelines.training.segmentation.trainer import SegmentationView

VIEW_SIZE = (256, 288)  # width and height in pixels
HANGER_HOOK_KERNEL_SHAPE = 5, 15  # rows and columns

# Sleeve and trunk estimation. The hem half-width is measured on `HEM_ROW_FRACTIONS` of the garment's height.
SLEEVELESS_CLASSES = "undershirt", "pants", "shorts", "skirt"
SHORT_SLEEVE_CLASSES = "tshirt", "polo"
HEM_ROW_FRACTIONS = 0.7, 0.85
MIN_SPREAD_WIDTH_RATIO = 2.6  # garment width / hem half-width, above which the sleeves are spread
SPREAD_TRUNK_OFFSET_RATIO = 0.8  # distance from the center line / hem half-width, as are the next two
DEFAULT_TRUNK_OFFSET_RATIO = 0.45
MIN_SLEEVE_OFFSET_RATIO = 1.12
SHORT_SLEEVE_END_FRACTION = 0.3  # of the garment's height
LONG_SLEEVE_END_FRACTION = 0.6
SLEEVE_EDGE_WIDTH_FRACTION = 0.07  # of the garment's width

BACKGROUND_DILATION_KERNEL_SHAPE = 7, 7
MIN_BACKGROUND_PATCH_SIDE_PIXELS = 40

# A real garment's alpha rises over `ALPHA_RAMP_WIDTH` of its blurred mask, from one of these levels.
AMATEUR_ALPHA_RAMP_START = 0.3
SEGMENTED_ALPHA_RAMP_START = 0.55
ALPHA_RAMP_WIDTH = 0.4

SOURCE_PROBABILITIES = {"amateur": 0.28, "segmented": 0.25, "synthetic": 0.46, "empty": 0.01}
SYNTHETIC_DRESS_PROBABILITY = 0.15
SEGMENTED_RECOLOR_PROBABILITY = 0.4
SEGMENTED_PRINT_PROBABILITY = 0.3
FABRIC_RECOLOR_PROBABILITY = 0.55
FABRIC_PRINT_PROBABILITY = 0.6
WHITE_PROBABILITY = 0.5  # White cloth on a white background is the hardest case.
STRIPE_PRINT_PROBABILITY = 0.3
ELLIPSE_PRINT_PROBABILITY = 0.3  # The remaining prints are text.
TEXTURED_BACKGROUND_PROBABILITY = 0.35
TEXTURED_BACKGROUND_HANGER_PROBABILITY = 0.4
PLAIN_BACKGROUND_HANGER_PROBABILITY = 0.1

# Polylines in pixels from the top center of the garment.
HANGER_HOOK_POINTS = np.array([(-6, -26), (0, -33), (7, -26), (0, -17), (0, -7)])
HANGER_FRAME_POINTS = np.array([(0, -7), (-40, 14), (40, 14), (0, -7)])


@dataclass(frozen=True)
class LabeledGarment:
    image: np.ndarray  # (H, W, 3) uint8
    mask: np.ndarray  # (H, W) uint8, 0 or 1
    sleeve_mask: np.ndarray  # (H, W) bool, pixels that are certainly sleeve
    trunk_mask: np.ndarray  # (H, W) bool, garment pixels that are certainly not sleeve


def load_labeled_garment(image_path: Path, mask_path: Path) -> LabeledGarment:
    mask = np.array(Image.open(mask_path), np.uint8)
    # The teacher's mask often includes a hanger hook: remove thin structures at the top of the middle third.
    x, y, width, height = cv2.boundingRect(mask)
    hook_region = np.s_[: y + height // 7, x + width // 3 : x + 2 * width // 3]
    opened_mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones(HANGER_HOOK_KERNEL_SHAPE, np.uint8))
    mask[hook_region] = opened_mask[hook_region]
    sleeve_mask, trunk_mask = _estimate_sleeve_and_trunk_masks(mask > 0, image_path.stem.split("_")[0])
    return LabeledGarment(np.array(Image.open(image_path).convert("RGB")), mask, sleeve_mask, trunk_mask)


def _estimate_sleeve_and_trunk_masks(mask: np.ndarray, class_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Estimate both masks from the silhouette, because real garments have no sleeve labels.

    The side edges of a top, and the pixels farther from the center line than its hem, are sleeve. The center is trunk.
    """
    if class_name in SLEEVELESS_CLASSES:
        return np.zeros_like(mask), mask
    _, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    hem_start, hem_stop = (y + round(fraction * height) for fraction in HEM_ROW_FRACTIONS)
    components = ndimage.label(mask[hem_start:hem_stop])[0]
    hem_mask = components == 1 + np.bincount(components.ravel(), minlength=2)[1:].argmax()
    hem_half_width = hem_mask.sum(1).mean() / 2
    center_offsets = np.abs(np.arange(mask.shape[1]) - np.nonzero(hem_mask)[1].mean())
    has_spread_sleeves = class_name != "dress" and width > MIN_SPREAD_WIDTH_RATIO * hem_half_width
    trunk_offset_ratio = SPREAD_TRUNK_OFFSET_RATIO if has_spread_sleeves else DEFAULT_TRUNK_OFFSET_RATIO
    trunk_mask = mask & (center_offsets < trunk_offset_ratio * hem_half_width)
    sleeve_mask = mask & (center_offsets > MIN_SLEEVE_OFFSET_RATIO * hem_half_width) & has_spread_sleeves
    if class_name != "dress":
        end_fraction = SHORT_SLEEVE_END_FRACTION if class_name in SHORT_SLEEVE_CLASSES else LONG_SLEEVE_END_FRACTION
        rows = np.s_[y + height // 5 : y + round(end_fraction * height)]
        edge_distances = np.minimum(mask[rows].cumsum(1), mask[rows, ::-1].cumsum(1)[:, ::-1])
        sleeve_mask[rows] |= mask[rows] & ~trunk_mask[rows] & (edge_distances < SLEEVE_EDGE_WIDTH_FRACTION * width)
    return sleeve_mask, trunk_mask


class GarmentViewSampler:
    """A sampler of views with 5 targets: garment alpha, neck interior alpha and validity, sleeve alpha and validity.

    A validity channel is the garment alpha where the preceding channel is labeled, and 0 elsewhere.
    """

    def __init__(self, rng: Generator, garments: list[LabeledGarment]) -> None:
        self.rng = rng
        self.garments = garments
        self.fabric_patches = [crop_largest_inscribed_square(garment.image, garment.mask) for garment in garments]
        kernel = np.ones(BACKGROUND_DILATION_KERNEL_SHAPE, np.uint8)
        patches = (
            crop_largest_inscribed_square(garment.image, 1 - cv2.dilate(garment.mask, kernel)) for garment in garments
        )
        self.background_patches = [patch for patch in patches if len(patch) > MIN_BACKGROUND_PATCH_SIDE_PIXELS]

    def sample_view(self) -> SegmentationView:
        rng = self.rng
        source = rng.choice(list(SOURCE_PROBABILITIES), p=list(SOURCE_PROBABILITIES.values()))
        if source == "synthetic":
            fabric = self._sample_fabric()
            is_dress = rng.random() < SYNTHETIC_DRESS_PROBABILITY
            image, alpha, neck_interior_alpha, sleeve_alpha = synthesize_top(rng, fabric, is_dress)
            neck_validity = sleeve_validity = alpha
        else:
            garment = self.garments[rng.integers(len(self.garments))]
            image = augmentation.jitter_colors(rng, garment.image[..., rng.permutation(3)].astype(np.float32))
            blurred_mask = cv2.GaussianBlur(garment.mask.astype(np.float32), (0, 0), 1.0)
            ramp_start = AMATEUR_ALPHA_RAMP_START if source == "amateur" else SEGMENTED_ALPHA_RAMP_START
            alpha = ((blurred_mask - ramp_start) / ALPHA_RAMP_WIDTH).clip(0, 1)
            neck_interior_alpha = np.zeros_like(alpha)
            # Real garments have no neck labels, so only the rows below the centroid are valid.
            neck_validity = alpha.copy()
            neck_validity[: int(np.nonzero(garment.mask)[0].mean())] = 0
            sleeve_alpha = alpha * garment.sleeve_mask
            sleeve_validity = alpha * (garment.sleeve_mask | garment.trunk_mask)
            if source == "segmented" and rng.random() < SEGMENTED_RECOLOR_PROBABILITY:
                image = augmentation.recolor_cloth(rng, image, garment.mask > 0, self._sample_color())
            if source == "segmented" and rng.random() < SEGMENTED_PRINT_PROBABILITY:
                image = self._add_print(image)

        x, y, width, height = cv2.boundingRect((alpha > 0.5).astype(np.uint8))
        fill_fraction = rng.choice([rng.uniform(0.55, 1), rng.uniform(0.82, 1.06)])
        scale = min(VIEW_SIZE[0] / width, VIEW_SIZE[1] / height) * fill_fraction
        center = np.array([x + width / 2, y + height / 2]) + rng.normal(0, 7, 2)
        transform = augmentation.sample_affine_transform(
            rng, center, scale, VIEW_SIZE, rotation_std_degrees=1.5 if source == "synthetic" else 5
        )
        targets = np.dstack([alpha, neck_interior_alpha, neck_validity, sleeve_alpha, sleeve_validity])
        image, targets = (
            cv2.warpAffine(layer, transform, VIEW_SIZE, borderMode=cv2.BORDER_REPLICATE) for layer in (image, targets)
        )
        targets *= source != "empty"
        if source != "amateur":
            image = self._composite_on_background(image, targets[..., 0].copy())
        targets = augmentation.downsample_targets((255 * targets).round().astype(np.uint8))
        return augmentation.simulate_camera_artifacts(rng, image), targets

    def _composite_on_background(self, image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        rng = self.rng
        background = augmentation.generate_plain_background(rng, alpha)
        hanger_probability = PLAIN_BACKGROUND_HANGER_PROBABILITY
        if rng.random() < TEXTURED_BACKGROUND_PROBABILITY:
            texture = self._tile_random_patch(self.background_patches, VIEW_SIZE)
            background = augmentation.jitter_colors(rng, texture * (background / background.max()) ** 0.5)
            hanger_probability = TEXTURED_BACKGROUND_HANGER_PROBABILITY
        if alpha.any() and rng.random() < hanger_probability:
            x, y, width, _ = cv2.boundingRect((alpha > 0.5).astype(np.uint8))
            hanger_scale = rng.uniform(0.7, 1.5), rng.uniform(0.7, 1.3)
            color = (rng.uniform(0, 230) * np.array([1, *sorted(rng.uniform(0.6, 1, 2), reverse=True)])).tolist()
            for points, thickness_range in ((HANGER_HOOK_POINTS, (1, 4)), (HANGER_FRAME_POINTS, (2, 9))):
                polyline = (points * hanger_scale + (x + width / 2, y)).astype(np.int32)
                cv2.polylines(background, [polyline], False, color, int(rng.integers(*thickness_range)))
        return augmentation.blend_images(background, image, alpha)

    def _sample_color(self) -> np.ndarray:
        rng = self.rng
        if rng.random() < WHITE_PROBABILITY:
            return rng.uniform(238, 255) + rng.normal(0, 1.5, 3)
        return rng.uniform(10, 220) + rng.normal(0, rng.choice([4, 50]), 3)

    def _sample_fabric(self) -> np.ndarray:
        rng = self.rng
        canvas_size = CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS
        fabric = self._tile_random_patch(self.fabric_patches, canvas_size)
        if rng.random() < FABRIC_RECOLOR_PROBABILITY:
            fabric = augmentation.recolor_cloth(rng, fabric, np.ones(canvas_size, bool), self._sample_color())
            contrast_reduction = np.float32(rng.uniform(0.4, 1))
            fabric = fabric + (fabric.mean((0, 1)) - fabric) * contrast_reduction
        return self._add_print(fabric) if rng.random() < FABRIC_PRINT_PROBABILITY else fabric

    def _add_print(self, image: np.ndarray) -> np.ndarray:
        """Add stripes, a perforated ellipse or text, often in the same white as the background."""
        rng = self.rng
        height, width = image.shape[:2]
        print_mask = np.zeros((height, width), np.uint8)
        style_selector = rng.random()
        if style_selector < STRIPE_PRINT_PROBABILITY:
            period_pixels = rng.choice([rng.uniform(6, 25), rng.uniform(25, 200)])
            phase = rng.random()
            duty_cycle = rng.uniform(0.3, 0.7)
            print_mask[(np.arange(height) / period_pixels + phase) % 1 < duty_cycle] = 1
        elif style_selector < STRIPE_PRINT_PROBABILITY + ELLIPSE_PRINT_PROBABILITY:
            semi_axes = rng.integers(12, 42, 2).tolist()
            center = width // 2, int(height * rng.uniform(0.4, 0.55))
            cv2.ellipse(print_mask, center, semi_axes, 0, 0, 360, (1,), -1)
            print_mask &= augmentation.generate_smooth_noise(rng, print_mask.shape, 30)[..., 0] > rng.uniform(-2, 0.3)
        else:
            text = "".join(map(chr, rng.integers(ord("A"), ord("Z") + 1, 4)))
            origin = width // 2 - 42, int(height * rng.uniform(0.35, 0.55))
            font_face = int(rng.integers(5))
            font_scale = rng.uniform(0.7, 1.2)
            thickness = int(rng.integers(2, 7))
            cv2.putText(print_mask, text, origin, font_face, font_scale, (1,), thickness)
        print_color = self._sample_color().clip(0, 255).astype(np.float32)
        return augmentation.blend_images(image, print_color, print_mask.astype(np.float32))

    def _tile_random_patch(self, patches: list[np.ndarray], size: tuple[int, int]) -> np.ndarray:
        rng = self.rng
        patch = patches[rng.integers(len(patches))]
        center = rng.uniform(0, len(patch), 2)
        scale = rng.uniform(1, 2.5)
        transform = augmentation.sample_affine_transform(rng, center, scale, size, rotation_std_degrees=10)
        return cv2.warpAffine(patch, transform, size, borderMode=cv2.BORDER_REFLECT).astype(np.float32)


def crop_largest_inscribed_square(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    edge_distances = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_C, 3)[1:-1, 1:-1]
    y, x = np.unravel_index(edge_distances.argmax(), edge_distances.shape)
    radius = int(edge_distances.max()) - 1
    return image[y - radius : y + radius + 1, x - radius : x + radius + 1]
