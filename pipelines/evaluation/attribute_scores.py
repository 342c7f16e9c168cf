"""Per-attribute checks of a generated image against its `SyntheticCase`."""

from collections.abc import Sequence

import numpy as np

from odpg_video.training.datasets import synthetic_people
from odpg_video.training.datasets.synthetic_people import SyntheticRegion
from odpg_video.training.datasets.synthetic_triplets import SyntheticCase

_MIN_SILHOUETTE_IOU = 0.8
_MIN_FOREGROUND_CONTRAST_LEVELS = 40  # uint8 difference from the background color, in any channel
_LIMB_JOINT_INDICES = [3, 4, 6, 7, 9, 10, 12, 13]  # elbows, wrists, knees and ankles


def score_attributes(image: np.ndarray, case: SyntheticCase) -> dict[str, bool]:
    """Return, by attribute, whether the (64, 64, 3) uint8 `image` matches the target of `case`.

    Colors are sampled in the target image's regions, and classified as the nearest entry of their palette.
    """
    coverage = synthetic_people.compute_region_coverage(case.target_top, case.target_pose)
    skin_index, hair_index, trousers_index, top_index = (
        _find_nearest_palette_index(image[coverage[region] == 1], palette)
        for region, palette in (
            (SyntheticRegion.SKIN, synthetic_people.SKIN_COLORS),
            (SyntheticRegion.HAIR, synthetic_people.HAIR_COLORS),
            (SyntheticRegion.TROUSERS, synthetic_people.TROUSERS_COLORS),
            (SyntheticRegion.TOP, synthetic_people.TOP_COLORS),
        )
    )
    top = case.target_top
    return {
        "pose": _has_target_pose(image, case),
        "person": (skin_index, hair_index, trousers_index) == case.person,
        "garment": top_index == top.color_index,
        "sleeves": _is_closer_to_target_top(image, case, top._replace(has_long_sleeves=not top.has_long_sleeves)),
        "stripes": _is_closer_to_target_top(image, case, top._replace(has_stripes=not top.has_stripes)),
    }


def _find_nearest_palette_index(pixels: np.ndarray, palette: Sequence[tuple[int, int, int]]) -> int:
    """Return the index of the `palette` color nearest to the median of the (N, 3) `pixels`."""
    return int(np.linalg.norm(np.median(pixels, axis=0) - palette, axis=1).argmin())


def _has_target_pose(image: np.ndarray, case: SyntheticCase) -> bool:
    """Return whether the silhouette in `image` overlaps the target's and contains all of the target's limb joints."""
    target_image = synthetic_people.draw_person(case.person, case.target_top, case.target_pose)
    silhouette_mask, target_mask = (
        np.abs(pixels.astype(int) - synthetic_people.BACKGROUND_COLOR).max(2) > _MIN_FOREGROUND_CONTRAST_LEVELS
        for pixels in (image, target_image)
    )
    limb_keypoints = synthetic_people.compute_keypoints(case.target_pose)[_LIMB_JOINT_INDICES, :2]
    x, y = (limb_keypoints * synthetic_people.IMAGE_SIDE_PIXELS).astype(int).T
    intersection_area = (silhouette_mask & target_mask).sum()
    union_area = (silhouette_mask | target_mask).sum()
    return bool(intersection_area >= _MIN_SILHOUETTE_IOU * union_area and silhouette_mask[y, x].all())


def _is_closer_to_target_top(image: np.ndarray, case: SyntheticCase, other_top: synthetic_people.SyntheticTop) -> bool:
    """Return whether `image` has a lower squared error against the target than against the target in `other_top`."""
    target_error, other_error = (
        np.square(image - synthetic_people.draw_person(case.person, top, case.target_pose).astype(float)).sum()
        for top in (case.target_top, other_top)
    )
    return bool(target_error < other_error)
