"""Training samples: model-labeled photos and rendered outlines, with random warps and segmentation errors."""

import csv
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from odpg_video.avatar.segmentation.decoder import resize_image
from odpg_video.avatar.segmentation.garment_segmenter import COARSE_INPUT_AREA_PIXELS, load_segmenter
from odpg_video.avatar.segmentation.landmark_network import LANDMARKS, MIRRORED_INDICES
from odpg_video.avatar.segmentation.matting import remove_small_components
from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentKind, SemanticLabel
from pipelines.training.landmarks.outlines import Outline, Part
from pipelines.training.segmentation.augmentation import generate_smooth_noise
from pipelines.training.train_person_parser import build_training_labels

LABELS_PATH = Path(__file__).with_name("labels.csv")
CANVAS_SIDE_PIXELS = 176
CANVAS_FILL_FRACTION = 0.8
SUBPIXEL_BITS = 4
WARP_GRID_SIDE = 4
WARP_INVERSION_ITERATION_COUNT = 5

FABRIC_PROBABILITIES = {"plain": 0.4, "photo": 0.35, "stripes": 0.1, "blotches": 0.15}
FLAT_DRAWING_PROBABILITY = 0.06
CONTRAST_PART_PROBABILITY = 0.2
CHEST_PRINT_PROBABILITY = 0.3
WORN_PROBABILITY = 0.08
HANGER_PROBABILITY = 0.1
CLOSED_GAP_PROBABILITY = 0.25
LOST_STRAP_PROBABILITY = 0.1
BLOB_ERROR_PROBABILITY = 0.15
MASK_DROPOUT_PROBABILITY = 0.12  # of the neck interior, and of the sleeves
INVERSION_PROBABILITY = 0.15


@dataclass(frozen=True)
class Sample:
    kind: GarmentKind
    image: np.ndarray  # (H, W, 3) uint8
    masks: np.ndarray  # (H, W, 3) uint8 coverage of the silhouette, the neck interior and the sleeves
    points: np.ndarray  # (landmark, 2) pixels, NaN if absent


def load_labeled_photos(data_directory: Path, cache_directory: Path) -> dict[Path, Sample]:
    """Return the photos of `LABELS_PATH` by path. Their masks are cached in `cache_directory`."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    samples = {}
    for row in csv.DictReader(LABELS_PATH.read_text().splitlines()):
        path, kind = data_directory / row["photo"], GarmentKind(row["kind"])
        image = np.array(Image.open(path).convert("RGB"))
        mask_path = cache_directory / f"{path.stem}_{kind}.png"
        if not mask_path.exists():
            is_worn = path.parent.name == "people"
            masks = _load_worn_masks(path, kind) if is_worn else _predict_masks(image)
            Image.fromarray(masks * np.uint8(255)).save(mask_path)
        points = np.array([(row[landmark] or "nan nan").split() for landmark in LANDMARKS], float)
        samples[path] = Sample(kind, image, np.array(Image.open(mask_path)), points)
    return samples


def _predict_masks(image: np.ndarray) -> np.ndarray:
    """Return (H, W, 3) bool masks from the segmenter's coarse pass alone, which is 4 times as fast."""
    logits = load_segmenter().decoder.predict_logits(image, COARSE_INPUT_AREA_PIXELS)
    probabilities = resize_image(logits.sigmoid().numpy(), *image.shape[:2])
    return (probabilities > 0.5) & (remove_small_components(probabilities[..., 0].copy()) > 0.5)[..., None]


def _load_worn_masks(path: Path, kind: GarmentKind) -> np.ndarray:
    labels = build_training_labels(np.array(Image.open(path.parent.with_name("people_labels") / f"{path.stem}.png")))
    label = SemanticLabel.UPPER if kind in UPPER_GARMENT_KINDS else SemanticLabel.LOWER
    return (labels == (SemanticLabel.DRESS if kind == GarmentKind.DRESS else label))[..., None] & [True, False, False]


def render_outline(rng: Generator, outline: Outline, photos: list[Sample]) -> Sample:
    """Draw `outline` with creases at the edges of its polygons, in a fabric that may come from one of `photos`."""
    all_points = np.concatenate([points for _, points in outline.polygons])
    scale = CANVAS_FILL_FRACTION * CANVAS_SIDE_PIXELS / np.ptp(all_points, axis=0).max()
    origin = CANVAS_SIDE_PIXELS / 2 - scale * (all_points.min(0) + all_points.max(0)) / 2
    part_map, crease_map = np.zeros((2, CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS), np.uint8)
    crease_levels = rng.uniform(0, 255, len(Part))
    for part, points in outline.polygons:
        polygon = ((origin + scale * points) * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(part_map, [polygon], (int(part),), shift=SUBPIXEL_BITS)
        cv2.fillPoly(crease_map, [polygon], (0,), shift=SUBPIXEL_BITS)
        cv2.polylines(crease_map, [polygon], False, (crease_levels[part],), shift=SUBPIXEL_BITS)
    points = np.array([outline.landmarks.get(landmark, (np.nan, np.nan)) for landmark in LANDMARKS]) * scale + origin

    if rng.random() < FLAT_DRAWING_PROBABILITY:
        image = np.full((*part_map.shape, 3), rng.uniform(0, 230, 3), np.float32)
    else:
        image = _sample_fabric(rng, photos)
        if rng.random() < CHEST_PRINT_PROBABILITY:
            left, top = (origin + scale * np.array([-rng.uniform(0.3, 0.7), rng.uniform(0.7, 1.2)])).astype(int)
            region = np.s_[top : top + round(scale * rng.uniform(0.3, 1.5)), left : round(2 * origin[0]) - left]
            image[region] = _sample_fabric(rng, photos)[region]
        for part in (Part.SLEEVE, Part.INTERIOR, Part.TRIM, Part.HOOD):
            if rng.random() < CONTRAST_PART_PROBABILITY:
                image[part_map == part] = rng.uniform(0, 255, 3)
        image[part_map == Part.INTERIOR] *= rng.uniform(0.5, 1.05)
        creases = cv2.GaussianBlur(crease_map, (0, 0), rng.uniform(0.5, 1.5))[..., None] / np.float32(255)
        folds = cv2.resize(rng.standard_normal((6, 26), np.float32), part_map.shape, interpolation=cv2.INTER_CUBIC)
        image *= (1 - rng.uniform(0.1, 1) * creases) * (1 + rng.uniform(0, 0.3) ** 2 * folds[..., None])

    interior = (part_map == Part.INTERIOR) | ((part_map == Part.HOOD) & (rng.random() < 0.5))
    masks = np.dstack([part_map > 0, interior, part_map == Part.SLEEVE]) * np.uint8(255)
    if rng.random() < WORN_PROBABILITY:
        masks[part_map == Part.INTERIOR] = masks[..., 1:] = 0
    else:
        _add_region_errors(rng, masks)
    if rng.random() < HANGER_PROBABILITY:
        hanger = np.array([(-1, 0.25), (0, -0.2), (0, -0.55), (0, -0.2), (1, 0.25)]) * rng.uniform(0.4, 1.2, 2)
        hanger_mask = np.zeros_like(part_map)
        polyline = (origin + scale * hanger).astype(np.int32)
        cv2.polylines(hanger_mask, [polyline], False, (1,), int(rng.integers(1, 5)))
        is_visible = (hanger_mask > 0) & (part_map == 0)
        image[is_visible], masks[is_visible] = rng.uniform(0, 255), (255, 255 * rng.integers(2), 0)
    # The segmenter closes narrow gaps, in which the background is then visible.
    image[masks[..., 0] == 0] = rng.uniform(0, 255)
    if rng.random() < CLOSED_GAP_PROBABILITY:
        masks[..., 0] = cv2.morphologyEx(masks[..., 0], cv2.MORPH_CLOSE, np.ones((3, 2 * rng.integers(1, 4) + 1)))
    if rng.random() < LOST_STRAP_PROBABILITY:
        region = np.s_[: round(origin[1] + scale), : CANVAS_SIDE_PIXELS // 2]
        masks[region] = cv2.morphologyEx(masks, cv2.MORPH_OPEN, np.ones((1, 2 * round(0.1 * scale) + 1)))[region]
    return Sample(outline.kind, image.clip(0, 255).astype(np.uint8), masks, points)


def _sample_fabric(rng: Generator, photos: list[Sample]) -> np.ndarray:
    """Return a float32 RGB canvas."""
    shape = CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS
    style = rng.choice(list(FABRIC_PROBABILITIES), p=list(FABRIC_PROBABILITIES.values()))
    if style == "photo":
        photo = photos[rng.integers(len(photos))]
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(photo.masks[..., 0]))
        patch = photo.image[top + height // 4 :, left + width // 3 :][: height // 2 + 1, : width // 3 + 1]
        transform = np.c_[np.eye(2) * rng.uniform(0.4, 0.9), rng.uniform(0, CANVAS_SIDE_PIXELS, 2)]
        return cv2.warpAffine(patch, transform, shape, borderMode=cv2.BORDER_REFLECT).astype(np.float32)
    color, print_color = rng.uniform(15, 255, (2, 1)) + rng.normal(0, 25, (2, 3))
    fabric = np.full((*shape, 3), color, np.float32)
    if style == "stripes":
        fabric[np.arange(CANVAS_SIDE_PIXELS) / (4 * 20 ** rng.random()) % 1 < rng.uniform(0.2, 0.8)] = print_color
    elif style == "blotches":
        fabric[generate_smooth_noise(rng, shape, int(rng.integers(12, 70)))[..., 0] > rng.uniform(0, 1)] = print_color
    return fabric + rng.uniform(0, 3) * generate_smooth_noise(rng, shape, 70)


def _add_region_errors(rng: Generator, masks: np.ndarray) -> None:
    """Displace the boundaries of the neck interior and the sleeves in `masks`, and add holes and false regions."""
    silhouette = masks[..., 0] / np.float32(255)
    coverage = cv2.blur(silhouette, (9, 9)) + 1e-3
    for channel, grid_side in ((1, 20), (2, 10)):
        fraction = cv2.blur(masks[..., channel] / np.float32(255), (9, 9)) / coverage
        noise = rng.uniform(0.03, 0.3) * generate_smooth_noise(rng, silhouette.shape, grid_side)[..., 0]
        masks[..., channel] = masks[..., 0] * (fraction + noise > rng.uniform(0.4, 0.65))


def augment_sample(rng: Generator, sample: Sample) -> Sample:
    """Return `sample` on a square canvas, with a random warp, mirroring, colors and segmentation errors."""
    shape = CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(sample.masks[..., 0]))
    center = np.array([left + width / 2, top + height / 2])
    strength = rng.uniform(0.1, 1)
    step = max(width, height) / (CANVAS_FILL_FRACTION * CANVAS_SIDE_PIXELS)
    to_source = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 5 * strength), step)[:, :2]
    is_mirrored = rng.random() < 0.5
    to_source *= np.exp(rng.uniform(-0.03, 0.22, 2)) * (-1 if is_mirrored else 1, 1)
    amplitudes = 5 * strength * np.array([width, height], np.float32) / max(width, height)
    coarse_offsets = amplitudes * rng.standard_normal((WARP_GRID_SIDE, WARP_GRID_SIDE, 2), np.float32)
    offsets = cv2.resize(coarse_offsets, shape, interpolation=cv2.INTER_CUBIC)
    grid = np.indices(shape, np.float32)[::-1].transpose(1, 2, 0) - CANVAS_SIDE_PIXELS / 2
    source_grid = cv2.transform(grid + offsets, np.c_[to_source, center])
    blurred_image = cv2.GaussianBlur(sample.image, (0, 0), step * rng.uniform(0.2, 0.5))
    image, masks = (cv2.remap(layers, source_grid, None, cv2.INTER_LINEAR) for layers in (blurred_image, sample.masks))

    # Invert the warp by fixed-point iteration.
    points = affine_points = (sample.points - center) @ np.linalg.inv(to_source).T + CANVAS_SIDE_PIXELS / 2
    for _ in range(WARP_INVERSION_ITERATION_COUNT):
        columns, rows = np.nan_to_num(points).round().clip(0, CANVAS_SIDE_PIXELS - 1).astype(int).T
        points = affine_points - offsets[rows, columns]

    if rng.random() < INVERSION_PROBABILITY:
        image = 255 - image
    image = cv2.transform(image, np.eye(3)[rng.permutation(3)] * rng.uniform(0.4, 1.1, 3))
    if rng.random() < BLOB_ERROR_PROBABILITY:
        noise = generate_smooth_noise(rng, shape, int(rng.integers(8, 30)))[..., 0]
        smooth_silhouette = cv2.blur(masks[..., 0], (9, 9)) / np.float32(255)
        masks[..., 0] = 255 * (masks[..., 0] / 510 + smooth_silhouette / 2 + rng.uniform(0.1, 0.28) * noise > 0.5)
        masks[smooth_silhouette == 0] = 0
        masks[..., 1:] = np.minimum(masks[..., 1:], masks[..., :1])
    for channel in (1, 2):
        if rng.random() < MASK_DROPOUT_PROBABILITY:
            masks[..., channel] = 0
    return Sample(sample.kind, image, masks, points[MIRRORED_INDICES] if is_mirrored else points)
