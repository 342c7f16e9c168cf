"""Merging of the body, garment and hair surfaces into one mesh with one texture atlas."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components

from odpg_video.avatar.assembly.coverage import Coverage, compute_coverages
from odpg_video.avatar.geometry.mesh import Mesh, build_adjacency_matrix
from odpg_video.avatar.geometry.particle_binding import ParticleBinding
from odpg_video.avatar.geometry.rasterizer import TEXEL_FIXED_POINT_SCALE, TextureAtlas
from odpg_video.avatar.geometry.template_landmarks import NAPE_Y_METERS
from odpg_video.avatar.geometry.texture_projection import TexturedMesh, sample_at_uv
from odpg_video.avatar.geometry.uv_charts import FOOT_CHARTS
from odpg_video.avatar.hair.builder import CARD_CHART
from odpg_video.utils.numeric import smoothstep

HAIR_DEPTH_BIAS_METERS = 0.022  # moves long hair toward the camera, so that clothes do not penetrate it
FRINGE_DEPTH_BIAS_METERS = 0.035  # moves the hair card above the nape away from the camera
LONG_HAIR_BLEND_Y_METERS = (NAPE_Y_METERS - 0.03, NAPE_Y_METERS + 0.02)
MAX_TEXEL_VALUE = 4  # white is 1
MAX_TRANSPARENT_ALPHA = 0.2
MIN_OPAQUE_ALPHA = 0.8
FACE_MARGIN_TEXELS = 2


@dataclass(frozen=True)
class LayeredMesh:
    """The layers of an avatar as one mesh, with its atlas and per-vertex rendering attributes."""

    mesh: Mesh
    atlas: TextureAtlas
    depth_bias: np.ndarray  # (vertex,) meters, added to z for the depth test
    binding: ParticleBinding
    source_attributes: np.ndarray  # (vertex, 3) normalized x and y in the source image, and its `SourceImage`

    def select_faces(self, face_mask: np.ndarray) -> LayeredMesh:
        """Return a copy with only the faces in `face_mask`. Vertices and texels are unchanged."""
        texels, texel_attributes, *face_arrays = self.atlas
        return replace(
            self,
            mesh=self.mesh.select_faces(face_mask),
            atlas=TextureAtlas(texels, texel_attributes, *(array[face_mask] for array in face_arrays)),
        )


def merge_surfaces(surfaces: list[TexturedMesh], hair: TexturedMesh | None) -> LayeredMesh:
    """Merge `surfaces`, ordered from the skin outward, and `hair` into one `LayeredMesh`."""
    layers = list(map(_build_layer, surfaces, compute_coverages(surfaces), strict=True))
    if hair is not None:
        hair_layer = _build_layer(hair, *compute_coverages([hair]))
        long_hair_weight = smoothstep(*LONG_HAIR_BLEND_Y_METERS, hair_layer.mesh.template_vertices[:, 1])
        # Without a bias, the hair card would appear as a seam across the head when viewed edge-on.
        fringe_weight = (hair_layer.mesh.compute_vertex_charts() == CARD_CHART) * (1 - long_hair_weight)
        depth_bias = FRINGE_DEPTH_BIAS_METERS * fringe_weight - HAIR_DEPTH_BIAS_METERS * long_hair_weight
        layers.append(replace(hair_layer, depth_bias=depth_bias.astype(np.float32)))
    vertex_offset = texel_offset = 0
    for layer in layers:
        layer.mesh.faces[:] += vertex_offset
        layer.atlas.face_tiles[:, 0] += texel_offset
        vertex_offset += len(layer.depth_bias)
        texel_offset += len(layer.atlas.texels)
    return LayeredMesh(
        Mesh(*map(np.concatenate, zip(*(vars(layer.mesh).values() for layer in layers), strict=True))),
        TextureAtlas(*map(np.concatenate, zip(*(layer.atlas for layer in layers), strict=True))),
        np.concatenate([layer.depth_bias for layer in layers]),
        ParticleBinding(*map(np.concatenate, zip(*(layer.binding for layer in layers), strict=True))),
        np.concatenate([layer.source_attributes for layer in layers]),
    )


def _split_foot_tiles(mesh: Mesh, face_tiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (face, 3) `face_tiles` with a tile for each connected part of a foot, and the (face, 3, 2) uv in texels.

    The fragment shader antialiases only between tiles, and a sole, an upper and the skin have contrasting colors.
    """
    face_tiles = face_tiles.copy()
    texel_uv = (mesh.uv * face_tiles[:, None, 1:]).astype(np.float32)
    foot_indices = np.flatnonzero(np.isin(mesh.charts, FOOT_CHARTS))
    faces = mesh.faces[foot_indices]
    components = connected_components(build_adjacency_matrix(faces, len(mesh.vertices)))[1][faces[:, 0]]
    for component in np.unique(components):
        indices = foot_indices[components == component]
        first_row = round(texel_uv[indices, :, 1].min())
        face_tiles[indices, 0] += first_row * face_tiles[indices, 1]
        face_tiles[indices, 2] = round(texel_uv[indices, :, 1].max()) - first_row
        texel_uv[indices, :, 1] -= first_row
    return face_tiles, texel_uv


def _build_layer(surface: TexturedMesh, coverage: Coverage) -> LayeredMesh:
    """Pack `surface` into a `LayeredMesh`, without its transparent faces and those that are always covered."""
    mesh = surface.mesh

    face_tiles = np.zeros((len(mesh.faces), 3), np.int32)
    alpha_test_mask, face_mask = np.zeros((2, len(mesh.faces)), bool)
    texels = [np.zeros((0, 4), np.uint16)]
    texel_attributes = [np.zeros((0, 2), np.uint8)]
    texel_count = 0
    for chart, texture in surface.textures.items():
        chart_mask = mesh.charts == chart
        height, width = texture.alpha.shape
        face_tiles[chart_mask] = texel_count, width, height
        texel_count += texture.alpha.size
        rgba = np.dstack([texture.color, texture.alpha]).reshape(-1, 4)
        texels.append((rgba.clip(0, MAX_TEXEL_VALUE) * TEXEL_FIXED_POINT_SCALE + 0.5).astype(np.uint16))
        texel_attributes.append(np.dstack([texture.labels, texture.observed * np.uint8(255)]).reshape(-1, 2))
        # A face is kept if its bounding circle has a texel that is not transparent, and needs an alpha test if the
        # circle has one that is not opaque.
        centroids = mesh.uv[chart_mask].mean(1)
        corner_offsets = (mesh.uv[chart_mask] - centroids[:, None]) * (width, height)
        radii = np.linalg.norm(corner_offsets, axis=2).max(1) + FACE_MARGIN_TEXELS
        distance_to_visible, distance_to_translucent = (
            sample_at_uv(cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3), centroids)
            for mask in (texture.alpha < MAX_TRANSPARENT_ALPHA, texture.alpha > MIN_OPAQUE_ALPHA)
        )
        face_mask[chart_mask] = distance_to_visible < radii
        alpha_test_mask[chart_mask] = distance_to_translucent < radii
    face_mask &= ~coverage.hidden_mask[mesh.faces].all(1)
    used_indices, faces = np.unique(mesh.faces[face_mask], return_inverse=True)

    mesh = mesh.displace_vertices(-coverage.insets[:, None] * mesh.compute_normals())
    face_tiles, texel_uv = _split_foot_tiles(mesh, face_tiles)
    source_images = np.full(len(used_indices), surface.source_image)
    return LayeredMesh(
        Mesh(
            mesh.vertices[used_indices],
            mesh.template_vertices[used_indices],
            faces.reshape(-1, 3).astype(np.int32),
            mesh.weights[used_indices],
            mesh.charts[face_mask],
            mesh.uv[face_mask],
        ),
        TextureAtlas(
            np.concatenate(texels),
            np.concatenate(texel_attributes),
            face_tiles[face_mask],
            texel_uv[face_mask],
            alpha_test_mask[face_mask],
        ),
        coverage.depth_bias[used_indices].astype(np.float32),
        (surface.binding or ParticleBinding.create_unbound(len(mesh.vertices))).select_vertices(used_indices),
        np.column_stack([surface.source_uv[used_indices], source_images]).astype(np.float32),
    )
