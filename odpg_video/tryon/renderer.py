"""The dressed avatar and its optional refiner, which are built once and render an image for each pose."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from odpg_video.avatar.assembly.builder import Avatar
from odpg_video.avatar.assembly.stages import load_garment
from odpg_video.avatar.rendering.cloth_animation import (
    interpolate_cloth_states,
    simulate_cloth,
    simulate_cloth_loop,
    simulate_resting_cloth,
)
from odpg_video.avatar.rendering.photo_compositing import composite_into_person_image
from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.motion.retargeting.pose_transfer import RetargetedMotion
from odpg_video.motion.retargeting.resampling import TimedPose
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.refinement.factory import LoadedRefiner, load_refiner
from odpg_video.render_buffers import RenderBuffers
from odpg_video.settings import Settings
from odpg_video.tryon.inputs import InputImages
from odpg_video.tryon.keyframes import refine_keyframes
from odpg_video.tryon.outfit import build_dressed_person
from odpg_video.utils.concurrency import get_worker_count, map_prefetched
from odpg_video.utils.progress import NotifyCallback, ignore_message


@dataclass(frozen=True)
class TryOnRenderer:
    avatar: Avatar
    garment_images: list[np.ndarray]  # one (H, W, 3) image for each garment
    size: tuple[int, int]  # frame width and height
    background: np.ndarray | None = None  # RGB at `size`; None keeps the person image's background
    is_transparent: bool = False
    loaded_refiner: LoadedRefiner | None = None  # None outputs the drafts unchanged

    @classmethod
    def from_inputs(
        cls,
        inputs: InputImages,
        settings: Settings,
        diffuse: bool,
        notify: NotifyCallback = ignore_message,
    ) -> TryOnRenderer:
        """Load the refiner if `diffuse` is set, and build the avatar or load it from the cache."""
        loaded_refiner = load_refiner(settings, notify, use_cache=inputs.is_cacheable) if diffuse else None
        garment = load_garment(inputs.garment, inputs.back, settings.garment_type, notify) if inputs.garment else None
        second_garment = load_garment(inputs.second_garment, notify=notify) if inputs.second_garment else None
        avatar, garment_images, notices = build_dressed_person(
            inputs.person, garment, second_garment, settings, notify=notify
        )
        for notice in notices:
            notify(notice)
        return cls(avatar, garment_images, inputs.size, inputs.background, settings.is_transparent, loaded_refiner)

    def create_avatar_renderer(self, motion: RetargetedMotion) -> AvatarRenderer:
        return AvatarRenderer(self.avatar, motion.view_box, self.size, background=self.background)

    def add_cloth_states(
        self, motion: RetargetedMotion, sample_poses: Callable[[int], Iterator[TimedPose]], factor: int
    ) -> Iterator[TimedPose]:
        """Return `sample_poses(factor)` with the cloth's state.

        The cloth is simulated at the motion's own frames, so that these do not depend on `factor` or on a stride.
        """
        if motion.is_source_pose:
            return sample_poses(factor)
        if motion.loop_period:
            simulated_poses = simulate_cloth_loop(self.avatar, list(sample_poses(1)), motion.loop_period)
        else:
            simulated_poses = simulate_cloth(self.avatar, sample_poses(1))
        return (
            simulated_poses if factor == 1 else interpolate_cloth_states(simulated_poses, sample_poses(factor), factor)
        )

    def render_frames(
        self, motion: RetargetedMotion, timed_poses: Iterable[TimedPose], stride: int = 1
    ) -> Iterator[np.ndarray]:
        """Yield an (H, W, 3) uint8 image for each pose, or premultiplied (H, W, 4) on a transparent background.

        The refiner runs on every `stride`th pose.
        """
        renderer = self.create_avatar_renderer(motion)
        drafts: Iterator[RenderBuffers]
        if motion.is_source_pose:
            pose = simulate_resting_cloth(self.avatar, motion.poses[0])
            (still,) = self._refine_frames([(composite_into_person_image(renderer, pose), renderer.project_pose(pose))])
            return (self._to_output_image(still.color, still.alpha) for _ in timed_poses)
        if self.loaded_refiner:
            needs_smoothing = self.loaded_refiner.needs_temporal_smoothing
            drafts = refine_keyframes(renderer, timed_poses, stride, self._refine_frames, needs_smoothing)
        else:
            return map_prefetched(
                lambda timed_pose: self._to_output_image(*renderer.render_color_and_alpha(timed_pose.pose)),
                timed_poses,
                get_worker_count(self.size),
            )
        return (self._to_output_image(draft.color, draft.alpha) for draft in drafts)

    def _to_output_image(self, color: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        return np.dstack([color, alpha]) if self.is_transparent else color

    def _refine_frames(self, posed_drafts: Iterable[tuple[RenderBuffers, Pose]]) -> Iterator[RenderBuffers]:
        if self.loaded_refiner is None:
            return (draft for draft, _ in posed_drafts)
        garment_image = next(iter(self.garment_images), None)
        return self.loaded_refiner.refiner.refine_frames(self.avatar.parsed_person.image, garment_image, posed_drafts)
