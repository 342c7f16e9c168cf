"""A T-shirt, jeans and sneakers, modeled around a body in its rest pose. `voxel_size` is the vertex spacing."""

import numpy as np

from pipelines.samples import blender_meshes
from pipelines.samples.blender_meshes import BlenderObject
from pipelines.samples.body import SOLE_THICKNESS_METERS, MakeHumanBody
from pipelines.samples.scalar_fields import (
    blend_color,
    compute_gaussian,
    compute_ramp,
    normalize_vectors,
    parse_linear_color,
    sample_noise,
    sample_ridged_noise,
)

MIRROR_X = np.array([-1, 1, 1])
Z_AXIS = np.array([0, 0, 1])
ELLIPSE_POINT_COUNT = 48

STITCH_COLOR = "b89a6a"
SHOE_COLOR = "ecebe8"
SHOE_SHADOW_COLOR = "8d8a86"
OUTSOLE_COLOR = "b98650"


def _filter_by_height(points: np.ndarray, min_z: float, max_z: float) -> np.ndarray:
    return points[(points[:, 2] > min_z) & (points[:, 2] < max_z)]


def _build_ellipse(center: np.ndarray, axis: np.ndarray, half_width: float, half_depth: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_POINT_COUNT)[:, None]
    lateral = normalize_vectors(np.cross([0, 1, 0], axis))
    return center + half_width * np.cos(angles) * lateral + half_depth * np.sin(angles) * np.cross(axis, lateral)


def build_t_shirt(body: MakeHumanBody, color: str, neckline_radius: float, voxel_size: float) -> BlenderObject:
    """Build a crew-neck T-shirt."""
    neck = body.joint_positions["neck_01"]
    shoulder = body.joint_positions["upperarm_l"]
    arm_direction = normalize_vectors(body.joint_positions["lowerarm_l"] - shoulder)
    hem_z = body.joint_positions["thigh_l"][2] + 0.025
    trunk = body.select_vertices_by_bone("spine", "pelvis", "clavicle", "thigh", "neck")
    hips = _filter_by_height(trunk, hem_z - 0.05, hem_z + 0.04)
    hips = hips + (hips - hips.mean(0)) * [0.035, 0.1, 0]  # clearance for the jeans
    upper_arm = body.select_vertices_by_bone("upperarm_l", "clavicle_l")
    cuff = _build_ellipse(shoulder + 0.18 * arm_direction - [0.003, 0, 0.006], arm_direction, 0.046, 0.048)
    is_under_sleeve = ((upper_arm - shoulder) @ arm_direction < 0.17) & (upper_arm[:, 0] > 0.11)
    sleeve = np.concatenate([upper_arm[is_under_sleeve], cuff])
    slab_height = 0.17
    point_clouds = [
        *(_filter_by_height(trunk, min_z, min_z + slab_height) for min_z in hem_z + np.arange(0.04, 0.25, 0.04)),
        *(_filter_by_height(trunk, shoulder[2] - slab_height, max_z) for max_z in (neck[2] - 0.025, neck[2] - 0.003)),
        np.concatenate([hips, _filter_by_height(trunk, hem_z, hem_z + slab_height)]),
        body.select_vertices_by_bone("neck"),
        sleeve,
        sleeve * MIRROR_X,
    ]
    cloth = blender_meshes.remesh_convex_hulls(point_clouds, voxel_size, smoothing_radius=0.014)

    def project_onto_arm(points: np.ndarray) -> np.ndarray:
        return (np.column_stack([np.abs(points[:, 0]), points[:, 1:]]) - shoulder) @ arm_direction

    def compute_neckline_distance(points: np.ndarray) -> np.ndarray:
        return np.linalg.norm((points - neck - [0, -0.036, 0.03]) * [1.12, 0.9, 0.85], axis=1) - neckline_radius

    def compute_hem_distance(points: np.ndarray) -> np.ndarray:
        x, y, z = points.T
        is_sleeve = np.abs(x) > shoulder[0] + 0.3 * (shoulder[2] - 0.1 - z)
        cuff_distance = 0.135 - project_onto_arm(points)
        return np.where(is_sleeve, cuff_distance, z - hem_z + 0.003 * sample_noise(1, x * 14, y * 14))

    body_offsets = 0.003 + 0.005 * compute_ramp(blender_meshes.get_positions(cloth)[:, 2], shoulder[2], hem_z)
    blender_meshes.displace_along_normals(cloth, body_offsets)
    cloth = blender_meshes.trim_mesh(
        cloth, lambda points: np.minimum(compute_neckline_distance(points), compute_hem_distance(points))
    )
    points = blender_meshes.get_positions(cloth)
    x, y, z = points.T
    abs_x = np.abs(x)
    drop = shoulder[2] - z
    neckline_distance = compute_neckline_distance(points)

    drape_amplitude = 0.011 * compute_ramp(drop, 0.08, 0.3)
    waist_amplitude = 0.006 * compute_gaussian(drop - 0.29, 0.08) * compute_ramp(abs_x, 0.0, 0.12)
    armpit_amplitude = 0.006 * compute_ramp(abs_x, 0.08, 0.17) * compute_gaussian(drop - 0.08, 0.06)
    folds = drape_amplitude * sample_ridged_noise(2, (x + 0.35 * drop) * 28, y * 12, z * 4)
    folds += waist_amplitude * sample_ridged_noise(3, x * 6, y * 6, (z - 0.7 * abs_x) * 40)
    folds += armpit_amplitude * sample_ridged_noise(4, (abs_x - 0.6 * z) * 44, y * 9, z * 8)

    collar_seam = compute_gaussian(neckline_distance - 0.017, 0.0022)
    hem_seams = 0.6 * compute_gaussian(compute_hem_distance(points) - 0.02, 0.002)
    armhole_seams = 0.7 * compute_gaussian(abs_x - shoulder[0] - 0.005 + 0.2 * drop, 0.002) * (drop < 0.14)
    seams = collar_seam + hem_seams
    seams += armhole_seams
    collar_height = 0.002 * compute_ramp(neckline_distance, 0.019, 0.014)
    blender_meshes.displace_along_normals(cloth, folds + collar_height - 0.001 * seams)
    shading = 1 + 6 * folds - 0.2 * seams + 0.025 * sample_noise(5, x * 300, y * 300, z * 300)
    colors = parse_linear_color(color) * shading[:, None]
    return blender_meshes.assign_material(cloth, colors, roughness=0.9, specular=0.1)


def build_jeans(body: MakeHumanBody, color: str, faded_color: str, voxel_size: float) -> BlenderObject:
    hip, knee, ankle = (body.joint_positions[bone] for bone in ("thigh_l", "calf_l", "foot_l"))
    lower_body = body.select_vertices_by_bone("pelvis", "spine", "thigh", "calf")
    midline_half_width = 0.004
    left_leg = lower_body[lower_body[:, 0] > midline_half_width]
    crotch_z = lower_body[np.abs(lower_body[:, 0]) < midline_half_width, 2].min()
    hem_z = ankle[2] + 0.02
    knee_center = _filter_by_height(left_leg, knee[2] - 0.03, knee[2] + 0.03).mean(0)
    knee_ring = _build_ellipse(knee_center, Z_AXIS, 0.054, 0.064)
    ankle_ring = _build_ellipse(ankle, Z_AXIS, 0.042, 0.052)
    thigh = np.concatenate([_filter_by_height(left_leg, knee[2], hip[2]), knee_ring])
    shin = np.concatenate([_filter_by_height(left_leg, hem_z + 0.05, knee[2] + 0.05), knee_ring, ankle_ring])
    pelvis = _filter_by_height(lower_body, crotch_z + 0.015, hip[2] + 0.09)
    point_clouds = [pelvis, thigh, shin, thigh * MIRROR_X, shin * MIRROR_X]
    cloth = blender_meshes.remesh_convex_hulls(point_clouds, voxel_size, smoothing_radius=0.01)
    cloth = blender_meshes.trim_mesh(cloth, lambda points: points[:, 2] - hem_z)
    x, y, z = blender_meshes.get_positions(cloth).T
    abs_x = np.abs(x)
    normal_y = blender_meshes.read_attribute(cloth.data.vertex_normals, "vector", 3)[:, 1]

    drape_amplitude = 0.007 * compute_ramp(z, crotch_z, knee[2])
    knee_amplitude = 0.0045 * compute_gaussian(z - knee[2], 0.07)
    ankle_amplitude = 0.008 * compute_gaussian(z - hem_z - 0.09, 0.07)
    crotch_amplitude = 0.004 * compute_gaussian(z - crotch_z - 0.02, 0.06)
    folds = drape_amplitude * sample_ridged_noise(6, (x + 0.2 * z) * 32, y * 20, z * 5)
    folds += (knee_amplitude + ankle_amplitude) * sample_ridged_noise(7, x * 16, y * 16, (z + 0.4 * abs_x) * 44)
    folds += crotch_amplitude * sample_ridged_noise(8, x * 7, y * 7, (z - 0.35 * abs_x) * 62)

    fly_distance = np.hypot(np.maximum(x, 0), np.minimum(z - crotch_z - 0.07, 0)) - 0.028
    pocket_distance = np.hypot(abs_x - 0.16, z - hip[2] - 0.07) - 0.075
    seams = (
        compute_gaussian(x, 0.003)
        + compute_gaussian(normal_y + 0.25, 0.04)
        + compute_gaussian(z - hem_z - 0.04, 0.003)
        + compute_gaussian(pocket_distance, 0.003)
    )
    stitches = compute_gaussian(fly_distance, 0.002) * (x > 0) + compute_gaussian(pocket_distance - 0.007, 0.002)
    cuff_weight = compute_ramp(z, hem_z + 0.04, hem_z + 0.036)
    body_offsets = 0.004 - 0.012 * compute_ramp(z, hip[2] + 0.015, hip[2] + 0.06)
    blender_meshes.displace_along_normals(cloth, body_offsets + folds + 0.003 * cuff_weight - 0.001 * seams)

    thigh_fading = 0.55 * compute_ramp(-normal_y, 0.5, 1.05) * compute_gaussian(z - knee[2] - 0.16, 0.3)
    fading = np.clip(thigh_fading + 40 * folds + 0.1 + 0.7 * cuff_weight, 0, 1)
    colors = blend_color(blend_color(parse_linear_color(color), faded_color, fading), STITCH_COLOR, 0.4 * stitches)
    weave = 1 + 0.11 * sample_noise(9, x * 400, y * 400, z * 260) + 0.04 * sample_noise(10, x * 170, y * 170, z * 14)
    shading = weave - 0.35 * np.minimum(seams, 1)
    return blender_meshes.assign_material(cloth, colors * shading[:, None], roughness=0.85, specular=0.1)


def build_shoes(body: MakeHumanBody, voxel_size: float) -> BlenderObject:
    ankle, ball = (body.joint_positions[bone] for bone in ("foot_l", "ball_l"))
    foot = _filter_by_height(body.select_vertices_by_bone("foot_l", "ball_l", "calf_l"), 0, ankle[2] + 0.012)
    toe_box = _build_ellipse(ball + [-0.004, -0.018, 0.008], Z_AXIS, 0.036, 0.052)
    upper_points = np.concatenate([foot, toe_box])
    sole_points = upper_points * [1, 1, 0] + [0, 0, 0.005]
    left_shoe = np.concatenate([upper_points, sole_points])
    shoes = blender_meshes.remesh_convex_hulls([left_shoe, left_shoe * MIRROR_X], voxel_size, smoothing_radius=0.006)
    x, y, z = blender_meshes.get_positions(shoes).T
    midline_distance = np.abs(np.abs(x) - np.interp(y, [ball[1], ankle[1]], [ball[0] - 0.004, ankle[0]]))
    instep_weight = compute_ramp(y, ball[1], ball[1] + 0.004)
    tongue = compute_ramp(midline_distance, 0.022, 0.018) * instep_weight * (y < ankle[1]) * (z > 0.04)
    laces = tongue * compute_ramp(np.cos((y + 0.25 * midline_distance) * 400), -0.4, 0.4)
    welt = compute_gaussian(z - SOLE_THICKNESS_METERS - 0.006, 0.002)
    sole_weight = compute_ramp(z, SOLE_THICKNESS_METERS + 0.006, SOLE_THICKNESS_METERS)
    blender_meshes.displace_along_normals(shoes, 0.005 + 0.003 * sole_weight + 0.004 * laces - 0.002 * tongue)
    shadow_alpha = 0.7 * (tongue - laces) + 0.7 * welt
    is_outsole = z < 0.011
    colors = blend_color(parse_linear_color(SHOE_COLOR), SHOE_SHADOW_COLOR, shadow_alpha)
    colors = blend_color(colors, OUTSOLE_COLOR, is_outsole)
    return blender_meshes.assign_material(shoes, colors, roughness=0.5, specular=0.3)
