"""Synthetic garments with known silhouettes, and functions that render them on the sample person."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from odpg_video import Settings
from odpg_video.avatar.assembly.builder import build_body_model, build_dressed_avatar
from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.garment_image import Garment, GarmentMasks
from odpg_video.avatar.geometry.mesh import load_template
from odpg_video.avatar.geometry.skinning import Rig
from odpg_video.avatar.rendering.cloth_animation import simulate_resting_cloth
from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.labels import GarmentKind, GarmentLandmark
from odpg_video.motion.skeleton.kinematic_tree import compute_segments
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.skeleton.vector_math import DOWN, axis_angle_to_matrix, compute_norm
from odpg_video.tryon.inputs import load_input_images
from tests.support.command_runner import PERSON

BLUE = (30, 70, 200)
GREEN = (20, 170, 60)
YELLOW = (250, 220, 20)
MAGENTA = (220, 30, 200)
CENTER_X_PIXELS = 250
# The right half of each silhouette, as (x, y) pixels with x measured from the symmetry axis.
BODICE_POLYGON = [(0, 75), (25, 68), (38, 45), (88, 62), (88, 150)]
TOP_POLYGON = [*BODICE_POLYGON, (88, 330), (0, 330)]
CAMISOLE_POLYGON = [(0, 130), (48, 120), (48, 45), (54, 45), (54, 120), (88, 160), (88, 330), (0, 330)]
DRESS_POLYGON = [*BODICE_POLYGON, (80, 230), (170, 560), (0, 560)]
SHORT_SLEEVE_POLYGON = [(88, 62), (165, 150), (125, 185), (88, 150)]
LONG_SLEEVE_POLYGON = [(88, 62), (125, 100), (200, 360), (165, 370), (88, 150)]
TROUSERS_POLYGON = [(0, 30), (80, 30), (105, 200), (115, 560), (40, 560), (0, 190)]
SKIRT_POLYGON = [(0, 30), (80, 30), (170, 340), (0, 350)]


def rasterize_mirrored_polygon(half_polygon):
    """Return the (600, 500) mask of `half_polygon` and its mirror image about `CENTER_X_PIXELS`."""
    mask = np.zeros((600, 2 * CENTER_X_PIXELS), np.uint8)
    for side in (1, -1) if half_polygon else ():
        cv2.fillPoly(mask, [np.array(half_polygon) * (side, 1) + (CENTER_X_PIXELS, 0)], 1)
    return mask > 0


def make_garment(kind, body_polygon, sleeve_polygon=(), color=BLUE, color_patches=(), back=None, **fields):
    """Return a segmented garment on white. Each of `color_patches` is (row range, column range, color)."""
    body_mask = rasterize_mirrored_polygon(body_polygon)
    silhouette = body_mask | rasterize_mirrored_polygon(sleeve_polygon)
    image = np.full((600, 2 * CENTER_X_PIXELS, 3), color, np.uint8)
    for row_range, column_range, patch_color in color_patches:
        image[slice(*row_range), slice(*column_range)] = patch_color
    image[~silhouette] = 255
    masks = GarmentMasks(silhouette, silhouette.astype(np.float32), silhouette & ~body_mask, CENTER_X_PIXELS)
    landmarks = list_landmarks(kind, body_polygon, sleeve_polygon)
    return Garment("drawn.png", image, GarmentKind(kind), masks, back, landmarks, **fields)


def list_landmarks(kind, body_polygon, sleeve_polygon):
    """Return the landmarks of polygons whose corners are in the order of those above."""
    if kind in ("trousers", "shorts"):
        points = {"waist": body_polygon[1], "hem": body_polygon[-3], "inner_hem": body_polygon[-2]}
        centered_points = {"crotch": body_polygon[-1]}
    elif kind == "skirt":
        points, centered_points = {"waist": body_polygon[1], "hem": body_polygon[-2]}, {}
    else:
        neck_index = np.argmin([y for _, y in body_polygon])
        points = dict(zip(("neck", "shoulder", "armpit"), body_polygon[neck_index:], strict=False))
        if body_polygon == CAMISOLE_POLYGON:
            points["armpit"] = body_polygon[-3]
        points |= {"hem": body_polygon[-2]} | dict(zip(("outer_cuff", "inner_cuff"), sleeve_polygon[-3:], strict=False))
        centered_points = {"neckline": body_polygon[0]}
    named_points = centered_points | {
        f"{side}_{name}": (sign * x, y)
        for name, (x, y) in points.items()
        for side, sign in (("left", 1), ("right", -1))
    }
    return {GarmentLandmark(name): (CENTER_X_PIXELS + x + 0.5, y + 0.5) for name, (x, y) in named_points.items()}


@cache
def make_template_form():
    """Return the `DressForm` of the unfitted template, which needs no network."""
    template = load_template()
    rig = Rig(1.0, np.ones((len(Bone), 3)))
    return DressForm.from_body(template.body, rig, compute_norm(compute_segments(template.landmarks)))


@cache
def load_sample_person():
    """Return the sample person's image for a frame height of 512 pixels, and its `PersonDetection`."""
    image, detection = load_input_images(PERSON, None, Settings(size=512)).person
    return image.pixels, detection


@cache
def load_sample_body():
    return build_body_model(*load_sample_person())


def make_avatar_renderer(*garments, background=None):
    """Return a renderer of the sample person in `garments`, whose view box is the whole person image."""
    detection = load_sample_person()[1]
    avatar = build_dressed_avatar(load_sample_body(), garments)
    return AvatarRenderer(avatar, (0, 0, *detection.size), detection.size, background)


def render_rotated_view(renderer, degrees=0):
    """Render the sample pose, rotated by `degrees` about the vertical axis, with the cloth at rest."""
    pose = load_sample_person()[1].pose
    rotation = axis_angle_to_matrix(DOWN, np.radians(degrees))
    heads, tails = ((joints - pose.heads[0]) @ rotation.T + pose.heads[0] for joints in (pose.heads, pose.tails))
    rotated_pose = replace(pose, heads=heads, tails=tails, rotations=rotation @ pose.rotations)
    return renderer.render_draft(simulate_resting_cloth(renderer.avatar, rotated_pose))


def compute_hue_mask(draft, color):
    """Return the (H, W) mask of opaque avatar pixels with the chromaticity of `color`, at any brightness."""
    chromaticity = draft.color / (draft.color.sum(-1, keepdims=True) + 1e-6)
    return (np.abs(chromaticity - np.divide(color, sum(color))).sum(-1) < 0.12) & (draft.alpha == 255)


def get_label_at(draft, point):
    return draft.labels[round(point[1]), round(point[0])]
