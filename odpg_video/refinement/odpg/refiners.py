"""The `Refiner` implementations for ODPG: one relights each draft, and one regenerates it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from odpg_video.imaging.tensors import to_uint8_images
from odpg_video.model.conditions import FrameConditioning, ReferenceInput
from odpg_video.model.config import DiffusionConfig
from odpg_video.model.odpg import ODPG
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.motion.tracking.person_detection import detect_person
from odpg_video.refinement import devices
from odpg_video.refinement.batching import refine_in_batches
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.refinement.odpg.batch_runner import BatchRunner
from odpg_video.refinement.odpg.image_output import composite_generated_image, mask_upper_body, prepare_reference_input
from odpg_video.refinement.odpg.inputs import build_frame_conditioning, extract_swin_features
from odpg_video.refinement.odpg.relighting import apply_light_map
from odpg_video.refinement.pose_map import build_pose_conditioning, compute_normalized_keypoints, make_full_image_crop
from odpg_video.render_buffers import RenderBuffers
from odpg_video.utils.cache import load_or_compute
from odpg_video.utils.concurrency import get_worker_count, map_prefetched


@dataclass(frozen=True)
class ODPGRefiner(ABC):
    """The sampling loop. The reference images are encoded once, and all frames share one noise."""

    model: ODPG
    diffusion_config: DiffusionConfig
    seed: int
    batch_size: int
    use_cache: bool = True  # whether the reference images' features may be stored on disk
    runs_one_frame_per_core: ClassVar[bool] = False  # on a CPU, instead of parallelizing each layer

    def refine_frames(
        self,
        person_image: np.ndarray,
        garment_image: np.ndarray | None,
        posed_drafts: Iterable[tuple[RenderBuffers, Pose]],
    ) -> Iterator[RenderBuffers]:
        """Yield the refined drafts; see `Refiner.refine_frames`."""
        config = self.model.config
        device = self.model.device
        if config.appearance.grey_mask and garment_image is not None:
            person_pose = detect_person(person_image, "the person image").pose
            keypoints = compute_normalized_keypoints(make_full_image_crop(person_image), person_pose)
            person_image = mask_upper_body(person_image, keypoints)
        person_input = self._load_reference_input(person_image)
        garment_input = None if garment_image is None else self._load_reference_input(garment_image)
        posed_drafts = iter(posed_drafts)
        if (first_posed_draft := next(posed_drafts, None)) is None:
            return
        posed_drafts = chain([first_posed_draft], posed_drafts)
        worker_count = get_worker_count(first_posed_draft[0].alpha.shape)
        with translate_odpg_oom_errors(device):
            refine_drafts = partial(
                refine_in_batches,
                batch_size=self.batch_size,
                aspect_ratio=config.aspect_ratio,
                prepare_input=self.prepare_input,
                run_batch=BatchRunner(self.model, person_input, garment_input, self.diffusion_config, self.seed),
                composite_output=self.composite_output,
            )
            if device.type != "cpu":
                # Preparing the inputs on a single CPU core would leave the GPU idle.
                yield from refine_drafts(posed_drafts, map_function=partial(map_prefetched, worker_count=worker_count))
            elif self.runs_one_frame_per_core and self.batch_size == 1:
                yield from devices.map_single_threaded(
                    lambda posed_draft: next(refine_drafts([posed_draft])), posed_drafts, worker_count
                )
            else:
                yield from refine_drafts(posed_drafts)

    def prepare_input(self, draft: RenderBuffers, pose: Pose, crop: CropWindow) -> FrameConditioning:
        """Return one frame's conditioning on the CPU, in the model's dtype: float16 halves the transfer to a GPU."""
        config = self.model.config
        frame_conditioning = (
            build_frame_conditioning(draft, pose, crop, config)
            if config.draft_channels
            else build_pose_conditioning(compute_normalized_keypoints(crop, pose), config)
        )
        return frame_conditioning.to_dtype(self.model.dtype)

    @abstractmethod
    def composite_output(self, draft: RenderBuffers, pose: Pose, crop: CropWindow, output: Tensor) -> np.ndarray:
        """Return `draft.color` with the model's `output`, (C, height, width) on the CPU, applied to it."""

    def _load_reference_input(self, image: np.ndarray) -> ReferenceInput:
        """Return the model's input for `image`. Features are cached on disk, as a frozen Swin takes seconds to load."""
        config = self.model.config
        if config.swin.trained:
            return prepare_reference_input(image, config)
        feature_maps = load_or_compute(
            list[np.ndarray],
            [image, config.swin, config.swin_stages],
            lambda: [tensor.contiguous().numpy() for tensor in extract_swin_features(image, config).values()],
            is_cacheable=self.use_cache,
        )
        return dict(zip(config.swin_stages, map(torch.from_numpy, feature_maps), strict=True))


class RelightingRefiner(ODPGRefiner):
    """For a model with `output: light`, which predicts a light map for the draft."""

    runs_one_frame_per_core = True  # Its layers are too small to parallelize.

    def composite_output(self, draft: RenderBuffers, pose: Pose, crop: CropWindow, output: Tensor) -> np.ndarray:
        return apply_light_map(draft, output[0].numpy(), crop)


class ImageRefiner(ODPGRefiner):
    """For a model with `output: picture`, which generates the image."""

    def composite_output(self, draft: RenderBuffers, pose: Pose, crop: CropWindow, output: Tensor) -> np.ndarray:
        return composite_generated_image(draft, to_uint8_images(output[None])[0], crop)


REFINER_CLASSES: dict[str, type[ODPGRefiner]] = {"light": RelightingRefiner, "picture": ImageRefiner}


def translate_odpg_oom_errors(device: torch.device) -> AbstractContextManager[None]:
    return devices.translate_oom_errors(device, "the model", "give a smaller one")
