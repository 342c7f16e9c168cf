"""Augmentation of prepared examples. A sample depends only on its example and `rng`, so runs resume exactly."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch

from odpg_video.model.conditions import SwinFeatures
from odpg_video.model.config import ModelConfig
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.refinement.odpg.inputs import ALPHA_CHANNEL_INDEX, build_frame_conditioning, extract_swin_features
from odpg_video.render_buffers import GeometryBuffers, RenderBuffers
from odpg_video.training.batch import TrainingBatch, sample_condition_mask
from odpg_video.training.prepared_examples import PreparedExample, decode_jpeg, load_example

_MIN_CROP_HEIGHT_FRACTION = 0.65  # of the example's height
_MIRROR_PROBABILITY = 0.5
_BRIGHTNESS_LOG_GAIN_STD = 0.25  # color jitter shared by the three channels
_CHANNEL_LOG_GAIN_STD = 0.12  # color jitter per channel
_COVERAGE_EPSILON = 1e-3
_MAX_CACHED_IMAGE_COUNT = 2000  # The Swin features of one image take about 0.5 MB.
_MIRRORED_BONE_INDICES = [
    Bone[bone.name.replace("LEFT", "RIGHT") if "LEFT" in bone.name else bone.name.replace("RIGHT", "LEFT")]
    for bone in Bone
]


@dataclass(frozen=True)
class ExampleSampler:
    """Generator of randomly augmented training samples from the prepared example at `path`."""

    path: Path
    config: ModelConfig

    def create_sample(self, rng: np.random.Generator, condition_dropout: float) -> TrainingBatch:
        """Return a batch of size 1, with random color jitter, mirroring, cropping and condition dropout."""
        config = self.config
        example = load_example(self.path)
        draft = replace(example.draft, color=_apply_color_jitter(example.draft.color, rng))
        pose = example.pose
        light_map = example.target_light
        if rng.random() < _MIRROR_PROBABILITY:
            draft = _mirror_draft(draft)
            pose = _mirror_pose(pose, light_map.shape[1])
            light_map = cv2.flip(light_map, 1)
        crop = _sample_crop_window(light_map.shape, config.width / config.height, rng)
        frame_conditioning = build_frame_conditioning(draft, pose, crop, config)
        assert frame_conditioning.draft is not None
        availability_mask = torch.tensor([True, True, bool(example.garment_jpeg)])
        condition_mask = torch.tensor([sample_condition_mask(rng, condition_dropout)]) & availability_mask

        # Dividing by the coverage extends the light past the silhouette, where upsampling would attenuate it.
        weighted_light, coverage = (
            crop.extract_patch(values, (config.height, config.width))
            for values in (light_map, (draft.source_image > 0).astype(np.float32))
        )
        target = torch.from_numpy(weighted_light / np.maximum(coverage, _COVERAGE_EPSILON))[None, None]
        loss_weight = frame_conditioning.draft[:, ALPHA_CHANNEL_INDEX, None].sqrt()
        person_features, garment_features = self._get_reference_features(example)
        return TrainingBatch(person_features, garment_features, frame_conditioning, condition_mask, target, loss_weight)

    def fill_caches(self) -> None:
        """Cache the Swin features of the example's reference images."""
        self._get_reference_features(load_example(self.path))

    def _get_reference_features(self, example: PreparedExample) -> tuple[SwinFeatures, SwinFeatures]:
        """Return the person's and the garment's features. Without a garment image, both are the person's."""
        return (
            _compute_jpeg_features(example.person_jpeg, self.config),
            _compute_jpeg_features(example.garment_jpeg or example.person_jpeg, self.config),
        )


@lru_cache(_MAX_CACHED_IMAGE_COUNT)
def _compute_jpeg_features(jpeg: bytes, config: ModelConfig) -> SwinFeatures:
    """Return the Swin features of `jpeg`. Cached: Swin is slower than a training step, and examples share images."""
    return extract_swin_features(decode_jpeg(jpeg), config)


def _sample_crop_window(image_shape: tuple[int, ...], aspect_ratio: float, rng: np.random.Generator) -> CropWindow:
    """Return a window of random size and position whose width over height is `aspect_ratio`."""
    height = image_shape[0] * rng.uniform(_MIN_CROP_HEIGHT_FRACTION, 1)
    width = height * aspect_ratio
    left = (image_shape[1] - width) * rng.random()
    top = (image_shape[0] - height) * rng.random()
    return CropWindow(left, top, width, height)


def _apply_color_jitter(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Multiply each channel of the (H, W, 3) uint8 `image` by a log-normal gain."""
    gains = np.exp(rng.normal(0, _BRIGHTNESS_LOG_GAIN_STD) + rng.normal(0, _CHANNEL_LOG_GAIN_STD, 3))
    return cv2.transform(image, np.diag(gains))


def _mirror_draft(draft: RenderBuffers) -> RenderBuffers:
    """Flip `draft` horizontally, including its normals' x component and its light direction."""
    color, alpha, labels, normal, source_image, source_uv, observed = (cv2.flip(values, 1) for values in draft.arrays)
    normal[..., 0] *= -1
    depth, fold_height, is_lit_from_right = draft.compute_geometry()
    geometry = GeometryBuffers(cv2.flip(depth, 1), cv2.flip(fold_height, 1), not is_lit_from_right)
    return RenderBuffers(color, alpha, labels, normal, source_image, source_uv, observed, lambda: geometry)


def _mirror_pose(pose: Pose, image_width: int) -> Pose:
    """Flip `pose` horizontally within `image_width` pixels, and swap its left and right bones."""
    axis_signs = np.array([-1, 1, 1])
    heads, tails = (
        points[_MIRRORED_BONE_INDICES] * axis_signs + (image_width, 0, 0) for points in (pose.heads, pose.tails)
    )
    rotations = pose.rotations[_MIRRORED_BONE_INDICES] * np.outer(axis_signs, axis_signs)
    return replace(pose, heads=heads, tails=tails, rotations=rotations, contacts=pose.contacts[::-1])
