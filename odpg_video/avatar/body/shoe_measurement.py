"""Estimation of a `ShoeDesign` from the person image."""

from dataclasses import replace

import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.shoe_design import (
    ANKLE_HEIGHT_METERS,
    BARE_FOOT,
    BOOT_KINDS,
    LOW_CUT_KINDS,
    OPEN_INSTEP_KINDS,
    SANDAL_KINDS,
    SHOE_SHAPES,
    ShoeDesign,
)
from odpg_video.avatar.geometry.skinning import FOOT_BONES
from odpg_video.avatar.geometry.template_landmarks import ANKLE_Y_METERS, KNEE_Y_METERS
from odpg_video.imaging.filters import erode_mask
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel, ShoeKind
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.utils.numeric import smoothstep

SHIN_BONES = [Bone.LEFT_SHIN, Bone.RIGHT_SHIN]
DEFAULT_UPPER_COLOR = (0.17, 0.16, 0.16)
DEFAULT_SOLE_COLOR = (0.85, 0.84, 0.82)
DEFAULT_SOCK_COLOR = (0.1, 0.1, 0.11)

MAX_FOOT_DISTANCE_METERS = 0.12  # from a pixel to the foot bone
MIN_SHOE_SQUARE_METERS = 0.0016  # of both feet
MIN_EXPOSED_SKIN_SQUARE_METERS = 0.001
MIN_BARE_FEET_SQUARE_METERS = 0.008
INSTEP_BONE_FRACTIONS = np.linspace(0.2, 0.6, 9)  # from the ankle to the toe
MIN_COVERED_INSTEP_FRACTION = 0.6
MIN_LATTICE_SQUARE_METERS = 0.012
MIN_LATTICE_SHOE_FRACTION = 0.55  # of the foot's shoe and skin pixels

SHIN_HALF_WIDTH_METERS = 0.025
SHIN_STEP_METERS = 0.005
MIN_SHAFT_SHOE_FRACTION = 0.35  # of a row across the shin
SHAFT_HEIGHT_RANGE_METERS = (0.11, 0.4)
HEM_OVERLAP_METERS = 0.02  # by which a shaft extends under a hem
HEM_SEARCH_METERS = 0.03  # above the shoe
MAX_COVERED_ANKLE_SKIN_FRACTION = 0.2
MIN_HIGH_TOP_HEIGHT_METERS = 0.115
MAX_HIGH_TOP_HEIGHT_METERS = 0.15
MAX_HIGH_TOP_COLOR_DISTANCE = 0.2  # between the shaft and the upper; a more distinct shaft is a sock
MIN_STRAP_HEIGHT_METERS = 0.095
SOCK_GAIN = 0.5  # relative to the trousers
SOCK_OVERLAP_METERS = 0.04
MAX_TIGHTS_BRIGHTNESS = 0.3  # of the brightest channel

COLOR_SAMPLE_COUNT = 400
COLOR_BANDWIDTH = 0.15
DARK_UPPER_RAMP = (0.4, 0.25)  # of the brightest channel
MAX_SHEEN_FRACTION = 0.3  # of a dark upper's gray component, which is reflected sky
SOLE_EDGE_MARGIN_METERS = 0.005  # added to the sole's thickness
SNEAKER_SOLE_PERCENTILE = 80  # of the brightness
MIN_STRAP_SKIN_DISTANCE = 0.15  # in RGB
NUDE_STRAP_GAIN = 0.62  # makes a skin-colored strap visible


def find_foot_masks(parsed_person: ParsedPerson) -> np.ndarray:
    """Return the (side, H, W) masks of the pixels that are near each foot bone, and nearer than to the other."""
    pose = parsed_person.detection.pose
    y, x = np.indices(parsed_person.labels.shape, np.float32)
    distances = []
    for (head_x, head_y), (tail_x, tail_y) in zip(pose.heads[FOOT_BONES, :2], pose.tails[FOOT_BONES, :2], strict=True):
        offsets, bone = (x - float(head_x)) + 1j * (y - float(head_y)), complex(tail_x - head_x, tail_y - head_y)
        fractions = ((offsets * bone.conjugate()).real / max(abs(bone) ** 2, 1)).clip(0, 1)
        distances.append(np.abs(offsets - fractions * bone))
    near_mask = np.minimum(*distances) < parsed_person.to_pixels(MAX_FOOT_DISTANCE_METERS)
    left_mask = distances[0] < distances[1]
    return np.stack([near_mask & left_mask, near_mask & ~left_mask])


def measure_shoes(parsed_person: ParsedPerson, feet_mask: np.ndarray) -> ShoeDesign:
    """Return the design of the shoes in the (H, W) `feet_mask`, or of plain sneakers if no foot is visible."""
    pose, labels = parsed_person.detection.pose, parsed_person.labels
    shoe_mask = feet_mask & (labels == SemanticLabel.SHOES)
    skin_mask = feet_mask & (labels == SemanticLabel.SKIN)
    skin_mask[: max(int(pose.heads[FOOT_BONES, 1].min()), 0)] = False
    shoe_area, skin_area = (mask.sum() / parsed_person.to_pixels(1) ** 2 for mask in (shoe_mask, skin_mask))
    is_covered = is_instep_covered(parsed_person)
    if shoe_area < MIN_SHOE_SQUARE_METERS:
        return _choose_default_design(0 if is_covered else skin_area)
    # Imported lazily, so that loading a cached avatar does not import PyTorch.
    from odpg_video.avatar.segmentation.shoe_classifier import classify_shoes

    kind = classify_shoes(parsed_person.image, shoe_mask, parsed_person.to_pixels(1))
    color_kind = kind
    if is_covered and kind in OPEN_INSTEP_KINDS:
        # A toe cap alone is no evidence of an open shoe, but its pixels may include bare toes, as a sandal's do.
        kind, color_kind = ShoeKind.SNEAKER, ShoeKind.SANDAL
    upper_color, sole_color = _measure_colors(parsed_person, shoe_mask, color_kind)
    has_strap_lattice = shoe_area > max(MIN_LATTICE_SHOE_FRACTION * (shoe_area + skin_area), MIN_LATTICE_SQUARE_METERS)
    design = ShoeDesign(kind, SHOE_SHAPES[kind], upper_color, sole_color, has_strap_lattice=has_strap_lattice)
    return _fit_ankle(parsed_person, design, has_bare_instep=skin_area > MIN_EXPOSED_SKIN_SQUARE_METERS)


def is_instep_covered(parsed_person: ParsedPerson) -> bool:
    """Return whether clothing, such as a floor-length hem, covers the feet just below the ankles."""
    pose = parsed_person.detection.pose
    ankles, toes = pose.heads[FOOT_BONES, :2], pose.tails[FOOT_BONES, :2]
    points = ankles + INSTEP_BONE_FRACTIONS[:, None, None] * (toes - ankles)
    x, y = points.clip(0, np.subtract(parsed_person.detection.size, 1)).astype(int).T
    return bool(np.isin(parsed_person.labels[y, x], CLOTHING_LABELS).mean() > MIN_COVERED_INSTEP_FRACTION)


def _measure_colors(
    parsed_person: ParsedPerson, shoe_mask: np.ndarray, kind: ShoeKind
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3,) colors of the upper and the sole of the shoes in the nonempty (H, W) `shoe_mask`."""
    image = parsed_person.image
    interior_mask = erode_mask(shoe_mask, 1)
    colors = image[interior_mask if interior_mask.any() else shoe_mask] / 255
    skin_mask = parsed_person.labels == SemanticLabel.SKIN
    if kind in SANDAL_KINDS and skin_mask.any():
        # The parser includes the skin between thin straps in the shoe.
        skin_color = np.median(image[skin_mask], 0) / 255
        skin_distances = np.linalg.norm(colors - skin_color, axis=1)
        color = find_dominant_color(colors[skin_distances >= np.median(skin_distances)])
        color *= NUDE_STRAP_GAIN if np.linalg.norm(color - skin_color) < MIN_STRAP_SKIN_DISTANCE else 1
        return color, color
    upper_color = find_dominant_color(colors)
    upper_color -= MAX_SHEEN_FRACTION * upper_color.min() * smoothstep(*DARK_UPPER_RAMP, upper_color.max())
    sole_height = parsed_person.to_pixels(SHOE_SHAPES[kind].sole_thickness_meters + SOLE_EDGE_MARGIN_METERS)
    sole_mask = interior_mask & ~np.roll(shoe_mask, -round(sole_height), 0)
    if kind not in (*LOW_CUT_KINDS, ShoeKind.BOOT, ShoeKind.LACED_BOOT) or not sole_mask.any():
        return upper_color, upper_color
    sole_colors = image[sole_mask] / 255
    if kind == ShoeKind.SNEAKER:  # The band also has shadow, and the upper where the parser omits a white sole.
        sole_colors = sole_colors[sole_colors.sum(1) >= np.percentile(sole_colors.sum(1), SNEAKER_SOLE_PERCENTILE)]
    return upper_color, find_dominant_color(sole_colors)


def find_dominant_color(colors: np.ndarray) -> np.ndarray:
    """Return the mean of the densest cluster of the nonempty (pixel, 3) `colors`."""
    samples = colors[:: len(colors) // COLOR_SAMPLE_COUNT + 1]
    neighbor_mask = np.linalg.norm(samples[:, None] - samples, axis=2) < COLOR_BANDWIDTH
    return samples[neighbor_mask[neighbor_mask.sum(1).argmax()]].mean(0)


def _choose_default_design(skin_area: float) -> ShoeDesign:
    """Return the design for an image without shoes, which has `skin_area` square meters of skin below the ankles."""
    color = np.array(DEFAULT_UPPER_COLOR)
    if skin_area > MIN_BARE_FEET_SQUARE_METERS:
        return ShoeDesign(None, BARE_FOOT, color, color)
    if skin_area > MIN_EXPOSED_SKIN_SQUARE_METERS:
        shape = SHOE_SHAPES[ShoeKind.SANDAL]
        return ShoeDesign(ShoeKind.SANDAL, shape, color, color, strap_height_meters=MIN_STRAP_HEIGHT_METERS)
    shape, sole_color = SHOE_SHAPES[ShoeKind.SNEAKER], np.array(DEFAULT_SOLE_COLOR)
    return ShoeDesign(ShoeKind.SNEAKER, shape, color, sole_color, np.array(DEFAULT_SOCK_COLOR), MIN_STRAP_HEIGHT_METERS)


def _fit_ankle(parsed_person: ParsedPerson, design: ShoeDesign, *, has_bare_instep: bool) -> ShoeDesign:
    """Return `design` with the shaft, the straps or the socks that the image shows along the shins."""
    heights = np.arange(ANKLE_HEIGHT_METERS, SHAFT_HEIGHT_RANGE_METERS[1] + HEM_SEARCH_METERS, SHIN_STEP_METERS)
    labels, colors = _sample_shins(parsed_person, heights)
    shoe_mask = labels == SemanticLabel.SHOES
    row_count = np.cumulative_sum(shoe_mask.mean(1) - MIN_SHAFT_SHOE_FRACTION, include_initial=True).argmax()
    height = min(ANKLE_HEIGHT_METERS + SHIN_STEP_METERS * int(row_count), SHAFT_HEIGHT_RANGE_METERS[1])
    hem_rows = (heights >= height) & (heights < height + HEM_SEARCH_METERS)
    hem_mask = np.isin(labels, CLOTHING_LABELS) & hem_rows[:, None]
    is_covered = hem_mask.any() and (labels[hem_rows] == SemanticLabel.SKIN).mean() < MAX_COVERED_ANKLE_SKIN_FRACTION
    shaft_height = float(np.clip(height + HEM_OVERLAP_METERS * is_covered, *SHAFT_HEIGHT_RANGE_METERS))
    if design.kind in SANDAL_KINDS:
        return replace(design, strap_height_meters=max(height, MIN_STRAP_HEIGHT_METERS))
    if is_covered:
        # A sock hides the skin between the shoe and the hem, whose height is estimated separately.
        hem_color = find_dominant_color(colors[hem_mask])
        is_dark = hem_color.max() < MAX_TIGHTS_BRIGHTNESS
        if design.kind in LOW_CUT_KINDS + BOOT_KINDS or is_dark and not has_bare_instep:
            sock_color = hem_color if is_dark else SOCK_GAIN * hem_color
            design = replace(design, sock_color=sock_color, sock_height_meters=shaft_height + SOCK_OVERLAP_METERS)
    if design.kind in BOOT_KINDS:
        return replace(design, shape=design.shape.replace_shaft_height(shaft_height))
    shaft_mask = shoe_mask & ((heights >= MIN_STRAP_HEIGHT_METERS) & (heights < height))[:, None]
    if design.kind not in LOW_CUT_KINDS or height < MIN_HIGH_TOP_HEIGHT_METERS or not shaft_mask.any():
        return design
    shaft_color = find_dominant_color(colors[shaft_mask])
    is_high_top = np.linalg.norm(shaft_color - design.upper_color) < MAX_HIGH_TOP_COLOR_DISTANCE
    if design.kind == ShoeKind.SNEAKER and is_high_top and height < MAX_HIGH_TOP_HEIGHT_METERS:
        return replace(design, shape=design.shape.replace_shaft_height(shaft_height))
    return replace(design, sock_color=shaft_color, sock_height_meters=max(height, design.sock_height_meters))


def _sample_shins(parsed_person: ParsedPerson, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, sample) labels and (row, sample, 3) colors across both shins, at (row,) `heights`."""
    pose = parsed_person.detection.pose
    ankles, knees = (joints[SHIN_BONES, :2] @ (1, 1j) for joints in (pose.tails, pose.heads))
    directions = np.exp(1j * np.angle(knees - ankles))
    lateral_offsets = np.arange(-SHIN_HALF_WIDTH_METERS, SHIN_HALF_WIDTH_METERS, SHIN_STEP_METERS)
    shin_fractions = (heights - ANKLE_HEIGHT_METERS) / (ANKLE_Y_METERS - KNEE_Y_METERS)
    centers = ankles + shin_fractions[:, None, None] * (knees - ankles)
    points = (centers + parsed_person.to_pixels(1) * 1j * lateral_offsets[:, None] * directions).reshape(
        len(heights), -1
    )
    width, height = parsed_person.detection.size
    pixels = points.imag.clip(0, height - 1).astype(int), points.real.clip(0, width - 1).astype(int)
    return parsed_person.labels[pixels], parsed_person.image[pixels] / 255
