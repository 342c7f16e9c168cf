"""Cached keypoints for images and clips without annotations, from the detector that `render` uses."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from odpg_video.errors import InputError
from odpg_video.media.output_files import write_atomically
from odpg_video.motion.tracking.person_detection import detect_person
from odpg_video.refinement.crop_window import compute_body_crop
from odpg_video.refinement.pose_map import compute_normalized_keypoints, make_full_image_crop
from odpg_video.training.datasets.cache import compute_short_digest, read_cache_entry, write_cache_entry
from odpg_video.training.datasets.items import IMAGE_SUFFIXES, MAX_SIDE_PIXELS, PersonImage, read_dataset_image

_MAX_FRAMES_PER_CLIP = 12
_CROP_JPEG_QUALITY = 95


def annotate_keypoints(
    person_image: PersonImage, cache_directory: Path, crop_aspect_ratio: float | None
) -> list[PersonImage]:
    """Return the image, or evenly spaced frames of the clip, with keypoints. Those without a person are omitted.

    With `crop_aspect_ratio`, each is cropped to the window that `render` would pass to the model, and the crop is
    stored in `cache_directory`.
    """
    if person_image.keypoints is not None:
        return [person_image]
    cache_key = compute_short_digest(person_image.path) + (f"-{crop_aspect_ratio:.3f}" if crop_aspect_ratio else "")
    entry_path = cache_directory / f"{cache_key}.npz"
    if not entry_path.exists():
        detected_keypoints: list[np.ndarray] = []
        for keypoints, cropped_image in _detect_keypoints(person_image.path, crop_aspect_ratio):
            if cropped_image is not None:
                crop_path = cache_directory / f"{cache_key}-{len(detected_keypoints)}.jpg"
                with write_atomically(crop_path, overwrite=True) as temporary_path:
                    Image.fromarray(cropped_image).save(temporary_path, quality=_CROP_JPEG_QUALITY, subsampling=0)
            detected_keypoints.append(keypoints)
        write_cache_entry(entry_path, {"points": np.array(detected_keypoints)})
    return [
        PersonImage(cache_directory / f"{cache_key}-{index}.jpg" if crop_aspect_ratio else person_image.path, keypoints)
        for index, keypoints in enumerate(read_cache_entry(entry_path)["points"])
    ]


def _detect_keypoints(path: Path, crop_aspect_ratio: float | None) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield (18, 3) keypoints and the (H, W, 3) crop, or None without `crop_aspect_ratio`, per image with a person."""
    for image in _iterate_images(path):
        try:
            pose = detect_person(image, str(path)).pose
        except InputError:  # Retail datasets include fabric close-ups that show no person.
            continue
        if crop_aspect_ratio is None:
            yield compute_normalized_keypoints(make_full_image_crop(image), pose), None
        else:
            crop = compute_body_crop(pose, image.shape, crop_aspect_ratio)
            keypoints = compute_normalized_keypoints(crop, pose)
            # Inverting before and after the crop turns its zero padding white.
            yield keypoints, ~crop.extract_patch(~image, (round(crop.height), round(crop.width)))


def _iterate_images(path: Path) -> Iterator[np.ndarray]:
    """Iterate over the image at `path`, or over about `_MAX_FRAMES_PER_CLIP` evenly spaced frames of the clip."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return iter([read_dataset_image(path)])
    # Imported lazily, so that images and cached clips do not require `av`.
    from odpg_video.media.clips import open_clip

    clip = open_clip(path)
    stride = -(-clip.estimated_frame_count // _MAX_FRAMES_PER_CLIP)  # ceiling division
    return (frame.image for frame in islice(clip.decode_frames(MAX_SIDE_PIXELS), 0, None, stride))
