"""Fit the garment classifier on the output of the trained segmenter, and evaluate it on the validation images.

python -m pipelines.training.train_garment_classifier DATA
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import click
import cv2
import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from odpg_video.avatar.segmentation.garment_features import extract_garment_features
from odpg_video.avatar.segmentation.garment_segmenter import (
    CLASSIFIED_KINDS,
    SEGMENTER_WEIGHTS_PATH,
    GarmentSegmenter,
    predict_coarse_alpha,
)
from odpg_video.avatar.segmentation.matting import remove_small_components
from odpg_video.backbones import has_fast_bf16
from odpg_video.labels import GarmentKind, SemanticLabel
from pipelines.training.segmentation.synthetic_tops import CANVAS_SIDE_PIXELS, synthesize_top
from pipelines.training.segmentation.trainer import is_validation_file, save_weights
from pipelines.training.train_person_parser import SCORED_LABELS, load_labeled_people

KIND_BY_FILENAME_PREFIX = {
    "dress": GarmentKind.DRESS,
    "pants": GarmentKind.TROUSERS,
    "shorts": GarmentKind.SHORTS,
    "skirt": GarmentKind.SKIRT,
}
# Clothing Co-Parsing label values. Unlike flat garments, worn ones have the shape of product images on a mannequin.
WORN_GARMENT_LABELS = {
    GarmentKind.TOP: [5, 38, 48, 49, 51, 54],
    GarmentKind.TROUSERS: [25, 31],
    GarmentKind.SHORTS: [40],
    GarmentKind.SKIRT: [42],
    GarmentKind.DRESS: [14],
}
MIN_WORN_AREA_FRACTION = 0.025  # of the image
# A worn garment counts as unoccluded if its border is mostly background and skin.
NON_OCCLUDING_LABELS = SCORED_LABELS[SemanticLabel.BACKGROUND] + SCORED_LABELS[SemanticLabel.SKIN]
BORDER_WIDTH_PIXELS = 3
MIN_UNOCCLUDED_BORDER_FRACTION = 0.55

NARROWING_PROBABILITY = 0.6
NARROWING_SCALE_RANGE = 0.62, 0.85
SYNTHETIC_EXAMPLE_COUNT = 450
SOLID_FABRIC_PROBABILITY = 0.5
WIDTH_SCALE_RANGES = {GarmentKind.TOP: (0.6, 0.95), GarmentKind.SKIRT: (0.45, 0.8), GarmentKind.SHORTS: (0.8, 1.25)}
# Where a dress is cropped, in fractions of its height from the top.
TOP_HEM_FRACTION_RANGE = 0.5, 0.68
SKIRT_WAIST_FRACTION_RANGE = 0.33, 0.45

L2_PENALTY = 0.02
FEATURE_STD_OFFSET = 0.05  # Limits the scaling of nearly constant features.
MAX_LBFGS_ITERATIONS = 60

GarmentKindExample = tuple[np.ndarray, np.ndarray, GarmentKind]  # image, alpha, kind


def parse_garment_kind(path: Path) -> GarmentKind:
    return KIND_BY_FILENAME_PREFIX.get(path.stem.split("_")[0], GarmentKind.TOP)


def load_amateur_examples(data_directory: Path, is_validation: bool) -> Iterator[GarmentKindExample]:
    for path in sorted((data_directory / "garments").iterdir()):
        if is_validation_file(path) == is_validation:
            image = np.array(Image.open(path).convert("RGB"))
            with torch.autocast("cpu", enabled=has_fast_bf16()):
                alpha = predict_coarse_alpha(image)
            yield image, alpha, parse_garment_kind(path)


def generate_product_examples(amateur_examples: list[GarmentKindExample]) -> Iterator[GarmentKindExample]:
    """Yield narrowed `amateur_examples`, then synthetic tops and dresses.

    They imitate product images, in which a top on an invisible mannequin is as narrow as a flat dress.
    """
    rng = np.random.default_rng(0)
    for image, alpha, kind in amateur_examples:
        if kind in (GarmentKind.TOP, GarmentKind.DRESS) and rng.random() < NARROWING_PROBABILITY:
            size = round(image.shape[1] * rng.uniform(*NARROWING_SCALE_RANGE)), len(image)
            yield cv2.resize(image, size), cv2.resize(alpha, size), kind
    for index in range(SYNTHETIC_EXAMPLE_COUNT):
        image = amateur_examples[rng.integers(len(amateur_examples))][0]
        center_crop = image[len(image) // 3 : -len(image) // 3, image.shape[1] // 3 : -image.shape[1] // 3]
        patch_side = 1 if rng.random() < SOLID_FABRIC_PROBABILITY else CANVAS_SIDE_PIXELS // 3
        patch = cv2.resize(center_crop, (patch_side, patch_side), interpolation=cv2.INTER_AREA)
        repeat_count = CANVAS_SIDE_PIXELS // patch_side
        fabric = np.tile(np.float32(patch), (repeat_count, repeat_count, 1))
        is_dress = index % 3 == 0
        synthetic_image, alpha, *_ = synthesize_top(rng, fabric, is_dress)
        yield synthetic_image.astype(np.uint8), alpha, GarmentKind.DRESS if is_dress else GarmentKind.TOP


def generate_altered_examples(amateur_examples: list[GarmentKindExample]) -> Iterator[GarmentKindExample]:
    """Yield dresses cropped to tops and to skirts, and skirts and shorts at other aspect ratios.

    They make the classifier depend on the shape of a garment rather than on its fabric.
    """
    rng = np.random.default_rng(1)
    for image, alpha, kind in amateur_examples:
        _, top, _, height = cv2.boundingRect((alpha > 0.5).astype(np.uint8))
        variants = [(alpha, kind)] if kind in (GarmentKind.SKIRT, GarmentKind.SHORTS) else []
        if kind == GarmentKind.DRESS:
            row_fractions = (np.arange(len(alpha))[:, None] - top) / max(height, 1)
            variants = [
                (alpha * (row_fractions < rng.uniform(*TOP_HEM_FRACTION_RANGE)), GarmentKind.TOP),
                (alpha * (row_fractions > rng.uniform(*SKIRT_WAIST_FRACTION_RANGE)), GarmentKind.SKIRT),
            ]
        for variant_alpha, variant_kind in variants:
            size = round(image.shape[1] * rng.uniform(*WIDTH_SCALE_RANGES[variant_kind])), len(image)
            yield cv2.resize(image, size), cv2.resize(variant_alpha, size), variant_kind


def extract_worn_examples(data_directory: Path) -> Iterator[GarmentKindExample]:
    """Yield the garments of the person images that are not substantially occluded by a coat, bag or arm."""
    for image, labels in load_labeled_people(data_directory, is_validation=False):
        for kind, label_values in WORN_GARMENT_LABELS.items():
            mask = np.isin(labels, label_values)
            if mask.mean() < MIN_WORN_AREA_FRACTION:
                continue
            border_labels = labels[ndimage.binary_dilation(mask, iterations=BORDER_WIDTH_PIXELS) & ~mask]
            if np.isin(border_labels, NON_OCCLUDING_LABELS).mean() > MIN_UNOCCLUDED_BORDER_FRACTION:
                yield image, remove_small_components(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1)), kind


def extract_features_and_labels(examples: Iterator[GarmentKindExample]) -> tuple[Tensor, Tensor]:
    features = []
    kind_indices = []
    with torch.autocast("cpu", enabled=has_fast_bf16()):
        for image, alpha, kind in examples:
            x, y, width, height = cv2.boundingRect((alpha > 0.5).astype(np.uint8))
            if width:
                region = np.s_[y : y + height, x : x + width]
                features.append(extract_garment_features(image[region], alpha[region]))
                kind_indices.append(CLASSIFIED_KINDS.index(kind))
    return torch.stack(features), torch.tensor(kind_indices)


def fit_classifier(features: Tensor, kind_indices: Tensor) -> nn.Linear:
    """Fit a ridge logistic regression to (examples, features), and fold the standardization into the layer."""
    feature_mean = features.mean(0)
    feature_scale = features.std(0) + FEATURE_STD_OFFSET
    standardized_features = (features - feature_mean) / feature_scale
    layer = nn.Linear(features.shape[1], int(kind_indices.max()) + 1)
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=MAX_LBFGS_ITERATIONS, line_search_fn="strong_wolfe")
    class_weights = kind_indices.bincount() ** -0.5

    def compute_loss_and_gradients() -> Tensor:
        optimizer.zero_grad()
        cross_entropy = F.cross_entropy(layer(standardized_features), kind_indices, class_weights)
        loss = cross_entropy + L2_PENALTY * layer.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss_and_gradients)
    layer.weight.data /= feature_scale
    layer.bias.data -= layer.weight.data @ feature_mean
    return layer


@click.command()
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
def main(data_directory: Path) -> None:
    amateur_examples = list(load_amateur_examples(data_directory, is_validation=False))
    features, kind_indices = extract_features_and_labels(
        chain(
            amateur_examples,
            generate_product_examples(amateur_examples),
            generate_altered_examples(amateur_examples),
            extract_worn_examples(data_directory),
        )
    )
    segmenter = GarmentSegmenter()
    decoder_weights = {key: value for key, value in load_file(SEGMENTER_WEIGHTS_PATH).items() if "kind" not in key}
    segmenter.load_state_dict(decoder_weights, strict=False)
    segmenter.kind = fit_classifier(features, kind_indices)
    save_weights(segmenter, SEGMENTER_WEIGHTS_PATH)
    features, kind_indices = extract_features_and_labels(load_amateur_examples(data_directory, is_validation=True))
    is_correct = segmenter.kind(features).argmax(1) == kind_indices
    print(f"{is_correct.sum()} of {len(is_correct)} validation garments are classified correctly")


if __name__ == "__main__":
    main()
