"""Dual quaternion skinning (Kavan et al., 2008) with stretched bones.

Linear blending collapses a bent or twisted joint. Each bone's matrix is therefore factored into a stretch of the rest
pose, which is blended linearly, and a rigid transform, which is blended as a dual quaternion. Dual quaternions in turn
inflate the armpit under a raised arm, so near the torso the two results are mixed. Quaternions are (x, y, z, w).
"""

import numpy as np
from scipy.spatial.transform import Rotation

from odpg_video.motion.skeleton.pose import Bone
from odpg_video.utils.jit import compile_kernel

# The parent of every other bone is the preceding one.
BRANCH_PARENTS = {
    Bone.LEFT_COLLAR: Bone.CHEST,
    Bone.RIGHT_COLLAR: Bone.CHEST,
    Bone.LEFT_THIGH: Bone.PELVIS,
    Bone.RIGHT_THIGH: Bone.PELVIS,
}
PARENT_INDICES = np.array([BRANCH_PARENTS.get(bone, max(bone - 1, 0)) for bone in Bone])
# The weight of linear blending in the result; 0 for the other bones.
LINEAR_WEIGHTS = {
    **dict.fromkeys((Bone.CHEST, Bone.NECK, Bone.HEAD, Bone.LEFT_COLLAR, Bone.RIGHT_COLLAR), 1.0),
    **dict.fromkeys((Bone.PELVIS, Bone.LEFT_UPPER_ARM, Bone.RIGHT_UPPER_ARM), 0.4),
}
# A transform is the flattened (3, 4) stretch, the dual quaternion, the flattened (3, 4) matrix and the linear weight.
TRANSFORM_SIZE = 33


def factor_bone_matrices(matrices: np.ndarray, rest_heads: np.ndarray) -> np.ndarray:
    """Return the (bone, `TRANSFORM_SIZE`) transforms for `skin_vertices`.

    The stretches of the (bone, 3, 4) `matrices` keep the joints, at the (bone, 3) `rest_heads`, connected.
    """
    linear = matrices[..., :3].astype(float)
    heads = (linear @ rest_heads[..., None])[..., 0] + matrices[..., 3]
    u, _, vt = np.linalg.svd(linear)
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[:, None]  # a collapsed bone could otherwise give a reflection
    rotations = u @ vt
    quaternions = Rotation.from_matrix(rotations, assume_valid=True).as_quat()
    stretched_heads = np.zeros_like(heads)
    for bone, parent in enumerate(PARENT_INDICES):
        stretched_heads[bone] = stretched_heads[parent] + (heads[bone] - heads[parent]) @ rotations[parent]
        if quaternions[bone] @ quaternions[parent] < 0:  # Blend along the shorter arc.
            quaternions[bone] *= -1
    stretches = rotations.transpose(0, 2, 1) @ linear
    stretch_offsets = stretched_heads[..., None] - stretches @ rest_heads[..., None]
    translations = heads - (rotations @ stretched_heads[..., None])[..., 0]
    vectors, scalars = quaternions[:, :3], quaternions[:, 3:]
    dual_vectors = (scalars * translations + np.cross(translations, vectors)) / 2
    dual_scalars = -(translations * vectors).sum(1, keepdims=True) / 2
    affine_stretches = np.concatenate([stretches, stretch_offsets], 2).reshape(-1, 12)
    linear_weights = [[LINEAR_WEIGHTS.get(bone, 0.0)] for bone in Bone]
    return np.hstack(
        [affine_stretches, quaternions, dual_vectors, dual_scalars, matrices.reshape(-1, 12), linear_weights],
        dtype=np.float32,
    )


@compile_kernel
def skin_vertices(vertices: np.ndarray, weights: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Return (vertex, 3) `vertices` moved by the bones' `transforms`, blended by (vertex, bone) `weights`."""
    points = np.empty(vertices.shape, np.float32)
    blend = np.empty(TRANSFORM_SIZE, np.float32)
    for vertex in range(len(vertices)):
        blend[:] = 0
        for bone in range(len(transforms)):
            weight = weights[vertex, bone]
            if weight != 0:
                for index in range(TRANSFORM_SIZE):
                    blend[index] += weight * transforms[bone, index]
        rest_x, rest_y, rest_z = vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2]
        x = blend[0] * rest_x + blend[1] * rest_y + blend[2] * rest_z + blend[3]
        y = blend[4] * rest_x + blend[5] * rest_y + blend[6] * rest_z + blend[7]
        z = blend[8] * rest_x + blend[9] * rest_y + blend[10] * rest_z + blend[11]
        qx, qy, qz, qw = blend[12], blend[13], blend[14], blend[15]
        dx, dy, dz, dw = blend[16], blend[17], blend[18], blend[19]
        # With t = q x p + qw p + d, the result is p + 2 (q x t + qw d - dw q) / |q|^2.
        tx, ty, tz = qy * z - qz * y + qw * x + dx, qz * x - qx * z + qw * y + dy, qx * y - qy * x + qw * z + dz
        scale = 2 / (qx * qx + qy * qy + qz * qz + qw * qw + 1e-12)
        points[vertex, 0] = x + scale * (qy * tz - qz * ty + qw * dx - dw * qx)
        points[vertex, 1] = y + scale * (qz * tx - qx * tz + qw * dy - dw * qy)
        points[vertex, 2] = z + scale * (qx * ty - qy * tx + qw * dz - dw * qz)
        for axis in range(3):
            row = 20 + 4 * axis
            linear_result = blend[row] * rest_x + blend[row + 1] * rest_y + blend[row + 2] * rest_z + blend[row + 3]
            points[vertex, axis] += blend[32] * (linear_result - points[vertex, axis])
    return points
