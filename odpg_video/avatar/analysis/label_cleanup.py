"""Post-processing of the parser's labels, so that an outfit is a dress or an upper and a lower garment."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.imaging.filters import (
    blur_image,
    compute_component_areas,
    dilate_mask,
    fill_nearest,
    find_color_outliers,
)
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.tracking.person_detection import PersonDetection
from odpg_video.utils.numeric import smoothstep

RELABEL_MARGIN_PIXELS = 2
MIN_COMPONENT_AREA_FRACTION = 0.04  # of the largest component
LIMB_THICKNESS_TORSO_LENGTHS = 0.2
MAX_PRINT_BELOW_WAIST_TORSO_LENGTHS = 0.2
HAIR_BOUNDARY_TORSO_LENGTHS = 0.05
HAIR_OUTLIER_FREQUENCY_RATIO = 0.08
CLOTH_OUTLIER_FREQUENCY_RATIO = 0.3
MIN_DIFFERENT_COLOR_FRACTION = 0.4


@dataclass(frozen=True)
class _OutfitConfig:
    """Thresholds of `reconcile_labels`. Heights are in torso lengths: 0 at the hips and 1 at the shoulders."""

    min_chest_height: float = 0.5
    min_thigh_height: float = -0.6
    min_dress_fractions: tuple[float, float] = (0.4, 0.5)  # of the cloth on the chest and on the thighs
    chest_blend_heights: tuple[float, float] = (0.5, 0.7)
    leggings_blend_heights: tuple[float, float] = (-0.3, -0.6)
    support_sigma_torso_lengths: float = 0.03
    min_support: float = 0.03
    upper_prior_blend_heights: tuple[float, float] = (-0.7, 0.3)
    min_upper_prior: float = 0.05
    max_lower_centroid_height: float = 0.35
    sleeve_margin_torso_lengths: float = 0.03


_OUTFIT = _OutfitConfig()


def reconcile_labels(class_probabilities: np.ndarray, image: np.ndarray, detection: PersonDetection) -> np.ndarray:
    """Return (H, W, label) `class_probabilities` with the clothing probability redistributed into one outfit."""
    config = _OUTFIT
    class_probabilities = _relabel_garment_prints(class_probabilities, detection)
    class_probabilities = _relabel_cloth_in_hair(class_probabilities, image, detection.torso_length)
    hips = detection.pose.heads[Bone.PELVIS, :2]
    neck = detection.pose.tails[Bone.CHEST, :2]
    y, x = np.indices(class_probabilities.shape[:2], np.float32)
    spine_axis = (neck - hips) / max(np.linalg.norm(neck - hips), 1) / detection.torso_length
    height = ((x - hips[0]) * spine_axis[0] + (y - hips[1]) * spine_axis[1]).astype(np.float32)

    upper, lower, dress = (class_probabilities[..., label] for label in CLOTHING_LABELS)
    cloth = upper + lower + dress
    chest_weight = smoothstep(*config.chest_blend_heights, height)
    chest_mask = height > config.min_chest_height
    thigh_mask = (height < 0) & (height > config.min_thigh_height)
    is_dress = all(
        dress[mask].sum() > min_fraction * cloth[mask].sum()
        for mask, min_fraction in zip((chest_mask, thigh_mask), config.min_dress_fractions, strict=True)
    )
    if is_dress:
        # Keep the lower label only for leggings: below the dress and of different colors.
        leggings_weight = smoothstep(*config.leggings_blend_heights, height)
        lower = lower * leggings_weight
        lower = lower * _has_different_colors(image, lower > 0.5, dress > 0.5)
        upper_label = SemanticLabel.DRESS
    else:
        # Divide the dress probability between the two garments in proportion to their local support.
        upper_support, lower_support = (
            blur_image(probability, config.support_sigma_torso_lengths * detection.torso_length) + config.min_support
            for probability in (upper, lower)
        )
        upper_prior = smoothstep(*config.upper_prior_blend_heights, height) + config.min_upper_prior
        upper_support *= upper_prior
        lower = (lower + dress * lower_support / (upper_support + lower_support)) * (1 - chest_weight)
        upper_label = SemanticLabel.UPPER

    # Assign the small components of either garment to the other.
    for is_lower in (False, True):
        small_component_mask = _find_small_components((cloth > 0.5) & ((lower > 0.5 * cloth) == is_lower))
        lower = np.where(dilate_mask(small_component_mask, RELABEL_MARGIN_PIXELS), cloth * (not is_lower), lower)

    # A lower-garment component high on the torso is a sleeve with the color of the trousers.
    component_map, component_count = ndimage.label(lower > 0.5)
    centroid_heights = np.r_[0, ndimage.mean(height, component_map, np.arange(component_count) + 1)]
    sleeve_mask = (centroid_heights > config.max_lower_centroid_height)[component_map]
    lower = lower * ~dilate_mask(sleeve_mask, config.sleeve_margin_torso_lengths * detection.torso_length)

    reconciled = class_probabilities.copy()
    reconciled[..., CLOTHING_LABELS] = 0
    reconciled[..., upper_label] = cloth - lower
    reconciled[..., SemanticLabel.LOWER] = lower
    return reconciled


def _relabel_garment_prints(class_probabilities: np.ndarray, detection: PersonDetection) -> np.ndarray:
    """Relabel as `UPPER` the regions enclosed by cloth and clear of the head, forearms and hands: they are prints."""
    labels = class_probabilities.argmax(-1)
    cloth_mask = np.isin(labels, CLOTHING_LABELS)
    hole_map = ndimage.label(ndimage.binary_fill_holes(cloth_mask) & ~cloth_mask)[0]
    protected_mask = (labels == SemanticLabel.BACKGROUND).view(np.uint8)
    thickness = max(round(LIMB_THICKNESS_TORSO_LENGTHS * detection.torso_length), 1)
    for bone in (Bone.HEAD, Bone.LEFT_FOREARM, Bone.LEFT_HAND, Bone.RIGHT_FOREARM, Bone.RIGHT_HAND):
        start, end = (joints[bone, :2].astype(int).tolist() for joints in (detection.pose.heads, detection.pose.tails))
        cv2.line(protected_mask, start, end, [1], thickness)
    # Skin can be visible below the waist through ripped jeans or a slit.
    waist_y = detection.pose.tails[Bone.PELVIS, 1]
    protected_mask[max(round(waist_y + MAX_PRINT_BELOW_WAIST_TORSO_LENGTHS * detection.torso_length), 0) :] = 1
    print_mask = dilate_mask((hole_map > 0) & ~np.isin(hole_map, hole_map[protected_mask > 0]), RELABEL_MARGIN_PIXELS)
    upper_one_hot = np.eye(len(SemanticLabel), dtype=np.float32)[SemanticLabel.UPPER]
    return np.where(print_mask[..., None], upper_one_hot, class_probabilities)


def _relabel_cloth_in_hair(class_probabilities: np.ndarray, image: np.ndarray, torso_length: float) -> np.ndarray:
    """Relabel the hair pixels near cloth that have its colors: the garment is visible between and beside strands."""
    labels = class_probabilities.argmax(-1)
    hair_mask = labels == SemanticLabel.HAIR
    cloth_mask = np.isin(labels, CLOTHING_LABELS)
    boundary_mask = hair_mask & dilate_mask(cloth_mask, HAIR_BOUNDARY_TORSO_LENGTHS * torso_length)
    if not boundary_mask.any() or (hair_mask & ~boundary_mask).sum() < boundary_mask.sum():
        return class_probabilities
    hair_outlier_mask = find_color_outliers(
        image / 255, boundary_mask, hair_mask & ~boundary_mask, max_frequency_ratio=HAIR_OUTLIER_FREQUENCY_RATIO
    )
    cloth_outlier_mask = find_color_outliers(
        image / 255, boundary_mask, cloth_mask, max_frequency_ratio=CLOTH_OUTLIER_FREQUENCY_RATIO
    )
    mislabeled_mask = dilate_mask(hair_outlier_mask & ~cloth_outlier_mask, 1) & boundary_mask
    return np.where(mislabeled_mask[..., None], fill_nearest(class_probabilities, cloth_mask), class_probabilities)


def _has_different_colors(image: np.ndarray, region_mask: np.ndarray, garment_mask: np.ndarray) -> bool:
    """Return whether over `MIN_DIFFERENT_COLOR_FRACTION` of `region_mask` has colors rare in `garment_mask`."""
    outlier_mask = find_color_outliers(
        image / 255, region_mask, garment_mask, max_frequency_ratio=CLOTH_OUTLIER_FREQUENCY_RATIO
    )
    return outlier_mask.sum() > MIN_DIFFERENT_COLOR_FRACTION * region_mask.sum()


def _find_small_components(mask: np.ndarray) -> np.ndarray:
    """Return the mask of the components of `mask` smaller than `MIN_COMPONENT_AREA_FRACTION` of the largest."""
    areas = compute_component_areas(mask)
    return mask & (areas < MIN_COMPONENT_AREA_FRACTION * areas.max())
