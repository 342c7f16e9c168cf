"""Fit the heads that screen a garment image and classify its attributes, and evaluate them on the validation images.

python -m pipelines.training.train_garment_heads DATA

The targets come from the datasets' classes and from `garment_attributes.json`, which lists the amateur images that have
each attribute. Those lists are model-labeled, from contact sheets.
"""

from pathlib import Path

import click
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn import functional as F

from odpg_video.avatar.segmentation.garment_classifier import (
    CLASS_COUNT_BY_HEAD,
    HEADS_WEIGHTS_PATH,
    PROTOTYPE_COUNT,
    GarmentHeads,
)
from odpg_video.avatar.segmentation.garment_features import extract_garment_features
from odpg_video.backbones import DINO_CHANNELS
from pipelines.training.segmentation.garment_examples import generate_examples
from pipelines.training.segmentation.trainer import save_weights
from pipelines.training.train_garment_classifier import fit_classifier

type LabeledFeatures = list[tuple[Tensor, dict[str, int]]]  # each example's features, and its class index for each head


def extract_labeled_features(data_directory: Path, is_validation: bool) -> LabeledFeatures:
    examples = generate_examples(data_directory, is_validation)
    return [(extract_garment_features(example.image, example.alpha), example.targets) for example in examples]


def select_head_examples(labeled_features: LabeledFeatures, head_name: str) -> tuple[Tensor, Tensor]:
    """Return the (example, feature) features and (example,) class indices of the examples labeled for `head_name`."""
    selected = [(features, targets[head_name]) for features, targets in labeled_features if head_name in targets]
    return torch.stack([features for features, _ in selected]), torch.tensor([index for _, index in selected])


def train_heads(training_features: LabeledFeatures, validation_features: LabeledFeatures) -> None:
    torch.manual_seed(0)
    network = GarmentHeads()
    features, is_garment = select_head_examples(training_features, "is_garment")
    class_tokens = F.normalize(features[is_garment == 1, :DINO_CHANNELS]).numpy()
    network.prototypes = F.normalize(torch.from_numpy(kmeans2(class_tokens, PROTOTYPE_COUNT, minit="++", rng=0)[0]))
    for name, class_count in CLASS_COUNT_BY_HEAD.items():
        network.heads[name] = fit_classifier(*select_head_examples(training_features, name))
        features, class_indices = select_head_examples(validation_features, name)
        is_correct = network.heads[name](features).argmax(1) == class_indices
        recalls = [
            f"{is_correct[class_indices == i].sum()} of {(class_indices == i).sum()}" for i in range(class_count)
        ]
        print(f"{name}: {is_correct.sum()} of {len(is_correct)} are correct; by class, {', '.join(recalls)}")
    save_weights(network, HEADS_WEIGHTS_PATH)


@click.command()
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
def main(data_directory: Path) -> None:
    train_heads(*(extract_labeled_features(data_directory, is_validation) for is_validation in (False, True)))


if __name__ == "__main__":
    main()
