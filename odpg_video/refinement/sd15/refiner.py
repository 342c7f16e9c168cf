"""A `Refiner` that runs diffusers' ControlNet image-to-image pipeline."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from odpg_video.errors import InputError
from odpg_video.motion.skeleton.coco_keypoints import compute_coco_keypoints, draw_skeleton
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.refinement.batching import refine_in_batches
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.refinement.sd15.compositing import composite_residual, extract_input_patch
from odpg_video.refinement.sd15.config import SD15Config
from odpg_video.refinement.sd15.hardware import translate_sd15_oom_errors
from odpg_video.render_buffers import RenderBuffers
from odpg_video.utils.progress import NotifyCallback

SAFETY_REJECTION_MESSAGE = (
    "the safety checker rejected some of sd15's frames, which stay drafts; try another --seed or --strength"
)
MAX_ERROR_CAUSE_LENGTH = 160  # characters of a library's error message that are quoted


@dataclass(frozen=True)
class SD15Refiner:
    """Regenerates the crop window around the body. The prompts are encoded once, and all frames share one noise."""

    pipeline: Any
    config: SD15Config
    seed: int
    batch_size: int
    notify: NotifyCallback

    def refine_frames(
        self,
        person_image: np.ndarray,
        garment_image: np.ndarray | None,
        posed_drafts: Iterable[tuple[RenderBuffers, Pose]],
    ) -> Iterator[RenderBuffers]:
        """Return an iterator over the refined drafts; see `Refiner.refine_frames`."""
        if not self.config.effective_step_count:
            return (draft for draft, _ in posed_drafts)
        prompt_embeddings = self._encode_prompts(person_image if garment_image is None else garment_image)
        side_pixels = self._resolution_pixels
        notify_rejection_once = cache(partial(self.notify, SAFETY_REJECTION_MESSAGE))

        def prepare_input(draft: RenderBuffers, pose: Pose, crop: CropWindow) -> tuple[np.ndarray, np.ndarray]:
            return extract_input_patch(draft, crop, side_pixels), _draw_control_image(pose, crop, side_pixels)

        def composite_output(
            draft: RenderBuffers, pose: Pose, crop: CropWindow, residual: np.ndarray | None
        ) -> np.ndarray:
            if residual is None:
                notify_rejection_once()
                return draft.color
            return composite_residual(draft, pose, crop, residual)

        return refine_in_batches(
            posed_drafts,
            batch_size=self.batch_size,
            aspect_ratio=1,
            prepare_input=prepare_input,
            run_batch=partial(self._predict_residuals, prompt_embeddings),
            composite_output=composite_output,
        )

    @property
    def _resolution_pixels(self) -> int:
        return self.pipeline.unet.config.sample_size * self.pipeline.vae_scale_factor

    def _encode_prompts(self, prompt_image: np.ndarray) -> dict[str, Any]:
        """Return the embeddings of `prompt_image` and of the text prompts, as keyword arguments of the pipeline."""
        pipeline = self.pipeline
        config = self.config
        # Pad to a square: CLIP's center crop would remove the ends of a long garment.
        square_image = ImageOps.pad(Image.fromarray(prompt_image), (max(prompt_image.shape[:2]),) * 2, color="white")
        with self._enter_inference_context():
            image_embeddings = pipeline.prepare_ip_adapter_image_embeds(
                square_image, None, pipeline.device, 1, config.is_guided
            )
            text_embeddings, negative_embeddings = pipeline.encode_prompt(
                config.prompt, pipeline.device, self.batch_size, config.is_guided, config.negative_prompt
            )
        return {
            "ip_adapter_image_embeds": image_embeddings,
            "prompt_embeds": text_embeddings,
            "negative_prompt_embeds": negative_embeddings,
        }

    def _predict_residuals(
        self, prompt_embeddings: dict[str, Any], inputs: list[tuple[np.ndarray, np.ndarray]]
    ) -> list[np.ndarray | None]:
        """Return output minus input for each (patch, control image), or None if the safety checker rejects it.

        All arrays are (side, side, 3), in gray levels.
        """
        config = self.config
        patches, control_images = map(np.stack, zip(*inputs, strict=True))
        patch_tensor = torch.from_numpy(patches).permute(0, 3, 1, 2) / 255
        control_tensor = torch.from_numpy(control_images).permute(0, 3, 1, 2) / 255
        with self._enter_inference_context():
            output = self.pipeline(
                image=patch_tensor,
                control_image=control_tensor,
                # The pipeline rounds `strength * steps` down, which gives exactly `effective_step_count`.
                strength=min((config.effective_step_count + 0.5) / config.steps, 1.0),
                num_inference_steps=config.steps,
                guidance_scale=config.guidance_scale,
                controlnet_conditioning_scale=config.pose_scale,
                generator=[torch.Generator().manual_seed(self.seed) for _ in patch_tensor],
                output_type="np",
                **prompt_embeddings,
            )
        if not np.isfinite(output.images).all():
            raise InputError(f"{config.vae or config.base}: it overflows on this device; give another vae or base")
        residuals = 255 * output.images - patches
        return [
            None if is_rejected else residual
            for residual, is_rejected in zip(residuals, output.nsfw_content_detected, strict=True)
        ]

    @contextmanager
    def _enter_inference_context(self) -> Iterator[None]:
        """Disable autograd and library logs, and re-raise the pipeline's errors as `InputError` or `SetupError`."""
        try:
            with torch.inference_mode(), suppress_library_logs(), translate_sd15_oom_errors(self.pipeline.device):
                yield
        except (RuntimeError, ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0][:MAX_ERROR_CAUSE_LENGTH]
            raise InputError(
                f"sd15: it does not run ({cause}); check that every component is for Stable Diffusion 1.5"
            ) from error


def _draw_control_image(pose: Pose, crop: CropWindow, side_pixels: int) -> np.ndarray:
    """Return the OpenPose skeleton of `pose` inside `crop`, as (side_pixels, side_pixels, 3) uint8."""
    keypoints = compute_coco_keypoints(pose)
    keypoints[:, :2] = side_pixels * crop.normalize_points(keypoints[:, :2])
    return draw_skeleton(keypoints, (side_pixels, side_pixels))


@contextmanager
def suppress_library_logs() -> Iterator[None]:
    """Suppress Python warnings, and the logs and progress bars of diffusers and transformers."""
    import diffusers
    import transformers

    with ExitStack() as exit_stack, warnings.catch_warnings(action="ignore"):
        for library_logging in (diffusers.utils.logging, transformers.utils.logging):
            exit_stack.callback(library_logging.set_verbosity, library_logging.get_verbosity())
            library_logging.set_verbosity(logging.CRITICAL)
            if library_logging.is_progress_bar_enabled():
                exit_stack.callback(library_logging.enable_progress_bar)
                library_logging.disable_progress_bar()
        yield
