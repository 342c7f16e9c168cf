"""Validation of a user's garment landmarks against the garment's type."""

from itertools import cycle

import numpy as np

from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentKind, GarmentLandmark, GarmentLandmarks

MAX_INNER_HEM_OVERLAP_FRACTION = 0.25  # of the distance between the outer hem corners; legs and fronts can overlap
MIN_WIDTH_FRACTION = 0.04  # of the hem's width, between the two points of a pair that sets its scale
SCALE_LANDMARKS = (GarmentLandmark.LEFT_ARMPIT, GarmentLandmark.LEFT_WAIST)
UPRIGHT_DOWN_DIRECTION = (0, 1)
VERTICAL_ORDERS = (
    ("shoulder", "armpit"),
    ("armpit", "hem"),
    ("waist", "hem"),
    ("waist", "crotch"),
    ("neck", "armpit"),
    ("crotch", "inner_hem"),
)  # (above, below)


def _select_landmarks(*suffixes: str) -> list[GarmentLandmark]:
    """Return the landmarks whose names, without the side, are in `suffixes`."""
    return [name for name in GarmentLandmark if name.removeprefix("left_").removeprefix("right_") in suffixes]


def _get_landmark_groups(kind: GarmentKind) -> tuple[list[GarmentLandmark], list[list[GarmentLandmark]]]:
    """Return the landmarks that `kind` requires, and the groups that it has either completely or not at all.

    The first group, of the shoulder line, is required by each other one.
    """
    if kind in UPPER_GARMENT_KINDS:
        optional_suffixes: list[tuple[str, ...]] = [("neck", "shoulder"), ("outer_cuff", "inner_cuff")]
        optional_suffixes += [("inner_hem",)] if kind == GarmentKind.OUTERWEAR else []
        return _select_landmarks("neckline", "armpit", "hem"), [
            _select_landmarks(*group) for group in optional_suffixes
        ]
    if kind == GarmentKind.SKIRT:
        return _select_landmarks("waist", "hem"), []
    return _select_landmarks("waist", "crotch", "hem", "inner_hem"), []


def find_landmark_set_error(landmarks: GarmentLandmarks, kind: GarmentKind) -> str | None:
    """Return a message if the names in `landmarks` are not a complete set for `kind`."""
    required, optional_groups = _get_landmark_groups(kind)
    if extra := [name for name in landmarks if not any(name in group for group in (required, *optional_groups))]:
        return (
            f"the type {kind} has no {', '.join(extra)}; remove these, "
            'or remove "landmarks" to detect them again for this type'
        )
    if missing := [name for name in required if name not in landmarks]:
        return f'the type {kind} requires {", ".join(missing)}; add these, or remove "landmarks" to detect them again'
    for group in optional_groups:
        missing = [name for name in group if name not in landmarks]
        if 0 < len(missing) < len(group):
            return f"{', '.join(missing)} missing; give all or none of {', '.join(group)}"
        if not missing and optional_groups[0][0] not in landmarks:
            return f"{group[0]} requires {', '.join(optional_groups[0])}; add these"
    return None


def compute_down_direction(landmarks: GarmentLandmarks) -> tuple[int, int]:
    """Return the (x, y) image axis that is nearest to the direction from the armpits or the waist to the hem."""
    top, bottom = (
        np.mean([landmarks[name] for name in _select_landmarks(*suffixes) if name in landmarks], 0)
        for suffixes in (("armpit", "waist"), ("hem",))
    )
    return max((UPRIGHT_DOWN_DIRECTION, (0, -1), (1, 0), (-1, 0)), key=lambda axis: np.dot(axis, bottom - top))


def find_landmark_order_error(landmarks: GarmentLandmarks) -> str | None:
    """Return a message if a complete set of `landmarks` has left and right, or top and bottom, crossed.

    The garment may be sideways or upside down in the image.
    """
    down_x, down_y = compute_down_direction(landmarks)
    landmarks = {name: (down_y * x - down_x * y, down_x * x + down_y * y) for name, (x, y) in landmarks.items()}
    hem_width = abs(landmarks[GarmentLandmark.LEFT_HEM][0] - landmarks[GarmentLandmark.RIGHT_HEM][0])
    for left in (name for name in landmarks if name.startswith("left_")):
        right = GarmentLandmark(left.replace("left_", "right_"))
        max_overlap = MAX_INNER_HEM_OVERLAP_FRACTION * hem_width if left == GarmentLandmark.LEFT_INNER_HEM else 0
        if landmarks[left][0] + max_overlap <= landmarks[right][0]:
            return f"{left} and {right} are crossed; left is the wearer's, so on an upright garment it has the larger x"
        if left in SCALE_LANDMARKS and landmarks[left][0] - landmarks[right][0] < MIN_WIDTH_FRACTION * hem_width:
            return f"{left} and {right} almost coincide; they must be on opposite sides of the garment"
    for upper_suffix, lower_suffix in VERTICAL_ORDERS:
        upper_names, lower_names = (_select_landmarks(suffix) for suffix in (upper_suffix, lower_suffix))
        for upper, lower in zip(upper_names, cycle(lower_names)):
            if upper in landmarks and lower in landmarks and landmarks[upper][1] >= landmarks[lower][1]:
                return f"{lower} is not below {upper}; on an upright garment it has the larger y"
    return None
