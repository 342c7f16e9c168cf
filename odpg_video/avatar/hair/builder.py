"""The hair mesh: an opaque volume, and an alpha-textured card for the fine detail of its silhouette."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.geometry.mesh import Mesh, compute_vertex_normals
from odpg_video.avatar.geometry.rasterizer import rasterize_mesh
from odpg_video.avatar.geometry.template_landmarks import NAPE_Y_METERS
from odpg_video.avatar.geometry.texture_projection import ChartTexture, TexturedMesh
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.avatar.hair.matting import HairMatte, compute_chest_weight, extract_hair_matte, find_hair_region
from odpg_video.avatar.hair.surface_nets import bake_multiview_texture
from odpg_video.avatar.hair.volume import UpperBodyDepth, build_hair_volume
from odpg_video.imaging.filters import blur_image, erode_mask, sample_image
from odpg_video.labels import SemanticLabel
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.skeleton.vector_math import apply_swing
from odpg_video.utils.numeric import smoothstep

# The keys of the two hair textures. They are identifiers only, unrelated to the body's charts.
VOLUME_CHART = Chart.HEAD
CARD_CHART = Chart.LEFT_FOOT

# The volume's geometry.
# Faces deeper than this inside the body are removed. It exceeds the renderer's depth bias for long hair, which would
# otherwise expose the jagged boundary of the remaining faces.
CULLING_DEPTH_METERS = 0.03
DEPTH_NOISE_WIDTH_METERS = 0.02
DEPTH_NOISE_AMPLITUDE_METERS = 0.0012
CURL_EXTRA_AMPLITUDE_METERS = 0.003

# The volume's color. The lightness values are offsets for `StrandTexture.sample_color`.
BASE_LIGHTNESS = -0.2
DIFFUSE_LIGHTNESS = 0.5
HIGHLIGHT_LIGHTNESS = 0.6
HIGHLIGHT_CENTER_COSINE = 0.5  # of the normal and the up axis
HIGHLIGHT_WIDTH_COSINE = 0.22
FACING_RAMP_NORMAL_Z = (-0.15, -0.5)
OBSERVED_ALPHA_RAMP = (0.3, 0.8)

# The card.
CARD_GRID_SPACING_METERS = 0.011
CARD_DRAPE_RAMP_Y_METERS = (NAPE_Y_METERS - 0.01, NAPE_Y_METERS + 0.04)
CARD_DRAPE_SIGMA_METERS = 0.01
CARD_MIN_FILTER_RADIUS_METERS = 0.006
CARD_DEPTH_SIGMA_METERS = 0.005
CARD_CLEARANCE_METERS = 0.004  # in front of the body
CARD_VOLUME_OVERLAP_METERS = 0.004
CARD_VOLUME_DISTANCE_RAMP_METERS = (0.016, 0.006)
CARD_ALPHA_SLOPE_RAMP = (3.5, 2)  # the magnitude of the depth gradient


def build_hair(parsed_person: ParsedPerson, surfaces: list[TexturedMesh]) -> TexturedMesh | None:
    """Return the textured hair mesh, or None if there is no hair. `surfaces` holds the body, then its garments."""
    parsed_person = _remove_neck_lean(parsed_person)
    region = find_hair_region(parsed_person, surfaces[0].mesh)
    if region is None:
        return None
    pixels_per_meter = parsed_person.to_pixels(1)
    matte = extract_hair_matte(region, pixels_per_meter)
    body_depth = UpperBodyDepth.from_meshes(parsed_person, matte, surfaces)
    volume_points, volume_faces = build_hair_volume(parsed_person, matte, body_depth)
    if not len(volume_faces):
        return None
    interior_mask = _find_interior_vertices(
        volume_points, matte, body_depth, parsed_person.to_pixels(CULLING_DEPTH_METERS)
    )
    volume_faces = np.ascontiguousarray(volume_faces[~interior_mask[volume_faces].all(1)])
    volume_points = _add_depth_noise(volume_points, volume_faces, matte, pixels_per_meter)
    texels_per_pixel = parsed_person.texels_per_meter / pixels_per_meter
    volume_maps, volume_uv = bake_multiview_texture(
        volume_points, volume_faces, texels_per_pixel, partial(_compute_hair_color, matte)
    )
    card_points, card_faces, card_alpha = _build_hair_card(
        parsed_person, matte, body_depth, volume_points, volume_faces
    )
    card_uv = (card_points - matte.crop_origin)[card_faces, :2] / card_alpha.shape[::-1]
    textures = {
        VOLUME_CHART: _make_hair_texture(
            volume_maps[..., :3], np.ones(volume_maps.shape[:2]), volume_maps[..., 3] > 0.5
        ),
        CARD_CHART: _make_hair_texture(matte.color, card_alpha, card_alpha > 0.5),
    }

    uv = np.concatenate([volume_uv, card_uv]).astype(np.float32)
    charts = np.repeat(np.array([VOLUME_CHART, CARD_CHART], np.uint8), [len(volume_faces), len(card_faces)])
    points = np.vstack([volume_points, card_points])
    faces = np.vstack([volume_faces, card_faces + len(volume_points)])
    weights = np.zeros((len(points), len(Bone)), np.float32)
    weights[:, Bone.CHEST] = compute_chest_weight(matte.to_template_space(points)[:, 1])
    weights[:, Bone.HEAD] = 1 - weights[:, Bone.CHEST]
    vertices = parsed_person.rig.unskin_points(points, weights, parsed_person.detection.pose)
    return parsed_person.build_textured_mesh(Mesh(vertices, vertices, faces, weights, charts, uv), textures)


def _remove_neck_lean(parsed_person: ParsedPerson) -> ParsedPerson:
    """Return `parsed_person` with the head moved to the depth of the neck's base, which preserves its projection.

    Long hair that is draped from a head that leans forward would bulge at the back once the neck is upright.
    """
    pose = parsed_person.detection.pose
    heads, tails, rotations = pose.heads.copy(), pose.tails.copy(), pose.rotations.copy()
    z_shift = heads[Bone.NECK, 2] - tails[Bone.NECK, 2]
    heads[Bone.HEAD, 2] += z_shift
    tails[[Bone.NECK, Bone.HEAD], 2] += z_shift
    rotations[Bone.NECK] = apply_swing(rotations[None, Bone.NECK], (tails - heads)[None, Bone.NECK])[0]
    pose = replace(pose, heads=heads, tails=tails, rotations=rotations)
    return replace(parsed_person, detection=replace(parsed_person.detection, pose=pose))


def _make_hair_texture(color: np.ndarray, alpha: np.ndarray, observed_mask: np.ndarray) -> ChartTexture:
    labels = np.full(observed_mask.shape, SemanticLabel.HAIR, np.uint8)
    return ChartTexture(color, alpha.astype(np.float32), labels, observed_mask)


def _sample_matte_map(
    values: np.ndarray, matte: HairMatte, points: np.ndarray, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Sample `values`, a map that covers the crop of `matte`, at (H, W, 3) image-space `points`."""
    crop_coordinates = np.ascontiguousarray((points - matte.crop_origin)[..., :2] - 0.5, np.float32)
    return sample_image(values, crop_coordinates, interpolation, cv2.BORDER_REPLICATE)


def _find_interior_vertices(
    points: np.ndarray, matte: HairMatte, body_depth: UpperBodyDepth, margin: float
) -> np.ndarray:
    """Return the (vertex,) mask of the `points` that are over `margin` pixels inside the body along every axis."""
    kernel = np.ones((2 * round(margin) + 1,) * 2, np.uint8)
    near_depth = _sample_matte_map(cv2.dilate(body_depth.near_depth, kernel), matte, points[None])[0]
    far_depth = _sample_matte_map(cv2.erode(body_depth.far_depth, kernel), matte, points[None])[0]
    return (points[:, 2] > near_depth + margin) & (points[:, 2] < far_depth - margin)


def _add_depth_noise(points: np.ndarray, faces: np.ndarray, matte: HairMatte, pixels_per_meter: float) -> np.ndarray:
    """Return (vertex, 3) `points` displaced by strand noise. Only z changes, which preserves the silhouette."""
    amplitude = DEPTH_NOISE_AMPLITUDE_METERS + CURL_EXTRA_AMPLITUDE_METERS * matte.strand_texture.curliness
    octaves = ((DEPTH_NOISE_WIDTH_METERS, amplitude),)
    noise = matte.strand_texture.sample_noise(matte.to_template_space(points)[None], octaves)[0]
    z_shifts = pixels_per_meter * noise * compute_vertex_normals(points, faces)[:, 2]
    return points + z_shifts[:, None] * np.array([0, 0, 1], np.float32)


def _compute_hair_color(matte: HairMatte, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return (H, W, 4) values at (H, W, 3) image-space `points`: RGB, and the blend weight of `matte.color` in it."""
    up_cosine = -normals[..., 1]
    highlight = np.exp(-(((up_cosine - HIGHLIGHT_CENTER_COSINE) / HIGHLIGHT_WIDTH_COSINE) ** 2))
    highlight = highlight * (1 - matte.strand_texture.curliness)
    lightness_offset = DIFFUSE_LIGHTNESS * up_cosine + HIGHLIGHT_LIGHTNESS * highlight + BASE_LIGHTNESS
    synthetic_color = matte.strand_texture.sample_color(matte.to_template_space(points), lightness_offset)
    facing_weight = smoothstep(*FACING_RAMP_NORMAL_Z, normals[..., 2])
    observed_weight = facing_weight * smoothstep(*OBSERVED_ALPHA_RAMP, _sample_matte_map(matte.alpha, matte, points))
    observed_color = _sample_matte_map(matte.color, matte, points, cv2.INTER_CUBIC)
    color = synthetic_color + observed_weight[..., None] * (observed_color - synthetic_color)
    return np.dstack([color, observed_weight])


def _build_hair_card(
    parsed_person: ParsedPerson,
    matte: HairMatte,
    body_depth: UpperBodyDepth,
    volume_points: np.ndarray,
    volume_faces: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the card's (vertex, 3) image-space points, (face, 3) indices and (H, W) alpha.

    The card is a grid over the crop of `matte`. It lies at the middle depth of the head, and on the neck and the chest.
    """
    pixels_per_meter = parsed_person.to_pixels(1)
    height, width = matte.alpha.shape
    y, x = np.indices((height, width), np.float32) + 0.5
    template_y = matte.to_template_space(np.dstack([x, y, body_depth.near_depth]) + matte.crop_origin)[..., 1]
    drape_weight = blur_image(
        smoothstep(*CARD_DRAPE_RAMP_Y_METERS, template_y), CARD_DRAPE_SIGMA_METERS * pixels_per_meter
    )
    min_filter_kernel = np.ones((2 * round(CARD_MIN_FILTER_RADIUS_METERS * pixels_per_meter) + 1,) * 2)
    draped_depth = (
        blur_image(cv2.erode(body_depth.near_depth, min_filter_kernel), CARD_DEPTH_SIGMA_METERS * pixels_per_meter)
        - CARD_CLEARANCE_METERS * pixels_per_meter
    )
    depth = body_depth.middle_depth + drape_weight * (draped_depth - body_depth.middle_depth)

    # The card is transparent where the volume occludes it and where it is steep.
    occluded_mask = rasterize_mesh(volume_points - matte.crop_origin, volume_faces, width, height).depth < depth
    visible_mask = ~erode_mask(occluded_mask, CARD_VOLUME_OVERLAP_METERS * pixels_per_meter)
    slope = np.hypot(*np.gradient(depth))
    alpha = matte.alpha * visible_mask * smoothstep(*CARD_ALPHA_SLOPE_RAMP, slope)
    # Wisps far from the volume would float beside the head in any other view.
    volume_distance = cv2.distanceTransform((~occluded_mask).astype(np.uint8), cv2.DIST_L2, 3) / pixels_per_meter
    alpha *= smoothstep(*CARD_VOLUME_DISTANCE_RAMP_METERS, volume_distance)

    rows, columns = (
        np.linspace(0, side - 1, round(side / pixels_per_meter / CARD_GRID_SPACING_METERS)).astype(int)
        for side in (height, width)
    )
    indices = np.arange(len(rows) * len(columns), dtype=np.int32).reshape(len(rows), -1)
    top_left, top_right = indices[:-1, :-1], indices[:-1, 1:]
    bottom_left, bottom_right = indices[1:, :-1], indices[1:, 1:]
    faces = np.stack([top_left, bottom_left, top_right, top_right, bottom_left, bottom_right], -1).reshape(-1, 3)
    points = np.dstack([x, y, depth])[np.ix_(rows, columns)].reshape(-1, 3) + matte.crop_origin
    return points, faces, alpha
