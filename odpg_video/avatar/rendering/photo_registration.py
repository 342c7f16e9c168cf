"""Registration of the avatar's arms and hips to the person image, to correct small landmark errors."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.analysis.silhouette_fitting import measure_silhouette_offsets
from odpg_video.avatar.assembly.builder import Avatar
from odpg_video.avatar.geometry.mesh import Mesh, compute_vertex_normals
from odpg_video.avatar.geometry.skinning import FOREARM_BONES, UPPER_ARM_BONES
from odpg_video.avatar.geometry.template_landmarks import ARMPIT_Y_METERS
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, Chart
from odpg_video.labels import SemanticLabel, SourceImage
from odpg_video.utils.numeric import smoothstep

SMOOTHING_RADIUS_METERS = 0.05  # of the Gaussian that propagates displacements
MAX_DISPLACEMENT_METERS = 0.035
HIP_EASE_METERS = 0.006
SIDE_RAMP_X_METERS = (0.05, 0.15)  # the middle of the torso stays, so that a print keeps its shape
EXTERIOR_LABELS = SemanticLabel.BACKGROUND, SemanticLabel.SKIN
SAMPLE_SPACING_METERS = 0.015  # so that a dense mesh has no more weight than a coarse one
ITERATION_COUNT = 2


def register_to_silhouette(avatar: Avatar) -> Avatar:
    """Return `avatar` displaced in the image plane to match the person's silhouette. All layers move together."""
    parsed_person, layered_mesh = avatar.parsed_person, avatar.layered_mesh
    mesh = layered_mesh.mesh
    x, y, _ = mesh.template_vertices.T
    arm_mask = np.isin(mesh.compute_vertex_charts(), ARM_CHARTS)
    new_garment_mask = layered_mesh.source_attributes[:, 2] == SourceImage.GARMENT
    outermost_mask = layered_mesh.depth_bias == 0
    side_weights = smoothstep(*SIDE_RAMP_X_METERS, np.abs(x))
    skin_mask = parsed_person.labels == SemanticLabel.SKIN
    lower_mask = (parsed_person.labels == SemanticLabel.LOWER) & (avatar.replaced_mask < 0.5)
    for _ in range(ITERATION_COUNT):
        # Bare arms move onto the image's, and carry their sleeves along.
        offsets, confidence = measure_silhouette_offsets(parsed_person, mesh, skin_mask)
        measured_mask = arm_mask & outermost_mask & ~new_garment_mask & (confidence > 0)
        mesh = _propagate_displacements(parsed_person, mesh, offsets, measured_mask, arm_mask * side_weights)
        # A top must enclose the original trousers.
        offsets, confidence = measure_silhouette_offsets(parsed_person, mesh, lower_mask, EXTERIOR_LABELS)
        measured_mask = new_garment_mask & outermost_mask & ~arm_mask & (y > ARMPIT_Y_METERS) & (confidence > 0)
        offsets = np.maximum(offsets + HIP_EASE_METERS, 0)
        mesh = _propagate_displacements(parsed_person, mesh, offsets, measured_mask, ~arm_mask * side_weights)
    return replace(avatar, layered_mesh=replace(layered_mesh, mesh=mesh))


def _propagate_displacements(
    parsed_person: ParsedPerson,
    mesh: Mesh,
    offsets: np.ndarray,
    measured_mask: np.ndarray,
    mobilities: np.ndarray,
) -> Mesh:
    """Return `mesh` with each vertex displaced like the nearby `measured_mask` vertices, times `mobilities`.

    A measured vertex moves by its entry in `offsets`, in meters, along its projected normal.
    """
    points = parsed_person.skin_mesh(mesh)
    cells = points[measured_mask, :2] // parsed_person.to_pixels(SAMPLE_SPACING_METERS)
    indices = np.flatnonzero(measured_mask)[np.unique(cells, axis=0, return_index=True)[1]]
    offsets = offsets[indices, None].clip(-MAX_DISPLACEMENT_METERS, MAX_DISPLACEMENT_METERS)
    projected_normals = compute_vertex_normals(points, mesh.faces)[indices, :2]
    weights = np.exp(
        -cdist(points[:, :2], points[indices, :2], "sqeuclidean")
        / parsed_person.to_pixels(SMOOTHING_RADIUS_METERS) ** 2
    )
    weights *= (mobilities / (weights.sum(1) + 0.3))[:, None]
    points[:, :2] += parsed_person.to_pixels(1) * weights @ (offsets * projected_normals)
    return replace(mesh, vertices=parsed_person.rig.unskin_points(points, mesh.weights, parsed_person.detection.pose))


def compute_arm_distance_map(parsed_person: ParsedPerson, arm_chart: Chart) -> np.ndarray:
    """Return the (H, W) distance in meters along the projected arm, from the shoulder to each pixel's nearest point."""
    pose, side = parsed_person.detection.pose, ARM_CHARTS.index(arm_chart)
    pixel_coordinates = np.moveaxis(np.indices(parsed_person.labels.shape, np.float32)[::-1], 0, -1)
    arc_lengths, bone_distances, start_length = [], [], 0.0
    for bone, extension in ((UPPER_ARM_BONES[side], 0), (FOREARM_BONES[side], np.inf)):
        offsets, bone_vector = pixel_coordinates - pose.heads[bone, :2], pose.tails[bone, :2] - pose.heads[bone, :2]
        bone_length = max(float(np.linalg.norm(bone_vector)), 1)
        axial_distance = (offsets @ bone_vector / bone_length).clip(0, bone_length + extension)
        arc_lengths.append(start_length + axial_distance)
        bone_distances.append(np.linalg.norm(offsets - axial_distance[..., None] * bone_vector / bone_length, axis=-1))
        start_length += bone_length
    return np.where(bone_distances[0] < bone_distances[1], arc_lengths[0], arc_lengths[1]) / parsed_person.to_pixels(1)
