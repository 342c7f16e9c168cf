"""Skinning, rasterization and shading of an avatar over its background, one pose at a time."""

import math
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import cv2
import numpy as np

from odpg_video.avatar.analysis.clean_plate import estimate_shadow_strength, fit_background_to_view
from odpg_video.avatar.assembly.builder import Avatar
from odpg_video.avatar.geometry.mesh import compute_vertex_normals
from odpg_video.avatar.geometry.rasterizer import interpolate_vertex_attributes, rasterize_mesh
from odpg_video.avatar.geometry.shading import compute_contact_shading, compute_skin_lighting_weights
from odpg_video.avatar.rendering.fragment_shader import shade_fragments
from odpg_video.avatar.rendering.ground_shadow import GroundShadow
from odpg_video.imaging.filters import blur_image
from odpg_video.labels import SourceImage
from odpg_video.motion.retargeting.framing import ViewBox
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.render_buffers import GeometryBuffers, RenderBuffers

MAX_GEOMETRY_HEIGHT_PIXELS = 600  # no refiner uses more, so a taller frame's geometry is computed at a lower resolution
DEPTH_STEP_SAMPLES = 4  # occlusion is computed at half the frame's resolution
OCCLUSION_SIGMA_METERS = 0.006
MIN_OCCLUSION_SIGMA_PIXELS = 0.5  # at half resolution
OBSERVED_FOLD_ATTENUATION = 0.7
OBSERVED_MASK_SIGMA_METERS = 0.015
MAX_SUPPORT_TETHER_METERS = 0.03  # cloth that hangs more freely does not support the body
FOLD_SHADING_RANGE = (0.78, 1.04)  # the gain in the deepest valley and on the highest ridge
FOLD_SHADING_PER_METER = 14
EDGE_SIGMA_PIXELS = 0.7
EDGE_MARGIN_PIXELS = 2


class _AuxiliaryBuffers(NamedTuple):
    """The arrays of `RenderBuffers` other than `color` and `alpha`, in the same order."""

    labels: np.ndarray
    normal: np.ndarray
    source_image: np.ndarray
    source_uv: np.ndarray
    observed: np.ndarray


class _RasterizationResult(NamedTuple):
    """The intermediate results from which `GeometryBuffers` are computed on demand."""

    frame_slices: tuple[slice, slice]  # the h rows and w columns of the frame that were rasterized
    posed_vertices: np.ndarray  # (vertex, 3) in frame pixels
    raster_vertices: np.ndarray  # (vertex, 3) in samples from the corner of `frame_slices`, with the depth bias
    pix_to_face: np.ndarray  # (2h, 2w)


class AvatarRenderer:
    """Renders the `view_box` region of the person image to frames of `size` (width, height).

    `background`, (height, width, 3) uint8, replaces the avatar's clean plate.
    """

    def __init__(
        self, avatar: Avatar, view_box: ViewBox, size: tuple[int, int], background: np.ndarray | None = None
    ) -> None:
        layered_mesh = avatar.layered_mesh
        parsed_person = avatar.parsed_person
        self.avatar = avatar
        self.view_box = view_box
        self.size = size
        self.background = background
        self.background_image = (
            fit_background_to_view(avatar.clean_plate, view_box, size) if background is None else background
        )
        shadow_strength = estimate_shadow_strength(parsed_person, avatar.clean_plate) if background is None else 1.0
        self._ground_shadow = GroundShadow(layered_mesh.mesh, shadow_strength)
        self._support_indices = np.flatnonzero(layered_mesh.binding.tether_radii <= MAX_SUPPORT_TETHER_METERS)
        self._ambient_light = tuple(parsed_person.ambient_light.tolist())
        lighting_weights = compute_skin_lighting_weights(
            layered_mesh.mesh.template_vertices[:, 1], parsed_person.ambient_light
        )
        self._static_attributes = np.column_stack([lighting_weights, layered_mesh.source_attributes])
        self._light_direction = parsed_person.light_direction
        self._binding_matrix = layered_mesh.binding.build_matrix(len(avatar.particle_system.anchors))
        self._view_origin = np.array([view_box[0], view_box[1], 0])
        self._view_scale = np.divide(size, np.subtract(view_box[2:], view_box[:2]))[[0, 1, 1]]

    def project_pose(self, pose: Pose) -> Pose:
        """Convert `pose` from pixels of the person image to frame pixels, and apply its `grounding_weight`."""
        return self.place_avatar(pose)[0] if pose.grounding_weight else self._convert_to_frame_pixels(pose)

    def place_avatar(self, pose: Pose) -> tuple[Pose, np.ndarray]:
        """Return `project_pose(pose)` and the (vertex, 3) vertices in that pose, in frame pixels."""
        pose = self._convert_to_frame_pixels(pose)
        vertices = self.compute_posed_vertices(pose)
        if not pose.grounding_weight:
            return pose, vertices
        floor_y = self._compute_floor_y(pose)
        y_offset = pose.grounding_weight * (floor_y - pose.elevation - vertices[self._support_indices, 1].max())
        vertices[:, 1] = np.minimum(vertices[:, 1] + y_offset, floor_y)  # The floor stops hanging cloth.
        offset = np.array([0, y_offset, 0])
        return replace(pose, heads=pose.heads + offset, tails=pose.tails + offset), vertices

    def _convert_to_frame_pixels(self, pose: Pose) -> Pose:
        heads, tails = ((joints - self._view_origin) * self._view_scale for joints in (pose.heads, pose.tails))
        zoom = self._view_scale[1]
        ground_y = (pose.ground_y - self._view_origin[1]) * zoom
        return replace(
            pose, heads=heads, tails=tails, scale=pose.scale * zoom, ground_y=ground_y, elevation=pose.elevation * zoom
        )

    def _compute_floor_y(self, pose: Pose) -> float:
        """Return the y of the floor's surface, which is below `pose.ground_y` by the thickness of the shoes."""
        return pose.ground_y + pose.scale * self._sole_offset_pixels

    @cached_property
    def _sole_offset_pixels(self) -> float:
        """The distance in the person image from the lower toe landmark down to the lowest supporting vertex."""
        pose = self.avatar.parsed_person.detection.pose
        return float(self.compute_posed_vertices(pose)[self._support_indices, 1].max(initial=0) - pose.ground_y)

    def render_background(self, pose: Pose) -> np.ndarray:
        """Return the (H, W, 3) uint8 background with the avatar's ground shadow, without the avatar."""
        return self._draw_ground_shadow(*self.place_avatar(pose))

    def _draw_ground_shadow(self, pose: Pose, posed_vertices: np.ndarray) -> np.ndarray:
        """Return a copy of `background_image` with the shadow of `pose`, which is in frame pixels."""
        frame = self.background_image.copy()
        pixels_per_meter = self.avatar.rig.pixels_per_meter * pose.scale
        self._ground_shadow.draw(frame, pose, posed_vertices, self._compute_floor_y(pose), pixels_per_meter)
        return frame

    def compute_backward_maps(self, pose: Pose, source_poses: list[Pose]) -> list[np.ndarray]:
        """Return, for each of `source_poses`, the (H, W, 2) column and row in its draft of each pixel of `pose`'s."""
        layered_mesh = self.avatar.layered_mesh
        pose, points = self.place_avatar(pose)
        displacements = np.hstack([(self.place_avatar(source_pose)[1] - points)[:, :2] for source_pose in source_poses])
        points[:, 2] += self.avatar.rig.pixels_per_meter * pose.scale * layered_mesh.depth_bias
        pix_to_face = rasterize_mesh(points, layered_mesh.mesh.faces, *self.size, layered_mesh.atlas).pix_to_face
        grid = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in self.size)))
        flows = interpolate_vertex_attributes(pix_to_face, points, layered_mesh.mesh.faces, displacements)
        return [grid + flow for flow in np.dsplit(flows, len(source_poses))]

    def compute_posed_vertices(self, pose: Pose) -> np.ndarray:
        """Return the (vertex, 3) skinned vertices, moved by the cloth's state, in the coordinates of `pose`."""
        rig = self.avatar.rig
        vertices = rig.skin_mesh(self.avatar.layered_mesh.mesh, pose)
        if pose.cloth_state is not None:
            vertices += self._binding_matrix @ (pose.cloth_state[:, :3] * np.float32(rig.pixels_per_meter * pose.scale))
        return vertices

    def _compute_fold_heights(self, pose: Pose) -> np.ndarray:
        """Return the (vertex, 1) height in meters of the simulated folds."""
        if pose.cloth_state is None:
            return np.zeros((self._binding_matrix.shape[0], 1), np.float32)
        return self._binding_matrix @ pose.cloth_state[:, 3:]

    def render_color_and_alpha(self, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
        """Return only the `color` and `alpha` of `render_draft`, which is faster."""
        buffers = _allocate_auxiliary_buffers(0, 0)
        return self._rasterize_and_shade(*self.place_avatar(pose), buffers, include_shadow=True)[:2]

    def render_draft(self, pose: Pose, *, include_shadow: bool = True) -> RenderBuffers:
        """Render every buffer for `pose`, which is in pixels of the person image."""
        pose, posed_vertices = self.place_avatar(pose)
        buffers = _allocate_auxiliary_buffers(*self.size)
        color, alpha, rasterization = self._rasterize_and_shade(pose, posed_vertices, buffers, include_shadow)
        compute_geometry = cache(partial(self._compute_geometry_buffers, pose, buffers, rasterization))
        return RenderBuffers(color, alpha, *buffers, compute_geometry)

    def _rasterize_and_shade(
        self, pose: Pose, posed_vertices: np.ndarray, buffers: _AuxiliaryBuffers, include_shadow: bool
    ) -> tuple[np.ndarray, np.ndarray, _RasterizationResult | None]:
        """Fill `buffers`, and return color, alpha and the rasterization, which is None for an avatar out of frame."""
        layered_mesh = self.avatar.layered_mesh
        pixels_per_meter = self.avatar.rig.pixels_per_meter * pose.scale
        color = self._draw_ground_shadow(pose, posed_vertices) if include_shadow else self.background_image.copy()
        alpha = np.zeros(color.shape[:2], np.uint8)
        faces = layered_mesh.mesh.faces
        x, y, z = np.ascontiguousarray(posed_vertices.T)
        # Even bounds keep the half-resolution occlusion on the same grid in every frame.
        left, top = np.clip(np.array([x.min(), y.min()]) // 2 * 2, 0, self.size).astype(int).tolist()
        right, bottom = np.clip(np.array([x.max(), y.max()]) // 2 * 2 + 2, 0, self.size).astype(int).tolist()
        width, height = right - left, bottom - top
        if width < 2 or height < 2:
            return color, alpha, None

        # Each pixel has 2x2 samples.
        biased_z = z + np.float32(pixels_per_meter) * layered_mesh.depth_bias
        raster_vertices = 2 * np.column_stack([x - left, y - top, biased_z])
        pix_to_face, depth = rasterize_mesh(
            raster_vertices, faces, 2 * width, 2 * height, layered_mesh.atlas, depth_step=DEPTH_STEP_SAMPLES
        )
        occlusion = compute_contact_shading(depth / DEPTH_STEP_SAMPLES, pixels_per_meter / 2, self._light_direction)
        occlusion_sigma = max(OCCLUSION_SIGMA_METERS / 2 * pixels_per_meter, MIN_OCCLUSION_SIGMA_PIXELS)
        occlusion = cv2.resize(cv2.GaussianBlur(occlusion, (0, 0), occlusion_sigma), (width, height))
        fold_gains = (1 + FOLD_SHADING_PER_METER * self._compute_fold_heights(pose)).clip(*FOLD_SHADING_RANGE)
        normals = compute_vertex_normals(posed_vertices, faces)
        vertex_attributes = np.hstack([normals, self._static_attributes, fold_gains])
        shade_fragments(
            pix_to_face,
            raster_vertices,
            faces.view(np.uint32),
            vertex_attributes,
            layered_mesh.atlas,
            self._light_direction,
            self._ambient_light,
            occlusion,
            color,
            alpha,
            buffers,
            left,
            top,
        )
        padded_slices = np.s_[
            max(top - EDGE_MARGIN_PIXELS, 0) : bottom + EDGE_MARGIN_PIXELS,
            max(left - EDGE_MARGIN_PIXELS, 0) : right + EDGE_MARGIN_PIXELS,
        ]
        _blur_silhouette_edge(color[padded_slices], alpha[padded_slices])
        frame_slices = np.s_[top:bottom, left:right]
        return color, alpha, _RasterizationResult(frame_slices, posed_vertices, raster_vertices, pix_to_face)

    def _compute_geometry_buffers(
        self, pose: Pose, buffers: _AuxiliaryBuffers, rasterization: _RasterizationResult | None
    ) -> GeometryBuffers:
        """Return the depth and fold heights of a rendered pose; both are zero if `rasterization` is None."""
        depth, fold_height = np.zeros((2, *self.size[::-1]), np.float32)
        geometry = GeometryBuffers(depth, fold_height, lit_from_right=self._light_direction[0] > 0)
        if rasterization is None:
            return geometry
        frame_slices, posed_vertices, raster_vertices, pix_to_face = rasterization
        rig = self.avatar.rig
        height, width = buffers.labels[frame_slices].shape
        pixels_per_meter = rig.pixels_per_meter * pose.scale
        stride = math.ceil(self.size[1] / MAX_GEOMETRY_HEIGHT_PIXELS)
        grid_size = max(width // stride, 1), max(height // stride, 1)
        face_indices, source_image, observed = (
            cv2.resize(array, grid_size, interpolation=cv2.INTER_NEAREST_EXACT)
            for array in (
                pix_to_face,
                buffers.source_image[frame_slices],
                buffers.observed[frame_slices],
            )
        )
        vertex_depths = posed_vertices[:, 2:] - pose.heads[Bone.PELVIS, 2]
        fold_heights = pixels_per_meter * self._compute_fold_heights(pose)
        vertex_attributes = np.hstack([vertex_depths, fold_heights], dtype=np.float32)
        sample_to_grid_scale = np.array([grid_size[0] / width / 2, grid_size[1] / height / 2, 1], np.float32)
        pixel_attributes = interpolate_vertex_attributes(
            face_indices, raster_vertices * sample_to_grid_scale, self.avatar.layered_mesh.mesh.faces, vertex_attributes
        )
        # Textures observed in the person image already contain real folds.
        observed_mask = (source_image == SourceImage.PERSON) & (observed > 0)
        observed_weight = blur_image(observed_mask, OBSERVED_MASK_SIGMA_METERS * pixels_per_meter / stride)
        grid_fold_height = pixel_attributes[..., 1] * (1 - OBSERVED_FOLD_ATTENUATION * observed_weight)
        geometry.depth[frame_slices], geometry.fold_height[frame_slices] = (
            cv2.resize(array, (width, height)) for array in (pixel_attributes[..., 0], grid_fold_height)
        )
        return geometry


def _allocate_auxiliary_buffers(width: int, height: int) -> _AuxiliaryBuffers:
    labels, source_image, observed = np.zeros((3, height, width), np.uint8)
    normal = np.zeros((height, width, 3), np.int8)
    source_uv = np.zeros((height, width, 2), np.float32)
    return _AuxiliaryBuffers(labels, normal, source_image, source_uv, observed)


def _blur_silhouette_edge(color: np.ndarray, alpha: np.ndarray) -> None:
    """Blur `color` and `alpha` in place along the silhouette, as a rasterized edge is sharper than a camera's."""
    blurred_alpha = cv2.GaussianBlur(alpha, (3, 3), EDGE_SIGMA_PIXELS)
    edge_mask = cv2.inRange(blurred_alpha, np.array(1), np.array(254))
    cv2.copyTo(cv2.GaussianBlur(color, (3, 3), EDGE_SIGMA_PIXELS), edge_mask, color)
    alpha[:] = blurred_alpha
