"""Blender meshes and strands, converted from and to arrays."""

from collections.abc import Callable
from typing import TypeAlias

import bpy
import numpy as np
from scipy.spatial import ConvexHull

BlenderObject: TypeAlias = bpy.types.Object

COLOR_ATTRIBUTE_NAME = "colour"  # Renaming the attribute changes pixel values of the Cycles render.
FINITE_DIFFERENCE_STEP_METERS = 1e-5
MIN_SQUARED_GRADIENT_NORM = 0.25


def _create_scene_object(data: bpy.types.ID) -> BlenderObject:
    scene_object = bpy.data.objects.new(data.name, data)
    bpy.context.collection.objects.link(scene_object)
    return scene_object


def create_mesh(points: np.ndarray, faces: np.ndarray) -> BlenderObject:
    data = bpy.data.meshes.new("mesh")
    data.from_pydata(points.tolist(), [], faces.tolist())
    return _create_scene_object(data)


def create_strands(strand_points: np.ndarray, radius: float, tip_radius_fraction: float = 0.3) -> BlenderObject:
    """Create hair curves through (strands, points, 3) `strand_points`, tapering to `tip_radius_fraction * radius`."""
    strand_count, point_count, _ = strand_points.shape
    scene_object = _create_scene_object(bpy.data.hair_curves.new("strands"))
    scene_object.data.add_curves([point_count] * strand_count)
    set_positions(scene_object, strand_points)
    radii = np.tile(radius * (1 - (1 - tip_radius_fraction) * np.linspace(0, 1, point_count) ** 3), strand_count)
    scene_object.data.attributes.new("radius", "FLOAT", "POINT").data.foreach_set("value", radii)
    return scene_object


def read_attribute(
    collection: bpy.types.bpy_prop_collection, attribute_name: str, component_count: int, dtype: type = np.float32
) -> np.ndarray:
    values: np.ndarray = np.empty(len(collection) * component_count, dtype)
    collection.foreach_get(attribute_name, values)
    return values.reshape(-1, component_count)


def get_positions(scene_object: BlenderObject) -> np.ndarray:
    return read_attribute(scene_object.data.attributes["position"].data, "vector", 3)


def set_positions(scene_object: BlenderObject, points: np.ndarray) -> None:
    scene_object.data.attributes["position"].data.foreach_set("vector", points.astype(np.float32).ravel())
    if scene_object.type == "MESH":
        scene_object.data.update()  # Recomputes the normals.
    scene_object.data.update_tag()


def displace_along_normals(scene_object: BlenderObject, displacements: np.ndarray) -> None:
    normals = read_attribute(scene_object.data.vertex_normals, "vector", 3)
    set_positions(scene_object, get_positions(scene_object) + displacements[:, None] * normals)


def apply_modifier(scene_object: BlenderObject, modifier_type: str, **settings: object) -> BlenderObject:
    modifier = scene_object.modifiers.new(modifier_type, modifier_type)
    for name, value in settings.items():
        setattr(modifier, name, value)
    evaluated_object = scene_object.evaluated_get(bpy.context.evaluated_depsgraph_get())
    scene_object.data = bpy.data.meshes.new_from_object(evaluated_object)
    scene_object.modifiers.clear()
    return scene_object


def remesh_convex_hulls(point_clouds: list[np.ndarray], voxel_size: float, smoothing_radius: float) -> BlenderObject:
    """Create one uniform mesh around the convex hulls of `point_clouds`, which span concavities as cloth does."""
    points = np.concatenate(point_clouds)
    faces = []
    vertex_offset = 0
    for point_cloud in point_clouds:
        hull = ConvexHull(point_cloud)
        a, b, c = point_cloud[hull.simplices].transpose(1, 0, 2)
        is_outward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(1, keepdims=True) > 0
        faces.append(vertex_offset + np.where(is_outward, hull.simplices, hull.simplices[:, ::-1]))
        vertex_offset += len(point_cloud)
    scene_object = create_mesh(points, np.concatenate(faces))
    apply_modifier(scene_object, "REMESH", mode="VOXEL", voxel_size=voxel_size)
    iteration_count = round(2 * (smoothing_radius / voxel_size) ** 2)
    return apply_modifier(scene_object, "SMOOTH", factor=1.0, iterations=iteration_count)


def trim_mesh(scene_object: BlenderObject, compute_distance: Callable[[np.ndarray], np.ndarray]) -> BlenderObject:
    """Replace a quad mesh by its part where `compute_distance` is positive, with the boundary projected to zero."""
    points = get_positions(scene_object).astype(float)
    faces = read_attribute(scene_object.data.loops, "vertex_index", 1, np.int32).reshape(-1, 4)
    bpy.data.objects.remove(scene_object)
    vertex_indices, faces = np.unique(faces[(compute_distance(points)[faces] > 0).any(1)], return_inverse=True)
    points = points[vertex_indices]
    distances = compute_distance(points)
    differences = [compute_distance(points + step) - distances for step in FINITE_DIFFERENCE_STEP_METERS * np.eye(3)]
    gradients = np.stack(differences, 1) / FINITE_DIFFERENCE_STEP_METERS
    squared_norms = np.maximum((gradients**2).sum(1, keepdims=True), MIN_SQUARED_GRADIENT_NORM)
    points -= np.minimum(distances, 0)[:, None] * gradients / squared_norms
    return create_mesh(points, faces.reshape(-1, 4))


def assign_material(
    scene_object: BlenderObject, colors: np.ndarray, roughness: float, specular: float
) -> BlenderObject:
    """Assign a material to `scene_object`. `colors` is linear RGB, (3,) or (points, 3)."""
    rgba = np.ones((len(get_positions(scene_object)), 4), np.float32)
    rgba[:, :3] = colors
    color_attribute = scene_object.data.attributes.new(COLOR_ATTRIBUTE_NAME, "FLOAT_COLOR", "POINT")
    color_attribute.data.foreach_set("color", rgba.ravel())
    material = bpy.data.materials.new("material")
    shader = material.node_tree.nodes["Principled BSDF"]
    color_node = material.node_tree.nodes.new("ShaderNodeAttribute")
    color_node.attribute_name = COLOR_ATTRIBUTE_NAME
    material.node_tree.links.new(color_node.outputs["Color"], shader.inputs["Base Color"])
    shader.inputs["Roughness"].default_value = roughness
    shader.inputs["Specular IOR Level"].default_value = specular
    scene_object.data.materials.clear()
    scene_object.data.materials.append(material)
    if scene_object.type == "MESH":
        scene_object.data.shade_smooth()
    return scene_object
