"""DDIM sampling with cumulative guidance."""

from functools import cache
from itertools import batched
from typing import NamedTuple

import torch
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from torch import Tensor

from odpg_video.model.conditions import FrameConditioning, ReferenceConditioning, UNetInputs
from odpg_video.model.config import TRAIN_TIMESTEPS, DiffusionConfig, Guidance, ModelConfig
from odpg_video.model.odpg import ODPG

GuidanceBranch = tuple[bool, bool, bool]  # whether it is conditioned on the pose, the person and the garment
UNCONDITIONAL_BRANCH: GuidanceBranch = (False, False, False)
POSE_BRANCH: GuidanceBranch = (True, False, False)
POSE_AND_PERSON_BRANCH: GuidanceBranch = (True, True, False)
POSE_AND_GARMENT_BRANCH: GuidanceBranch = (True, False, True)
FULLY_CONDITIONED_BRANCH: GuidanceBranch = (True, True, True)
PARTIAL_BRANCHES = (UNCONDITIONAL_BRANCH, POSE_BRANCH, POSE_AND_PERSON_BRANCH, POSE_AND_GARMENT_BRANCH)
# The range of Stable Diffusion 1.5's `scaled_linear` betas.
_BETA_START = 0.00085
_BETA_END = 0.012


@cache
def make_scheduler(config: DiffusionConfig) -> DDIMScheduler:
    """Return a shared DDIM scheduler. `scaled_linear` betas with `leading` spacing match Stable Diffusion 1.5."""
    scheduler = DDIMScheduler(
        num_train_timesteps=TRAIN_TIMESTEPS,
        beta_start=_BETA_START,
        beta_end=_BETA_END,
        beta_schedule=config.betas,
        prediction_type=config.prediction,
        timestep_spacing=config.spacing,
        steps_offset=1,
        clip_sample=False,
        set_alpha_to_one=config.spacing == "trailing",
    )
    scheduler.set_timesteps(config.steps)
    return scheduler


def sample_initial_noise(config: ModelConfig, seed: int) -> Tensor:
    """Return (1, channels, H, W) noise, sampled on the CPU so that it is identical for every device."""
    height, width = (side * config.patch for side in config.grid_shape)
    return torch.randn(1, config.channels, height, width, generator=torch.Generator().manual_seed(seed))


def compute_branch_weights(guidance: Guidance) -> dict[GuidanceBranch, float]:
    """Return each branch's coefficient in the guidance formula, omitting those that are zero and so need no pass.

    The formula is ε_u + pose·(ε_p − ε_u) + full·(ε_f − ε_p) + appearance·(ε_s − ε_p) + garment·(ε_g − ε_p).
    """
    branch_weights = {
        UNCONDITIONAL_BRANCH: 1 - guidance.pose,
        POSE_BRANCH: guidance.pose - guidance.full - guidance.appearance - guidance.garment,
        POSE_AND_PERSON_BRANCH: guidance.appearance,
        POSE_AND_GARMENT_BRANCH: guidance.garment,
        FULLY_CONDITIONED_BRANCH: guidance.full,
    }
    return {branch: weight for branch, weight in branch_weights.items() if weight}


class _GuidancePass(NamedTuple):
    """K guidance branches that run through the UNet as one batch."""

    condition_masks: Tensor  # (K, 1, 3) bool
    weights: Tensor  # (K, 1, 1, 1, 1)


class GuidedDDIMSampler:
    """Samples the batches of one clip. A `noise` with batch size 1 is shared by all frames.

    If `should_batch_branches`, a step's guidance branches run as one batch. A call neither synchronizes with the
    model's device nor copies to it, so it can be captured in a CUDA graph.
    """

    @torch.inference_mode()
    def __init__(
        self,
        model: ODPG,
        reference: ReferenceConditioning,
        noise: Tensor,
        config: DiffusionConfig,
        should_batch_branches: bool = False,
    ) -> None:
        self._model = model
        self._reference = reference
        self._noise = noise
        self._should_batch_branches = should_batch_branches
        self._scheduler = make_scheduler(config)
        self._timesteps = self._scheduler.timesteps.to(noise.device)
        branch_weights = compute_branch_weights(config.guidance)
        self._later_step_passes = self._first_step_passes = self._build_passes(branch_weights)
        self._first_step_unconditional_term: Tensor | float = 0
        # Without a draft, the first step's unconditional branch depends only on `noise`, so compute it once per clip.
        if UNCONDITIONAL_BRANCH in branch_weights and len(noise) == 1 and not model.config.draft_channels:
            null_inputs = UNetInputs(model.null_tokens, reference.null_key_values, {}, [], None)
            unconditional_weight = branch_weights.pop(UNCONDITIONAL_BRANCH)
            self._first_step_unconditional_term = unconditional_weight * self._run_unet(noise, 0, null_inputs)
            self._first_step_passes = self._build_passes(branch_weights)

    @torch.inference_mode()
    def __call__(self, frame_conditioning: FrameConditioning) -> Tensor:
        """Return the (B, C, height, width) float32 outputs for a batch of B frames."""
        model = self._model
        dtype = model.dtype
        batch_size = len(frame_conditioning.pose_map)
        conditioning = model.encode_conditioning(self._reference, frame_conditioning.to_dtype(dtype))
        latents = self._noise.expand(batch_size, -1, -1, -1)
        previous_passes = None
        for step_index, timestep in enumerate(self._scheduler.timesteps):
            passes = self._later_step_passes if step_index else self._first_step_passes
            if passes is not previous_passes:
                previous_passes = passes
                pass_inputs = [
                    model.build_unet_inputs(conditioning, guidance_pass.condition_masks.expand(-1, batch_size, -1))
                    for guidance_pass in passes
                ]
            prediction = torch.zeros_like(latents) + (0 if step_index else self._first_step_unconditional_term)
            for (_, weights), unet_inputs in zip(passes, pass_inputs, strict=True):
                branch_predictions = self._run_unet(latents.repeat(len(weights), 1, 1, 1), step_index, unet_inputs)
                prediction += (weights * branch_predictions.unflatten(0, (-1, batch_size))).sum(0)
            latents = self._scheduler.step(prediction, timestep, latents, return_dict=False)[0]
        return model.decode_latents(latents.to(dtype)).float()

    def _build_passes(self, branch_weights: dict[GuidanceBranch, float]) -> list[_GuidancePass]:
        """Return one pass for all branches if `should_batch_branches`, and otherwise one pass per branch."""
        device = self._noise.device
        max_branches_per_pass = len(PARTIAL_BRANCHES) + 1 if self._should_batch_branches else 1
        return [
            _GuidancePass(
                torch.tensor(branches, device=device)[:, None],
                torch.tensor([branch_weights[branch] for branch in branches], device=device).view(-1, 1, 1, 1, 1),
            )
            for branches in batched(branch_weights, max_branches_per_pass, strict=False)
        ]

    def _run_unet(self, latents: Tensor, step_index: int, unet_inputs: UNetInputs) -> Tensor:
        """Return the prediction as float32 for any model dtype, so that rounding does not accumulate over the steps."""
        # Match the draft's memory format, so that concatenating the two needs no reordering.
        latents = latents.to(self._model.dtype, memory_format=torch.channels_last)
        return self._model.run_unet(latents, self._timesteps[step_index], unet_inputs).float()


def sample_outputs(
    model: ODPG,
    reference: ReferenceConditioning,
    frame_conditioning: FrameConditioning,
    noise: Tensor,
    config: DiffusionConfig,
) -> Tensor:
    """Return the (B, C, height, width) outputs of a `GuidedDDIMSampler` for a single batch."""
    return GuidedDDIMSampler(model, reference, noise, config)(frame_conditioning)
