"""Textured meshes, and the projection of a source image onto their charts."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.particle_binding import ParticleBinding
from odpg_video.avatar.geometry.rasterizer import interpolate_vertex_attributes, rasterize_mesh
from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, Chart
from odpg_video.imaging.filters import sample_image
from odpg_video.labels import SourceImage

MIN_FACING_COSINE = 0.3  # of the normal and the direction to the camera; below it, a surface is too foreshortened
DETAIL_SCALE_METERS = 0.016  # the spatial scale that separates base color from texture detail
SIDE_SEAM_TURNS = 0.25  # azimuth of the boundary between the front and the back of a chart
CHART_SIZE_MULTIPLE = 4  # of a chart's width and height in texels


@dataclass(frozen=True)
class ChartTexture:
    """The completed texture maps of one chart."""

    color: np.ndarray  # (H, W, 3) float32 albedo, white at 1
    alpha: np.ndarray  # (H, W) float32
    labels: np.ndarray  # (H, W) uint8 `SemanticLabel`
    observed: np.ndarray  # (H, W) bool, whether the texel is visible in the source image


@dataclass(frozen=True)
class TexturedMesh:
    """A mesh with its chart textures and its correspondence to the source image."""

    mesh: Mesh
    textures: dict[Chart, ChartTexture]  # a chart without a texture is not rendered
    source_image: SourceImage
    source_uv: np.ndarray  # (vertex, 2) coordinates in `source_image`, as fractions of its size
    binding: ParticleBinding | None = None  # None for a surface that is only skinned

    def compute_corner_alpha(self) -> np.ndarray:
        """Return the (face, 3) alpha at each face corner; 0 in a chart without a texture."""
        alpha = np.zeros(self.mesh.faces.shape, np.float32)
        for chart, texture in self.textures.items():
            alpha[self.mesh.charts == chart] = sample_at_uv(texture.alpha, self.mesh.uv[self.mesh.charts == chart])
        return alpha

    def compute_vertex_alpha(self) -> np.ndarray:
        """Return the (vertex,) minimum alpha of the face corners at each vertex; 1 at an unused vertex."""
        alpha = np.ones(len(self.mesh.vertices), np.float32)
        np.minimum.at(alpha, self.mesh.faces, self.compute_corner_alpha())
        return alpha


def sample_at_uv(texture: np.ndarray, uv: np.ndarray) -> np.ndarray:
    """Return the nearest texels of (H, W, ...) `texture` at (..., 2) `uv`. u wraps around and v is clamped."""
    height, width = texture.shape[:2]
    return texture[np.clip(uv[..., 1] * height, 0, height - 1).astype(int), (uv[..., 0] * width).astype(int) % width]


def mirror_front_to_back(texture: np.ndarray) -> np.ndarray:
    """Return (H, W, ...) `texture` reflected in the limb's frontal plane, which swaps the front and the back."""
    return np.roll(texture[:, ::-1], texture.shape[1] // 2, 1)


@dataclass(frozen=True)
class ChartProjection:
    """The position of each texel of one chart, in template space and in a source image."""

    chart: Chart
    texels_per_meter: float
    coverage_mask: np.ndarray  # (H, W) bool, whether a face covers the texel
    template_positions: np.ndarray  # (H, W, 3)
    pixel_coordinates: np.ndarray  # (H, W, 2) in the source image
    normal: np.ndarray  # (H, W, 3) in the source image's camera space

    @property
    def front_facing_mask(self) -> np.ndarray:
        """(H, W) bool, the covered texels that face the camera by more than `MIN_FACING_COSINE`."""
        return self.coverage_mask & (self.normal[..., 2] < -MIN_FACING_COSINE)

    @property
    def axial_distance(self) -> np.ndarray:
        """(H, 1) meters from the origin of the chart's cylinder along its axis; negative on the cap."""
        cylinder = CHART_CYLINDERS[self.chart]
        height = len(self.coverage_mask)
        return ((np.arange(height) + 0.5) / height * cylinder.size[1] - cylinder.cap_arc_length)[:, None]

    @property
    def azimuth_turns(self) -> np.ndarray:
        """(W,) unsigned angle around the limb in turns, from 0 at the front to 0.5 at the back."""
        width = self.coverage_mask.shape[1]
        return np.abs((np.arange(width) + 0.5) / width - 0.5)

    def sample_bicubic(self, image: np.ndarray) -> np.ndarray:
        """Return `image` interpolated at each texel; 0 outside its bounds."""
        return sample_image(image, self.pixel_coordinates - 0.5, cv2.INTER_CUBIC)

    def sample_nearest(self, labels: np.ndarray) -> np.ndarray:
        """Return the nearest value of `labels`, a uint8 label map or a mask, at each texel; 0 outside its bounds."""
        samples = sample_image(labels.view(np.uint8), self.pixel_coordinates - 0.5, cv2.INTER_NEAREST)
        return samples.view(labels.dtype)


def project_charts(
    mesh: Mesh, pixel_coordinates: np.ndarray, normals: np.ndarray, texels_per_meter: float
) -> Iterator[ChartProjection]:
    """Yield the projection of each chart of `mesh`, from (face, 3, 2) `pixel_coordinates` and (vertex, 3) `normals`."""
    attributes = np.concatenate([mesh.template_vertices[mesh.faces], pixel_coordinates, normals[mesh.faces]], -1)
    attributes = attributes.astype(np.float32)
    for chart in map(Chart, np.unique(mesh.charts)):
        face_indices = np.flatnonzero(mesh.charts == chart)
        width, height = (
            CHART_SIZE_MULTIPLE * round(side_length * texels_per_meter / CHART_SIZE_MULTIPLE)
            for side_length in CHART_CYLINDERS[chart].size
        )
        # A face that crosses the seam is rasterized at both sides of the texture.
        uv = mesh.uv[face_indices]
        u_shifts = (uv[..., 0].min(1) < 0).astype(int) - (uv[..., 0].max(1) > 1)
        seam_mask = u_shifts != 0
        wrapped_uv = uv[seam_mask] + u_shifts[seam_mask, None, None] * (1, 0)
        corners = np.concatenate([uv, wrapped_uv]).reshape(-1, 2) * (width, height)
        corner_attributes = attributes[np.concatenate([face_indices, face_indices[seam_mask]])].reshape(
            len(corners), -1
        )
        # The normal's z is the depth, so where a chart overlaps itself (ears, chin) the camera-facing face is kept.
        points = np.column_stack([corners, corner_attributes[:, -1]]).astype(np.float32)
        faces = np.arange(len(points), dtype=np.int32).reshape(-1, 3)
        pix_to_face = rasterize_mesh(points, faces, width, height).pix_to_face
        maps = interpolate_vertex_attributes(pix_to_face, points, faces, corner_attributes)
        yield ChartProjection(
            chart, texels_per_meter, pix_to_face >= 0, maps[..., :3], maps[..., 3:5].copy(), maps[..., 5:].copy()
        )
