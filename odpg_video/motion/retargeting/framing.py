"""The view box of the output, and the limit on lateral travel within it."""

import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.pose import Bone, PoseSequence
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.motion.tracking.person_detection import PersonDetection

ViewBox = tuple[float, float, float, float]  # x0, y0, x1, y1 in pixels of the person image

MIN_LATERAL_TRAVEL_TORSOS = 0.55  # allowed even if it enlarges the view box
ARM_REACH_TORSOS = 1.2  # from the body's center line
BONE_PADDING_TORSOS = 0.13  # around a bone's tail, for fingers, shoes and sleeves
HEAD_RADIUS_RANGE_TORSOS = (0.3, 0.55)  # from the ear center, for short hair and for the tallest hair
HEAD_PADDING_TORSOS = 0.05


def compute_max_lateral_travel(detection: PersonDetection) -> float:
    """Return the maximum distance that the body may move to either side, in torsos."""
    hip_x = lm.compute_centroid(detection.landmarks, lm.HIPS)[0]
    border_distance = min(hip_x, detection.size[0] - hip_x) / detection.torso_length
    return max(MIN_LATERAL_TRAVEL_TORSOS, border_distance - ARM_REACH_TORSOS)


def compute_view_box(detection: PersonDetection, poses: PoseSequence | None, aspect_ratio: float | None) -> ViewBox:
    """Return the smallest box with `aspect_ratio` that contains the person image and the body in all `poses`."""
    box_min, box_max = np.zeros(2), np.array(detection.size, float)
    if poses is not None:
        torso_lengths = detection.torso_length * poses.scales[:, None, None]
        for centers, radius in (
            (poses.tails, BONE_PADDING_TORSOS),
            (poses.heads[:, [Bone.HEAD]], estimate_head_radius(detection)),
        ):
            box_min = np.minimum(box_min, (centers[..., :2] - radius * torso_lengths).min((0, 1)))
            box_max = np.maximum(box_max, (centers[..., :2] + radius * torso_lengths).max((0, 1)))
    aspect_ratio = aspect_ratio or detection.size[0] / detection.size[1]
    width, height = box_max - box_min
    padding = np.maximum([aspect_ratio * height - width, width / aspect_ratio - height], 0) / 2
    view_size = (width, height) + 2 * padding
    origin = box_min - padding
    if poses is not None:
        # The background does not zoom out with the view, so zoom about the ground to keep the body on its floor.
        unzoomed_height = max(detection.size[1], detection.size[0] / aspect_ratio)
        ground_fraction = (detection.pose.ground_y + (unzoomed_height - detection.size[1]) / 2) / unzoomed_height
        top = detection.pose.ground_y - ground_fraction * view_size[1]
        origin[1] = np.clip(top, box_max[1] - view_size[1], box_min[1])
    x0, y0, x1, y1 = np.r_[origin, origin + view_size].round(6).tolist()
    return x0, y0, x1, y1


def estimate_head_radius(detection: PersonDetection) -> float:
    """Return the padded distance in torsos from the ear center to the top of the hair or hat."""
    min_radius, max_radius = HEAD_RADIUS_RANGE_TORSOS
    ear_center = detection.pose.heads[Bone.HEAD, :2]
    rows, columns = np.nonzero(detection.mask[: max(0, round(ear_center[1]))] > 0.5)
    distances = compute_norm(np.stack([columns, rows], 1) - ear_center) / detection.torso_length
    return max(min_radius, distances[distances < max_radius].max(initial=0)) + HEAD_PADDING_TORSOS
