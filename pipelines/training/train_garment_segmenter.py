"""Train the garment segmenter on the masks from `label_garments`. Run `train_garment_classifier` afterward.

python -m pipelines.training.train_garment_segmenter DATA MASKS
"""

from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from odpg_video.avatar.segmentation.garment_segmenter import SEGMENTER_WEIGHTS_PATH, GarmentSegmenter
from pipelines.training.segmentation.garment_views import GarmentViewSampler, load_labeled_garment
from pipelines.training.segmentation.trainer import (
    compute_segmentation_loss,
    is_validation_file,
    save_weights,
    train_decoder,
)

AUXILIARY_LOSS_WEIGHT = 0.35  # of the neck interior and sleeve losses


def compute_garment_segmenter_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute the loss of (pixels, 3) `logits` against the (pixels, 5) `targets` of `GarmentViewSampler`."""

    def compute_binary_loss(class_logits: Tensor, coverage: Tensor) -> Tensor:
        class_targets = torch.stack([1 - coverage, coverage], 1)
        return compute_segmentation_loss(F.pad(class_logits[:, None], (1, 0)), class_targets)

    def compute_masked_loss(class_logits: Tensor, coverage: Tensor, validity: Tensor) -> Tensor:
        is_valid = validity > 0.5
        return compute_binary_loss(class_logits[is_valid], (coverage[is_valid] / validity[is_valid]).clamp(max=1))

    garment_alpha, neck_interior_alpha, neck_validity, sleeve_alpha, sleeve_validity = targets.T
    neck_interior_loss = compute_masked_loss(logits[:, 1], neck_interior_alpha, neck_validity)
    auxiliary_loss = neck_interior_loss + compute_masked_loss(logits[:, 2], sleeve_alpha, sleeve_validity)
    return compute_binary_loss(logits[:, 0], garment_alpha) + AUXILIARY_LOSS_WEIGHT * auxiliary_loss


@click.command()
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.argument("mask_directory", metavar="MASKS", type=click.Path(exists=True, path_type=Path))
@click.option("--minutes", default=10.0, help="Training duration in minutes of CPU time.")
def main(data_directory: Path, mask_directory: Path, minutes: float) -> None:
    torch.manual_seed(0)
    segmenter = GarmentSegmenter()
    mask_paths = [path for path in sorted(mask_directory.iterdir()) if not is_validation_file(path)]
    garments = [load_labeled_garment(data_directory / "garments" / f"{path.stem}.webp", path) for path in mask_paths]
    view_sampler = GarmentViewSampler(np.random.default_rng(0), garments)
    train_decoder(
        segmenter.decoder,
        view_sampler.sample_view,
        compute_garment_segmenter_loss,
        minutes,
        lambda: save_weights(segmenter, SEGMENTER_WEIGHTS_PATH),
    )


if __name__ == "__main__":
    main()
