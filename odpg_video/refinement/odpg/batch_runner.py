"""Sampling of a clip's batches, including the transfers to and from the model's device."""

from collections.abc import Callable

import torch
from torch import Tensor

from odpg_video.model.conditions import FrameConditioning, ReferenceInput
from odpg_video.model.config import DiffusionConfig
from odpg_video.model.odpg import ODPG
from odpg_video.model.sampling import GuidedDDIMSampler, sample_initial_noise
from odpg_video.refinement.batching import collate_batch
from odpg_video.refinement.odpg.cuda_graph import CudaGraphRunner


class BatchRunner:
    """Samples batches with the reference images encoded once. Converts the model to float32 if float16 overflows."""

    def __init__(
        self,
        model: ODPG,
        person: ReferenceInput,
        garment: ReferenceInput | None,
        diffusion_config: DiffusionConfig,
        seed: int,
    ) -> None:
        self._model = model
        self._reference_inputs = (person, garment)
        self._diffusion_config = diffusion_config
        self._seed = seed
        self._device = model.device
        self._sample_batch = self._build_sampler()

    def __call__(self, frame_conditionings: list[FrameConditioning]) -> Tensor:
        """Return (B, C, height, width) float32 outputs on the CPU, from B conditionings with batch size 1."""
        outputs = self._sample_batch(collate_batch(frame_conditionings, self._device))
        if self._model.dtype == torch.float16 and not outputs.isfinite().all():
            self._model.float()
            self._sample_batch = self._build_sampler()
            return self(frame_conditionings)
        return outputs.cpu()

    @torch.inference_mode()
    def _build_sampler(self) -> Callable[[FrameConditioning], Tensor]:
        """Encode the reference images in the model's current dtype, and return a sampler for them."""
        device = self._device
        person, garment = (collate_batch([reference_input], device) for reference_input in self._reference_inputs)
        reference = self._model.encode_references(person, garment)
        noise = sample_initial_noise(self._model.config, self._seed).to(device)
        sampler = GuidedDDIMSampler(
            self._model, reference, noise, self._diffusion_config, should_batch_branches=device.type != "cpu"
        )
        return CudaGraphRunner(sampler, device) if device.type == "cuda" else sampler
