"""Bake the body template from `anny` (CC0 assets): python -m pipelines.assets.bake_template

The template contains two skinned meshes: the body, and the garment base, which extends from the neck to the wrists and
ankles and from which garments are cut. It also contains the skin detail maps and the pose and face landmarks.

Coordinates are in template space: meters, with x toward the body's left, y down and z toward its back. A pair named
`*_BLEND_*` is the start and end of a smoothstep. SDF stands for signed distance field, negative inside.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import pymeshlab
import trimesh
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree
from skimage.measure import marching_cubes

from odpg_video.avatar.geometry import uv_charts
from odpg_video.avatar.geometry.mesh import (
    TEMPLATE_PATH,
    Mesh,
    build_neighbor_mean_matrix,
    compute_vertex_normals,
    smooth_laplacian,
)
from odpg_video.avatar.geometry.template_landmarks import (
    ANKLE_Y_METERS,
    ARM_LENGTH_METERS,
    CROTCH_Y_METERS,
    KNEE_Y_METERS,
    NECK_BASE_Y_METERS,
    SHOULDER_HALF_WIDTH_METERS,
    SOLE_Y_METERS,
)
from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, Chart
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.utils.numeric import smoothstep
from pipelines.assets.template.detail_maps import bake_skin_detail_maps, detect_template_face_landmarks
from pipelines.assets.template.hand_grafting import graft_hands
from pipelines.assets.template.source_body import AnnyBody

VOXEL_SIZE_METERS = 0.004
GRID_ORIGIN_METERS = np.array([-0.68, -0.82, -0.24])
GRID_SHAPE = (341, 436, 110)
VOXELIZATION_SAMPLE_COUNT = 3_000_000
VOXELIZATION_BIAS_VOXELS = 0.6  # Voxels that the surface intersects count as solid, which enlarges the body.

# Fingers are nearly straight when their UVs are projected, and are then relaxed. See `AnnyBody.pose_fingers`.
RELAXED_FINGER_DEGREES = {"1-1": (-3, -5), "1-2": (-2, -9), "1-3": (5, -6)} | {
    f"{finger}-{joint}": (flexion * flexion_scale, abduction * (joint == 1))
    for finger, flexion_scale, abduction in ((2, 0.7, -7), (3, 1.0, 1), (4, 1.1, 8), (5, 1.1, 14))
    for joint, flexion in ((1, 1), (2, 9), (3, 6))
}

# MeshLab vertex selection expressions.
HEAD_SELECTOR = "y < -0.54"
NOSE_AND_LIPS_SELECTOR = "y > -0.68 && y < -0.57 && z < -0.11 && abs(x) < 0.028"
EARS_SELECTOR = "y > -0.675 && y < -0.6 && abs(x) > 0.066 && z > -0.05"
FACIAL_FEATURES_SELECTOR = f"({NOSE_AND_LIPS_SELECTOR}) || ({EARS_SELECTOR})"
ALL_VERTICES_SELECTOR = "x < 1"

# A mesh is remeshed at one edge length, and then each selection, in order, at a longer one.
REMESHING_OPTIONS = {"featuredeg": 180, "checksurfdist": False, "iterations": 6}
BODY_EDGE_METERS = 0.005
BODY_COARSE_EDGE_METERS = {
    f"({FACIAL_FEATURES_SELECTOR}) == 0": 0.012,
    f"({HEAD_SELECTOR}) == 0 && y < 0.8": 0.019,
}
GARMENT_BASE_EDGE_METERS = 0.009
GARMENT_BASE_COARSE_EDGE_METERS = {ALL_VERTICES_SELECTOR: 0.018}

# Region and chart boundaries.
ARM_REGION_RADIUS_METERS = 0.115  # around the axis of the arm cylinder
HEAD_MAX_Y_METERS = -0.55
NECK_MAX_ABS_X_METERS = 0.075
NECKLINE_SLOPE = 0.35  # increase of y per meter toward the front
NECK_SEAM_Y_METERS = NECK_BASE_Y_METERS + 0.02  # at z = 0
LEG_SEAM_Y_METERS = CROTCH_Y_METERS - 0.025
FOOT_SEAM_Y_METERS = ANKLE_Y_METERS - 0.005
SEAM_SMOOTHING_ITERATIONS = 5

WEIGHT_SMOOTHING_ITERATIONS = 4
MIN_SKINNING_WEIGHT = 0.01

# Planar UVs of the hands.
HAND_MIN_AXIAL_METERS = ARM_LENGTH_METERS + 0.012
HAND_CENTER_U_OFFSET = 0.265  # from u = 0.5 to the center of the palm, and of the back of the hand
HAND_U_SCALE = 0.9


@dataclass(frozen=True)
class ClosingConfig:
    """The morphological closing that fills concavities of the body, and the head regions that are exempt from it."""

    dilation_meters: float = 0.016
    erosion_meters: float = 0.015
    closed_sigma_voxels: float = 1.5
    detail_sigma_voxels: float = 0.7
    transition_sigma_voxels: float = 1.5
    # Each bound exempts a part of the head, which leaves the eye sockets and the forehead to be closed.
    ears_min_z_meters: float = -0.06
    lower_face_min_y_meters: float = -0.635
    nose_max_x_meters: float = 0.012


@dataclass(frozen=True)
class ShoeConfig:
    """The shoe shape, which is the convex hull of a foot and of its projection onto the ground plane."""

    foot_min_y_meters: float = ANKLE_Y_METERS + 0.005
    footprint_min_y_meters: float = SOLE_Y_METERS - 0.045
    footprint_plane_y_meters: float = SOLE_Y_METERS - 0.004
    upper_lift_meters: float = 0.005
    thickness_meters: float = 0.003
    union_min_y_meters: float = ANKLE_Y_METERS - 0.04
    union_smoothness_meters: float = 0.005
    batch_count: int = 200  # limits the size of the (point, plane) distance matrix


@dataclass(frozen=True)
class GarmentBaseConfig:
    """The shape, openings and skinning of the garment base."""

    drape_min_y_meters: float = -0.42
    drape_max_y_meters: float = 0.84
    straight_min_y_meters: float = 0.6  # The cross-section is constant below this height.
    max_taper_slope: float = 0.1  # meters inward per meter down
    sigma_voxels: float = 2.5
    body_offset_meters: float = 0.008
    cuff_axial_meters: float = ARM_LENGTH_METERS + 0.025
    hem_y_meters: float = 0.81
    collar_y_meters: float = -0.57  # at z = 0
    weight_neighbor_count: int = 4
    skirt_blend_y_meters: tuple[float, float] = (-0.12, -0.04)
    skirt_max_abs_x_meters: float = 0.33  # excludes the sleeves
    max_leg_weight: float = 0.85
    leg_blend_y_meters: tuple[float, float] = (-0.06, 0.26)
    max_shin_fraction: float = 0.6
    shin_blend_y_meters: tuple[float, float] = (KNEE_Y_METERS - 0.05, ANKLE_Y_METERS - 0.15)
    left_blend_x_meters: tuple[float, float] = (-0.14, 0.14)


@dataclass(frozen=True)
class SnappingConfig:
    """The projection of remeshed vertices onto the source surface."""

    sample_count: int = 1_000_000
    iteration_count: int = 2
    arm_min_abs_x_meters: float = 0.27
    distance_blend_meters: tuple[float, float] = (0.005, 0.003)
    normal_blend_cosines: tuple[float, float] = (0.5, 0.8)


CLOSING = ClosingConfig()
SHOE = ShoeConfig()
GARMENT_BASE = GarmentBaseConfig()
SNAPPING = SnappingConfig()


def compute_signed_distance(solid_mask: np.ndarray) -> np.ndarray:
    """Return the float32 SDF, in meters, of a 2D or 3D voxel mask."""
    distance = ndimage.distance_transform_edt(~solid_mask) - ndimage.distance_transform_edt(solid_mask)
    return (distance * VOXEL_SIZE_METERS).astype(np.float32)


def is_on_left_arm(points: np.ndarray) -> np.ndarray:
    """Return a (...) bool mask of the (..., 3) `points` that are in the left arm region."""
    lateral, _, forward = np.moveaxis(CHART_CYLINDERS[Chart.LEFT_ARM].to_local_coordinates(points), -1, 0)
    radius = np.hypot(lateral, forward)
    return (points[..., 0] > SHOULDER_HALF_WIDTH_METERS) & (radius < ARM_REGION_RADIUS_METERS)


def build_mirrored_grid_points() -> np.ndarray:
    """Return the (*GRID_SHAPE, 3) voxel positions, with the right half mirrored onto the left."""
    voxel_indices = np.moveaxis(np.indices(GRID_SHAPE, np.float32), 0, -1)
    points = voxel_indices * VOXEL_SIZE_METERS + GRID_ORIGIN_METERS.astype(np.float32)
    points[..., 0] = np.abs(points[..., 0])
    return points


def compute_source_sdf(source_body: AnnyBody) -> np.ndarray:
    """Return the `GRID_SHAPE` SDF of the unmodified `source_body`."""
    mesh = trimesh.Trimesh(source_body.vertices, source_body.faces)
    samples = trimesh.sample.sample_surface(mesh, VOXELIZATION_SAMPLE_COUNT, seed=0)[0]
    surface_mask = np.zeros(GRID_SHAPE, bool)
    surface_mask[tuple(np.round((samples - GRID_ORIGIN_METERS) / VOXEL_SIZE_METERS).astype(int).T)] = True
    solid_mask = ndimage.binary_fill_holes(surface_mask)
    return compute_signed_distance(solid_mask) + VOXEL_SIZE_METERS * VOXELIZATION_BIAS_VOXELS


def compute_body_sdf(source_body: AnnyBody) -> np.ndarray:
    """Return the `GRID_SHAPE` SDF of the body, with the eye sockets filled and a shoe shape around each foot."""
    source_sdf = compute_source_sdf(source_body)
    points = build_mirrored_grid_points()
    x, y, z = np.moveaxis(points, -1, 0)
    dilated_sdf = compute_signed_distance(source_sdf < CLOSING.dilation_meters)
    closed_sdf = ndimage.gaussian_filter(dilated_sdf + CLOSING.erosion_meters, CLOSING.closed_sigma_voxels)
    detail_sdf = ndimage.gaussian_filter(source_sdf, CLOSING.detail_sigma_voxels)
    feature_mask = (
        (z > CLOSING.ears_min_z_meters) | (y > CLOSING.lower_face_min_y_meters) | (x < CLOSING.nose_max_x_meters)
    )
    detail_mask = is_on_left_arm(points) | ((y < HEAD_MAX_Y_METERS) & feature_mask)
    detail_weight = ndimage.gaussian_filter(detail_mask.astype(np.float32), CLOSING.transition_sigma_voxels)
    body_sdf = closed_sdf + detail_weight * (detail_sdf - closed_sdf)

    vertices = source_body.vertices
    foot = vertices[(vertices[:, 1] > SHOE.foot_min_y_meters) & (vertices[:, 0] > 0)]
    footprint = foot[foot[:, 1] > SHOE.footprint_min_y_meters] * (1, 0, 1) + (0, SHOE.footprint_plane_y_meters, 0)
    planes = ConvexHull(np.vstack([foot - (0, SHOE.upper_lift_meters, 0), footprint])).equations
    union_mask = y > SHOE.union_min_y_meters
    batches = np.array_split(points[union_mask], SHOE.batch_count)
    hull_sdf = np.concatenate([(batch @ planes[:, :3].T + planes[:, 3]).max(1) for batch in batches])
    # The smooth minimum (log-sum-exp) of two SDFs is their union.
    smoothness = SHOE.union_smoothness_meters
    body_sdf[union_mask] = -smoothness * np.logaddexp(
        -body_sdf[union_mask] / smoothness, (SHOE.thickness_meters - hull_sdf) / smoothness
    )
    return np.maximum(body_sdf, y - SOLE_Y_METERS)


def compute_garment_base_sdf(source_body: AnnyBody) -> np.ndarray:
    """Return the `GRID_SHAPE` SDF of the garment base: the offset union of the body and a skirt-like tube."""
    source_sdf = compute_source_sdf(source_body)
    points = build_mirrored_grid_points()
    row_y = points[0, :, 0, 1]
    arm_mask = is_on_left_arm(points)
    # Each horizontal slice of the tube contains the body's convex hull and the slightly shrunk slice above it.
    tube_sdf = np.ones(GRID_SHAPE, np.float32)
    for row in np.flatnonzero((row_y > GARMENT_BASE.drape_min_y_meters) & (row_y < GARMENT_BASE.drape_max_y_meters)):
        hull_mask = np.zeros((GRID_SHAPE[0], GRID_SHAPE[2]), np.uint8)
        if row_y[row] < GARMENT_BASE.straight_min_y_meters:
            slice_points = np.argwhere((source_sdf[:, row] < 0) & ~arm_mask[:, row])[:, ::-1]
            cv2.fillConvexPoly(hull_mask, cv2.convexHull(slice_points.astype(np.int32)), 1)
            tapered_sdf = tube_sdf[:, row - 1] + GARMENT_BASE.max_taper_slope * VOXEL_SIZE_METERS
            tube_sdf[:, row] = np.minimum(compute_signed_distance(hull_mask > 0), tapered_sdf)
        else:
            tube_sdf[:, row] = tube_sdf[:, row - 1]
    union_sdf = np.minimum(source_sdf, tube_sdf)
    return ndimage.gaussian_filter(union_sdf, GARMENT_BASE.sigma_voxels) - GARMENT_BASE.body_offset_meters


def extract_isotropic_mesh(
    sdf: np.ndarray, edge_length: float, coarse_edge_lengths: dict[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (vertex, 3) vertices and (face, 3) faces of the largest zero level set of `sdf`, remeshed uniformly.

    `coarse_edge_lengths` maps vertex selection expressions to the longer edge lengths, in meters, of those regions.
    """
    vertices, faces = marching_cubes(sdf, 0, spacing=(VOXEL_SIZE_METERS,) * 3)[:2]
    components = trimesh.Trimesh(vertices + GRID_ORIGIN_METERS, faces).split(only_watertight=False)
    mesh = max(components, key=lambda component: component.area)
    mesh_set = pymeshlab.MeshSet()
    mesh_set.add_mesh(pymeshlab.Mesh(mesh.vertices, mesh.faces))
    mesh_set.meshing_isotropic_explicit_remeshing(targetlen=pymeshlab.PureValue(edge_length), **REMESHING_OPTIONS)
    for selector, coarse_edge_length in coarse_edge_lengths.items():
        mesh_set.compute_selection_by_condition_per_vertex(condselect=selector)
        mesh_set.compute_selection_transfer_vertex_to_face()
        mesh_set.meshing_isotropic_explicit_remeshing(
            targetlen=pymeshlab.PureValue(coarse_edge_length), selectedonly=True, **REMESHING_OPTIONS
        )
    return mesh_set.current_mesh().vertex_matrix(), mesh_set.current_mesh().face_matrix()


def assign_charts(face_centers: np.ndarray, has_legs: bool) -> np.ndarray:
    """Return the (face,) uint8 `Chart` of (face, 3) `face_centers`. Unless `has_legs`, legs are in the torso chart."""
    x, y, z = face_centers.T
    right_mask = face_centers[:, 0] < 0
    charts = np.full(len(face_centers), Chart.TORSO, np.uint8)
    charts[y < NECK_SEAM_Y_METERS - NECKLINE_SLOPE * z] = Chart.HEAD
    charts[(np.abs(x) > NECK_MAX_ABS_X_METERS) & (y > HEAD_MAX_Y_METERS)] = Chart.TORSO
    if has_legs:
        charts[y > LEG_SEAM_Y_METERS] = Chart.LEFT_LEG
        charts[y > FOOT_SEAM_Y_METERS] = Chart.LEFT_FOOT
    charts[is_on_left_arm(np.column_stack([np.abs(x), y, z]))] = Chart.LEFT_ARM
    return charts + (right_mask & (charts >= Chart.LEFT_ARM))  # A right limb's chart is the left one's plus 1.


def smooth_seams(vertices: np.ndarray, faces: np.ndarray, charts: np.ndarray) -> None:
    """Apply Laplacian smoothing, in place, to the `vertices` on chart boundaries and open edges."""
    edges = np.sort(np.stack([faces, np.roll(faces, 1, 1)], -1).reshape(-1, 2), 1)
    chart_edges, face_counts = np.unique(np.column_stack([edges, charts.repeat(3)]), axis=0, return_counts=True)
    seam_edges = np.unique(chart_edges[face_counts == 1, :2], axis=0)
    seam_indices = np.unique(seam_edges)
    neighbor_mean = build_neighbor_mean_matrix(seam_edges, len(vertices))
    for _ in range(SEAM_SMOOTHING_ITERATIONS):
        vertices[seam_indices] = (vertices + neighbor_mean @ vertices)[seam_indices] / 2


def compute_skirt_skinning_weights(vertices: np.ndarray) -> np.ndarray:
    """Return (vertex, bone) weights that blend from the pelvis to the thighs and shins of both legs."""
    x, y = vertices[:, 0], vertices[:, 1]
    leg_weight = GARMENT_BASE.max_leg_weight * smoothstep(*GARMENT_BASE.leg_blend_y_meters, y)
    shin_fraction = GARMENT_BASE.max_shin_fraction * smoothstep(*GARMENT_BASE.shin_blend_y_meters, y)
    left_fraction = smoothstep(*GARMENT_BASE.left_blend_x_meters, x)
    weights = np.zeros((len(vertices), len(Bone)))
    weights[:, Bone.PELVIS] = 1 - leg_weight
    for side_fraction, thigh_bone in ((left_fraction, Bone.LEFT_THIGH), (1 - left_fraction, Bone.RIGHT_THIGH)):
        shin_bone = thigh_bone + 1
        weights[:, thigh_bone] = leg_weight * side_fraction * (1 - shin_fraction)
        weights[:, shin_bone] = leg_weight * side_fraction * shin_fraction
    return weights


def smooth_skinning_weights(weights: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (vertex, bone) float32 `weights` after smoothing, pruning at `MIN_SKINNING_WEIGHT` and normalization."""
    neighbor_mean = build_neighbor_mean_matrix(faces, len(weights))
    weights = smooth_laplacian(weights, neighbor_mean, WEIGHT_SMOOTHING_ITERATIONS)
    weights[weights < MIN_SKINNING_WEIGHT] = 0
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def bake_garment_base(source_body: AnnyBody) -> dict[str, np.ndarray]:
    """Return the vertices, faces, charts and skinning weights of the garment base, open at collar, cuffs and hem."""
    vertices, faces = extract_isotropic_mesh(
        compute_garment_base_sdf(source_body), GARMENT_BASE_EDGE_METERS, GARMENT_BASE_COARSE_EDGE_METERS
    )
    face_centers = vertices[faces].mean(1)
    charts = assign_charts(face_centers, has_legs=False)
    mirrored_centers = np.column_stack([np.abs(face_centers[:, 0]), face_centers[:, 1:]])
    arm_axial = CHART_CYLINDERS[Chart.LEFT_ARM].to_local_coordinates(mirrored_centers)[:, 1]
    hand_mask = np.isin(charts, uv_charts.ARM_CHARTS) & (arm_axial > GARMENT_BASE.cuff_axial_meters)
    collar_y = GARMENT_BASE.collar_y_meters + NECKLINE_SLOPE * -face_centers[:, 2]
    keep_mask = ~hand_mask & (face_centers[:, 1] < GARMENT_BASE.hem_y_meters) & (face_centers[:, 1] > collar_y)
    vertex_indices, faces = np.unique(faces[keep_mask], return_inverse=True)
    vertices = vertices[vertex_indices]
    faces = faces.reshape(-1, 3).astype(np.int32)
    charts = charts[keep_mask]
    smooth_seams(vertices, faces, charts)
    neighbor_indices = KDTree(source_body.vertices).query(vertices, GARMENT_BASE.weight_neighbor_count)[1]
    body_weights = source_body.compute_template_weights()[neighbor_indices].mean(1)
    non_sleeve_mask = np.abs(vertices[:, 0]) < GARMENT_BASE.skirt_max_abs_x_meters
    skirt_fraction = (smoothstep(*GARMENT_BASE.skirt_blend_y_meters, vertices[:, 1]) * non_sleeve_mask)[:, None]
    blended_weights = body_weights + skirt_fraction * (compute_skirt_skinning_weights(vertices) - body_weights)
    weights = smooth_skinning_weights(blended_weights, faces)
    return {"vertices": vertices.astype(np.float32), "faces": faces, "charts": charts, "weights": weights}


def snap_to_source_surface(vertices: np.ndarray, faces: np.ndarray, source_body: AnnyBody) -> None:
    """Move the arm and head `vertices`, in place, onto `source_body`, which has detail smaller than a voxel."""
    points, normals, _ = source_body.sample_surface(SNAPPING.sample_count)
    detail_mask = (np.abs(vertices[:, 0]) > SNAPPING.arm_min_abs_x_meters) | (vertices[:, 1] < HEAD_MAX_Y_METERS)
    for _ in range(SNAPPING.iteration_count):
        distances, nearest_indices = KDTree(points).query(vertices)
        normal_cosines = (compute_vertex_normals(vertices, faces) * normals[nearest_indices]).sum(1)
        distance_weight = smoothstep(*SNAPPING.distance_blend_meters, distances)
        normal_weight = smoothstep(*SNAPPING.normal_blend_cosines, normal_cosines)
        snap_weight = detail_mask * distance_weight * normal_weight
        vertices += snap_weight[:, None] * (points[nearest_indices] - vertices)


def compute_body_uv(vertices: np.ndarray, faces: np.ndarray, charts: np.ndarray) -> np.ndarray:
    """Return (face, 3, 2) chart coordinates, with the palm and the back of each hand projected onto adjacent planes.

    In the cylindrical projection, the fingers would overlap.
    """
    uv = uv_charts.compute_face_uv(vertices[faces], charts)
    cylinder = CHART_CYLINDERS[Chart.LEFT_ARM]
    corners = cylinder.to_local_coordinates(np.column_stack([np.abs(vertices[:, 0]), vertices[:, 1:]]))[faces]
    hand_mask = np.isin(charts, uv_charts.ARM_CHARTS) & (corners[..., 1].min(1) > HAND_MIN_AXIAL_METERS)
    # Mirroring the right hand reverses the winding order, and so does a left-handed local frame.
    face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lateral_normals = face_normals[:, 0] * np.where(charts % 2, -1, 1)
    lateral_normals *= np.sign(np.linalg.det(cylinder.to_local_coordinates(np.eye(3) + cylinder.origin)))
    u_offsets = HAND_CENTER_U_OFFSET - HAND_U_SCALE * corners[..., 2] / cylinder.size[0]
    uv[hand_mask, :, 0] = (0.5 + np.sign(lateral_normals)[:, None] * u_offsets)[hand_mask]
    return uv


def bake_body(source_body: AnnyBody) -> dict[str, np.ndarray]:
    """Return the mesh arrays and skin detail maps of the body, with relaxed fingers."""
    vertices, faces = extract_isotropic_mesh(compute_body_sdf(source_body), BODY_EDGE_METERS, BODY_COARSE_EDGE_METERS)
    snap_to_source_surface(vertices, faces, source_body)
    vertices, faces = graft_hands(vertices, faces, source_body)
    charts = assign_charts(vertices[faces].mean(1), has_legs=True)
    faces = faces.astype(np.int32)
    surface = trimesh.Trimesh(vertices.copy(), faces, process=False)
    smooth_seams(vertices, faces, charts)
    # Smoothing shrinks each seam, which would leave a groove around the shoulders, the neck and the thighs.
    seam_mask = (vertices != surface.vertices).any(1)
    vertices[seam_mask] = trimesh.proximity.closest_point_naive(surface, vertices[seam_mask])[0]
    remeshed_body = source_body.bind_vertices(vertices)
    relaxed_vertices = remeshed_body.pose_fingers(RELAXED_FINGER_DEGREES).vertices.astype(np.float32)
    weights = smooth_skinning_weights(remeshed_body.compute_template_weights(), faces)
    mesh = Mesh(relaxed_vertices, relaxed_vertices, faces, weights, charts, compute_body_uv(vertices, faces, charts))
    arrays = {key: getattr(mesh, key) for key in ("vertices", "faces", "charts", "weights", "uv")}
    return arrays | bake_skin_detail_maps(mesh, source_body.pose_fingers(RELAXED_FINGER_DEGREES))


def main() -> None:
    source_body = AnnyBody()
    arrays = {
        "landmarks": source_body.compute_pose_landmarks(),
        "face_points": detect_template_face_landmarks(source_body),
    }
    for key_prefix, mesh_arrays in (("body", bake_body(source_body)), ("gown", bake_garment_base(source_body))):
        arrays |= {f"{key_prefix}_{key}": array for key, array in mesh_arrays.items()}
    np.savez_compressed(TEMPLATE_PATH, **arrays)


if __name__ == "__main__":
    main()
