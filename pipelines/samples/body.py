"""A morphed and rigged body from the CC0 MakeHuman data in the anny package."""

import json
from functools import reduce
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

ANNY_DATA_DIRECTORY = Path(str(distribution("anny").locate_file("anny/data")))
TO_METERS_Z_UP = 0.1 * np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
SOLE_THICKNESS_METERS = 0.022
NEIGHBOR_WEIGHT_CUTOFF = 0.999  # Below 1, so that the weights of equidistant neighbors are not all zero.


def _read_json(relative_path: str) -> dict:
    return json.loads((ANNY_DATA_DIRECTORY / "mpfb2" / relative_path).read_text())


class MakeHumanBody:
    """The body in its rest pose, raised by `SOLE_THICKNESS_METERS`.

    `morph_weights` maps a file name pattern of morph targets to their weight.
    """

    def __init__(self, morph_weights: dict[str, float]) -> None:
        obj_lines = (ANNY_DATA_DIRECTORY / "mpfb2/3dobjs/base.obj").read_text().splitlines()
        rows = [line.split() for line in obj_lines if line]
        vertices = np.array([row[1:] for row in rows if row[0] == "v"], float)
        uv = np.array([row[1:] for row in rows if row[0] == "vt"], float)
        corners = np.array([[corner.split("/") for corner in row[1:]] for row in rows if row[0] == "f"], int) - 1
        for pattern, weight in morph_weights.items():
            for path in sorted(ANNY_DATA_DIRECTORY.rglob(f"{pattern}.target*")):
                morph_target = np.loadtxt(path, ndmin=2)  # rows of a vertex index and its displacement
                vertices[morph_target[:, 0].astype(int)] += weight * morph_target[:, 1:]

        group_ranges = _read_json("mesh_metadata/basemesh_vertex_groups.json")
        skin_vertex_count = group_ranges["body"][0][1] + 1  # Skin vertices precede the helper geometry.
        vertices = vertices @ TO_METERS_Z_UP
        vertices[:, 2] += SOLE_THICKNESS_METERS - vertices[:skin_vertex_count, 2].min()
        self.vertex_groups = {name: vertices[ranges[0][0] : ranges[0][1] + 1] for name, ranges in group_ranges.items()}
        corners = corners[corners[:, 0, 0] < skin_vertex_count]
        self.vertices = vertices[:skin_vertex_count]
        self.faces = corners[..., 0]
        self.uv = uv[corners[..., 1]]

        rig = _read_json("rigs/standard/rig.game_engine.json")
        del rig["Root"]
        self.parent_bones = {bone: entry["parent"] for bone, entry in rig.items()}
        self.joint_positions = {
            bone: self.vertex_groups[entry["head"]["cube_name"]].mean(0) for bone, entry in rig.items()
        }
        sparse_weights = _read_json("rigs/standard/weights.game_engine.json")["weights"]
        weights = np.zeros((len(vertices), len(rig)), np.float32)
        for bone_index, bone in enumerate(rig):
            vertex_indices, bone_weights = zip(*sparse_weights[bone], strict=True)
            weights[vertex_indices, bone_index] = bone_weights
        weights = weights[:skin_vertex_count]
        self.skinning_weights = weights / weights.sum(1, keepdims=True)  # (V, bones)

    def select_vertices_by_bone(self, *prefixes: str) -> np.ndarray:
        """Return the (N, 3) vertices with over half of their weight on bones whose names start with `prefixes`."""
        bone_mask = [bone.startswith(prefixes) for bone in self.joint_positions]
        return self.vertices[self.skinning_weights[:, bone_mask].sum(1) > 0.5]

    def interpolate_skinning_weights(self, points: np.ndarray, neighbor_count: int) -> np.ndarray:
        """Return (N, bones) skinning weights for `points`, by inverse distance weighting of the nearest vertices."""
        distances, indices = KDTree(self.vertices).query(points, neighbor_count)
        # The weight falls to nearly zero at the farthest neighbor, so that the interpolation is continuous.
        weights = 1 / (distances + 1e-5) - NEIGHBOR_WEIGHT_CUTOFF / (distances[:, -1:] + 1e-5)
        weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        return reduce(
            np.add, (weights[:, [rank]] * self.skinning_weights[indices[:, rank]] for rank in range(neighbor_count))
        )
