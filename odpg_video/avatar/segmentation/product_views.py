"""The views of a garment in a product image: each one segmented, classified and upright, with the front first."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from odpg_video.avatar.segmentation.garment_classifier import GarmentClassification, classify_garment
from odpg_video.avatar.segmentation.garment_segmenter import (
    GarmentSegmentation,
    make_no_garment_error,
    segment_garment,
)
from odpg_video.errors import InputError
from odpg_video.imaging.filters import erode_mask
from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentKind

MIN_GARMENT_SIDE_PIXELS = 100  # the longer side of its bounding box
MIN_GARMENT_SCORE = 1.5
MIN_SPECIFIED_GARMENT_SCORE = 0.5  # if the user has given the garment's kind


@dataclass(frozen=True)
class _SplitConfig:
    """Where and when an image is split into two views."""

    min_side_fraction: float = 0.25  # of the garment's area, on each side of the split
    min_touching_pair_probability: float = 0.5
    min_separate_pair_probability: float = 0.05  # if a gap separates the views
    max_depth: int = 2  # of the recursion, which allows a grid of four views


@dataclass(frozen=True)
class _BackViewConfig:
    """The comparison of two views."""

    thumbnail_side_pixels: int = 64
    rim_width_pixels: float = 5  # of a thumbnail; a print rarely reaches the rim
    max_rim_color_distance: float = 14  # CIE76
    max_duplicate_difference_gray_levels: float = 12
    duplicate_percentile: float = 98
    min_interior_fraction: float = 0.004  # of the garment's area, in a view that shows its neck opening
    max_back_interior_ratio: float = 0.5  # of the front's interior fraction


_SPLIT = _SplitConfig()
_BACK_VIEW = _BackViewConfig()


@dataclass(frozen=True)
class ProductView:
    rgba_image: np.ndarray  # (H, W, 4) uint8
    segmentation: GarmentSegmentation
    classification: GarmentClassification
    location: str = ""  # in an image with several views, such as "left" or "top right"
    quarter_turns: int = 0  # counterclockwise, from the input image to `rgba_image`

    @property
    def is_upper(self) -> bool:
        return self.classification.kind in UPPER_GARMENT_KINDS


def find_product_views(rgba_image: np.ndarray, name: str, is_kind_specified: bool, depth: int = 0) -> list[ProductView]:
    """Return the views in the (H, W, 4) `rgba_image`, in reading order. Raise `InputError` if it has no garment."""
    view = _build_view(rgba_image, name)
    min_score = MIN_SPECIFIED_GARMENT_SCORE if is_kind_specified else MIN_GARMENT_SCORE
    # A tiny image is reported as such, since its features are unreliable.
    if view.classification.garment_score < min_score and max(rgba_image.shape) >= MIN_GARMENT_SIDE_PIXELS:
        raise make_no_garment_error(name)
    mask = view.segmentation.alpha > 0.5
    if (side := max(cv2.boundingRect(mask.view(np.uint8))[2:])) < MIN_GARMENT_SIDE_PIXELS:
        raise InputError(
            f"{name}: the garment spans {side} pixels, below the minimum of {MIN_GARMENT_SIDE_PIXELS}; "
            "use a larger or closer image"
        )
    if depth < _SPLIT.max_depth and len(views := _split_view(view, name, is_kind_specified, depth)) > 1:
        return views
    if quarter_turns := view.classification.quarter_turns:
        rotated_view = _build_view(np.rot90(rgba_image, quarter_turns).copy(), name)
        if not rotated_view.classification.quarter_turns:
            return [replace(rotated_view, quarter_turns=quarter_turns)]
    return [view]


def select_front_and_back(views: list[ProductView], kind: GarmentKind | None) -> tuple[ProductView, ProductView | None]:
    """Return the front among `views`, and the same garment's back if one of them shows it.

    The front is the first view that can be of `kind`, unless one in its color has a much larger neck opening.
    """
    first = (
        next((view for view in views if view.is_upper == (kind in UPPER_GARMENT_KINDS)), views[0]) if kind else views[0]
    )
    for other in views:
        if other is first or other.is_upper != first.is_upper or not _is_other_side(first, other):
            continue
        fractions = _compute_interior_fraction(first), _compute_interior_fraction(other)
        if not first.is_upper or max(fractions) < _BACK_VIEW.min_interior_fraction:
            return first, other
        if min(fractions) < _BACK_VIEW.max_back_interior_ratio * max(fractions):
            return (first, other) if fractions[0] > fractions[1] else (other, first)
    return first, None


def _build_view(rgba_image: np.ndarray, name: str) -> ProductView:
    segmentation = segment_garment(rgba_image, name)
    classification = classify_garment(rgba_image[..., :3], segmentation.alpha, segmentation.has_plain_background)
    return ProductView(rgba_image, segmentation, classification)


def _split_view(view: ProductView, name: str, is_kind_specified: bool, depth: int) -> list[ProductView]:
    """Return the views on both sides of the row or column that separates two garments, or none for one garment."""
    mask = view.segmentation.alpha > 0.5
    coverage, axis, index = min(_find_narrowest_line(mask, axis) for axis in (1, 0))
    min_probability = _SPLIT.min_touching_pair_probability if coverage else _SPLIT.min_separate_pair_probability
    if view.classification.pair_probability < min_probability:
        return []
    views = []
    locations = ("left", "right") if axis else ("top", "bottom")
    for location, half_image in zip(locations, np.split(view.rgba_image, [index], axis), strict=True):
        try:
            half_views = find_product_views(half_image.copy(), name, is_kind_specified, depth + 1)
        except InputError:
            return []
        views += [replace(half, location=f"{location} {half.location}".strip()) for half in half_views]
    return views


def _find_narrowest_line(mask: np.ndarray, axis: int) -> tuple[float, int, int]:
    """Return the relative coverage, `axis` and index of the central row (axis 0) or column with least of `mask`."""
    counts = mask.sum(1 - axis)
    area_fractions = counts.cumsum() / counts.sum()
    start, stop = np.searchsorted(area_fractions, (_SPLIT.min_side_fraction, 1 - _SPLIT.min_side_fraction))
    central_counts = counts[start : stop + 1]
    indices = start + np.flatnonzero(central_counts == central_counts.min())
    return central_counts.min() / counts.max(), axis, int(indices[len(indices) // 2])


def _compute_interior_fraction(view: ProductView) -> float:
    alpha = view.segmentation.alpha
    return float(alpha[view.segmentation.interior_probability > 0.5].sum() / alpha.sum())


def _is_other_side(first: ProductView, second: ProductView) -> bool:
    """Return whether two views have the same cloth color, without being the same picture."""
    config = _BACK_VIEW
    thumbnails, masks = zip(*map(_make_thumbnail, (first, second)), strict=True)
    first_color, second_color = (
        np.median(
            cv2.cvtColor(thumbnail / 255, cv2.COLOR_RGB2LAB)[mask & ~erode_mask(mask, config.rim_width_pixels)], 0
        )
        for thumbnail, mask in zip(thumbnails, masks, strict=True)
    )
    shared_mask = erode_mask(masks[0] & masks[1], 1)
    if not shared_mask.any() or np.linalg.norm(first_color - second_color) > config.max_rim_color_distance:
        return False
    differences = np.abs(thumbnails[0] - thumbnails[1]).max(-1)[shared_mask]
    return bool(np.percentile(differences, config.duplicate_percentile) > config.max_duplicate_difference_gray_levels)


def _make_thumbnail(view: ProductView) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 colors and the mask of the garment's bounding box, resized to a square and padded."""
    x, y, width, height = cv2.boundingRect((view.segmentation.alpha > 0.5).view(np.uint8))
    layers = np.dstack([view.rgba_image[..., :3], view.segmentation.alpha])[y : y + height, x : x + width]
    thumbnail = cv2.resize(layers, (_BACK_VIEW.thumbnail_side_pixels,) * 2, interpolation=cv2.INTER_AREA)
    thumbnail = np.pad(thumbnail, ((1, 1), (1, 1), (0, 0)))
    return thumbnail[..., :3], thumbnail[..., 3] > 0.5
