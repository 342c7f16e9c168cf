"""Validation metrics of a relighting model."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from odpg_video.model.odpg import ODPG
from odpg_video.model.sampling import sample_initial_noise, sample_outputs
from odpg_video.refinement.odpg.relighting import LOG_GAIN_PER_LIGHT_UNIT
from odpg_video.training.batch import TrainingBatch


@dataclass(frozen=True)
class RelightingMetrics:
    """Errors of the predicted light maps. The field names are keys of history.jsonl."""

    error_ratio: float  # squared error relative to an all-zero prediction; below 1 is an improvement
    stray_light: float  # root-mean-square error of the log gain; 0.01 is about 1%


@torch.inference_mode()
def compute_relighting_metrics(model: ODPG, samples: Iterable[TrainingBatch]) -> RelightingMetrics:
    """Predict a light map for each of `samples` (batch size 1) as `render` does, and compare it with the target."""
    totals = torch.zeros(3)
    for batch in samples:
        has_garment = batch.condition_mask[0, 2]
        reference_conditioning = model.encode_references(batch.person, batch.garment if has_garment else None)
        noise = sample_initial_noise(model.config, seed=0).to(batch.target.device)
        light_map = sample_outputs(
            model, reference_conditioning, batch.frame_conditioning, noise, model.config.diffusion
        )
        terms = (light_map - batch.target).square(), batch.target.square(), 1
        totals += torch.stack([(term * batch.loss_weight).sum() for term in terms]).cpu()
    squared_error, baseline_squared_error, total_weight = totals
    return RelightingMetrics(
        error_ratio=float(squared_error / baseline_squared_error),
        stray_light=float(LOG_GAIN_PER_LIGHT_UNIT * (squared_error / total_weight).sqrt()),
    )
