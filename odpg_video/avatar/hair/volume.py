"""The hair volume: the matte's silhouette, inflated around the head and draped on the clothing."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.geometry.rasterizer import FAR_DEPTH, rasterize_mesh
from odpg_video.avatar.geometry.template_landmarks import (
    ABOVE_NAPE_RAMP_Y_METERS,
    BELOW_EAR_RAMP_Y_METERS,
    FOREHEAD_RAMP_Y_METERS,
    NAPE_Y_METERS,
    UPPER_BODY_HALF_WIDTH_METERS,
    compute_hairline_distance,
)
from odpg_video.avatar.geometry.texture_projection import TexturedMesh
from odpg_video.avatar.hair.matting import HairMatte
from odpg_video.avatar.hair.surface_nets import extract_isosurface
from odpg_video.imaging.filters import blur_image, dilate_mask, erode_mask, fill_nearest, sample_image
from odpg_video.utils.numeric import smoothstep

# The body's middle depth is extrapolated from a band inside its silhouette.
SILHOUETTE_BAND_METERS = 0.01
MIDDLE_DEPTH_SIGMA_METERS = 0.02

DRAPED_HAIR_THICKNESS_METERS = 0.016  # on the chest and the back
LONG_HAIR_RAMP_Y_METERS = (NAPE_Y_METERS, NAPE_Y_METERS + 0.07)  # the lowest point of the hair

# Voxelization.
VOXEL_SIZE_METERS = 0.0095
ANTIALIASING_SIGMA_VOXELS = 0.25
FIELD_SIGMA_VOXELS = (0.5, 0.5, 0.8)  # (row, column, depth)


@dataclass(frozen=True)
class HairVolumeParameters:
    """Tuned values of `build_hair_volume`. A slope is depth divided by distance in the image plane."""

    alpha_sigma_meters: float = 0.005
    min_alpha: float = 0.65
    radius_range_meters: tuple[float, float] = (0.07, 0.15)  # of the inflation profile
    skull_radius_meters: float = 0.08
    max_excess_radius_meters: float = 0.06
    # The thickness of the hair, measured outside the head's silhouette.
    min_head_weight: float = 0.9
    thickness_percentile: int = 65
    min_thickness_meters: float = 0.004
    max_thickness_meters: float = 0.07
    # The front surface.
    front_extent_meters: float = 0.1
    face_depth_sigma_meters: float = 0.012
    face_edge_slope: float = 0.55
    forehead_extra_slope: float = 0.2
    front_edge_slope: float = 0.8
    front_edge_thickness_meters: float = 0.004  # below the nape
    front_head_thinning_meters: float = 0.008
    occluded_margin_meters: float = 0.04  # behind the body's front surface, where the image has no hair
    fallback_depth_meters: float = 0.012  # of either surface outside its silhouette
    jaw_clearance_meters: float = 0.028  # added below the ears, so that occluded hair stays behind the jaw
    # The back surface.
    back_edge_slope: float = 0.3
    back_edge_inset_meters: float = 0.003
    min_skull_depth_meters: float = 0.06
    back_inset_meters: float = 0.012
    hanging_slope: float = 0.12  # the maximum forward slope of long hair
    hanging_ramp_meters: tuple[float, float] = (0, 0.03)  # `smoothstep` edges of the distance inside the silhouette


@dataclass(frozen=True)
class BackSilhouetteParameters:
    """Tuned values of `_estimate_back_silhouette`."""

    # A small region below the lowest observed hair, which extends the convex hull of long hair.
    tip_extension_meters: float = 0.04
    tip_half_width_meters: float = 0.05
    tip_half_height_meters: float = 0.005
    # The lower boundary of long hair, a parabola in x with noise.
    center_extension_meters: float = 0.03
    curvature_per_meter: float = 4.5
    noise_origin_meters: tuple[float, float, float] = (0, -0.5, 0.08)
    noise_octaves: tuple[tuple[float, float], ...] = ((0.014, 0.004), (0.04, 0.004))  # (width, amplitude) in meters
    # Mask filtering.
    occluder_dilation_meters: float = 0.008
    occluder_erosion_meters: float = 0.014
    sigma_meters: float = 0.004


HAIR_VOLUME = HairVolumeParameters()
BACK_SILHOUETTE = BackSilhouetteParameters()


@dataclass(frozen=True)
class UpperBodyDepth:
    """(H, W) depth maps of the clothed head and torso over the crop of a `HairMatte`, in pixels of the person image."""

    near_depth: np.ndarray  # equal to `middle_depth` outside `coverage_mask`, as is `far_depth`
    far_depth: np.ndarray
    middle_depth: np.ndarray  # smoothed, and extrapolated beyond the silhouette
    coverage_mask: np.ndarray  # bool
    scalp_mask: np.ndarray  # bool, the convex hull of the projected scalp

    @classmethod
    def from_meshes(cls, parsed_person: ParsedPerson, matte: HairMatte, surfaces: list[TexturedMesh]) -> UpperBodyDepth:
        """Rasterize `surfaces`, the body and then its garments, from the front and from the back."""
        height, width = matte.alpha.shape
        pixels_per_meter = parsed_person.to_pixels(1)
        depth_buffers = np.full((2, height, width), FAR_DEPTH)
        for surface in surfaces:
            face_x = surface.mesh.template_vertices[surface.mesh.faces[:, 0], 0]
            opaque_mask = surface.compute_corner_alpha().max(1) > 0.5
            mesh = surface.mesh.select_faces((np.abs(face_x) < UPPER_BODY_HALF_WIDTH_METERS) & opaque_mask)
            points = parsed_person.skin_mesh(mesh) - matte.crop_origin
            for depth_buffer, z_sign in zip(depth_buffers, (1, -1), strict=True):
                depth = rasterize_mesh(points * np.array([1, 1, z_sign], np.float32), mesh.faces, width, height).depth
                np.minimum(depth_buffer, depth, out=depth_buffer)
        near_depth, far_depth = depth_buffers[0], -depth_buffers[1]
        coverage_mask = near_depth < FAR_DEPTH

        body_mesh = surfaces[0].mesh
        body_points = parsed_person.skin_mesh(body_mesh) - matte.crop_origin
        scalp_points = body_points[compute_hairline_distance(body_mesh.template_vertices) > 0, :2]
        scalp_hull = cv2.convexHull(scalp_points.astype(np.int32))
        scalp_mask = cv2.fillConvexPoly(np.zeros(near_depth.shape, np.uint8), scalp_hull, [1]) > 0

        band_mask = coverage_mask & ~erode_mask(coverage_mask, SILHOUETTE_BAND_METERS * pixels_per_meter)
        middle_depth = fill_nearest((near_depth + far_depth) / 2, band_mask)
        middle_depth = blur_image(middle_depth, MIDDLE_DEPTH_SIGMA_METERS * pixels_per_meter)
        near_depth = np.where(coverage_mask, near_depth, middle_depth)
        far_depth = np.where(coverage_mask, far_depth, middle_depth)
        return cls(near_depth, far_depth, middle_depth, coverage_mask, scalp_mask)


def build_hair_volume(
    parsed_person: ParsedPerson, matte: HairMatte, body_depth: UpperBodyDepth
) -> tuple[np.ndarray, np.ndarray]:
    """Return the volume's (vertex, 3) image-space points and (face, 3) indices.

    The volume lies between a front and a back depth map. From the front it is visible only where `matte` has hair.
    """
    params = HAIR_VOLUME
    pixels_per_meter = parsed_person.to_pixels(1)
    y, x = np.indices(matte.alpha.shape, np.float32) + 0.5
    template_positions = matte.to_template_space(np.dstack([x, y, body_depth.middle_depth]) + matte.crop_origin)
    front_mask = blur_image(matte.alpha, params.alpha_sigma_meters * pixels_per_meter) > params.min_alpha
    back_mask = _estimate_back_silhouette(front_mask, matte, body_depth, template_positions, pixels_per_meter)

    # Distances and depths below are in meters, and depths are relative to `body_depth.middle_depth`.
    inside_distance = _compute_distance_transform(back_mask | front_mask) / pixels_per_meter
    front_edge_distance = _compute_distance_transform(front_mask) / pixels_per_meter
    radius = np.clip(inside_distance.max(), *params.radius_range_meters)
    inflation_profile = np.sqrt(1 - (1 - np.minimum(inside_distance / radius, 1)) ** 2)
    body_near = (body_depth.near_depth - body_depth.middle_depth) / pixels_per_meter
    body_far = (body_depth.far_depth - body_depth.middle_depth) / pixels_per_meter
    head_weight = smoothstep(*ABOVE_NAPE_RAMP_Y_METERS, template_positions[..., 1])
    excess_radius = np.clip(radius - params.skull_radius_meters, 0, params.max_excess_radius_meters)
    body_distance = _compute_distance_transform(~body_depth.coverage_mask) / pixels_per_meter
    thickness_samples = body_distance[front_mask & (head_weight > params.min_head_weight)]
    thickness = params.min_thickness_meters
    if len(thickness_samples):
        measured_thickness = np.percentile(thickness_samples, params.thickness_percentile)
        thickness = np.clip(measured_thickness, params.min_thickness_meters, params.max_thickness_meters)

    # The front surface rises from the boundary of the face with a limited slope, so that the face is not recessed.
    exposed_mask = body_depth.coverage_mask & ~front_mask
    exposed_depth = body_near
    if exposed_mask.any():
        exposed_depth = blur_image(
            fill_nearest(body_near, exposed_mask), params.face_depth_sigma_meters * pixels_per_meter
        )
    forehead_weight = smoothstep(*FOREHEAD_RAMP_Y_METERS, template_positions[..., 1])
    max_slope = params.face_edge_slope + params.forehead_extra_slope * forehead_weight
    front_depth = np.maximum(
        -inflation_profile * (params.front_extent_meters + excess_radius),
        exposed_depth - max_slope * _compute_distance_transform(~exposed_mask) / pixels_per_meter,
    )
    front_thickness = np.minimum(
        params.front_edge_slope * front_edge_distance + params.front_edge_thickness_meters * (1 - head_weight),
        DRAPED_HAIR_THICKNESS_METERS - params.front_head_thinning_meters * head_weight,
    )
    jaw_clearance = params.jaw_clearance_meters * smoothstep(*BELOW_EAR_RAMP_Y_METERS, template_positions[..., 1])
    front_depth = np.where(
        front_mask,
        np.minimum(front_depth, body_near - front_thickness),
        np.maximum(body_near + params.occluded_margin_meters, params.fallback_depth_meters + jaw_clearance),
    )

    back_edge_pixels = _compute_distance_transform(back_mask)
    back_thickness = np.minimum(
        params.back_edge_slope * back_edge_pixels / pixels_per_meter - params.back_edge_inset_meters,
        DRAPED_HAIR_THICKNESS_METERS
        + head_weight * (min(thickness, DRAPED_HAIR_THICKNESS_METERS) - DRAPED_HAIR_THICKNESS_METERS),
    )
    skull_depth = body_far[body_depth.scalp_mask].max(initial=params.min_skull_depth_meters)
    back_extent = skull_depth - params.back_inset_meters + thickness
    back_depth = np.maximum(inflation_profile * back_extent, body_far + back_thickness)
    # Long hair hangs from the back of the skull instead of following the nape: a running maximum down each column.
    shear = (body_depth.middle_depth + params.hanging_slope * y) / pixels_per_meter
    hanging_depth = np.maximum.accumulate(back_depth + shear) - shear
    interior_weight = smoothstep(*params.hanging_ramp_meters, back_edge_pixels / pixels_per_meter)
    hanging_weight = _compute_long_hair_weight(front_mask, template_positions) * interior_weight
    back_depth += hanging_weight * (hanging_depth - back_depth)
    back_depth = np.where(back_mask, back_depth, params.fallback_depth_meters)

    # Sample a truncated signed distance field on a (row, column, depth) voxel grid.
    voxel_pixels = VOXEL_SIZE_METERS * pixels_per_meter
    grid = np.meshgrid(*(np.arange(0, side, voxel_pixels, dtype=np.float32) for side in front_mask.shape[::-1]))
    signed_distance = _compute_distance_transform(~(back_mask | front_mask)) / pixels_per_meter - inside_distance
    front_depth, back_depth, signed_distance, middle_depth = (
        sample_image(blur_image(values, ANTIALIASING_SIGMA_VOXELS * voxel_pixels), np.dstack(grid))[..., None]
        for values in (front_depth, back_depth, signed_distance, body_depth.middle_depth / pixels_per_meter)
    )
    z_start = (front_depth + middle_depth).min() - VOXEL_SIZE_METERS
    z_stop = (back_depth + middle_depth).max() + 2 * VOXEL_SIZE_METERS
    z = np.arange(z_start, z_stop, VOXEL_SIZE_METERS, dtype=np.float32)
    z_distance = np.maximum(front_depth + middle_depth - z, z - back_depth - middle_depth)
    field = np.maximum(z_distance, signed_distance).clip(-VOXEL_SIZE_METERS, VOXEL_SIZE_METERS)
    vertices, faces = extract_isosurface(ndimage.gaussian_filter(field, FIELD_SIGMA_VOXELS))
    # Swapping rows and columns to (x, y) reverses the orientation, so the winding order is reversed too.
    points = vertices[:, [1, 0, 2]] * voxel_pixels + matte.crop_origin + (0.5, 0.5, z[0] * pixels_per_meter)
    return points.astype(np.float32), faces[:, ::-1]


def _estimate_back_silhouette(
    hair_mask: np.ndarray,
    matte: HairMatte,
    body_depth: UpperBodyDepth,
    template_positions: np.ndarray,
    pixels_per_meter: float,
) -> np.ndarray:
    """Return the (H, W) mask of the hair behind the body, from the convex hull of `hair_mask` and the scalp.

    Long hair is longest at the midline and has a noisy lower boundary.
    """
    params = BACK_SILHOUETTE
    x, y = template_positions[..., 0], template_positions[..., 1]
    bottom_y = template_positions[hair_mask, 1].max(initial=-1)
    long_hair_weight = _compute_long_hair_weight(hair_mask, template_positions)
    tip_mask = (
        (long_hair_weight > 0)
        & (np.abs(x) < params.tip_half_width_meters)
        & (np.abs(y - bottom_y - params.tip_extension_meters * long_hair_weight) < params.tip_half_height_meters)
    )
    hull = cv2.convexHull(np.argwhere(hair_mask | body_depth.scalp_mask | tip_mask)[:, ::-1].astype(np.int32))
    hull_mask = cv2.fillConvexPoly(np.zeros(hair_mask.shape, np.uint8), hull, [1]) > 0

    noise_points = template_positions * np.array([1, 0, 0], np.float32) + params.noise_origin_meters
    length_noise = matte.strand_texture.sample_noise(noise_points, params.noise_octaves)
    extension = params.center_extension_meters - params.curvature_per_meter * x**2 + length_noise
    boundary_y = max(bottom_y, NAPE_Y_METERS) + long_hair_weight * extension

    # Unobserved hair is added only where the person occludes it in the image.
    occluder_mask = (
        body_depth.coverage_mask | hair_mask | matte.person_mask & (y > NAPE_Y_METERS) & (long_hair_weight > 0.5)
    )
    occluder_mask = dilate_mask(occluder_mask, params.occluder_dilation_meters * pixels_per_meter)
    occluder_mask = erode_mask(occluder_mask, params.occluder_erosion_meters * pixels_per_meter)
    back_mask = hull_mask & (occluder_mask | hair_mask) & ((y < boundary_y) | ~body_depth.coverage_mask)
    return blur_image(back_mask, params.sigma_meters * pixels_per_meter) > 0.5


def _compute_long_hair_weight(hair_mask: np.ndarray, template_positions: np.ndarray) -> np.ndarray:
    """Return a scalar weight: 0 if `hair_mask` ends above the nape, and 1 if it extends to the shoulders."""
    return smoothstep(*LONG_HAIR_RAMP_Y_METERS, template_positions[hair_mask, 1].max(initial=-1))


def _compute_distance_transform(mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) distance in pixels to the nearest false pixel of `mask`, limited to its longer side."""
    return np.minimum(cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5), max(mask.shape))
