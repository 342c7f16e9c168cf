"""Detection of the points at which a segmented garment's outline is cut into seams and openings."""

from functools import cache

import numpy as np
from safetensors.torch import load_file

from odpg_video.avatar.segmentation.landmark_network import (
    LANDMARK_WEIGHTS_PATH,
    LANDMARKS,
    LandmarkNetwork,
    predict_landmarks,
)
from odpg_video.avatar.segmentation.landmark_refinement import (
    SIDES,
    LandmarkPoints,
    apply_order_constraints,
    get_landmark,
    repair_asymmetry,
    repair_cuff,
    snap_to_outline,
)
from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentKind, GarmentLandmark, GarmentLandmarks

MIN_SLEEVE_CHEST_FRACTION = 0.08  # the length from the shoulder, over the distance between the armpits


@cache
def _load_network() -> LandmarkNetwork:
    network = LandmarkNetwork()
    network.load_state_dict(load_file(LANDMARK_WEIGHTS_PATH))
    return network.eval()


def detect_landmarks(
    image: np.ndarray,
    silhouette: np.ndarray,
    front_alpha: np.ndarray,
    sleeve_mask: np.ndarray,
    center_x: float,
    kind: GarmentKind,
) -> tuple[GarmentLandmarks, float]:
    """Return the landmarks of the garment in the upright (H, W, 3) uint8 `image`, and a confidence from 0 to 1.

    The masks and `center_x` are those of `GarmentMasks`; `sleeve_mask` may be empty if the sleeves are unknown.
    For any nonempty `silhouette`, the landmarks are a complete set for `kind`, in a valid order and inside the image.
    """
    if not silhouette.any():
        raise ValueError("silhouette is empty")
    front_mask = silhouette & (front_alpha > 0.5)
    masks = np.dstack([silhouette, silhouette & ~front_mask, silhouette & sleeve_mask]) * np.uint8(255)
    positions, peak_masses, presence = predict_landmarks(_load_network(), image, masks, kind)
    points = dict(zip(LANDMARKS, positions, strict=True))
    landmarks = _select_landmarks(kind, points, dict(zip(LANDMARKS, presence, strict=True)))
    points = {landmark: points[landmark] for landmark in landmarks}
    confidences = {landmark: float(peak_masses[LANDMARKS.index(landmark)]) for landmark in landmarks}

    garment_size = float(np.sqrt(silhouette.sum()))
    points |= repair_asymmetry(points, confidences, center_x, garment_size)
    points |= repair_cuff(points, confidences)
    snapped_points = snap_to_outline(points, silhouette, garment_size)
    if GarmentLandmark.NECKLINE in points and front_mask.any():
        neckline = {GarmentLandmark.NECKLINE: points[GarmentLandmark.NECKLINE]}
        snapped_points |= snap_to_outline(neckline, front_mask, garment_size)
    points = apply_order_constraints(snapped_points, silhouette)
    confidence = min(float(np.mean([*confidences.values()])), 1)
    return {landmark: (float(x), float(y)) for landmark, (x, y) in points.items()}, confidence


def _select_landmarks(
    kind: GarmentKind, points: LandmarkPoints, presence: dict[GarmentLandmark, float]
) -> list[GarmentLandmark]:
    """Return the landmarks that `kind` requires, and each optional group whose mean `presence` is above 0.5."""

    def is_present(*names: str) -> bool:
        return bool(np.mean([presence[get_landmark(name, side)] for name in names for side in SIDES]) > 0.5)

    if kind in UPPER_GARMENT_KINDS:
        names = ["neckline", "armpit", "hem"]
        sleeve_length = max(
            np.linalg.norm(points[get_landmark("outer_cuff", side)] - points[get_landmark("shoulder", side)])
            for side in SIDES
        )
        chest_width = np.linalg.norm(points[GarmentLandmark.LEFT_ARMPIT] - points[GarmentLandmark.RIGHT_ARMPIT])
        has_sleeves = is_present("outer_cuff", "inner_cuff") and bool(
            sleeve_length > MIN_SLEEVE_CHEST_FRACTION * chest_width
        )
        # An open front on a top or a dress would uncover the chest.
        is_open = kind == GarmentKind.OUTERWEAR and is_present("inner_hem")
        if has_sleeves or is_open or is_present("neck", "shoulder"):
            names += ["neck", "shoulder"] + ["outer_cuff", "inner_cuff"] * has_sleeves + ["inner_hem"] * is_open
    else:
        names = ["waist", "hem"] + ["crotch", "inner_hem"] * (kind != GarmentKind.SKIRT)
    return sorted({get_landmark(name, side) for name in names for side in SIDES}, key=LANDMARKS.index)
