"""Skin, eyes, eyebrows and eyelashes."""

import bpy
import numpy as np
from mathutils.bvhtree import BVHTree
from PIL import Image
from scipy.ndimage import map_coordinates

from pipelines.samples import blender_meshes
from pipelines.samples.blender_meshes import BlenderObject
from pipelines.samples.body import ANNY_DATA_DIRECTORY, MakeHumanBody
from pipelines.samples.scalar_fields import (
    blend_color,
    compute_gaussian,
    compute_ramp,
    normalize_vectors,
    parse_linear_color,
    sample_noise,
)

EYE_RADIUS_METERS = 0.0145
EYELASH_RADIUS_METERS = 0.00022
EYEBROW_STRAND_RADIUS_METERS = 0.00007
EYELASH_COUNT = 90  # per eye
EYEBROW_STRAND_COUNT = 420  # per eyebrow
EYELID_RAY_COUNT = 80  # per eyelash

FINGERNAIL_COLOR = "e0b0a4"
LIMBUS_COLOR = "1c120d"
SCLERA_COLOR = "d2c6c0"
PUPIL_COLOR = "020202"
EYELASH_COLOR = "0c0908"


def compute_eye_center(body: MakeHumanBody) -> np.ndarray:
    return body.vertex_groups["helper-l-eye"].mean(0)


def build_skin(
    body: MakeHumanBody, skin_color: str, blush_color: str, lip_color: str, subdivision_levels: int
) -> BlenderObject:
    """Build the skin that the garments do not cover: head, neck, arms and ankles."""
    x, _, z = body.vertices[body.faces].mean(1).T
    shoulder, ankle = (body.joint_positions[bone] for bone in ("upperarm_l", "foot_l"))
    is_head_or_neck = (z > shoulder[2] - 0.04) & (np.abs(x) < 0.105)
    is_arm = (np.abs(x) > shoulder[0] + 0.05) & (z > 0.8)
    is_ankle = np.abs(z - ankle[2] - 0.025) < 0.03
    is_exposed = is_head_or_neck | is_arm | is_ankle
    vertex_indices, faces = np.unique(body.faces[is_exposed], return_inverse=True)
    skin = blender_meshes.create_mesh(body.vertices[vertex_indices], faces.reshape(-1, 4))
    skin.data.uv_layers.new().data.foreach_set("uv", body.uv[is_exposed].ravel())
    blender_meshes.apply_modifier(skin, "SUBSURF", levels=subdivision_levels)
    x, y, z = blender_meshes.get_positions(skin).T
    loop_vertex_indices = blender_meshes.read_attribute(skin.data.loops, "vertex_index", 1, np.int32)[:, 0]
    uv = np.zeros((len(x), 2))
    uv[loop_vertex_indices] = blender_meshes.read_attribute(skin.data.uv_layers[0].data, "uv", 2)

    def sample_mask(name: str) -> np.ndarray:
        texture = np.asarray(Image.open(ANNY_DATA_DIRECTORY / f"mpfb2/textures/mpfb_{name}.jpg").convert("L")) / 255
        return map_coordinates(texture, [(1 - uv[:, 1]) * len(texture), uv[:, 0] * len(texture)], order=1)

    eye_center = compute_eye_center(body)
    abs_x = np.abs(x)
    offset_z = z - eye_center[2]
    front_weight = compute_ramp(y, eye_center[1] + 0.03, eye_center[1] + 0.01)
    cheek_blush = 0.55 * compute_gaussian(np.hypot(abs_x - 0.045, offset_z + 0.032), 0.022)
    nose_blush = 0.35 * compute_gaussian(np.hypot(x, offset_z + 0.035), 0.013)
    hand_blush = 0.3 * compute_ramp(abs_x, 0.4, 0.52)
    blush_alpha = front_weight * (cheek_blush + nose_blush) + 0.4 * sample_mask("ears") + hand_blush
    colors = blend_color(parse_linear_color(skin_color), blush_color, blush_alpha)
    colors = blend_color(colors, lip_color, 0.9 * sample_mask("lips") ** 2)
    colors = blend_color(colors, FINGERNAIL_COLOR, 0.7 * sample_mask("fingernails"))
    eyelid_distance = np.hypot((abs_x - eye_center[0] - 0.005) * 0.5, offset_z - 0.004)
    eyelid_weight = front_weight * compute_gaussian(eyelid_distance, 0.009)
    eyelid_tint = 1 - eyelid_weight[:, None] * [0.4, 0.5, 0.5]
    mottling = 1 + 0.015 * sample_noise(1, x * 70, y * 70, z * 70) + 0.02 * sample_noise(2, x * 500, y * 500, z * 500)
    return blender_meshes.assign_material(skin, colors * mottling[:, None] * eyelid_tint, roughness=0.48, specular=0.3)


def build_facial_features(body: MakeHumanBody, iris_color: str, eyebrow_color: str) -> list[BlenderObject]:
    """Build eyeballs, eyelashes and eyebrows. Strand roots are the intersections of frontal rays with the face."""
    eye_center = compute_eye_center(body)
    rng = np.random.default_rng(0)
    scene_objects = []
    for side_sign in (1, -1):
        bpy.ops.mesh.primitive_uv_sphere_add(segments=96, ring_count=96, radius=EYE_RADIUS_METERS)
        eyeball = bpy.context.object
        x, y, z = blender_meshes.get_positions(eyeball).T
        pupil_distance = np.hypot(x - 0.0009 * side_sign, z - 0.0006) / 1.06
        colors = parse_linear_color(iris_color) * (1 - 110 * z[:, None])
        colors = blend_color(colors, LIMBUS_COLOR, compute_ramp(pupil_distance, 0.0046, 0.006))
        colors = blend_color(colors, SCLERA_COLOR, compute_ramp(pupil_distance, 0.0058, 0.0065))
        colors = blend_color(colors, PUPIL_COLOR, compute_ramp(pupil_distance, 0.0026, 0.002))
        blender_meshes.set_positions(eyeball, np.column_stack([x, y, z]) + eye_center * [side_sign, 1, 1])
        scene_objects.append(blender_meshes.assign_material(eyeball, colors, roughness=0.08, specular=0.5))

    body_bvh = BVHTree.FromPolygons(body.vertices.tolist(), body.faces.tolist())

    def cast_frontal_rays(offsets_x: np.ndarray, offsets_z: np.ndarray) -> np.ndarray:
        ray_origins = zip(eye_center[0] + offsets_x, eye_center[2] + offsets_z, strict=True)
        return np.array([body_bvh.ray_cast((x, -1, z), (0, 1, 0))[0] for x, z in ray_origins])

    eyelash_roots = []
    for offset_x in np.linspace(-0.009, 0.0125, EYELASH_COUNT):
        hits = cast_frontal_rays(np.full(EYELID_RAY_COUNT, offset_x), np.linspace(0.011, -0.005, EYELID_RAY_COUNT))
        is_eyelid = (np.linalg.norm(hits - eye_center, axis=1) > EYE_RADIUS_METERS) & (hits[:, 1] < eye_center[1])
        eyelash_roots.append(hits[np.argmin(is_eyelid) - 2])
    # `*_fractions` run from the inner to the outer end of an eyelid or eyebrow, or from the root to the tip.
    eyelid_fractions = np.linspace(0, 1, EYELASH_COUNT)[:, None, None]
    strand_fractions = np.linspace(0, 1, 4)[:, None]
    eyelash_directions = normalize_vectors(
        [0, -1, -0.1]
        + eyelid_fractions * [0.7, 0, 0]
        + strand_fractions * [0, 0, 0.55]
        + rng.normal(0, 0.1, (EYELASH_COUNT, 1, 3))
    )
    eyelash_lengths = 0.004 + 0.004 * eyelid_fractions
    eyelashes = np.array(eyelash_roots)[:, None] + eyelash_lengths * strand_fractions * eyelash_directions

    brow_fractions = rng.random(EYEBROW_STRAND_COUNT) ** 1.15
    jitter_z = rng.normal(0, 0.0016, EYEBROW_STRAND_COUNT)
    arch_z = np.interp(brow_fractions, [0, 0.35, 0.65, 1], [0.0135, 0.017, 0.019, 0.016])
    eyebrow_roots = cast_frontal_rays(-0.018 + 0.041 * brow_fractions, arch_z + jitter_z * (1.25 - brow_fractions))
    eyebrow_directions = normalize_vectors(
        np.column_stack([0.4 + brow_fractions, 0.9 * brow_fractions**2 - 0.1, 0.6 - 1.2 * brow_fractions])
    )
    eyebrows = eyebrow_roots[:, None] - [0, 0.0004, 0] + 0.005 * strand_fractions * eyebrow_directions[:, None]

    for strand_points, color, radius in (
        (eyelashes, EYELASH_COLOR, EYELASH_RADIUS_METERS),
        (eyebrows, eyebrow_color, EYEBROW_STRAND_RADIUS_METERS),
    ):
        strands = blender_meshes.create_strands(np.concatenate([strand_points, strand_points * [-1, 1, 1]]), radius)
        blender_meshes.assign_material(strands, parse_linear_color(color), roughness=0.7, specular=0.05)
        scene_objects.append(strands)
    return scene_objects
