"""Conversion between a `Garment` and its `GarmentAnnotation`, whose points are in pixels of the user's photo."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.garments.garment_image import Garment, GarmentMasks, get_worn_labels
from odpg_video.errors import InputError
from odpg_video.imaging.filters import blur_image, dilate_mask, erode_mask, fill_nearest
from odpg_video.imaging.polygons import rasterize_polygons
from odpg_video.labels import GarmentKind, SemanticLabel
from odpg_video.media.garment_annotation import (
    ATTRIBUTE_FIELDS,
    MIN_POLYGON_POINT_COUNT,
    GarmentAnnotation,
    Point,
    Polygon,
    compute_checksum,
)
from odpg_video.media.images import composite_over_white
from odpg_video.media.landmark_validation import UPRIGHT_DOWN_DIRECTION, compute_down_direction

POLYGON_TOLERANCE_FRACTION = 0.003  # of the garment's longer side
MIN_POLYGON_TOLERANCE_PIXELS = 1.0
MIN_POLYGON_SIDE_TOLERANCES = 4  # a contour with less area than this square is omitted
MATTE_FALLOFF_PIXELS = 4  # from a detected edge to where its matte is 0 or 1
EDGE_SIGMA_PIXELS = 0.7  # antialiasing of an edited edge
MIN_OUTLINE_AREA_FRACTION = 0.05  # of the detected garment's area
MAX_LANDMARK_OVERHANG_FRACTION = 0.15  # of the image; rotating it upright moves its corners outside
MAX_FEATURE_COUNT = 2000
FEATURE_CONTRAST_THRESHOLD = 0.004  # a tenth of SIFT's default, for white garments on white
MAX_REPROJECTION_ERROR_PIXELS = 1.0


def estimate_photo_transform(rgba_image: np.ndarray, photo_size: tuple[int, int], garment: Garment) -> np.ndarray:
    """Return the (2, 3) affine transform from pixels of the photo to pixels of `garment.image`.

    `rgba_image` is the resized photo that `garment` was read from, which may have cropped and rotated it.
    """
    scale_x, scale_y = np.divide(rgba_image.shape[1::-1], photo_size)
    resize_transform = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
    image = composite_over_white(rgba_image)
    if np.array_equal(image, garment.image):
        return resize_transform[:2]
    detector = cv2.SIFT.create(
        MAX_FEATURE_COUNT, contrastThreshold=FEATURE_CONTRAST_THRESHOLD, enable_precise_upscale=True
    )
    (keypoints, descriptors), (garment_keypoints, garment_descriptors) = (
        detector.detectAndCompute(pixels, None) for pixels in (image, garment.image)
    )
    has_features = keypoints and garment_keypoints
    matches = cv2.BFMatcher(crossCheck=True).match(descriptors, garment_descriptors) if has_features else []
    point_pairs = np.array([(keypoints[match.queryIdx].pt, garment_keypoints[match.trainIdx].pt) for match in matches])
    transform = None
    if len(matches) > 1:
        points, garment_points = point_pairs.swapaxes(0, 1).copy()
        transform, _ = cv2.estimateAffinePartial2D(
            points, garment_points, ransacReprojThreshold=MAX_REPROJECTION_ERROR_PIXELS
        )
    if transform is None:
        raise InputError(f"{garment.name}: the image has too little detail to annotate; use a sharper one")
    return transform @ resize_transform


def describe_garment(garment: Garment, transform: np.ndarray, photo_size: tuple[int, int]) -> dict[str, Any]:
    """Return the fields of `GarmentAnnotation` that are detected. `transform` is from `estimate_photo_transform`."""
    inverse_transform = cv2.invertAffineTransform(transform)
    silhouette, neck_mask = _get_masks(garment)
    tolerance = _compute_polygon_tolerance(silhouette)

    def convert_points(points: Any) -> list[Point]:
        photo_points = np.reshape(points, (-1, 2)) @ inverse_transform[:, :2].T + inverse_transform[:, 2]
        return [(x, y) for x, y in np.rint(photo_points).astype(int).clip(0, np.subtract(photo_size, 1)).tolist()]

    def find_polygons(mask: np.ndarray) -> list[Polygon]:
        contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        polygons = [
            convert_points(cv2.approxPolyDP(contour, tolerance, closed=True))
            for contour in sorted(contours, key=cv2.contourArea, reverse=True)
            if cv2.contourArea(contour) >= (MIN_POLYGON_SIDE_TOLERANCES * tolerance) ** 2
        ]
        return [polygon for polygon in polygons if len(set(polygon)) >= MIN_POLYGON_POINT_COUNT]

    point_fields: dict[str, Any] = {
        "landmarks": dict(zip(garment.landmarks, convert_points([*garment.landmarks.values()]), strict=True)),
        "outline": find_polygons(silhouette) or None,
        "neck_interior": find_polygons(neck_mask),
    }
    return {
        "garment_type": garment.kind,
        **{name: getattr(garment.attributes, name) for name in ATTRIBUTE_FIELDS},
        **point_fields,
        "checksums": {name: compute_checksum(points) for name, points in point_fields.items()},
    }


def apply_edited_points(garment: Garment, annotation: GarmentAnnotation, transform: np.ndarray) -> Garment:
    """Return `garment` with the landmarks and polygons that were edited in `annotation`.

    A worn garment is otherwise fitted to its wearer, so edited landmarks make it a product image that is sewn.
    """
    edited_points = annotation.get_edited_points()
    if landmarks := edited_points.pop("landmarks", None):
        points = np.array([*landmarks.values()]) @ transform[:, :2].T + transform[:, 2]
        garment = replace(garment, landmarks=dict(zip(landmarks, map(tuple, points.tolist()), strict=True)))
        _check_landmark_view(garment)
    if edited_points:
        segmentation = _apply_edited_polygons(garment, edited_points, transform, annotation.photo_size)
        garment = replace(garment, segmentation=segmentation)
    if landmarks and isinstance(garment.segmentation, ParsedPerson):
        mask = _get_masks(garment)[0]
        center_x = float(np.mean([x for x, _ in garment.landmarks.values()]))
        garment = replace(
            garment, segmentation=GarmentMasks(mask, mask.astype(np.float32), np.zeros_like(mask), center_x)
        )
    return garment


def _check_landmark_view(garment: Garment) -> None:
    """Raise `InputError` unless the landmarks are on the part of the photo that `garment.image` shows, and upright."""
    size = np.array(garment.image.shape[1::-1])
    for name, point in garment.landmarks.items():
        if (np.abs(point / size - 0.5) > 0.5 + MAX_LANDMARK_OVERHANG_FRACTION).any():
            raise InputError(
                f"{garment.name}: {name} is outside the view of the garment that is used; "
                "crop the photo to one view, and inspect it again"
            )
    if compute_down_direction(garment.landmarks) != UPRIGHT_DOWN_DIRECTION:
        raise InputError(
            f"{garment.name}: its landmarks put the hem on another side than where it was detected; "
            "correct them, or rotate the photo upright and inspect it again"
        )


def _apply_edited_polygons(
    garment: Garment, polygons_by_name: dict[str, list[Polygon]], transform: np.ndarray, photo_size: tuple[int, int]
) -> GarmentMasks | ParsedPerson:
    """Replace the masks only where the polygons differ from the detected ones, because the matte is more precise."""
    detected_fields = describe_garment(garment, transform, photo_size)
    detected_silhouette, detected_neck_mask = _get_masks(garment)
    tolerance = _compute_polygon_tolerance(detected_silhouette)
    edited_mask = np.zeros_like(detected_silhouette)
    masks = []
    for name, mask in (("outline", detected_silhouette), ("neck_interior", detected_neck_mask)):
        if name in polygons_by_name:
            new_mask, old_mask = (
                rasterize_polygons(polygons or [], transform, mask.shape)
                for polygons in (polygons_by_name[name], detected_fields[name])
            )
            # The detected polygons omit small specks and holes, so those count as differences too.
            edge_mask = dilate_mask(old_mask, 2 * tolerance) & ~erode_mask(old_mask, 2 * tolerance)
            difference_mask = (new_mask != old_mask) | ((new_mask != mask) & ~edge_mask)
            region_mask = dilate_mask(difference_mask, 2 * tolerance + MATTE_FALLOFF_PIXELS)
            mask = np.where(region_mask, new_mask, mask)
            edited_mask |= region_mask
        masks.append(mask)
    silhouette, neck_mask = masks
    front_mask = silhouette & ~neck_mask
    # The two polygons approximate their common edge differently, which leaves slivers between them.
    front_mask &= dilate_mask(erode_mask(front_mask, tolerance), tolerance + 1) | ~dilate_mask(neck_mask, 2 * tolerance)
    if front_mask.sum() < MIN_OUTLINE_AREA_FRACTION * detected_silhouette.sum():
        raise InputError(
            f"{garment.name}: outline, without neck_interior, encloses almost none of the garment; "
            "list each polygon's points in order around it, in pixels of the photo"
        )
    segmentation = garment.segmentation
    if isinstance(segmentation, ParsedPerson):
        return _relabel_wearer(segmentation, garment.kind, front_mask, edited_mask)
    return replace(
        segmentation,
        silhouette=silhouette,
        front_alpha=np.where(edited_mask, blur_image(front_mask, EDGE_SIGMA_PIXELS), segmentation.front_alpha),
        sleeve_mask=fill_nearest(segmentation.sleeve_mask.view(np.uint8), detected_silhouette).view(bool) & silhouette,
    )


def _relabel_wearer(wearer: ParsedPerson, kind: GarmentKind, mask: np.ndarray, edited_mask: np.ndarray) -> ParsedPerson:
    """Return `wearer` with the garment's labels changed to match the (H, W) `mask` inside `edited_mask`."""
    garment_labels = get_worn_labels(kind)
    changed_mask = edited_mask & (mask != np.isin(wearer.labels, garment_labels))
    labels = wearer.labels.copy()
    labels[changed_mask] = np.where(mask[changed_mask], garment_labels[0], SemanticLabel.BACKGROUND)
    class_probabilities = wearer.class_probabilities.copy()
    class_probabilities[changed_mask] = np.eye(class_probabilities.shape[-1])[labels[changed_mask]]
    return replace(wearer, labels=labels, class_probabilities=class_probabilities)


def _get_masks(garment: Garment) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) masks of the garment and of its neck interior, which a wearer occludes."""
    segmentation = garment.segmentation
    if isinstance(segmentation, GarmentMasks):
        return segmentation.silhouette, segmentation.silhouette & (segmentation.front_alpha <= 0.5)
    silhouette = np.isin(segmentation.labels, get_worn_labels(garment.kind))
    return silhouette, np.zeros_like(silhouette)


def _compute_polygon_tolerance(silhouette: np.ndarray) -> float:
    """Return the largest distance in pixels between a mask's edge and its polygon."""
    side = max(cv2.boundingRect(silhouette.astype(np.uint8))[2:])
    return max(MIN_POLYGON_TOLERANCE_PIXELS, POLYGON_TOLERANCE_FRACTION * side)
