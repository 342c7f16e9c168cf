"""The product image shirt.jpg: a T-shirt modeled as a height field, then textured and shaded. Lengths are in pixels."""

from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.interpolate import make_interp_spline
from scipy.ndimage import distance_transform_edt, gaussian_filter, map_coordinates

from pipelines.samples.scalar_fields import (
    DISPLAY_GAMMA,
    blend_color,
    compute_gaussian,
    compute_ramp,
    normalize_vectors,
    parse_linear_color,
    sample_noise,
    sample_ridged_noise,
)

WIDTH_PIXELS = 768
HEIGHT_PIXELS = 1024
SUPERSAMPLING_FACTOR = 2
CANVAS_SIZE = WIDTH_PIXELS * SUPERSAMPLING_FACTOR, HEIGHT_PIXELS * SUPERSAMPLING_FACTOR
SDF_SIGMA_CANVAS_PIXELS = 2.5

LIGHT_DIRECTION = normalize_vectors(np.array([-0.55, -0.5, 0.67]))
AMBIENT_INTENSITY = 0.36
DIFFUSE_INTENSITY = 0.86

CLOTH_COLOR = "d9452f"
CREAM = "fff3dc"
GOLD = "ffc233"
NAVY = "14304f"
FONT_PATH = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans-Bold.ttf")

# The right half of each panel. An edge is a quadratic spline through points (x from the center line, y).
SHOULDER_EDGES = [(0, 172), (45, 168), (80, 156)], [(80, 156), (150, 184), (226, 214)]
ARMHOLE_EDGE = [(226, 214), (208, 320), (216, 420)]
TORSO_EDGES = *SHOULDER_EDGES, ARMHOLE_EDGE, [(216, 420), (208, 620), (220, 862)], [(220, 862), (110, 873), (0, 876)]
SLEEVE_EDGES = (
    [(190, 230), (210, 220), (226, 214)],
    [(226, 214), (266, 252), (314, 322), (358, 394)],
    [(358, 394), (308, 432), (252, 458)],
    [(252, 458), (232, 432), (190, 380)],
)


def _compute_panel_sdf(edges: tuple[list[tuple[int, int]], ...]) -> np.ndarray:
    """Return the (rows, columns) signed distance field of a panel and its mirror image, positive inside."""
    splines = [make_interp_spline(np.linspace(0, 1, len(edge)), edge, 2) for edge in edges]
    outline = np.concatenate([spline(np.linspace(0, 1)) for spline in splines])
    half_image = Image.new("1", CANVAS_SIZE)
    ImageDraw.Draw(half_image).polygon(((outline + [WIDTH_PIXELS / 2, 0]) * SUPERSAMPLING_FACTOR).ravel().tolist(), 1)
    mask = np.asarray(half_image) | np.asarray(half_image)[:, ::-1]
    signed_distance = distance_transform_edt(mask) - distance_transform_edt(~mask)
    return gaussian_filter(signed_distance, SDF_SIGMA_CANVAS_PIXELS) / SUPERSAMPLING_FACTOR


def _compute_print_colors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the linear RGB of the cloth at (`x`, `y`). The print is a sun over waves, above a word."""
    radius = np.hypot(x, y - 440)
    angle = np.arctan2(x, 440 - y)
    ray_mask = (np.cos(angle * 18) > 0.25) & (radius > 78) & (radius < 132) & (np.abs(angle) < 1.5)
    sun_mask = (radius < 66) & (y < 460)
    colors = blend_color(blend_color(parse_linear_color(CLOTH_COLOR), CREAM, ray_mask), GOLD, sun_mask)
    sea_depth = y - 446 - 5 * np.cos(x / 8.4)
    sea_mask = (sea_depth > 0) & (sea_depth < 58) & (np.abs(x) < 132)
    colors = blend_color(blend_color(colors, NAVY, sea_mask), CREAM, sea_mask & (sea_depth % 23 > 13))
    text_image = Image.new("L", CANVAS_SIZE)
    font = ImageFont.truetype(str(FONT_PATH), 69 * SUPERSAMPLING_FACTOR)
    text_center = CANVAS_SIZE[0] / 2, 552 * SUPERSAMPLING_FACTOR
    ImageDraw.Draw(text_image).text(text_center, "SUNNY", 255, font, "mm", stroke_width=SUPERSAMPLING_FACTOR)
    for color, offset in ((NAVY, 4), (NAVY, 2), (CREAM, 0)):
        coordinates = [(y - offset) * SUPERSAMPLING_FACTOR, (x - offset + WIDTH_PIXELS / 2) * SUPERSAMPLING_FACTOR]
        colors = blend_color(colors, color, map_coordinates(np.asarray(text_image) / 255, coordinates, order=1))
    return colors


def render_shirt_image() -> Image.Image:
    y, x = np.mgrid[: CANVAS_SIZE[1], : CANVAS_SIZE[0]] / SUPERSAMPLING_FACTOR
    x -= WIDTH_PIXELS / 2
    abs_x = np.abs(x)
    warped_coordinates = [
        y * SUPERSAMPLING_FACTOR + 2.5 * sample_noise(1, x / 70, y / 90),
        (x + WIDTH_PIXELS / 2) * SUPERSAMPLING_FACTOR + 4 * sample_noise(2, x / 120, y / 60),
    ]
    torso_sdf, sleeve_sdf = (
        map_coordinates(_compute_panel_sdf(edges), warped_coordinates, order=1, mode="nearest")
        for edges in (TORSO_EDGES, SLEEVE_EDGES)
    )
    shirt_sdf = np.maximum(torso_sdf, sleeve_sdf)
    neckline_sdf = (np.hypot(x / 66, (y - 156) / 72) - 1) * 68  # negative where the back panel is visible
    alpha = compute_ramp(shirt_sdf, -0.5, 0.5)
    front_weight = compute_ramp(neckline_sdf, -0.7, 0.7)
    back_weight = 1 - front_weight
    torso_weight = compute_ramp(torso_sdf, -1, 1)

    # Volume and folds.
    extended_alpha = np.maximum(alpha, (y > 800) * (abs_x < 218))
    height = 75 * np.sqrt(gaussian_filter(extended_alpha, 30 * SUPERSAMPLING_FACTOR))
    drape_amplitude = 13 * compute_ramp(y, 420, 800)
    armpit_amplitude = 9 * compute_ramp(abs_x, 90, 215) * compute_gaussian(y - 470, 170)
    waist_amplitude = 2.5 * compute_ramp(y, 600, 800)
    sleeve_amplitude = (1 - torso_weight) * 9 * compute_ramp(y, 220, 380)
    torso_folds = drape_amplitude * sample_ridged_noise(3, (x + 0.16 * y) / 36, y / 300)
    torso_folds += armpit_amplitude * sample_ridged_noise(4, (y + 1.3 * abs_x) / 42, x / 150)
    torso_folds += waist_amplitude * sample_ridged_noise(5, x / 150, (y - 0.4 * x) / 36)
    sleeve_folds = sleeve_amplitude * sample_ridged_noise(6, (abs_x - 0.45 * y) / 24, x / 90 + y / 170)
    folds = torso_weight * torso_folds + sleeve_folds
    height += gaussian_filter(folds, 3) + 0.6 * sample_noise(7, x / 22, y / 30) + 0.1 * sample_noise(8, x / 6, y / 8)

    # Collar, seams and stitches.
    front_collar = front_weight * compute_ramp(neckline_sdf, 19, 17)
    collar = np.maximum(front_collar, back_weight * compute_ramp(torso_sdf, 18, 16))
    cuff_distance = (394 - y) * 0.855 + (358 - abs_x) * 0.518 + 3
    hem_distance = np.where(torso_sdf > 0, 876 - y - (x / 59) ** 2, cuff_distance)
    stitch_lines = (
        compute_gaussian(hem_distance - 19, 0.8)
        + compute_gaussian(hem_distance - 24, 0.8)
        + compute_gaussian(neckline_sdf - 24, 0.8)
    )
    stitches = stitch_lines * compute_ramp(np.sin(x * 1.5), -0.9, 0)
    armhole_seams = compute_gaussian(torso_sdf, 1.6) * (sleeve_sdf > 0)
    front_collar_seam = compute_gaussian(neckline_sdf - 18.5, 1.3)
    back_collar_seam = back_weight * compute_gaussian(torso_sdf - 18, 1.3)
    shoulder_seams = 0.7 * compute_gaussian(torso_sdf - 9, 1.1) * front_weight * (1 - collar) * (y < 190 + 0.2 * abs_x)
    seams = armhole_seams + front_collar_seam + back_collar_seam + shoulder_seams
    ribbing = collar * np.sin(np.where(neckline_sdf > 0, np.arctan2(x, y - 156) * 75, x) * 2)
    hem_puckering = 0.5 * compute_gaussian(hem_distance - 21, 7) * sample_noise(9, x / 4)
    edge_rounding = 3 * np.sqrt(np.clip(np.minimum(np.abs(neckline_sdf), shirt_sdf) / 5, 0, 1))
    torso_relief = 7 * compute_ramp(torso_sdf, -6, 14) * compute_ramp(y, 250, 430) * compute_ramp(y, 560, 440)
    height += 2 * collar + 0.16 * ribbing - 0.9 * seams - 0.4 * stitch_lines + hem_puckering
    height += edge_rounding
    height += torso_relief

    # Shading and compositing.
    slope_y, slope_x = np.gradient(gaussian_filter(height, 1), 1 / SUPERSAMPLING_FACTOR)
    normals = normalize_vectors(np.stack([-slope_x, -slope_y, np.ones_like(x)], -1))
    irradiance = AMBIENT_INTENSITY + DIFFUSE_INTENSITY * np.maximum(normals @ LIGHT_DIRECTION, 0)
    cavity_depth = np.clip(gaussian_filter(height, 9 * SUPERSAMPLING_FACTOR) - height, 0, 6)
    interior_shading = 0.3 + 0.42 * compute_ramp(neckline_sdf, 2, -45)
    knit_noise = gaussian_filter(np.random.default_rng(0).normal(0, 2, x.shape), (1.2, 0.6))
    shading = irradiance * (1 - 0.05 * cavity_depth) * (1 - 0.2 * seams - 0.2 * stitches)
    shading *= front_weight + back_weight * interior_shading
    shading *= 1 + 0.06 * knit_noise
    tag_mask = (abs_x < 15) & (np.abs(y - 199) < 8)
    colors = blend_color(_compute_print_colors(x + 0.3 * folds, y + 0.3 * folds), CREAM, tag_mask)
    background = 1 - 0.3 * gaussian_filter(np.roll(alpha, (14, 8), (0, 1)), 9 * SUPERSAMPLING_FACTOR)
    linear_image = (alpha * shading)[..., None] * colors + ((1 - alpha) * background)[..., None]
    pixels = (255 * linear_image.clip(0, 1) ** (1 / DISPLAY_GAMMA)).round().astype(np.uint8)
    return Image.fromarray(pixels).reduce(SUPERSAMPLING_FACTOR)
