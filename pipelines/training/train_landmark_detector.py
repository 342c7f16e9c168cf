"""Train the garment landmark network on rendered outlines and on the model-labeled photos of `landmarks/labels.csv`.

python -m pipelines.training.train_landmark_detector DATA CACHE
"""

import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from odpg_video.avatar.segmentation.landmark_network import (
    HEATMAP_SIDE_CELLS,
    LANDMARK_WEIGHTS_PATH,
    LandmarkNetwork,
    compute_cell_centers,
    encode_garment,
    predict_landmarks,
)
from odpg_video.labels import GarmentKind
from pipelines.training.landmarks.outlines import sample_outline
from pipelines.training.landmarks.samples import Sample, augment_sample, load_labeled_photos, render_outline
from pipelines.training.segmentation.trainer import is_validation_file, save_weights

BATCH_SIZE = 16
PHOTO_PROBABILITY = 0.4
RENDERED_KIND_PROBABILITIES = {
    GarmentKind.TOP: 0.84,
    GarmentKind.TROUSERS: 0.06,
    GarmentKind.SHORTS: 0.05,
    GarmentKind.SKIRT: 0.05,
}

LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_STEP_COUNT = 5
ADAMW_UPDATE_RMS = 0.2
WARMUP_STEPS = 30
DECAY_FRACTION = 0.7  # the final part of the training time, over which the learning rate falls linearly to 0
CHECKPOINT_INTERVAL_STEPS = 400

HEATMAP_SIGMA_CELLS = 0.7
PRESENCE_LOSS_WEIGHT = 3.0


def generate_batches(rng: Generator, photos: list[Sample]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield inputs, conditions and (B, landmark, 2) target positions in cells, which are NaN if absent."""
    kinds, probabilities = zip(*RENDERED_KIND_PROBABILITIES.items(), strict=True)
    while True:
        rows = []
        for _ in range(BATCH_SIZE):
            if rng.random() < PHOTO_PROBABILITY:
                sample = photos[rng.integers(len(photos))]
            else:
                outline = sample_outline(rng, kinds[rng.choice(len(kinds), p=probabilities)])
                sample = render_outline(rng, outline, photos)
            sample = augment_sample(rng, sample)
            inputs, condition, box = encode_garment(sample.image, sample.masks, sample.kind)
            targets = ((sample.points - box[:2]) / box[2:]).clip(0, 1) * HEATMAP_SIDE_CELLS
            rows.append((inputs, condition, torch.from_numpy(targets).float()))
        inputs, conditions, positions = (torch.stack(column) for column in zip(*rows, strict=True))
        yield inputs.contiguous(memory_format=torch.channels_last), conditions, positions


def compute_landmark_loss(logits: Tensor, positions: Tensor, presence_logits: Tensor, targets: Tensor) -> Tensor:
    """Return the loss of the outputs of `LandmarkNetwork` against the (B, landmark, 2) `targets`."""
    is_present = targets[..., 0].isfinite()
    points = targets[is_present][..., None]
    heatmaps = F.softmax(-(compute_cell_centers() - points).square().sum(1) / (2 * HEATMAP_SIGMA_CELLS**2), -1)
    position_loss = ((positions[is_present] - points).abs().sum(1) * heatmaps).sum(-1).mean()
    presence_loss = F.binary_cross_entropy_with_logits(presence_logits, is_present.float())
    return F.cross_entropy(logits[is_present], heatmaps) + position_loss + PRESENCE_LOSS_WEIGHT * presence_loss


@torch.no_grad()
def apply_muon_step(parameter: Tensor, momentum: Tensor, learning_rate: float) -> None:
    """Update `parameter` and `momentum` in float32. `torch.optim.Muon` uses bfloat16, which most CPUs emulate."""
    assert parameter.grad is not None
    update = parameter.grad.lerp(momentum.lerp_(parameter.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
    is_tall = update.shape[0] > update.shape[1]
    matrix = F.normalize(update.T if is_tall else update, dim=(0, 1))  # type: ignore[arg-type]
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    update = (matrix.T if is_tall else matrix).reshape(parameter.shape) * ADAMW_UPDATE_RMS * max(matrix.shape) ** 0.5
    parameter.sub_(update + WEIGHT_DECAY * parameter, alpha=learning_rate)


def compute_mean_error(network: LandmarkNetwork, samples: list[Sample]) -> float:
    """Return the mean distance to the labeled points, as a fraction of the garment's width."""
    errors = []
    for sample in samples:
        points = predict_landmarks(network, sample.image, sample.masks, sample.kind)[0]
        width = np.ptp(np.flatnonzero(sample.masks[..., 0].any(0)))
        errors.append(np.linalg.norm(points - sample.points, axis=1) / width)
    return float(np.nanmean(errors))


@click.command()
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.argument("cache_directory", metavar="CACHE", type=click.Path(path_type=Path))
@click.option("--minutes", default=27.0, help="Training duration in minutes of CPU time.")
@click.option("--output", "output_path", default=LANDMARK_WEIGHTS_PATH, type=click.Path(path_type=Path))
def main(data_directory: Path, cache_directory: Path, minutes: float, output_path: Path) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    photos = load_labeled_photos(data_directory, cache_directory)
    training_photos = [photo for path, photo in photos.items() if not is_validation_file(path)]
    validation_photos = [photo for path, photo in photos.items() if is_validation_file(path)]
    network = LandmarkNetwork().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    momenta = {
        parameter: torch.zeros_like(parameter)
        for name, parameter in network.named_parameters()
        if parameter.ndim > 1 and "_head" not in name and "_embedding" not in name
    }
    adamw_parameters = [parameter for parameter in network.parameters() if parameter not in momenta]
    optimizer = torch.optim.AdamW(adamw_parameters, weight_decay=0.0, fused=True)
    start_time = time.process_time()
    losses = []
    for step, (inputs, conditions, targets) in enumerate(
        generate_batches(np.random.default_rng(0), training_photos), 1
    ):
        progress = min((time.process_time() - start_time) / (60 * minutes), 1)
        learning_rate = LEARNING_RATE * min(step / WARMUP_STEPS, 1, (1 - progress) / DECAY_FRACTION)
        logits, positions, presence_logits = network.train()(inputs, conditions)
        loss = compute_landmark_loss(logits, positions, presence_logits, targets)
        network.zero_grad()
        loss.backward()
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.step()
        for parameter, momentum in momenta.items():
            apply_muon_step(parameter, momentum, learning_rate)
        losses.append(loss.item())
        if step % CHECKPOINT_INTERVAL_STEPS == 0 or progress == 1:
            mean_loss = np.mean(losses[-CHECKPOINT_INTERVAL_STEPS:])
            error = compute_mean_error(network.eval(), validation_photos)
            print(f"step {step}  {progress:.0%}  loss {mean_loss:.3f}  validation error {error:.4f}", flush=True)
            save_weights(network, output_path)
        if progress == 1:
            break


if __name__ == "__main__":
    main()
