"""The training loss."""

import torch
from torch import Tensor, nn

from odpg_video.model.config import TRAIN_TIMESTEPS
from odpg_video.model.odpg import ODPG
from odpg_video.model.sampling import make_scheduler
from odpg_video.training.batch import TrainingBatch


def compute_diffusion_loss(
    model: ODPG,
    wrapped_model: nn.Module,
    batch: TrainingBatch,
    generator: torch.Generator,
    pure_noise_probability: float = 0,
) -> Tensor:
    """Return the weighted mean squared error over `batch`.

    If `batch` includes the source images, this is (L_mse + L_rec) / 2, as in ODPG's reference code. `wrapped_model` is
    `model` after `Accelerator.prepare`. Timesteps are biased toward high noise, t = 1000·(1 − u³) for uniform u, and
    are set to the last timestep with `pure_noise_probability`.
    """
    clean_latents = model.encode_latents(batch.target, generator)
    config = model.config.diffusion
    time_fractions = 1 - torch.rand(len(clean_latents), generator=generator) ** 3
    if pure_noise_probability:
        time_fractions[torch.rand(len(clean_latents), generator=generator) < pure_noise_probability] = 1
    timesteps = (TRAIN_TIMESTEPS * time_fractions).long().clamp(max=TRAIN_TIMESTEPS - 1).to(clean_latents.device)
    noise = torch.randn(clean_latents.shape, generator=generator).to(clean_latents.device)
    noisy_latents = make_scheduler(config).add_noise(clean_latents, noise, timesteps)  # type: ignore[arg-type]
    prediction = wrapped_model(
        noisy_latents, timesteps, batch.person, batch.garment, batch.frame_conditioning, batch.condition_mask
    )
    error = prediction - (clean_latents if config.prediction == "sample" else noise)
    return (error.square() * batch.loss_weight).mean()
