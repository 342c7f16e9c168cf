"""Train the person parser on Clothing Co-Parsing, then evaluate it on the validation images.

python -m pipelines.training.train_person_parser DATA
"""

from pathlib import Path

import click
import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from odpg_video.avatar.segmentation.person_parser import PARSER_WEIGHTS_PATH, build_person_parser, parse_person
from odpg_video.labels import SemanticLabel
from pipelines.training.segmentation import augmentation
from pipelines.training.segmentation.trainer import (
    SegmentationView,
    compute_segmentation_loss,
    is_validation_file,
    save_weights,
    train_decoder,
)

VIEW_SIZE = (224, 448)  # width and height in pixels
UNKNOWN_LABEL = 255
# The Clothing Co-Parsing label values of each semantic label.
SCORED_LABELS = {
    SemanticLabel.BACKGROUND: [0],
    SemanticLabel.HAIR: [19],
    SemanticLabel.SKIN: [41],
    SemanticLabel.UPPER: [4, 5, 6, 8, 10, 11, 13, 22, 24, 26, 38, 46, 48, 49, 51, 54, 55],
    SemanticLabel.LOWER: [25, 27, 30, 31, 40, 42, 45, 53],
    SemanticLabel.DRESS: [14, 35],
    SemanticLabel.SHOES: [7, 12, 16, 21, 28, 32, 36, 39, 43, 44, 58],
    SemanticLabel.BAG: [2, 33, 56],
}
# Accessories are not scored, but the avatar needs a label for every pixel of the person.
ACCESSORY_LABELS = {
    SemanticLabel.HAIR: [20],
    SemanticLabel.SKIN: [9, 15, 17, 18, 34, 47, 57],
    SemanticLabel.UPPER: [37, 52],
    SemanticLabel.LOWER: [3],
}

HALF_BODY_PROBABILITY = 0.35
HALF_BODY_STUDIO_PROBABILITY = 0.6
FULL_BODY_STUDIO_PROBABILITY = 0.2
STUDIO_RECOLOR_PROBABILITY = 0.3  # per garment
STREET_RECOLOR_PROBABILITY = 0.06  # per garment
WHITE_CLOTH_PROBABILITY = 0.55  # of a recolored garment
MATTE_SIGMA_PIXELS = 1.2
MATTE_CONTRAST_GAIN = 2.5


def to_semantic_labels(dataset_labels: np.ndarray, *mappings: dict[SemanticLabel, list[int]]) -> np.ndarray:
    lookup_table = np.full(256, UNKNOWN_LABEL, np.uint8)
    for mapping in mappings:
        for label, dataset_values in mapping.items():
            lookup_table[dataset_values] = label
    return lookup_table[dataset_labels]


def build_training_labels(dataset_labels: np.ndarray) -> np.ndarray:
    """Convert to semantic labels. An unmapped pixel, such as one of a necklace, gets the nearest foreground label."""
    labels = to_semantic_labels(dataset_labels, SCORED_LABELS, ACCESSORY_LABELS)
    if (labels == UNKNOWN_LABEL).any():
        _, nearest_indices = ndimage.distance_transform_edt(
            np.isin(labels, [UNKNOWN_LABEL, SemanticLabel.BACKGROUND]), return_indices=True
        )
        labels = np.where(labels == UNKNOWN_LABEL, labels[tuple(nearest_indices)], labels)
    return labels


def load_labeled_people(data_directory: Path, is_validation: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Load the images of one split, each with its map of Clothing Co-Parsing label values."""
    image_directory = data_directory / "people"
    return [
        (np.array(Image.open(image_directory / f"{path.stem}.webp").convert("RGB")), np.array(Image.open(path)))
        for path in sorted((data_directory / "people_labels").iterdir())
        if is_validation_file(path) == is_validation
    ]


def sample_person_view(rng: Generator, image: np.ndarray, labels: np.ndarray) -> SegmentationView:
    _, person_top, _, person_height = cv2.boundingRect(labels)
    is_half_body = rng.random() < HALF_BODY_PROBABILITY
    if is_half_body:
        crop_height = person_height * rng.uniform(0.42, 0.75)
        crop_top = person_top + crop_height * rng.uniform(-0.1, 0.06)
    else:
        crop_height = person_height * rng.uniform(0.95, 1.2)
        crop_top = person_top + (person_height - crop_height) * rng.random()
    person_center_x = np.nonzero(labels[person_top : person_top + round(crop_height)])[1].mean()
    crop_center = np.array([person_center_x + rng.normal(0, 0.03 * crop_height), crop_top + crop_height / 2])
    transform = augmentation.sample_affine_transform(
        rng, crop_center, VIEW_SIZE[1] / crop_height, VIEW_SIZE, rotation_std_degrees=4
    )
    view = cv2.warpAffine(image, transform, VIEW_SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    one_hot = (255 * np.eye(len(SemanticLabel), dtype=np.uint8)).take(labels, axis=0)
    targets = cv2.warpAffine(one_hot, transform, VIEW_SIZE, borderMode=cv2.BORDER_REPLICATE)
    view = augmentation.jitter_colors(rng, view.astype(np.float32))

    is_studio = rng.random() < (HALF_BODY_STUDIO_PROBABILITY if is_half_body else FULL_BODY_STUDIO_PROBABILITY)
    recolor_probability = STUDIO_RECOLOR_PROBABILITY if is_studio else STREET_RECOLOR_PROBABILITY
    for label in (SemanticLabel.UPPER, SemanticLabel.LOWER, SemanticLabel.DRESS):
        cloth_coverage = targets[..., label]
        cloth_mask = cloth_coverage > 127
        if rng.random() < recolor_probability and cloth_mask.any():
            is_white = rng.random() < WHITE_CLOTH_PROBABILITY
            color = rng.uniform(220, 250) + rng.normal(0, 2, 3) if is_white else rng.uniform(15, 240, 3)
            recolored_view = augmentation.recolor_cloth(rng, view, cloth_mask, color)
            view = augmentation.blend_images(view, recolored_view, cloth_coverage / np.float32(255))
    if is_studio:
        # The label boundary is jagged and includes street pixels, which a studio image would not contain.
        alpha = 1 - targets[..., SemanticLabel.BACKGROUND] / np.float32(255)
        alpha = ((cv2.GaussianBlur(alpha, (0, 0), MATTE_SIGMA_PIXELS) - 0.5) * MATTE_CONTRAST_GAIN).clip(0, 1)
        view = augmentation.blend_images(augmentation.generate_plain_background(rng, alpha), view, alpha)
        foreground_targets = targets[..., 1:].astype(np.float32)
        foreground_sum = foreground_targets @ np.ones(len(SemanticLabel) - 1, np.float32)
        foreground_targets *= (255 * alpha / np.maximum(foreground_sum, 1))[..., None]
        targets = np.dstack([255 * (1 - alpha), foreground_targets]).round().astype(np.uint8)
    return augmentation.simulate_camera_artifacts(rng, view), augmentation.downsample_targets(targets)


def report_validation_iou(data_directory: Path) -> None:
    """Print the IoU of each label and of the whole person, with pixels pooled over the validation images."""
    confusion = np.zeros((len(SemanticLabel), len(SemanticLabel)))
    for image, dataset_labels in load_labeled_people(data_directory, is_validation=True):
        target_labels = to_semantic_labels(dataset_labels, SCORED_LABELS)
        predicted_labels = parse_person(image, (0, 0, image.shape[1], image.shape[0])).argmax(-1)
        is_scored = target_labels != UNKNOWN_LABEL
        np.add.at(confusion, (target_labels[is_scored], predicted_labels[is_scored]), 1)
    iou = confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())
    print(*(f"{label.name.lower()} {iou[label]:.3f}" for label in SemanticLabel), f"mean {iou.mean():.3f}", sep="  ")
    print(f"whole person {confusion[1:, 1:].sum() / (confusion.sum() - confusion[0, 0]):.3f}")


@click.command()
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--minutes", default=36.0, help="Training duration in minutes of CPU time; 0 only evaluates the stored weights."
)
def main(data_directory: Path, minutes: float) -> None:
    if minutes:
        torch.manual_seed(0)
        rng = np.random.default_rng(0)
        examples = [
            (image, build_training_labels(dataset_labels))
            for image, dataset_labels in load_labeled_people(data_directory, is_validation=False)
        ]
        # Oversample dresses, which are the rarest and least accurately predicted label.
        examples += [(image, labels) for image, labels in examples if (labels == SemanticLabel.DRESS).any()]
        parser = build_person_parser()
        train_decoder(
            parser,
            lambda: sample_person_view(rng, *examples[rng.integers(len(examples))]),
            compute_segmentation_loss,
            minutes,
            lambda: save_weights(parser, PARSER_WEIGHTS_PATH),
        )
    report_validation_iou(data_directory)


if __name__ == "__main__":
    main()
