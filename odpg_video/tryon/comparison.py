"""The `--compare` layout: a column of inputs, the skeleton, then the result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from odpg_video.media.clips import Clip
from odpg_video.media.frame import Frame
from odpg_video.media.transparency import has_alpha
from odpg_video.motion.skeleton.coco_keypoints import compute_coco_keypoints, draw_skeleton
from odpg_video.motion.skeleton.pose import Pose

PANEL_COLOR = (255, 255, 255)
SKELETON_BACKGROUND_COLOR = np.array([22, 22, 26], np.uint8)
TILE_ASPECT_RATIO = 0.75  # width over height
MARGIN_FRACTION = 0.016  # of the frame height


def add_comparison_panel(
    frames: Iterable[Frame],
    size: tuple[int, int],
    poses: Iterable[Pose],
    images: Sequence[np.ndarray],
    clip: Clip | None,
) -> Iterator[Frame]:
    """Yield each frame of `size` with the panel added on its left. `poses` are in frame pixels; `images` are RGB."""
    height = size[1]
    tile_count = len(images) + (clip is not None)
    margin = round(MARGIN_FRACTION * height)
    tile_pitch = (height - margin) // max(tile_count, 2)
    tile_size = round(TILE_ASPECT_RATIO * (tile_pitch - margin)), tile_pitch - margin
    column = Image.new("RGB", (2 * (tile_size[0] // 2 + margin), height), PANEL_COLOR)

    def paste_tile(image: np.ndarray, index: int) -> None:
        fitted = ImageOps.pad(Image.fromarray(image), tile_size, Image.Resampling.LANCZOS, PANEL_COLOR)
        column.paste(fitted, (margin, (height + margin - tile_count * tile_pitch) // 2 + index * tile_pitch))

    for index, image in enumerate(images):
        paste_tile(image, index)
    clip_frames = clip.decode_frames(2 * tile_pitch) if clip else iter(())
    next_clip_frame = next(clip_frames, None)
    for frame, pose in zip(frames, poses, strict=False):
        while next_clip_frame and next_clip_frame.time <= frame.time:
            paste_tile(next_clip_frame.image, len(images))
            next_clip_frame = next(clip_frames, None)
        panel = np.hstack(
            [
                np.asarray(column),
                np.maximum(draw_skeleton(compute_coco_keypoints(pose), size), SKELETON_BACKGROUND_COLOR),
            ]
        )
        if has_alpha(frame.image):
            panel = np.pad(panel, ((0, 0), (0, 0), (0, 1)), constant_values=255)
        yield replace(frame, image=np.hstack([panel, frame.image]))
