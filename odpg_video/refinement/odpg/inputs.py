"""Conversion of reference images, drafts and poses to the model's input tensors. Shared by training and rendering."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch

from odpg_video.backbones import load_backbone
from odpg_video.errors import InputError
from odpg_video.imaging.filters import blur_image
from odpg_video.imaging.tensors import to_image_tensor
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel, SourceImage
from odpg_video.model.conditions import FrameConditioning, SwinFeatures
from odpg_video.model.config import ModelConfig
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.refinement.crop_window import CropWindow, compute_stature_pixels
from odpg_video.refinement.odpg.relighting import get_key_light_direction
from odpg_video.refinement.pose_map import build_pose_conditioning, compute_normalized_keypoints
from odpg_video.render_buffers import GeometryBuffers, RenderBuffers

DRAFT_CHANNELS = 12  # see `_compute_draft_maps`
GEOMETRY_CHANNELS = 6  # optional, after the draft channels; see `_compute_geometry_maps`
ALPHA_CHANNEL_INDEX = 3
_SUPERSAMPLING_FACTOR = 2  # Without supersampling, fine patterns would alias as the crop window moves.
_BOUNDS_MARGIN_SIGMAS = 4  # the radius of the cavity blur's kernel
_BOUNDS_PADDING_PIXELS = (3, 4)  # before the start and after the stop, in patch pixels


@dataclass(frozen=True)
class _GeometryMapParameters:
    """Parameters of `_compute_geometry_maps`. Trained models depend on these values."""

    cavity_sigma_statures: float = 0.012
    max_fold_shading: float = 0.7  # limit on the change that folds make to the diffuse term
    shadow_sample_distances_statures: tuple[float, ...] = (0.012, 0.03, 0.06, 0.11)  # toward the key light
    min_occluder_alpha: float = 0.9
    shadow_ray_depth_scale: float = 0.7  # multiplies the z component of the ray toward the key light
    shadow_softness: float = 0.5  # depth range from lit to occluded, as a fraction of the sample distance
    # Multipliers of the output channels.
    depth_gain: float = 5
    cavity_gain: float = 70
    fold_height_gain: float = 400
    diffuse_gain: float = 3
    shadow_gain: float = 0.7


_GEOMETRY_MAP_PARAMETERS = _GeometryMapParameters()


def validate_relighting_config(config: ModelConfig, config_path: Path) -> None:
    """Raise `InputError` unless the channel counts of `config` are those of a model that relights a draft."""
    if config.channels != 1 or config.draft_channels not in (DRAFT_CHANNELS, DRAFT_CHANNELS + GEOMETRY_CHANNELS):
        raise InputError(
            f"{config_path}: the model must relight a draft; set channels to 1 and draft_channels to "
            f"{DRAFT_CHANNELS + GEOMETRY_CHANNELS}"
        )


def extract_swin_features(image: np.ndarray, config: ModelConfig) -> SwinFeatures:
    """Return the frozen Swin's feature maps at `config.swin_stages` for an RGB uint8 `image`, with batch size 1."""
    side = config.swin.picture_size
    with torch.no_grad():
        feature_maps = load_backbone(config.swin.name)(to_image_tensor(image, (side, side)))
    return {stage: feature_maps[stage] for stage in config.swin_stages}


def build_frame_conditioning(
    draft: RenderBuffers, pose: Pose, crop: CropWindow, config: ModelConfig
) -> FrameConditioning:
    """Return one frame's pose map, draft maps and surface maps inside `crop`, with batch size 1."""
    person_surface, garment_surface = _compute_surface_maps(draft, crop, config.grid_shape)
    shape = (config.height, config.width)
    stature_pixels = compute_stature_pixels(pose)
    draft_maps = np.zeros((1, *shape, config.draft_channels), np.float32)  # channels last, the model's fastest layout
    margin = _BOUNDS_MARGIN_SIGMAS * _GEOMETRY_MAP_PARAMETERS.cavity_sigma_statures * stature_pixels
    if bounds := _compute_avatar_bounds(draft, crop, shape, margin=margin):
        subwindow = crop.get_subwindow(shape, *bounds)
        avatar_region = draft_maps[0][bounds]
        region_maps = _compute_draft_maps(draft, subwindow, avatar_region.shape[:2])
        if config.draft_channels > DRAFT_CHANNELS:
            geometry_maps = _compute_geometry_maps(draft.compute_geometry(), region_maps, subwindow, stature_pixels)
            region_maps = np.concatenate([region_maps, geometry_maps])
        avatar_region[:] = region_maps.transpose(1, 2, 0)
    return FrameConditioning(
        pose_map=build_pose_conditioning(compute_normalized_keypoints(crop, pose), config).pose_map,
        draft=torch.from_numpy(draft_maps).permute(0, 3, 1, 2),
        person_surface=torch.from_numpy(person_surface)[None],
        garment_surface=torch.from_numpy(garment_surface)[None],
    )


def _compute_avatar_bounds(
    draft: RenderBuffers, crop: CropWindow, shape: tuple[int, int], margin: float
) -> tuple[slice, slice] | None:
    """Return the rows and columns of a patch of `shape` that are within `margin` frame pixels of the avatar.

    Every map is zero outside them. Return None if there is no avatar, or fewer than two such rows or columns.
    """
    left, top, width, height = cv2.boundingRect(draft.alpha)
    frame_corners = np.array([(left - margin, top - margin), (left + width + margin, top + height + margin)])
    patch_corners = crop.normalize_points(frame_corners)[:, ::-1] * shape
    start_padding, stop_padding = _BOUNDS_PADDING_PIXELS
    start, stop = (patch_corners + [[-start_padding], [stop_padding]]).clip(0, shape).astype(int).tolist()
    if not width or stop[0] - start[0] < 2 or stop[1] - start[1] < 2:
        return None
    return slice(start[0], stop[0]), slice(start[1], stop[1])


def _compute_draft_maps(draft: RenderBuffers, crop: CropWindow, shape: tuple[int, int]) -> np.ndarray:
    """Return (12, *shape) maps that are zero outside the avatar, so that the background does not affect the model.

    The channels are color (3), alpha, normal (3), and the coverage of unobserved texture, skin, hair, clothing and
    texture from the garment image.
    """
    supersampled_shape = _get_supersampled_shape(shape)
    labels = crop.extract_patch(draft.labels, supersampled_shape, cv2.INTER_NEAREST)
    source_image = crop.extract_patch(draft.source_image, supersampled_shape, cv2.INTER_NEAREST)
    masks = [
        labels == SemanticLabel.SKIN.value,
        labels == SemanticLabel.HAIR.value,
        _compute_label_mask(labels, CLOTHING_LABELS),
        source_image == SourceImage.GARMENT.value,
    ]
    unsigned_normal = draft.normal.view(np.uint8) ^ 128  # OpenCV cannot warp int8.
    buffers = (draft.color, draft.alpha, unsigned_normal, draft.observed)
    patches = [crop.extract_patch(buffer, supersampled_shape) for buffer in buffers]
    patches += [mask.view(np.uint8) * 255 for mask in masks]
    maps = np.concatenate([plane[None] for patch in patches for plane in cv2.split(_downsample_image(patch, shape))])
    color, alpha, normal, observed, mask_coverage = np.split(maps / np.float32(255), [3, 4, 7, 8])
    unobserved = (alpha - observed).clip(0)
    return np.concatenate([(2 * color - 1) * alpha, alpha, (2 * normal - 1) * alpha, unobserved, mask_coverage])


def _compute_geometry_maps(
    geometry: GeometryBuffers, draft_maps: np.ndarray, crop: CropWindow, stature_pixels: float
) -> np.ndarray:
    """Return (6, H, W) maps, multiplied by alpha, for the (12, H, W) `draft_maps` of `crop`.

    The channels are depth, cavity (depth minus its local mean), fold height, and the key light's diffuse term,
    screen-space shadow and x direction.
    """
    parameters = _GEOMETRY_MAP_PARAMETERS
    shape = draft_maps.shape[1:]
    light_direction = get_key_light_direction(geometry.lit_from_right)
    alpha = draft_maps[ALPHA_CHANNEL_INDEX]
    normal = draft_maps[ALPHA_CHANNEL_INDEX + 1 :][:3]
    depth = crop.extract_patch(geometry.depth, shape) / stature_pixels
    fold_height = crop.extract_patch(geometry.fold_height, shape) / stature_pixels
    patch_stature_pixels = stature_pixels * shape[0] / crop.height

    cavity_sigma = parameters.cavity_sigma_statures * patch_stature_pixels
    cavity = depth - blur_image(depth, cavity_sigma) / (blur_image(alpha, cavity_sigma) + 1e-4)

    fold_slope_y, fold_slope_x = np.gradient(fold_height * patch_stature_pixels)
    fold_shading = light_direction[0] * fold_slope_x + light_direction[1] * fold_slope_y
    fold_shading = fold_shading.clip(-parameters.max_fold_shading, parameters.max_fold_shading)
    diffuse = np.einsum("c,chw->hw", light_direction, normal) - fold_shading

    shadow = np.zeros_like(depth)
    # The background is one stature behind the hips, where it occludes nothing.
    occluder_depth = np.where(alpha > parameters.min_occluder_alpha, depth, np.float32(1))
    for distance in parameters.shadow_sample_distances_statures:
        translation = np.column_stack([np.eye(2), -distance * patch_stature_pixels * light_direction[:2]])
        sampled_depth = cv2.warpAffine(
            occluder_depth, translation, shape[::-1], borderMode=cv2.BORDER_CONSTANT, borderValue=(1,)
        )
        ray_depth_offset = parameters.shadow_ray_depth_scale * distance * light_direction[2]
        shadow += ((depth - sampled_depth + ray_depth_offset) / (parameters.shadow_softness * distance)).clip(0, 1)

    maps = [
        parameters.depth_gain * depth,
        np.tanh(parameters.cavity_gain * cavity),
        parameters.fold_height_gain * fold_height,
        parameters.diffuse_gain * (diffuse + light_direction[2]),  # zero where the surface faces the camera
        parameters.shadow_gain * shadow,
        np.full_like(depth, light_direction[0]),
    ]
    return np.stack(maps) * alpha


def _compute_surface_maps(draft: RenderBuffers, crop: CropWindow, grid_shape: tuple[int, int]) -> list[np.ndarray]:
    """Return the (3, *grid_shape) `person_surface` and `garment_surface` of `FrameConditioning`."""
    supersampled_shape = _get_supersampled_shape(grid_shape)
    source_image = crop.extract_patch(draft.source_image, supersampled_shape, cv2.INTER_NEAREST)[..., None]
    source_uv = crop.extract_patch(draft.source_uv, supersampled_shape, cv2.INTER_NEAREST)
    homogeneous_coordinates = np.dstack([2 * source_uv - 1, np.ones(supersampled_shape, np.float32)])
    return [
        _to_channels_first(_downsample_image(homogeneous_coordinates * (source_image == source), grid_shape))
        for source in (SourceImage.PERSON, SourceImage.GARMENT)
    ]


def _compute_label_mask(labels: np.ndarray, selected_labels: Sequence[SemanticLabel]) -> np.ndarray:
    # Compare with `.value`: NumPy would widen `labels` to 64 bits to compare it with an enum member.
    return np.logical_or.reduce([labels == label.value for label in selected_labels])


def _get_supersampled_shape(shape: tuple[int, int]) -> tuple[int, int]:
    return shape[0] * _SUPERSAMPLING_FACTOR, shape[1] * _SUPERSAMPLING_FACTOR


def _downsample_image(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA)


def _to_channels_first(image: np.ndarray) -> np.ndarray:
    return image.transpose(2, 0, 1)
