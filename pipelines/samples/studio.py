"""A studio scene with a seamless backdrop, area lights and a camera, path-traced by Cycles."""

import tempfile
from pathlib import Path

import bpy
import numpy as np
from mathutils import Vector
from PIL import Image

from pipelines.samples import blender_meshes
from pipelines.samples.scalar_fields import parse_linear_color

WORLD_RGBA = 0.33, 0.33, 0.35, 1
# Position and width in meters, and power in watts.
AREA_LIGHTS = ((-2.6, -2.6, 2.9), 1.8, 150), ((2.6, -3.2, 1.3), 2.5, 30), ((1.4, 1.0, 3), 1.2, 22)
LIGHT_TARGET_HEIGHT_METERS = 1.1

CAMERA_DISTANCE_METERS = 4.6
CAMERA_HEIGHT_METERS = 1.15
CAMERA_TARGET_HEIGHT_FRACTION = 0.435  # of the view height

MAX_BOUNCE_COUNT = 3
FILTER_WIDTH_PIXELS = 1.2
ADAPTIVE_NOISE_THRESHOLD = 0.02


def _set_look_at_transform(
    scene_object: blender_meshes.BlenderObject, position: tuple[float, float, float], target_height: float
) -> None:
    scene_object.location = position
    view_direction = Vector((0, 0, target_height)) - scene_object.location
    scene_object.rotation_euler = view_direction.to_track_quat("-Z", "Y").to_euler()


def build_scene(backdrop_color: str, size: tuple[int, int], view_height: float, sample_count: int) -> None:
    """Reset Blender to an empty studio whose image spans `view_height` meters at the character."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    arc_angles = np.linspace(0, np.pi / 2, 24)
    arc = zip(0.8 + 1.2 * np.sin(arc_angles), 1.2 - 1.2 * np.cos(arc_angles), strict=True)
    backdrop_profile = [(-6, 0), *arc, (2, 3.2)]
    vertices = np.array([(x, y, z) for y, z in backdrop_profile for x in (-4, 4)])
    faces = 2 * np.arange(len(backdrop_profile) - 1)[:, None] + [0, 1, 3, 2]
    backdrop = blender_meshes.create_mesh(vertices, faces)
    blender_meshes.assign_material(backdrop, parse_linear_color(backdrop_color), roughness=1, specular=0)

    scene.world = bpy.data.worlds.new("world")
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = WORLD_RGBA
    for position, width, power in AREA_LIGHTS:
        bpy.ops.object.light_add(type="AREA")
        light = bpy.context.object
        light.data.size = width
        light.data.energy = power
        _set_look_at_transform(light, position, LIGHT_TARGET_HEIGHT_METERS)

    bpy.ops.object.camera_add()
    scene.camera = bpy.context.object
    camera_position = 0, -CAMERA_DISTANCE_METERS, CAMERA_HEIGHT_METERS
    _set_look_at_transform(scene.camera, camera_position, CAMERA_TARGET_HEIGHT_FRACTION * view_height)
    scene.camera.data.lens = scene.camera.data.sensor_width * CAMERA_DISTANCE_METERS / view_height

    scene.render.engine = "CYCLES"
    scene.render.resolution_x, scene.render.resolution_y = size
    scene.render.use_persistent_data = True
    scene.cycles.samples = sample_count
    scene.cycles.max_bounces = MAX_BOUNCE_COUNT
    scene.cycles.filter_width = FILTER_WIDTH_PIXELS
    scene.cycles.use_light_tree = False
    scene.cycles.adaptive_threshold = ADAPTIVE_NOISE_THRESHOLD
    scene.cycles.denoising_quality = "BALANCED"
    scene.cycles.denoising_prefilter = "FAST"
    scene.view_settings.view_transform = "Standard"


def render_image() -> Image.Image:
    with tempfile.TemporaryDirectory() as directory:
        bpy.context.scene.render.filepath = str(Path(directory, "render.png"))
        bpy.ops.render.render(write_still=True)
        return Image.open(bpy.context.scene.render.filepath).convert("RGB")
