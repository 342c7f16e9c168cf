"""Baking of the skin detail maps and face landmarks, which have a higher resolution than the template mesh."""

from dataclasses import dataclass
from pathlib import Path

import anny
import cv2
import numpy as np
from scipy.spatial import KDTree

from odpg_video.avatar.body.face_landmarks import detect_face_landmarks
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.rasterizer import interpolate_vertex_attributes, rasterize_mesh
from odpg_video.avatar.geometry.template_landmarks import ARM_LENGTH_METERS
from odpg_video.avatar.geometry.template_maps import DETAIL_MAP_CHARTS
from odpg_video.avatar.geometry.texture_projection import project_charts, sample_at_uv
from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, Chart
from odpg_video.imaging.filters import blur_image, fill_nearest
from odpg_video.utils.numeric import smoothstep
from pipelines.assets.template.source_body import AnnyBody

TEXTURE_DIRECTORY = Path(anny.__file__).parent / "data" / "mpfb2" / "textures"
TEXELS_PER_METER = 600


@dataclass(frozen=True)
class DetailMapConfig:
    """Parameters of the skin detail maps. A pair named `*_blend_*` is the start and end of a smoothstep."""

    sample_count: int = 1_000_000
    # Ambient occlusion is estimated from the elevation of neighboring samples above the tangent plane.
    neighbor_stride: int = 10
    neighbor_count: int = 96
    distance_bias_meters: float = 0.002
    flat_surface_gain: float = 0.7
    occlusion_weight: float = 2.2
    curvature_weight: float = 0.9
    curvature_range: tuple[float, float] = (-0.12, 0.1)
    hand_blend_axial_meters: tuple[float, float] = (ARM_LENGTH_METERS, ARM_LENGTH_METERS + 0.03)
    hand_redness: float = 0.35
    knuckle_redness: float = 0.6
    knuckle_radius_meters: float = 0.013
    elbow_knee_redness: float = 0.7
    elbow_knee_radius_meters: float = 0.04
    elbow_depth_meters: float = 0.035  # from the joint back to the skin
    knee_depth_meters: float = 0.05  # from the joint forward to the skin
    palm_weight: float = 0.7
    palm_blend_cosines: tuple[float, float] = (0, -0.6)
    palm_max_forward_meters: float = 0.045  # excludes the thumb
    head_and_arm_sigma_texels: float = 0.9
    default_sigma_texels: float = 2.5


@dataclass(frozen=True)
class PortraitConfig:
    """Parameters of the orthographic portrait on which face landmarks are detected. Colors are RGB from 0 to 1."""

    sample_count: int = 2_000_000
    side_pixels: int = 400
    pixels_per_meter: int = 1000
    origin_meters: tuple[float, float, float] = (-0.2, -0.84, 0)  # the top left corner
    head_max_y_meters: float = -0.5
    skin_color: tuple[float, float, float] = (0.85, 0.66, 0.56)
    lip_color: tuple[float, float, float] = (0.72, 0.4, 0.4)
    sclera_color: tuple[float, float, float] = (0.9, 0.88, 0.86)
    iris_color: tuple[float, float, float] = (0.15, 0.1, 0.07)
    eyebrow_color: tuple[float, float, float] = (0.3, 0.2, 0.15)
    background_gray: float = 0.9
    eyeball_radius_meters: float = 0.0152
    iris_radius_meters: float = 0.0055
    ambient_intensity: float = 0.35
    diffuse_intensity: float = 0.65
    light_direction: tuple[float, float, float] = (0, -0.35, -0.94)
    blur_sigma_pixels: float = 0.6
    head_center_pixels: tuple[float, float] = (200.0, 210)
    head_up_pixels: tuple[float, float] = (0.0, -200)


DETAIL_MAP = DetailMapConfig()
PORTRAIT = PortraitConfig()


def sample_region_mask(region_name: str, uv: np.ndarray) -> np.ndarray:
    """Return the (point,) values, from 0 to 1, of one of anny's region mask textures at (point, 2) `uv`."""
    texture = cv2.imread(str(TEXTURE_DIRECTORY / f"mpfb_{region_name}.jpg"), cv2.IMREAD_GRAYSCALE)[::-1]
    return sample_at_uv(texture, uv) / 255


def bake_skin_detail_maps(mesh: Mesh, source_body: AnnyBody) -> dict[str, np.ndarray]:
    """Return an (H, W, 4) uint8 map for each chart in `DETAIL_MAP_CHARTS`, with the channels of `SkinDetailMaps`."""
    config = DETAIL_MAP
    arm_cylinder = CHART_CYLINDERS[Chart.LEFT_ARM]
    sample_points, sample_normals, sample_uv = source_body.sample_surface(config.sample_count)
    dense_tree = KDTree(sample_points)
    sparse_tree = KDTree(sample_points[:: config.neighbor_stride])
    detail_maps = {}
    for projection in project_charts(mesh, mesh.vertices[mesh.faces, :2], mesh.compute_normals(), TEXELS_PER_METER):
        if projection.chart not in DETAIL_MAP_CHARTS:
            continue
        sample_indices = dense_tree.query(projection.template_positions[projection.coverage_mask])[1]
        points = sample_points[sample_indices]
        normals = sample_normals[sample_indices]
        uv = sample_uv[sample_indices]

        neighbor_offsets = sparse_tree.data[sparse_tree.query(points, config.neighbor_count)[1]] - points[:, None]
        neighbor_distances = np.linalg.norm(neighbor_offsets, axis=2) + config.distance_bias_meters
        elevation_sines = np.einsum("pkc,pc->pk", neighbor_offsets, normals) / neighbor_distances
        occlusion = elevation_sines.clip(0).mean(1)
        curvature = elevation_sines.mean(1).clip(*config.curvature_range)
        occlusion_gain = (
            config.flat_surface_gain - config.occlusion_weight * occlusion - config.curvature_weight * curvature
        )

        _, axial, forward = arm_cylinder.to_local_coordinates(points).T
        # Positive on the back of the hand, negative on the palm.
        dorsal_cosines = arm_cylinder.to_local_coordinates(normals + arm_cylinder.origin)[:, 0]
        hand_weight = (projection.chart == Chart.LEFT_ARM) * smoothstep(*config.hand_blend_axial_meters, axial)
        knuckles = [
            source_body.get_joint_position(f"finger{finger}-{joint}.L") for finger in range(1, 6) for joint in (1, 2, 3)
        ][1:]
        elbow = source_body.get_joint_position("lowerarm01.L") + (0, 0, config.elbow_depth_meters)
        knee = source_body.get_joint_position("lowerleg01.L") - (0, 0, config.knee_depth_meters)
        knuckle_falloff = np.exp(-((KDTree(knuckles).query(points)[0] / config.knuckle_radius_meters) ** 4))
        elbow_knee_falloff = np.exp(-((KDTree([elbow, knee]).query(points)[0] / config.elbow_knee_radius_meters) ** 2))
        redness = config.hand_redness * hand_weight + config.knuckle_redness * knuckle_falloff * (dorsal_cosines > 0)
        redness += config.elbow_knee_redness * elbow_knee_falloff

        palmar_weight = smoothstep(*config.palm_blend_cosines, dorsal_cosines)
        palm_mask = config.palm_weight * hand_weight * palmar_weight * (forward < config.palm_max_forward_meters)
        palm_and_nail_mask = np.maximum(palm_mask, sample_region_mask("fingernails", uv))
        ear_mask = sample_region_mask("ears", uv)

        detail_map = np.zeros((*projection.coverage_mask.shape, 4), np.float32)
        detail_map[projection.coverage_mask] = np.stack([occlusion_gain, redness, palm_and_nail_mask, ear_mask], 1)
        is_head_or_arm = projection.chart in (Chart.HEAD, Chart.LEFT_ARM)
        sigma = config.head_and_arm_sigma_texels if is_head_or_arm else config.default_sigma_texels
        detail_map = blur_image(fill_nearest(detail_map, projection.coverage_mask), sigma)
        quantized_map = (detail_map.clip(0, 1) * 63).round().astype(np.uint8) * 4  # 6 bits, from 0 to 252
        detail_maps[f"details_{projection.chart.name.lower()}"] = quantized_map
    return detail_maps


def detect_template_face_landmarks(source_body: AnnyBody) -> np.ndarray:
    """Return the (468, 3) landmarks, in template space, that `detect_face_landmarks` finds on a rendered portrait.

    Person images use the same detector, so its systematic errors cancel.
    """
    config = PORTRAIT
    origin = np.array(config.origin_meters)
    points, normals, uv = source_body.sample_surface(config.sample_count)
    head_mask = points[:, 1] < config.head_max_y_meters
    points, normals, uv = points[head_mask], normals[head_mask], uv[head_mask]

    # (x, y, z) is relative to the center of the nearer eye. The eyebrow is drawn along a parabola.
    x, y, z = (np.column_stack([np.abs(points[:, 0]), points[:, 1:]]) - source_body.get_joint_position("eye.L")).T
    eyebrow_mask = smoothstep(0.004, 0.002, np.abs(y + 0.021 - 9 * (x - 0.007) ** 2)) * (np.abs(x - 0.003) < 0.023)
    colors = np.tile(config.skin_color, (len(points), 1))
    for region_mask, region_color in (
        (sample_region_mask("lips", uv), config.lip_color),
        (np.linalg.norm([x, y, z], axis=0) < config.eyeball_radius_meters, config.sclera_color),
        (np.hypot(x, y) < config.iris_radius_meters, config.iris_color),
        (eyebrow_mask, config.eyebrow_color),
    ):
        colors += region_mask[:, None] * (np.array(region_color) - colors)
    colors *= config.ambient_intensity + config.diffuse_intensity * (normals @ config.light_direction).clip(0)[:, None]

    pixel_vertices = ((source_body.vertices - origin) * config.pixels_per_meter).astype(np.float32)
    faces = source_body.faces.astype(np.int32)
    pix_to_face = rasterize_mesh(pixel_vertices, faces, config.side_pixels, config.side_pixels).pix_to_face
    positions = interpolate_vertex_attributes(
        pix_to_face, pixel_vertices, faces, source_body.vertices.astype(np.float32)
    )
    portrait = np.where(pix_to_face[..., None] < 0, config.background_gray, colors[KDTree(points).query(positions)[1]])
    image = (blur_image(portrait, config.blur_sigma_pixels) * 255).astype(np.uint8)

    pixel_landmarks = detect_face_landmarks(image, np.array(config.head_center_pixels), np.array(config.head_up_pixels))
    assert pixel_landmarks is not None
    surface_z = positions[pixel_landmarks[:, 1].astype(int), pixel_landmarks[:, 0].astype(int), 2]
    landmarks = pixel_landmarks / config.pixels_per_meter + origin
    # The detector's depth is relative, so align it with the surface.
    return (landmarks + (0, 0, np.median(surface_z - landmarks[:, 2]))).astype(np.float32)
