"""Studio lighting of a posed avatar: the sum of 100 directional lights, each with a shadow map."""

from dataclasses import replace

import numpy as np

from odpg_video.avatar.assembly.builder import Avatar
from odpg_video.avatar.geometry.rasterizer import TEXEL_FIXED_POINT_SCALE, rasterize_mesh
from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.imaging.filters import blur_image, fill_nearest
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel, SourceImage
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.motion.skeleton.vector_math import build_orthonormal_basis, normalize_vectors
from odpg_video.refinement.odpg.relighting import LOG_GAIN_PER_LIGHT_UNIT, MAX_LIGHT_UNITS, get_key_light_direction
from odpg_video.render_buffers import RenderBuffers

# The key light is a softbox, sampled on a disk. The dome lights are sampled on a sphere.
KEY_LIGHT_COUNT = 28
KEY_LIGHT_RADIUS = 0.42  # at unit distance
KEY_LIGHT_FRACTION = 0.5
DOME_LIGHT_COUNT = 72
DOME_TOP_GAIN = 0.55
DOME_FRONT_GAIN = 0.35  # toward the camera
DOME_POWER_SCALE = 3.3
GOLDEN_ANGLE_RADIANS = 2.39996
BASIS_REFERENCE_VECTOR = 0.3, 0.5, 0.8  # arbitrary, but not parallel to a light direction

# Shading.
BACK_FACING_NORMAL_Z = 38  # of 127; a normal with a larger z is flipped
MIN_FOLD_SLOPE_WEIGHT = 0.3  # at grazing view angles
BOUNCE_LIGHT_FRACTION = 0.2  # of an occluded light's power, which arrives indirectly from the occluder
FOLD_OCCLUSION_SIGMA_METERS = 0.012
FOLD_OCCLUSION_DEPTH_METERS = 0.012  # the depth at which the light falls to 1 / e
SKIN_SPECULAR_STRENGTH = 0.3
SKIN_SPECULAR_EXPONENT = 36
DEFAULT_SPECULAR_STRENGTH = 0.05
DEFAULT_SPECULAR_EXPONENT = 8
SPECULAR_OFFSET = 0.02
SUBSURFACE_SIGMA_METERS = 0.005
SUBSURFACE_WEIGHT = 0.5
MIN_RADIANCE = 0.02
TONE_CURVE_EXPONENT = 0.54  # the camera response, from linear light to gray levels
CLAY_GRAY_LEVEL = 160

# Shadow maps.
SHADOW_TEXEL_METERS = 0.005
SHADOW_MAP_MARGIN_TEXELS = 4
SHADOW_NORMAL_BIAS_METERS = 0.007
SHADOW_TRANSITION_TEXELS = 1.5  # Visibility falls from 1 to 0 between one and two such depths behind the occluder.
MAX_OCCLUDER_DEPTH_BIAS_METERS = 0.02  # Excludes the surfaces under cloth, which may penetrate it.

# Hem shadows. Each offset of the cloth mask is also the sigma of its blur.
HEM_SHADOW_STRENGTH = 0.6
HEM_DOWNWARD_OFFSETS_METERS = 0.004, 0.014
HEM_UPWARD_OFFSET_METERS = 0.01
HEM_UPWARD_WEIGHT = 0.6

# Relighting weights.
OBSERVED_MASK_SIGMA_METERS = 0.01
OBSERVED_WEIGHT_REDUCTION = 0.55
FACE_WEIGHT_REDUCTION = 0.35
FACE_RADIUS_METERS = 0.16  # around the head joint
FACE_FALLOFF_METERS = 0.04
HAIR_WEIGHT = 0.4


def compute_studio_light_map(renderer: AvatarRenderer, pose: Pose, draft: RenderBuffers) -> np.ndarray:
    """Return the (H, W) map, in light units, that converts the shading of `draft` to the studio lighting."""
    geometry = draft.compute_geometry()
    avatar_mask = draft.source_image != SourceImage.NONE
    cloth_mask = np.isin(draft.labels, CLOTHING_LABELS)
    skin_mask = draft.labels == SemanticLabel.SKIN
    projected_pose = renderer.project_pose(pose)
    pixels_per_meter = renderer.avatar.rig.pixels_per_meter * projected_pose.scale
    rows, columns = np.nonzero(avatar_mask)
    depths = geometry.depth[avatar_mask] + projected_pose.heads[Bone.PELVIS, 2]
    points = np.column_stack([columns + 0.5, rows + 0.5, depths])

    mesh_normals = draft.normal[avatar_mask]
    mesh_normals = normalize_vectors(mesh_normals * np.where(mesh_normals[:, 2:] > BACK_FACING_NORMAL_Z, -1.0, 1.0))
    fold_height = fill_nearest(geometry.fold_height, cloth_mask) if cloth_mask.any() else geometry.fold_height
    fold_slopes = np.dstack([*np.gradient(fold_height)[::-1], np.zeros_like(fold_height)]) * cloth_mask[..., None]
    slope_weights = np.abs(mesh_normals[:, 2:]).clip(MIN_FOLD_SLOPE_WEIGHT)
    normals = normalize_vectors(mesh_normals - fold_slopes[avatar_mask] * slope_weights)

    light_directions, light_powers = _build_directional_lights(geometry.lit_from_right)
    biased_points = points + SHADOW_NORMAL_BIAS_METERS * pixels_per_meter * mesh_normals
    visibility = _compute_light_visibility(renderer, projected_pose, biased_points, light_directions, pixels_per_meter)
    incidence_cosines = np.maximum(normals @ light_directions.T, 0)  # (pixel, light)
    attenuation = BOUNCE_LIGHT_FRACTION + (1 - BOUNCE_LIGHT_FRACTION) * visibility
    frontal_irradiance = np.maximum(-light_directions[:, 2], 0) @ light_powers
    radiance = (incidence_cosines * attenuation) @ light_powers / frontal_irradiance

    # Ambient occlusion: concave folds receive less light.
    relative_fold_height = fold_height - blur_image(fold_height, FOLD_OCCLUSION_SIGMA_METERS * pixels_per_meter)
    fold_gain = np.exp(relative_fold_height * cloth_mask / (FOLD_OCCLUSION_DEPTH_METERS * pixels_per_meter))
    radiance *= fold_gain[avatar_mask]

    key_lights = slice(0, KEY_LIGHT_COUNT)
    halfway_cosines = np.maximum(normals @ normalize_vectors(light_directions[key_lights] + (0, 0, -1)).T, 0)
    specular = np.where(
        skin_mask[avatar_mask, None],
        SKIN_SPECULAR_STRENGTH * halfway_cosines**SKIN_SPECULAR_EXPONENT,
        DEFAULT_SPECULAR_STRENGTH * halfway_cosines**DEFAULT_SPECULAR_EXPONENT,
    )
    radiance += (specular * visibility[:, key_lights]).mean(1) - SPECULAR_OFFSET

    radiance_map = np.zeros(avatar_mask.shape, np.float32)
    radiance_map[avatar_mask] = radiance
    # A masked blur approximates subsurface scattering.
    sigma_pixels = SUBSURFACE_SIGMA_METERS * pixels_per_meter
    skin_radiance = blur_image(radiance_map * skin_mask, sigma_pixels) / (blur_image(skin_mask, sigma_pixels) + 1e-6)
    radiance_map += SUBSURFACE_WEIGHT * skin_mask * (skin_radiance - radiance_map)
    radiance_map *= 1 - HEM_SHADOW_STRENGTH * _compute_hem_shadows(draft, pixels_per_meter)

    clay_renderer = AvatarRenderer(_apply_clay_material(renderer.avatar), renderer.view_box, renderer.size)
    draft_shading = (clay_renderer.render_draft(pose, include_shadow=False).color[..., 1] + 1.0) / CLAY_GRAY_LEVEL
    log_gain = TONE_CURVE_EXPONENT * np.log(radiance_map.clip(MIN_RADIANCE)) - np.log(draft_shading)
    weights = _compute_relighting_weights(draft, projected_pose, pixels_per_meter)
    light_map = log_gain * weights * avatar_mask / LOG_GAIN_PER_LIGHT_UNIT
    return light_map.clip(-MAX_LIGHT_UNITS, MAX_LIGHT_UNITS).astype(np.float32)


def _compute_hem_shadows(draft: RenderBuffers, pixels_per_meter: float) -> np.ndarray:
    """Return the (H, W) shadow, from 0 to 1, below hems. The meshes lack the gap between cloth and what it covers."""

    def shift_and_blur(mask: np.ndarray, offset_meters: float) -> np.ndarray:
        offset_pixels = offset_meters * pixels_per_meter
        return blur_image(np.roll(mask, round(offset_pixels), 0), abs(offset_pixels))

    shadow = np.zeros(draft.labels.shape, np.float32)
    for occluder_labels, receiver_labels in (
        (CLOTHING_LABELS, (SemanticLabel.SKIN, SemanticLabel.SHOES)),
        ((SemanticLabel.UPPER, SemanticLabel.DRESS), (SemanticLabel.LOWER,)),
    ):
        occluder_mask = np.isin(draft.labels, occluder_labels)
        coverage_above = sum(shift_and_blur(occluder_mask, offset) for offset in HEM_DOWNWARD_OFFSETS_METERS) / 2
        coverage_below = shift_and_blur(occluder_mask, -HEM_UPWARD_OFFSET_METERS)
        receiver_mask = np.isin(draft.labels, receiver_labels)
        shadow += np.maximum(coverage_above - HEM_UPWARD_WEIGHT * coverage_below, 0) * receiver_mask
    return shadow.clip(0, 1)


def _compute_relighting_weights(draft: RenderBuffers, pose: Pose, pixels_per_meter: float) -> np.ndarray:
    """Return (H, W) weights from 0 to 1, which are lower where the texture comes from the person image.

    That image already contains lighting, which on the face and hair is more realistic than the rendered one.
    """
    observed_mask = (draft.source_image == SourceImage.PERSON) & (draft.observed > 0)
    observed_weight = blur_image(observed_mask, OBSERVED_MASK_SIGMA_METERS * pixels_per_meter)
    rows, columns = np.indices(observed_weight.shape)
    head_distance = np.hypot(columns - pose.heads[Bone.HEAD, 0], rows - pose.heads[Bone.HEAD, 1]) / pixels_per_meter
    head_weight = np.clip((FACE_RADIUS_METERS - head_distance) / FACE_FALLOFF_METERS, 0, 1)
    face_weight = observed_weight * (draft.labels == SemanticLabel.SKIN) * head_weight
    label_weight = np.where(draft.labels == SemanticLabel.HAIR, HAIR_WEIGHT, 1)
    return label_weight * (1 - OBSERVED_WEIGHT_REDUCTION * observed_weight - FACE_WEIGHT_REDUCTION * face_weight)


def _build_directional_lights(is_from_right: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the (light, 3) directions toward the lights and their (light,) powers, with the key lights first."""
    azimuths = GOLDEN_ANGLE_RADIANS * np.arange(DOME_LIGHT_COUNT)
    sample_positions = np.arange(DOME_LIGHT_COUNT) + 0.5
    circle_points = np.column_stack([np.cos(azimuths), np.zeros(DOME_LIGHT_COUNT), np.sin(azimuths)])

    disk_radii = KEY_LIGHT_RADIUS * np.sqrt(sample_positions / KEY_LIGHT_COUNT)
    disk_points = (disk_radii[:, None] * circle_points)[:KEY_LIGHT_COUNT]
    key_center = get_key_light_direction(is_from_right)
    key_directions = normalize_vectors(key_center + disk_points @ _build_basis_around(key_center).T)
    key_powers = np.full(KEY_LIGHT_COUNT, KEY_LIGHT_FRACTION / KEY_LIGHT_COUNT / -key_center[2])

    heights = 1 - 2 * sample_positions / DOME_LIGHT_COUNT
    dome_directions = circle_points * np.sqrt(1 - heights**2)[:, None] - heights[:, None] * (0, 1, 0)
    dome_weights = (1 + DOME_TOP_GAIN * heights) * (1 - DOME_FRONT_GAIN * dome_directions[:, 2])
    dome_powers = (1 - KEY_LIGHT_FRACTION) * DOME_POWER_SCALE * dome_weights / dome_weights.sum()
    return np.vstack([key_directions, dome_directions]), np.r_[key_powers, dome_powers]


def _build_basis_around(direction: np.ndarray) -> np.ndarray:
    """Return a (3, 3) orthonormal basis with `direction` as column 1."""
    return build_orthonormal_basis(np.cross(direction, BASIS_REFERENCE_VECTOR), direction)


def _compute_light_visibility(
    renderer: AvatarRenderer, pose: Pose, points: np.ndarray, light_directions: np.ndarray, pixels_per_meter: float
) -> np.ndarray:
    """Return the (point, light) visibility, from 0 (occluded) to 1, by rasterizing a shadow map for each light."""
    layered_mesh = renderer.avatar.layered_mesh
    face_depth_biases = layered_mesh.depth_bias[layered_mesh.mesh.faces].max(1)
    occluders = layered_mesh.select_faces(face_depth_biases < MAX_OCCLUDER_DEPTH_BIAS_METERS)
    vertices = renderer.compute_posed_vertices(pose)
    visibility = np.empty((len(points), len(light_directions)), np.float32)
    for index, direction in enumerate(light_directions):
        to_light_space = _build_basis_around(-direction)[:, [0, 2, 1]] / (SHADOW_TEXEL_METERS * pixels_per_meter)
        light_vertices = vertices @ to_light_space
        origin = light_vertices.min(0) - SHADOW_MAP_MARGIN_TEXELS
        width, height = (light_vertices.max(0) - origin + SHADOW_MAP_MARGIN_TEXELS).astype(int)[:2]
        shadow_map = rasterize_mesh(
            (light_vertices - origin).astype(np.float32), occluders.mesh.faces, width, height, occluders.atlas
        ).depth
        x, y, z = (points @ to_light_space - origin).T
        occluder_depths = shadow_map[y.astype(int).clip(0, height - 1), x.astype(int).clip(0, width - 1)]
        visibility[:, index] = (2 + (occluder_depths - z) / SHADOW_TRANSITION_TEXELS).clip(0, 1)
    return visibility


def _apply_clay_material(avatar: Avatar) -> Avatar:
    """Return `avatar` with its texture and clean plate set to `CLAY_GRAY_LEVEL`, so that a draft shows only shading."""
    texels = avatar.layered_mesh.atlas.texels.copy()
    texels[:, :3] = TEXEL_FIXED_POINT_SCALE * CLAY_GRAY_LEVEL / 255
    layered_mesh = replace(avatar.layered_mesh, atlas=avatar.layered_mesh.atlas._replace(texels=texels))
    return replace(avatar, layered_mesh=layered_mesh, clean_plate=np.full_like(avatar.clean_plate, CLAY_GRAY_LEVEL))
