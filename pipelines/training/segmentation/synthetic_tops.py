"""Synthetic product images of tops.

They supply what the amateur images lack: straps, narrow gaps, and labels for the sleeves and the neck interior.
Points describe the right half of a garment, in fractions of the canvas side from the center of its top edge.
"""

import cv2
import numpy as np
from numpy.random import Generator

from pipelines.training.segmentation.augmentation import blend_images, generate_smooth_noise

CANVAS_SIDE_PIXELS = 384
_SUBPIXEL_BITS = 4
_BEZIER_POINT_COUNT = 12

_NECK_TOP_Y = 0.16
_MAX_HEM_Y = 0.95
_MAX_CUFF_X = 0.44
_MAX_CUFF_Y = 0.96
_MAX_HOODED_NECKLINE_DEPTH = 0.6  # in chest half-widths

_STYLE_PROBABILITIES = {"straps": 0.14, "sleeveless": 0.14, "sleeved": 0.72}
_V_NECK_PROBABILITY = 0.3
_HANGING_SLEEVE_PROBABILITY = 0.75
_CONTRAST_SLEEVE_PROBABILITY = 0.15
_PIPING_PROBABILITY = 0.12
_LINING_PROBABILITY = 0.3
_MATCHING_LINING_PROBABILITY = 0.7
_HOOD_PROBABILITY = 0.12
_NECK_TAG_PROBABILITY = 0.65
_SHIRT_COLLAR_PROBABILITY = 0.2
_CONTRAST_BINDING_PROBABILITY = 0.35
_PLACKET_PROBABILITY = 0.25


def synthesize_top(rng: Generator, fabric: np.ndarray, is_dress: bool) -> tuple[np.ndarray, ...]:
    """Return the image, alpha, neck interior alpha and sleeve alpha of a random top.

    `fabric` is (CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS, 3) float32.
    """
    uniform = rng.uniform
    style = rng.choice(list(_STYLE_PROBABILITIES), p=list(_STYLE_PROBABILITIES.values()))
    has_straps = style == "straps"
    has_sleeves = style == "sleeved"

    chest_x = uniform(0.09, 0.13) if is_dress else uniform(0.125, 0.19)
    length_ratio = uniform(5, 7.5) if is_dress else rng.choice([uniform(2.2, 3), uniform(2.8, 4.6), uniform(3.2, 4.2)])
    hem_y = min(_NECK_TOP_Y + chest_x * length_ratio, _MAX_HEM_Y)
    if has_straps:
        neck_x = chest_x * uniform(0.55, 0.75)
        shoulder_x = neck_x + chest_x * uniform(0.04, 0.2)
        shoulder_drop = chest_x * 0.02
    else:
        neck_x = chest_x * rng.choice([uniform(0.32, 0.6), uniform(0.4, 0.8)], p=[0.75, 0.25])
        shoulder_x = chest_x * (uniform(0.9, 1.2) if has_sleeves else uniform(0.72, 1.02))
        shoulder_drop = chest_x * uniform(0.15, 0.42)
    shoulder = np.array([max(shoulder_x, neck_x * 1.05), _NECK_TOP_Y + shoulder_drop])
    armpit = np.array([chest_x, _NECK_TOP_Y + chest_x * uniform(1.15, 1.55)])
    hem_x = chest_x * (uniform(1.1, 2.4) if is_dress else uniform(0.88, 1.25))
    waist_control = chest_x * uniform(0.65, 1.08), armpit[1] + min((hem_y - armpit[1]) / 2, chest_x)
    side_seam = _evaluate_bezier(armpit, waist_control, (hem_x, hem_y))

    if has_straps:
        front_depth = chest_x * uniform(0.7, 1.3)
        back_depth = front_depth * uniform(0.2, 0.9)
    else:
        front_depth = chest_x * rng.choice([uniform(0.15, 0.4), uniform(0.25, 0.6), uniform(0.5, 1.5)])
        back_depth = min(uniform(-0.005, 0.025), front_depth / 3)
    neck_point = neck_x, _NECK_TOP_Y
    back_y = _NECK_TOP_Y + back_depth
    back_neckline = _evaluate_bezier((0, back_y), (neck_x * 0.7, back_y), neck_point)
    is_v_neck = rng.random() < _V_NECK_PROBABILITY
    control_fractions = (0.55, 0.55) if is_v_neck else (uniform(0.75, 1.05), uniform(0.9, 1.0))
    front_control = neck_x * control_fractions[0], _NECK_TOP_Y + front_depth * control_fractions[1]
    front_neckline = _evaluate_bezier(neck_point, front_control, (0, _NECK_TOP_Y + front_depth))
    armhole_control = shoulder[0] - chest_x * uniform(0, 0.18), armpit[1] - 0.3 * chest_x
    armhole = _evaluate_bezier(shoulder, armhole_control, armpit)
    hemline = _evaluate_bezier((hem_x, hem_y), (hem_x / 2, hem_y + uniform(0, 0.04)), (0, hem_y + 0.02))
    alpha = _fill_polygon(np.r_[back_neckline, armhole, side_seam, hemline])

    shading = 1 + generate_smooth_noise(rng, alpha.shape, 9)[..., 0] * uniform(0, 0.2) ** 2
    image = fabric
    sleeve_alpha = np.zeros_like(alpha)
    if has_sleeves:
        outer_edge, inner_edge = _sample_sleeve_edges(rng, shoulder, armpit)
        sleeved_alpha = np.maximum(alpha, _fill_polygon(np.r_[outer_edge, inner_edge, armhole[::-1] - (0.01, 0)]))
        sleeve_alpha = sleeved_alpha - alpha
        if rng.random() < _CONTRAST_SLEEVE_PROBABILITY:
            image = blend_images(image, _sample_trim_color(rng), sleeve_alpha)
        is_near_sleeve = _blur_layer(sleeve_alpha, 2) > 0.1
        side_crease = _blur_layer(_draw_polyline(side_seam, 2), uniform(0.6, 2.5)) * is_near_sleeve
        armhole_seam = _blur_layer(_draw_polyline(armhole, 1), 0.8)
        shading *= (1 - uniform(0, 0.25) * armhole_seam) * (1 - uniform(0.05, 0.6) * side_crease)
        alpha = sleeved_alpha

    # The segmenter must not classify piping as a shadow or a hanger.
    if rng.random() < _PIPING_PROBABILITY:
        piping_color = _sample_trim_color(rng)
        piping_mask = _blur_layer(alpha, uniform(1.5, 4)) < 0.85
        image = blend_images(image, piping_color, piping_mask.astype(np.float32))

    interior_alpha = _fill_polygon(np.r_[back_neckline - (0, 0.01), front_neckline]) * alpha
    if rng.random() < _LINING_PROBABILITY:
        lining_color = fabric.mean((0, 1)) if rng.random() < _MATCHING_LINING_PROBABILITY else _sample_trim_color(rng)
        image = blend_images(image, lining_color, interior_alpha * uniform(0.5, 1))
    image, interior_alpha, alpha, seams = _add_neckline_details(
        rng, image, interior_alpha, alpha, back_neckline, front_neckline
    )
    # A hood is worn behind the neck, so it is labeled as neck interior.
    if has_sleeves and front_depth < _MAX_HOODED_NECKLINE_DEPTH * chest_x and rng.random() < _HOOD_PROBABILITY:
        hood_top_y = _NECK_TOP_Y - min(chest_x * uniform(0.5, 1.2), _NECK_TOP_Y - 0.01)
        hood_control = chest_x * uniform(0.6, 1.1), hood_top_y
        hood_base = neck_x * uniform(1, 1.3), _NECK_TOP_Y + 0.01
        hood_outline = np.r_[_evaluate_bezier((0, hood_top_y), hood_control, hood_base), [(0, _NECK_TOP_Y + 0.02)]]
        hood_alpha = _fill_polygon(hood_outline)
        hood_opening = _fill_polygon((hood_outline - (0, _NECK_TOP_Y)) * uniform(0.6, 0.85) + (0, _NECK_TOP_Y))
        shading *= 1 - uniform(0, 0.4) * _blur_layer(hood_opening, uniform(1, 4))
        interior_alpha = np.maximum(interior_alpha, hood_alpha * (1 - alpha))
        alpha = np.maximum(alpha, hood_alpha)

    interior_darkening = rng.choice([uniform(-0.08, 0.1), uniform(0.05, 0.45)])
    neckline_shadow = uniform(0, 0.6) * _blur_layer(alpha - interior_alpha, uniform(1.5, 6)) / 2
    shading *= 1 - interior_alpha * (interior_darkening + neckline_shadow)
    seam_darkening = uniform(0.05, 0.45) * seams
    edge_darkening = uniform(0, 0.6) ** 2 * (1 - _blur_layer(alpha, uniform(2, 9)))
    shading *= (1 - seam_darkening) * (1 - edge_darkening)
    neckline_highlight = uniform(0, 22) * _blur_layer(_draw_polyline(front_neckline + (0, 0.005), 2), 1)
    image = image * shading[..., None] + neckline_highlight[..., None]

    # Apply an elastic warp, because real garments are neither symmetric nor straight-edged.
    sampling_grid = np.dstack(np.meshgrid(*[np.arange(CANVAS_SIDE_PIXELS, dtype=np.float32)] * 2))
    for grid_side, amplitude_pixels in ((5, uniform(0, 3)), (22, uniform(0, 0.9))):
        displacement = np.dstack([generate_smooth_noise(rng, alpha.shape, grid_side) for _ in "xy"])
        sampling_grid += amplitude_pixels * displacement
    image, alpha, interior_alpha, sleeve_alpha = (
        cv2.remap(layer, sampling_grid, None, cv2.INTER_LINEAR)
        for layer in (image, alpha, interior_alpha, sleeve_alpha)
    )
    return image.clip(0, 255), alpha, interior_alpha, sleeve_alpha


def _sample_sleeve_edges(rng: Generator, shoulder: np.ndarray, armpit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outer edge, from `shoulder` to the cuff, and the inner edge, from the cuff to `armpit`.

    Most sleeves hang close to the body, as in product images on an invisible mannequin.
    """
    uniform = rng.uniform
    chest_x = armpit[0]
    length_ratio = rng.choice(
        [uniform(0.4, 0.9), uniform(0.9, 1.6), uniform(1.6, 3), uniform(3, 4.3)], p=[0.12, 0.33, 0.17, 0.38]
    )
    hanging_degrees = np.interp(length_ratio, (0.5, 1.5, 3), (30, 17, 8)) * uniform(0.35, 1.45)
    angle = np.radians(hanging_degrees if rng.random() < _HANGING_SLEEVE_PROBABILITY else uniform(20, 70))
    axis = np.array([np.sin(angle), np.cos(angle)])
    outward = np.array([np.cos(angle), -np.sin(angle)])
    joint = np.array([0.95 * chest_x, shoulder[1] + 0.3 * chest_x])
    length = min(chest_x * length_ratio, (_MAX_CUFF_X - joint[0]) / axis[0], (_MAX_CUFF_Y - joint[1]) / axis[1])
    half_width = chest_x * uniform(0.24, 0.42)
    cuff_center = joint + length * axis
    cuff_half_width = half_width * np.interp(length_ratio, (1.5, 3.5), (uniform(0.85, 1.1), uniform(0.45, 0.8)))
    outer_control = joint + outward * half_width * uniform(1, 1.6) + axis * length * uniform(0, 0.3)
    outer_edge = _evaluate_bezier(shoulder, outer_control, cuff_center + cuff_half_width * outward)
    inner_corner = cuff_center - cuff_half_width * outward
    return outer_edge, _evaluate_bezier(inner_corner, (inner_corner + armpit) / 2, armpit)


def _add_neckline_details(
    rng: Generator,
    image: np.ndarray,
    interior_alpha: np.ndarray,
    alpha: np.ndarray,
    back_neckline: np.ndarray,
    front_neckline: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Add a tag, and a binding or a shirt collar. Return the new `image`, `interior_alpha`, `alpha` and a seam map."""
    uniform = rng.uniform
    if rng.random() < _NECK_TAG_PROBABILITY:
        tag_x = uniform(0.01, 0.035)
        tag_top = back_neckline[0, 1] + uniform(0.01, 0.035)
        tag_bottom = tag_top + uniform(0.008, 0.03)
        tag_alpha = _fill_polygon(np.array([(0, tag_top), (tag_x, tag_top), (tag_x, tag_bottom), (0, tag_bottom)]))
        tag_colors = _sample_trim_color(rng) + 25 * generate_smooth_noise(rng, alpha.shape, 150)
        image = blend_images(image, tag_colors, tag_alpha * interior_alpha)

    neck_x, neck_top_y = front_neckline[0]
    binding_width = uniform(0.006, 0.028)
    binding_offsets = np.linspace((0, binding_width), (0, binding_width / 3), len(front_neckline))
    collar_outline = np.r_[front_neckline, front_neckline[::-1] * (1 + binding_width / neck_x, 1) + binding_offsets]
    if rng.random() < _SHIRT_COLLAR_PROBABILITY:
        collar_tip = neck_x * uniform(0.6, 1.2), front_neckline[-1, 1] + uniform(0.02, 0.06)
        collar_corner = neck_x + uniform(0.015, 0.04), neck_top_y + 0.035
        collar_outline = np.r_[front_neckline, [collar_tip, collar_corner]]
        alpha = np.maximum(alpha, _fill_polygon(collar_outline))
    collar_alpha = _fill_polygon(collar_outline)
    if rng.random() < _CONTRAST_BINDING_PROBABILITY:
        back_binding_alpha = _fill_polygon(np.r_[back_neckline, back_neckline[::-1] + (0, binding_width)])
        image = blend_images(image, _sample_trim_color(rng), np.maximum(collar_alpha, back_binding_alpha))

    seams = np.maximum(_draw_polyline(front_neckline, 1), uniform(0, 0.8) * _draw_polyline(collar_outline, 1))
    seams = np.maximum(seams, uniform(0, 0.8) * _draw_polyline(back_neckline + (0, binding_width), 1) * interior_alpha)
    if rng.random() < _PLACKET_PROBABILITY:
        placket = np.array([front_neckline[-1], (0, uniform(0.3, 0.9))]) + (uniform(0, 0.012), 0)
        seams = np.maximum(seams, _draw_polyline(placket, 1))
    return image, interior_alpha * (1 - collar_alpha), alpha, _blur_layer(seams, 0.6)


def _sample_trim_color(rng: Generator) -> np.ndarray:
    return np.float32(rng.choice([20, 240, rng.uniform(0, 255)]) + rng.normal(0, rng.choice([3, 50]), 3)).clip(0, 255)


def _evaluate_bezier(*control_points: np.ndarray | tuple[float, float]) -> np.ndarray:
    """Return points along the quadratic Bézier curve with three `control_points`."""
    t = np.linspace(0, 1, _BEZIER_POINT_COUNT)[:, None]
    return np.hstack([(1 - t) ** 2, 2 * t * (1 - t), t**2]) @ np.array(control_points)


def _mirror_to_canvas_coordinates(points: np.ndarray) -> list[np.ndarray]:
    return [
        ((points * (sign, 1) + (0.5, 0)) * CANVAS_SIDE_PIXELS * 2**_SUBPIXEL_BITS).astype(np.int32) for sign in (1, -1)
    ]


def _fill_polygon(points: np.ndarray) -> np.ndarray:
    canvas = np.zeros((CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS), np.uint8)
    for polygon in _mirror_to_canvas_coordinates(points):
        cv2.fillPoly(canvas, [polygon], (255,), cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas / np.float32(255)


def _draw_polyline(points: np.ndarray, thickness_pixels: int) -> np.ndarray:
    canvas = np.zeros((CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS), np.uint8)
    cv2.polylines(
        canvas, _mirror_to_canvas_coordinates(points), False, (255,), thickness_pixels, cv2.LINE_AA, _SUBPIXEL_BITS
    )
    return canvas / np.float32(255)


def _blur_layer(layer: np.ndarray, sigma_pixels: float) -> np.ndarray:
    return cv2.GaussianBlur(layer, (0, 0), sigma_pixels)
