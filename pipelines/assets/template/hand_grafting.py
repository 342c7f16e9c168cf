"""Replacement of the remeshed body's hands by the source's, because voxelization truncates the fingers."""

import numpy as np
import pymeshlab

from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, Chart
from pipelines.assets.template.source_body import AnnyBody

# Axial distances from the shoulder, in the middle of the forearm. A strip of faces joins the meshes between them.
BODY_END_METERS = 0.385
HAND_START_METERS = 0.39
MIN_ARM_ABS_X_METERS = 0.3  # excludes the legs
HAND_FACE_COUNT = 1500


def graft_hands(vertices: np.ndarray, faces: np.ndarray, source_body: AnnyBody) -> tuple[np.ndarray, np.ndarray]:
    """Return the watertight mesh of (vertex, 3) `vertices` and (face, 3) `faces`, with the hands of `source_body`."""
    hand_vertices, hand_faces = _extract_left_hand(source_body)
    for x_sign in (1, -1):
        mirror_signs = (x_sign, 1, 1)
        faces = faces[(_compute_axial_distances(vertices * mirror_signs)[faces] < BODY_END_METERS).all(1)]
        grafted_faces = hand_faces[:, ::x_sign] + len(vertices)
        vertices = np.vstack([vertices, hand_vertices * mirror_signs])
        bridge_faces = _bridge_loops(vertices, _find_boundary_loop(faces), _find_boundary_loop(grafted_faces)[::-1])
        faces = np.vstack([faces, bridge_faces, grafted_faces])
    used_indices, faces = np.unique(faces, return_inverse=True)
    return vertices[used_indices], faces.reshape(-1, 3)


def _compute_axial_distances(points: np.ndarray) -> np.ndarray:
    """Return the (point,) distances of (point, 3) `points` along the left arm, or 0 for points away from it."""
    return CHART_CYLINDERS[Chart.LEFT_ARM].to_local_coordinates(points)[:, 1] * (points[:, 0] > MIN_ARM_ABS_X_METERS)


def _extract_left_hand(source_body: AnnyBody) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and faces of the left hand and wrist, decimated to `HAND_FACE_COUNT`."""
    hand_mask = (_compute_axial_distances(source_body.vertices)[source_body.faces] > HAND_START_METERS).all(1)
    mesh_set = pymeshlab.MeshSet()
    mesh_set.add_mesh(pymeshlab.Mesh(source_body.vertices, source_body.faces[hand_mask]))
    mesh_set.meshing_remove_unreferenced_vertices()
    mesh_set.meshing_decimation_quadric_edge_collapse(
        targetfacenum=HAND_FACE_COUNT, qualitythr=0.6, preserveboundary=True, preservenormal=True, preservetopology=True
    )
    return mesh_set.current_mesh().vertex_matrix(), mesh_set.current_mesh().face_matrix()


def _find_boundary_loop(faces: np.ndarray) -> list[int]:
    """Return the vertex indices around the only hole in `faces`, in the direction of the faces' edges."""
    edges = set(zip(faces.ravel().tolist(), np.roll(faces, -1, 1).ravel().tolist(), strict=True))
    successors = {start: end for start, end in edges if (end, start) not in edges}
    loop = [min(successors)]
    while successors[loop[-1]] != loop[0]:
        loop.append(successors[loop[-1]])
    assert len(loop) == len(successors), "the mesh has more than one hole"
    return loop


def _bridge_loops(vertices: np.ndarray, first_loop: list[int], second_loop: list[int]) -> np.ndarray:
    """Return the (face, 3) strip between two loops that run in the same direction around a forearm."""
    points = vertices[first_loop + second_loop]
    mirrored_points = np.column_stack([np.abs(points[:, 0]), points[:, 1:]])
    lateral, _, forward = CHART_CYLINDERS[Chart.LEFT_ARM].to_local_coordinates(mirrored_points).T
    positions = lateral - lateral.mean() + 1j * (forward - forward.mean())
    azimuths = dict(zip(first_loop + second_loop, np.abs(np.angle(positions / positions[0])), strict=True))
    start = second_loop.index(min(second_loop, key=azimuths.__getitem__))
    loops = [*first_loop, first_loop[0]], second_loop[start:] + second_loop[: start + 1]
    # Each face advances by one edge along the loop whose next vertex is at the smaller cumulative angle.
    steps = [
        (angle, loop_index, vertex)
        for loop_index, loop in enumerate(loops)
        for angle, vertex in zip(np.abs(np.diff([azimuths[index] for index in loop])).cumsum(), loop[1:], strict=True)
    ]
    current_vertices, faces = [loop[0] for loop in loops], []
    for _, loop_index, vertex in sorted(steps):
        faces.append((*current_vertices, vertex))
        current_vertices[loop_index] = vertex
    return np.array(faces)
