"""Skinned triangle meshes, mesh connectivity and the baked template."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import sparse

from odpg_video.avatar.geometry.uv_charts import compute_face_uv
from odpg_video.utils.jit import compile_kernel
from odpg_video.utils.resources import ASSET_DIRECTORY

TEMPLATE_PATH = ASSET_DIRECTORY / "template.npz"


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh with skinning weights and per-corner texture coordinates."""

    vertices: np.ndarray  # (vertex, 3) rest positions in template space
    template_vertices: np.ndarray  # (vertex, 3) rest positions before any fitting
    faces: np.ndarray  # (face, 3) vertex indices
    weights: np.ndarray  # (vertex, bone) skinning weights
    charts: np.ndarray  # (face,) `Chart`
    uv: np.ndarray  # (face, 3, 2) in each face's chart

    def displace_vertices(self, displacement: np.ndarray) -> Mesh:
        """Return a copy with the (vertex, 3) `displacement` added to `vertices`."""
        return replace(self, vertices=(self.vertices + displacement).astype(np.float32))

    def select_faces(self, selection: np.ndarray) -> Mesh:
        """Return a copy with only the faces in `selection`, a mask or an index array. All vertices are kept."""
        return replace(self, faces=self.faces[selection], charts=self.charts[selection], uv=self.uv[selection])

    def compute_normals(self) -> np.ndarray:
        return compute_vertex_normals(self.vertices, self.faces)

    def compute_vertex_charts(self) -> np.ndarray:
        """Return the (vertex,) `Chart` of each vertex; on a chart boundary, that of the last adjacent face."""
        charts = np.zeros(len(self.vertices), np.uint8)
        charts[self.faces] = self.charts[:, None]
        return charts


@dataclass(frozen=True)
class AvatarTemplate:
    """The unfitted meshes and landmarks that every avatar is built from."""

    body: Mesh
    garment_base: Mesh  # covers the neck to the wrists and ankles; the base mesh of tops, dresses and skirts
    landmarks: np.ndarray  # (33, 3) BlazePose landmarks on `body`


@cache
def load_template() -> AvatarTemplate:
    """Load the template from `TEMPLATE_PATH` and compute its texture coordinates."""
    with np.load(TEMPLATE_PATH) as arrays:
        meshes = []
        for prefix in ("body", "gown"):  # the stored key prefixes of `body` and `garment_base`
            vertices, faces, weights, charts = (
                arrays[f"{prefix}_{key}"] for key in ("vertices", "faces", "weights", "charts")
            )
            meshes.append(Mesh(vertices, vertices, faces, weights, charts, compute_face_uv(vertices[faces], charts)))
        return AvatarTemplate(meshes[0], meshes[1], arrays["landmarks"])


def build_adjacency_matrix(polygons: np.ndarray, vertex_count: int) -> sparse.csr_array:
    """Return the (vertex, vertex) matrix that is 1 where an edge of (polygon, corner) `polygons` joins two vertices."""
    endpoints = polygons.ravel(), np.roll(polygons, 1, 1).ravel()
    directed_edges = sparse.csr_array((np.ones(polygons.size), endpoints), shape=(vertex_count, vertex_count))
    return (directed_edges + directed_edges.T).sign()


def build_neighbor_mean_matrix(polygons: np.ndarray, vertex_count: int) -> sparse.csr_array:
    """Return the row-normalized adjacency matrix, which replaces each vertex's value by the mean of its neighbors."""
    adjacency = build_adjacency_matrix(polygons, vertex_count)
    return sparse.diags_array(1 / np.maximum(adjacency.sum(1), 1)) @ adjacency


def smooth_laplacian(values: np.ndarray, neighbor_mean_matrix: sparse.csr_array, iteration_count: int) -> np.ndarray:
    """Return (vertex, ...) `values` after replacing each by the mean of its neighbors `iteration_count` times."""
    for _ in range(iteration_count):
        values = neighbor_mean_matrix @ values
    return values


@compile_kernel
def compute_vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (vertex, 3) float32 unit normals, weighted by the area of each adjacent face."""
    normals = np.zeros(vertices.shape, np.float32)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            cross = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
            cross -= (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            normals[a, axis] += cross
            normals[b, axis] += cross
            normals[c, axis] += cross
    for vertex in range(len(normals)):
        length = np.sqrt(normals[vertex, 0] ** 2 + normals[vertex, 1] ** 2 + normals[vertex, 2] ** 2) + 1e-12
        for axis in range(3):
            normals[vertex, axis] /= length
    return normals
