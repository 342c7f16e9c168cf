"""Train a decoder on one CPU core. The backbone is slower than the decoder, so each view's features are reused."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odpg_video.avatar.segmentation.decoder import SegmentationDecoder
from odpg_video.backbones import has_fast_bf16
from odpg_video.imaging.tensors import to_image_batch
from odpg_video.refinement.odpg.serialization import save_tensors

# An (H, W, 3) uint8 image and its (H/2, W/2, targets) uint8 coverage, from 0 to 255.
SegmentationView = tuple[np.ndarray, np.ndarray]

BATCH_SIZE = 8
NEW_VIEWS_PER_STEP = 2
FEATURE_POOL_CAPACITY = 1500
FEATURE_DTYPE = torch.bfloat16 if has_fast_bf16() else torch.float32
LEARNING_RATE = 3e-3
WARMUP_STEPS = 20
DECAY_FRACTION = 0.7  # the final part of the training time, over which the learning rate falls linearly to 0
MUON_WEIGHT_DECAY = 0.1
CHECKPOINT_INTERVAL_STEPS = 100


def is_validation_file(path: Path) -> bool:
    """Return whether the stem of `path` ends in 0. It ends in a number for a person and in a hash for a garment."""
    return path.stem.endswith("0")


def save_weights(network: nn.Module, path: Path) -> None:
    weights = network.state_dict()
    save_tensors({name: value.half() if value.is_floating_point() else value for name, value in weights.items()}, path)


def compute_segmentation_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return cross-entropy plus a soft IoU loss, which upweights small classes. Both inputs are (pixels, classes)."""
    log_probabilities = F.log_softmax(logits.T.float().contiguous(), 0)
    probabilities = log_probabilities.exp()
    targets = targets.T.contiguous()
    intersection = (probabilities * targets).sum(1)
    iou = (intersection + 1) / (probabilities.sum(1) + targets.sum(1) - intersection + 1)
    return -(targets * log_probabilities).sum(0).mean() + 1 - iou.mean()


def train_decoder(
    decoder: SegmentationDecoder,
    sample_view: Callable[[], SegmentationView],
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    minutes: float,
    save_checkpoint: Callable[[], None],
) -> None:
    """Train for `minutes` of CPU time. Call `save_checkpoint` every `CHECKPOINT_INTERVAL_STEPS` and at the end."""
    decoder.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    muon_parameters = [
        parameter
        for name, parameter in decoder.named_parameters()
        if parameter.ndim > 1 and not name.startswith(("classify", "pos"))
    ]
    adamw_parameters = [
        parameter for parameter in decoder.parameters() if all(parameter is not other for other in muon_parameters)
    ]
    muon_matrices = [_as_matrix(parameter.data) for parameter in muon_parameters]
    optimizers = [
        torch.optim.Muon(muon_matrices, weight_decay=MUON_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(adamw_parameters, weight_decay=0.0, fused=True),
    ]
    feature_pool: deque[list[Tensor]] = deque(maxlen=FEATURE_POOL_CAPACITY)
    start_time = time.process_time()
    step = 0
    losses = []
    while (progress := (time.process_time() - start_time) / (60 * minutes)) < 1:
        view_count = NEW_VIEWS_PER_STEP if feature_pool else BATCH_SIZE
        view_images, view_targets = zip(*(sample_view() for _ in range(view_count)), strict=True)
        images = to_image_batch(list(view_images))
        with torch.autocast("cpu", enabled=has_fast_bf16()):
            view_inputs = [
                tensor.to(FEATURE_DTYPE).permute(0, 2, 3, 1) for tensor in (images, *decoder.extract_features(images))
            ]
        feature_pool.extend(
            [torch.from_numpy(targets), *(tensor[index] for tensor in view_inputs)]
            for index, targets in enumerate(view_targets)
        )

        batch = [feature_pool[index] for index in torch.randperm(len(feature_pool))[:BATCH_SIZE].tolist()]
        targets, *inputs = (torch.stack(column) for column in zip(*batch, strict=True))
        images, *feature_maps = (tensor.permute(0, 3, 1, 2) for tensor in inputs)
        with torch.autocast("cpu", enabled=has_fast_bf16()):
            logits = decoder(images, feature_maps)
        loss = compute_loss(logits.permute(0, 2, 3, 1).flatten(0, 2), targets.flatten(0, 2) / 255)
        decoder.zero_grad()
        loss.backward()
        for matrix, parameter in zip(muon_matrices, muon_parameters, strict=True):
            matrix.grad = _as_matrix(parameter.grad)  # type: ignore[arg-type]

        step += 1
        learning_rate = LEARNING_RATE * min(step / WARMUP_STEPS, 1, (1 - progress) / DECAY_FRACTION)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
        losses.append(loss.item())
        if step % CHECKPOINT_INTERVAL_STEPS == 0:
            print(f"step {step}  {progress:.0%}  loss {np.mean(losses[-CHECKPOINT_INTERVAL_STEPS:]):.3f}", flush=True)
            save_checkpoint()
    save_checkpoint()


def _as_matrix(weight: Tensor) -> Tensor:
    """Return a channels-last `weight` as a matrix that shares its memory. Muon accepts only matrices."""
    return weight.movedim(1, -1).flatten(1)
