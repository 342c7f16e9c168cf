"""Labeled examples for the heads of `GarmentHeads`: garments in several presentations, and images of other things."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from odpg_video.avatar.segmentation.garment_segmenter import predict_coarse_alpha
from odpg_video.avatar.segmentation.matting import remove_small_components
from odpg_video.labels import ClothType, SemanticLabel
from pipelines.training.segmentation.augmentation import generate_smooth_noise
from pipelines.training.segmentation.garment_views import crop_largest_inscribed_square
from pipelines.training.segmentation.synthetic_tops import CANVAS_SIDE_PIXELS, synthesize_top
from pipelines.training.segmentation.trainer import is_validation_file
from pipelines.training.train_person_parser import SCORED_LABELS

ATTRIBUTES_PATH = Path(__file__).parents[1] / "garment_attributes.json"
SEGMENTER_INPUT_AREA_PIXELS = 160 * 192  # 2.4 times as fast as the default
# The number of images of each class: all of its validation images, then training images in file name order.
AMATEUR_COUNTS = {
    "dress": 132,
    "hoodie": 50,
    "longsleeve": 96,
    "outwear": 60,
    "pants": 96,
    "polo": 15,
    "shirt": 50,
    "shorts": 60,
    "skirt": 72,
    "tshirt": 50,
    "undershirt": 40,
}
LOWER_CLASSES = "pants", "shorts", "skirt"
CLOTH_TYPE_BY_CLASS = dict.fromkeys(("hoodie", "polo", "tshirt"), ClothType.KNIT) | {"shirt": ClothType.WOVEN}

# Clothing Co-Parsing label values.
TOP_LABELS = 5, 38, 48, 51, 54
DRESS_LABEL = 14
HOODIE_LABEL = 22
OUTERWEAR_LABELS = 4, 13, 24, 46
CLOTH_TYPE_BY_LABEL = {
    5: ClothType.LIGHT,
    **dict.fromkeys((11, 27, 48, 49, 51), ClothType.KNIT),
    **dict.fromkeys((4, 38, 46), ClothType.WOVEN),
    25: ClothType.DENIM,
}
OBJECT_LABELS = SCORED_LABELS[SemanticLabel.BAG], SCORED_LABELS[SemanticLabel.SHOES], [17, 19, 20, 41, 47]
MAX_WORN_COUNT_PER_LABEL = 24  # of training images
MIN_WORN_AREA_FRACTION = 0.06  # of the image
MIN_DOMINANT_LABEL_FRACTION = 0.75  # of a worn garment
MIN_SOLIDITY = 0.7  # area over convex hull area, below which a worn garment counts as occluded
MIN_OBJECT_AREA_PIXELS = 1200
MIN_BACKGROUND_SIDE_PIXELS = 56
NEGATIVE_SIDE_PIXELS = 256

# Example counts for each amateur image.
ROTATED_FRACTION = 0.25
PAIRED_FRACTION = 0.16
DRAWN_FRACTION = 0.2
STUDIO_FRACTION = 0.36
NEGATIVE_FRACTION = 0.08  # of each source
PAIR_GAP_RANGE = -0.2, 0.2  # in garment widths; the views overlap if it is negative
STACKED_PAIR_PROBABILITY = 0.15
MANNEQUIN_WIDTH_SCALE_RANGE = 0.66, 0.8  # a tube's diameter over its flat width


class Example(NamedTuple):
    name: str
    image: np.ndarray  # (H, W, 3) uint8
    alpha: np.ndarray  # (H, W) float32
    targets: dict[str, int]  # the class index for each head that the example is labeled for


def generate_examples(data_directory: Path, is_validation: bool) -> Iterator[Example]:
    """Yield the tightly cropped examples of one split."""
    rng = np.random.default_rng(is_validation)
    amateur_examples = list(_load_amateur_examples(data_directory, is_validation))
    label_paths = sorted((data_directory / "people_labels").iterdir())
    people = [
        (path.stem, _load_rgb_image(data_directory / "people" / f"{path.stem}.webp"), np.array(Image.open(path)))
        for path in label_paths
        if is_validation_file(path) == is_validation
    ]
    for examples in (
        amateur_examples,
        _generate_negative_examples(rng, amateur_examples, people),
        _generate_drawn_examples(rng, amateur_examples),
        _generate_paired_examples(rng, amateur_examples),
        _generate_rotated_examples(rng, amateur_examples),
        _extract_worn_examples(people),
        _generate_studio_examples(rng, amateur_examples),
    ):
        yield from (_crop_example(example) for example in examples if (example.alpha > 0.5).any())


def _load_rgb_image(path: Path) -> np.ndarray:
    return np.array(Image.open(path).convert("RGB"))


def _crop_example(example: Example) -> Example:
    x, y, width, height = cv2.boundingRect((example.alpha > 0.5).astype(np.uint8))
    region = np.s_[y : y + height, x : x + width]
    return example._replace(image=example.image[region], alpha=example.alpha[region])


def _sample_examples(rng: Generator, examples: list[Example], fraction: float) -> list[Example]:
    return [examples[index] for index in rng.permutation(len(examples))[: round(fraction * len(examples))]]


def _load_amateur_examples(data_directory: Path, is_validation: bool) -> Iterator[Example]:
    stems = {attribute: set(text.split()) for attribute, text in json.loads(ATTRIBUTES_PATH.read_text()).items()}
    for class_name, count in AMATEUR_COUNTS.items():
        paths = sorted((data_directory / "garments").glob(f"{class_name}_*"))
        for path in sorted(paths, key=is_validation_file, reverse=True)[:count]:
            if is_validation_file(path) != is_validation:
                continue
            attributes = {attribute for attribute in stems if path.stem in stems[attribute]}
            targets = {"is_garment": 1, "is_pair": 0, "is_flat": 1, "has_hood": int("hood" in attributes)}
            if "rotated" not in attributes:
                targets["quarter_turns"] = 0
            if class_name not in LOWER_CLASSES and "ambiguous_outerwear" not in attributes:
                targets["is_outerwear"] = int("outerwear" in attributes)
            if class_name not in (*LOWER_CLASSES, "outwear"):
                targets["is_dress"] = int(class_name == "dress")
            cloth_types = [cloth_type for cloth_type in ClothType if cloth_type in attributes]
            if cloth_type := cloth_types[0] if cloth_types else CLOTH_TYPE_BY_CLASS.get(class_name):
                targets["cloth_type"] = list(ClothType).index(cloth_type)
            image = _load_rgb_image(path)
            yield Example(path.stem, image, predict_coarse_alpha(image, SEGMENTER_INPUT_AREA_PIXELS), targets)


def _extract_worn_examples(people: list[tuple[str, np.ndarray, np.ndarray]]) -> Iterator[Example]:
    """Yield the unoccluded garments of `people`, masked as the person parser does: all upper layers together."""
    label_counts: Counter[int] = Counter()
    for stem, image, labels in people:
        for semantic_label in (SemanticLabel.UPPER, SemanticLabel.LOWER, SemanticLabel.DRESS):
            mask = np.isin(labels, SCORED_LABELS[semantic_label])
            if mask.mean() < MIN_WORN_AREA_FRACTION:
                continue
            label = int(np.bincount(labels[mask]).argmax())
            if (
                label_counts[label] >= MAX_WORN_COUNT_PER_LABEL
                or (labels[mask] == label).mean() < MIN_DOMINANT_LABEL_FRACTION
                or mask.sum() < MIN_SOLIDITY * cv2.contourArea(cv2.convexHull(cv2.findNonZero(mask.view(np.uint8))))
            ):
                continue
            label_counts[label] += 1
            targets = {"is_garment": 1, "is_pair": 0, "quarter_turns": 0, "is_flat": 0}
            if semantic_label != SemanticLabel.LOWER:
                targets["is_outerwear"] = int(label in OUTERWEAR_LABELS)
            if label in (*TOP_LABELS, DRESS_LABEL):
                targets["is_dress"] = int(label == DRESS_LABEL)
            if label not in OUTERWEAR_LABELS:  # Some coats have a hood, which is not labeled.
                targets["has_hood"] = int(label == HOODIE_LABEL)
            if label in CLOTH_TYPE_BY_LABEL:
                targets["cloth_type"] = list(ClothType).index(CLOTH_TYPE_BY_LABEL[label])
            yield Example(f"worn_{label}_{stem}", image, _blur_mask_edge(mask), targets)


def _blur_mask_edge(mask: np.ndarray) -> np.ndarray:
    return remove_small_components(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1))


def _generate_studio_examples(rng: Generator, amateur_examples: list[Example]) -> Iterator[Example]:
    """Yield symmetric, smoothed and brightened garments. Two in three are narrowed and shaded as if on a mannequin."""
    upright_examples = [example for example in amateur_examples if "quarter_turns" in example.targets]
    for index, example in enumerate(_sample_examples(rng, upright_examples, STUDIO_FRACTION)):
        name, image, alpha, targets = _crop_example(example)
        is_flat = index % 3 == 0
        size = round(image.shape[1] * (1 if is_flat else rng.uniform(*MANNEQUIN_WIDTH_SCALE_RANGE))), len(image)
        image, alpha = cv2.resize(image, size), cv2.resize(alpha, size)
        if index % 2:
            image, alpha = (np.hstack([x[:, : size[0] // 2], x[:, : size[0] // 2][:, ::-1]]) for x in (image, alpha))
        gain = min(235 / (np.percentile(image[alpha > 0.5], 98) + 1), 1.4)
        colors = gain * cv2.bilateralFilter(image, 9, rng.uniform(15, 50), 5)
        if not is_flat:
            edge_distances = cv2.distanceTransform(np.pad(alpha > 0.5, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
            colors *= 1 - rng.uniform(0.1, 0.35) * np.exp(-3 * edge_distances / edge_distances.max())[..., None]
        yield Example(
            f"studio_{name}", colors.clip(0, 255).astype(np.uint8), alpha, targets | {"is_flat": int(is_flat)}
        )


def _generate_rotated_examples(rng: Generator, amateur_examples: list[Example]) -> Iterator[Example]:
    upright_examples = [example for example in amateur_examples if "quarter_turns" in example.targets]
    for index, (name, image, alpha, _) in enumerate(_sample_examples(rng, upright_examples, ROTATED_FRACTION)):
        turn_count = 1 + index % 3
        image, alpha = (np.rot90(layer, -turn_count).copy() for layer in (image, alpha))
        yield Example(f"rotated_{name}", image, alpha, {"is_garment": 1, "is_pair": 0, "quarter_turns": turn_count})


def _generate_paired_examples(rng: Generator, amateur_examples: list[Example]) -> Iterator[Example]:
    """Yield garments beside or above their mirror images: apart, touching or overlapping."""
    for example in _sample_examples(rng, amateur_examples, PAIRED_FRACTION):
        name, image, alpha, _ = _crop_example(example)
        is_stacked = rng.random() < STACKED_PAIR_PROBABILITY
        gap_fraction = rng.uniform(*PAIR_GAP_RANGE)
        offset = np.abs(rng.normal(0, 0.02, 2))
        offset[int(not is_stacked)] = 1 + (abs(gap_fraction) if is_stacked else gap_fraction)
        rows, columns = (offset * alpha.shape).astype(int)
        layers = np.dstack([image, 255 * alpha]).astype(np.uint8)
        first = Image.fromarray(np.pad(layers, ((0, rows), (0, columns), (0, 0))))
        second = Image.fromarray(np.pad(layers[:, ::-1], ((rows, 0), (columns, 0), (0, 0))))
        pair = np.array(Image.alpha_composite(second, first))
        yield Example(f"pair_{name}", pair[..., :3], pair[..., 3] / np.float32(255), {"is_garment": 1, "is_pair": 1})


def _generate_drawn_examples(rng: Generator, amateur_examples: list[Example]) -> Iterator[Example]:
    """Yield one-color drawings: the polygonal outlines of amateur garments, and synthetic tops and dresses."""
    upright_examples = [example for example in amateur_examples if "quarter_turns" in example.targets]
    for index, (name, _, alpha, _) in enumerate(_sample_examples(rng, upright_examples, DRAWN_FRACTION)):
        color = rng.uniform(0, 255, 3)
        if index % 3:
            contours = cv2.findContours((alpha > 0.5).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
            outline = cv2.approxPolyDP(max(contours, key=len), rng.uniform(1, 5), closed=True)
            alpha = _blur_mask_edge(cv2.fillPoly(np.zeros(alpha.shape, np.uint8), [outline], [1]))
        else:
            name = f"synthetic_{index}"
            fabric = np.zeros((CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS, 3), np.float32)
            _, alpha, interior_alpha, _ = synthesize_top(rng, fabric, is_dress=index % 4 == 0)
            alpha = alpha - interior_alpha
        targets = {"is_garment": 1, "is_pair": 0, "quarter_turns": 0, "is_flat": 1, "is_outerwear": 0, "has_hood": 0}
        yield Example(f"drawn_{name}", np.full((*alpha.shape, 3), color, np.uint8), alpha, targets)


def _generate_negative_examples(
    rng: Generator, amateur_examples: list[Example], people: list[tuple[str, np.ndarray, np.ndarray]]
) -> Iterator[Example]:
    """Yield backgrounds, bags, shoes, heads and limbs, and one-color shapes."""
    count = round(NEGATIVE_FRACTION * len(amateur_examples))
    targets = {"is_garment": 0}
    size = NEGATIVE_SIDE_PIXELS, NEGATIVE_SIDE_PIXELS
    for source, scenes in (
        ("street", [(image, labels == 0) for _, image, labels in people]),
        ("home", [(example.image, example.alpha < 0.1) for example in amateur_examples]),
    ):
        patches = [crop_largest_inscribed_square(image, mask.astype(np.uint8)) for image, mask in scenes]
        patches = sorted((patch for patch in patches if len(patch) > MIN_BACKGROUND_SIDE_PIXELS), key=len)
        for index, patch in enumerate(patches[-3 * count // 2 :]):
            image = cv2.resize(patch, size, interpolation=cv2.INTER_CUBIC)
            alpha = predict_coarse_alpha(image, SEGMENTER_INPUT_AREA_PIXELS) if index % 2 else np.zeros(size)
            yield Example(f"{source}_{index}", image, alpha if alpha.mean() > 0.05 else _draw_shape(rng), targets)
    for label_values in OBJECT_LABELS:
        objects = [
            (stem, image, _select_largest_component(np.isin(labels, label_values))) for stem, image, labels in people
        ]
        objects = [item for item in objects if item[2].sum() > MIN_OBJECT_AREA_PIXELS]
        for stem, image, mask in objects[:count]:
            yield Example(f"object_{label_values[0]}_{stem}", image, _blur_mask_edge(mask), targets)
    for index in range(count):
        yield Example(
            f"shape_{index}", np.full((*size, 3), rng.uniform(0, 255, 3), np.uint8), _draw_shape(rng), targets
        )


def _select_largest_component(mask: np.ndarray) -> np.ndarray:
    component_map = cv2.connectedComponents(mask.view(np.uint8))[1]
    return component_map == 1 + np.bincount(component_map.ravel(), minlength=2)[1:].argmax()


def _draw_shape(rng: Generator) -> np.ndarray:
    """Return the alpha of a random blob, ellipse, polygon or full frame."""
    side = NEGATIVE_SIDE_PIXELS
    mask = np.zeros((side, side), np.uint8)
    match rng.integers(5):
        case 0 | 1:
            mask[:] = generate_smooth_noise(rng, mask.shape, int(rng.integers(3, 6)))[..., 0] > 0
        case 2:
            cv2.ellipse(mask, (side // 2,) * 2, rng.integers(side // 4, side // 2, 2).tolist(), 0, 0, 360, [1], -1)
        case 3:
            cv2.fillPoly(mask, [rng.integers(0, side, (rng.integers(4, 8), 2))], [1])
        case _:
            mask[: rng.integers(side // 2, side)] = 1
    return _blur_mask_edge(mask)
