"""Cached drafts for triplets: the source image's avatar, wearing the garment, in the target image's pose."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from odpg_video.avatar.rendering.cloth_animation import simulate_resting_cloth
from odpg_video.errors import InputError
from odpg_video.media.images import NamedImage, load_image
from odpg_video.model.conditions import FrameConditioning
from odpg_video.model.config import ModelConfig
from odpg_video.motion.tracking.person_detection import DetectedPerson, detect_person
from odpg_video.refinement.odpg.inputs import build_frame_conditioning
from odpg_video.refinement.pose_map import make_full_image_crop
from odpg_video.training.datasets.cache import compute_short_digest, read_cache_entry, write_cache_entry
from odpg_video.training.datasets.items import MAX_SIDE_PIXELS, read_dataset_image

if TYPE_CHECKING:
    from odpg_video.avatar.assembly.builder import Avatar

_CACHED_MAP_NAMES = ("draft", "person_surface", "garment_surface")  # `FrameConditioning` fields and stored npz keys
_QUANTIZATION_SCALE = 127  # The maps are in [-1, 1] and are stored as int8.


def ensure_cached_draft(
    source_path: Path, garment_path: Path, target_path: Path, cache_directory: Path, config: ModelConfig
) -> Path | None:
    """Return the draft's cache entry path, rendering it on a miss. Returns None if the images yield no avatar."""
    digests = "-".join(map(compute_short_digest, (source_path, garment_path, target_path)))
    entry_path = cache_directory / f"{digests}-{config.width}x{config.height}x{config.cell_size_pixels}.npz"
    if not entry_path.exists():
        try:
            conditioning = _render_draft_conditioning(source_path, garment_path, target_path, config)
            quantized_maps = {
                name: (_QUANTIZATION_SCALE * getattr(conditioning, name)).round().numpy().astype(np.int8)
                for name in _CACHED_MAP_NAMES
            }
        except InputError:  # No person or no garment was detected. An empty entry caches the failure.
            quantized_maps = {}
        write_cache_entry(entry_path, quantized_maps)
    return entry_path if read_cache_entry(entry_path) else None


def load_cached_draft(entry_path: Path) -> FrameConditioning:
    """Return the dequantized maps in `entry_path`, with an empty `pose_map`."""
    maps = {
        name: torch.from_numpy(quantized_map) / _QUANTIZATION_SCALE
        for name, quantized_map in read_cache_entry(entry_path).items()
    }
    return FrameConditioning(torch.empty(0), **maps)


def _render_draft_conditioning(
    source_path: Path, garment_path: Path, target_path: Path, config: ModelConfig
) -> FrameConditioning:
    """Render the source's avatar on a white background, at the pose and scale of the person in `target_path`."""
    # Imported lazily, so that a filled cache does not require the rasterizer.
    from odpg_video.avatar.rendering.renderer import AvatarRenderer

    target_image = read_dataset_image(target_path)
    target_detection = detect_person(target_image, str(target_path))
    avatar = _build_source_avatar(source_path, garment_path)
    source_detection = avatar.parsed_person.detection
    pose = replace(target_detection.pose, scale=target_detection.torso_length / source_detection.torso_length)
    size = target_detection.size
    renderer = AvatarRenderer(avatar, (0, 0, *size), size, background=np.full_like(target_image, 255))
    return build_frame_conditioning(
        renderer.render_draft(simulate_resting_cloth(avatar, pose)), pose, make_full_image_crop(target_image), config
    )


@lru_cache(maxsize=1)  # Triplets with the same source are consecutive.
def _build_source_avatar(source_path: Path, garment_path: Path) -> Avatar:
    """Return the avatar of the person in `source_path`, wearing the garment."""
    from odpg_video.avatar.assembly.stages import load_avatar, load_garment

    garment = load_garment(NamedImage(load_image(garment_path, MAX_SIDE_PIXELS), str(garment_path)))
    return load_avatar(
        DetectedPerson.from_image(NamedImage(read_dataset_image(source_path), str(source_path))), [garment]
    )
