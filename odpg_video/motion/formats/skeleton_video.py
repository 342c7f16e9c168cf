"""Rendering of a track as OpenPose-style skeleton images."""

from collections.abc import Iterator

from odpg_video.media.frame import Frame
from odpg_video.motion.skeleton.coco_keypoints import compute_coco_keypoints, draw_skeleton
from odpg_video.motion.skeleton.inverse_kinematics import solve_poses
from odpg_video.motion.skeleton.track import Track

MAX_SKELETON_SIDE_PIXELS = 1920


def render_skeleton_frames(track: Track) -> Iterator[Frame]:
    """Yield frames of the COCO-18 skeleton on black, with the timing and aspect ratio of `track`."""
    scale = min(1.0, MAX_SKELETON_SIDE_PIXELS / max(track.size))
    width, height = (2 * max(1, round(scale * side / 2)) for side in track.size)
    timed_poses = zip(solve_poses(track.points), track.times, track.durations, track.cuts, strict=True)
    for pose, time, duration, is_cut in timed_poses:
        image = draw_skeleton(compute_coco_keypoints(pose) * (scale, scale, 1), (width, height))
        yield Frame(image, time, duration, is_cut)
