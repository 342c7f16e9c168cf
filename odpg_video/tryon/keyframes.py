"""Propagation of the refiner's residual along the avatar's surface, for `--stride` and for temporal smoothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

import cv2
import numpy as np
from more_itertools import stagger

from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.imaging.filters import sample_image
from odpg_video.media.interpolation import group_by_keyframe
from odpg_video.motion.retargeting.resampling import TimedPose
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.render_buffers import RenderBuffers
from odpg_video.utils.concurrency import get_worker_count, map_prefetched, pair_with_outputs

RefineFunction = Callable[[Iterable[tuple[RenderBuffers, Pose]]], Iterator[RenderBuffers]]
_DraftedGroup = tuple[list[TimedPose], RenderBuffers]

# For a keyframe and its two neighbors. These cancel a residual whose sign alternates from frame to frame.
_SMOOTHING_WEIGHTS = (2, 1, 1)


class _Keyframe(NamedTuple):
    timed_poses: list[TimedPose]  # the keyframe's pose, then the skipped poses that follow it
    draft: RenderBuffers
    refined: RenderBuffers


def refine_keyframes(
    renderer: AvatarRenderer,
    timed_poses: Iterable[TimedPose],
    stride: int,
    refine: RefineFunction,
    needs_smoothing: bool = False,
) -> Iterator[RenderBuffers]:
    """Yield a refined draft for each pose, calling `refine` on every `stride`th frame of a shot and on its last.

    With `needs_smoothing`, each keyframe's residual is averaged with those of its neighbors in the shot.
    """
    worker_count = get_worker_count(renderer.size)

    def render_keyframe(group: list[TimedPose]) -> _DraftedGroup:
        return group, renderer.render_draft(group[0].pose)

    def refine_groups(drafted_groups: Iterator[_DraftedGroup]) -> Iterator[RenderBuffers]:
        return refine((draft, renderer.project_pose(group[0].pose)) for group, draft in drafted_groups)

    def render_frame(timed_pose: TimedPose, keyframe: _Keyframe, next_keyframe: _Keyframe | None) -> RenderBuffers:
        if timed_pose is keyframe.timed_poses[0]:
            return keyframe.refined
        assert next_keyframe
        start, end = keyframe.timed_poses[0].time, next_keyframe.timed_poses[0].time
        fraction = float((timed_pose.time - start) / (end - start))
        draft = renderer.render_draft(timed_pose.pose)
        weights = [1 - fraction, fraction]
        return _apply_warped_residuals(renderer, timed_pose.pose, draft, [keyframe, next_keyframe], weights)

    drafted_groups = map_prefetched(render_keyframe, group_by_keyframe(timed_poses, stride), worker_count)
    keyframes = (_Keyframe(*drafted, refined) for drafted, refined in pair_with_outputs(refine_groups, drafted_groups))
    pairs = stagger(_smooth_residuals(renderer, keyframes) if needs_smoothing else keyframes, (0, 1), longest=True)
    jobs = ((pose, keyframe, following) for keyframe, following in pairs if keyframe for pose in keyframe.timed_poses)
    if stride == 1:
        return starmap(render_frame, jobs)
    return map_prefetched(lambda job: render_frame(*job), jobs, worker_count)


def _smooth_residuals(renderer: AvatarRenderer, keyframes: Iterator[_Keyframe]) -> Iterator[_Keyframe]:
    previous = None
    for keyframe, following in stagger(keyframes, (0, 1), longest=True):
        assert keyframe
        window = [keyframe]
        window += [previous] if previous and not keyframe.timed_poses[0].cut else []
        window += [following] if following and not following.timed_poses[0].cut else []
        weights = _SMOOTHING_WEIGHTS[: len(window)]
        refined = _apply_warped_residuals(renderer, keyframe.timed_poses[0].pose, keyframe.draft, window, weights)
        yield keyframe._replace(refined=refined)
        previous = keyframe


def _apply_warped_residuals(
    renderer: AvatarRenderer, pose: Pose, draft: RenderBuffers, keyframes: list[_Keyframe], weights: Sequence[float]
) -> RenderBuffers:
    """Add to `draft` the weighted mean of the residuals of `keyframes`, each warped to `pose`."""
    residual_sum = np.zeros(draft.color.shape, np.float32)
    weight_sum = np.full(draft.alpha.shape, 1e-6, np.float32)
    backward_maps = renderer.compute_backward_maps(pose, [keyframe.timed_poses[0].pose for keyframe in keyframes])
    for keyframe, backward_map, weight in zip(keyframes, backward_maps, weights, strict=True):
        # A different label means that the surface point is occluded in the keyframe.
        visible_mask = sample_image(keyframe.draft.labels, backward_map, cv2.INTER_NEAREST) == draft.labels
        pixel_weights = np.float32(weight) * visible_mask
        residual = cv2.subtract(keyframe.refined.color, keyframe.draft.color, dtype=cv2.CV_32F)
        residual_sum += pixel_weights[..., None] * sample_image(residual, backward_map)
        weight_sum += pixel_weights
    return replace(draft, color=cv2.add(draft.color, residual_sum / weight_sum[..., None], dtype=cv2.CV_8U))
