"""Fit the shoe classifier, and evaluate it on the validation images.

python -m pipelines.training.train_shoe_classifier DATA

Clothing Co-Parsing labels four fifths of its shoes only as "shoes", so the targets are in `shoe_kinds.json`, which
lists the image numbers of each `ShoeKind`. They are model-labeled, from crops.
"""

import json
from pathlib import Path

import click
import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from odpg_video.avatar.segmentation.shoe_classifier import SHOE_CLASSIFIER_WEIGHTS_PATH, extract_shoe_features
from odpg_video.labels import SemanticLabel, ShoeKind
from pipelines.training.segmentation.trainer import is_validation_file, save_weights
from pipelines.training.train_garment_classifier import fit_classifier
from pipelines.training.train_person_parser import SCORED_LABELS

SHOE_KINDS_PATH = Path(__file__).with_name("shoe_kinds.json")
PERSON_HEIGHT_METERS = 1.7


def extract_features_and_labels(data_directory: Path, is_validation: bool) -> tuple[Tensor, Tensor]:
    """Return the (example, feature) features and (example,) kind indices of a split's images and their mirrors."""
    features, kind_indices = [], []
    for kind, stems in json.loads(SHOE_KINDS_PATH.read_text()).items():
        for stem in stems.split():
            label_path = data_directory / "people_labels" / f"{stem}.png"
            if is_validation_file(label_path) != is_validation:
                continue
            image = np.array(Image.open(data_directory / "people" / f"{stem}.webp").convert("RGB"))
            labels = np.array(Image.open(label_path))
            shoe_mask = np.isin(labels, SCORED_LABELS[SemanticLabel.SHOES])
            pixels_per_meter = cv2.boundingRect(labels)[3] / PERSON_HEIGHT_METERS
            for step in (1, -1):
                features.append(extract_shoe_features(image[:, ::step], shoe_mask[:, ::step], pixels_per_meter))
                kind_indices.append(list(ShoeKind).index(kind))
    return torch.stack(features), torch.tensor(kind_indices)


@click.command()
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
def main(data_directory: Path) -> None:
    torch.manual_seed(0)
    classifier = fit_classifier(*extract_features_and_labels(data_directory, is_validation=False))
    save_weights(classifier, SHOE_CLASSIFIER_WEIGHTS_PATH)
    features, kind_indices = extract_features_and_labels(data_directory, is_validation=True)
    is_correct = classifier(features.unflatten(0, (-1, 2)).mean(1)).argmax(1) == kind_indices[::2]
    print(f"{is_correct.sum()} of {len(is_correct)} validation pairs of shoes are classified correctly")


if __name__ == "__main__":
    main()
