"""Operations on vectors (..., 3) and rotations (..., 3, 3), broadcast over leading axes. Angles are in radians."""

import numpy as np

from odpg_video.utils.numeric import smoothstep

DOWN = np.array([0.0, 1.0, 0.0])
EPSILON = 1e-9

JOINT_LINEAR_FRACTION = 0.7  # of a joint's limit; smaller angles are unchanged
JOINT_FADE_RANGE_RADIANS = (np.pi, 0.65 * np.pi)  # angles at weight 0 and at weight 1


def compute_norm(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1)


def normalize_vectors(vectors: np.ndarray, fallback: np.ndarray = DOWN) -> np.ndarray:
    """Return unit vectors, with `fallback` where the norm is zero or NaN."""
    norms = compute_norm(vectors)[..., None]
    return np.where(norms > EPSILON, vectors / np.maximum(norms, EPSILON), fallback)


def project_onto_plane(vectors: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the component of `vectors` that is perpendicular to the unit vector `normal`."""
    return vectors - dot(vectors, normal)[..., None] * normal


def lerp(start: np.ndarray, end: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Interpolate linearly between the vectors `start` and `end`. `weight` has their leading shape."""
    return start + weight[..., None] * (end - start)


def solve_two_bone_ik(
    target_offset: np.ndarray, upper_length: np.ndarray, lower_length: np.ndarray, pole_vector: np.ndarray
) -> np.ndarray:
    """Return the vector from a limb's root to its knee or elbow, for a limb whose end is at `target_offset`.

    The joint bends toward `pole_vector`.
    """
    distance = compute_norm(target_offset)
    axial_offset = (distance**2 + upper_length**2 - lower_length**2) / (2 * distance)
    radial_offset = np.sqrt(np.maximum(upper_length**2 - axial_offset**2, 0))
    axial_direction = normalize_vectors(target_offset)
    radial_direction = normalize_vectors(project_onto_plane(pole_vector, axial_direction))
    return axial_offset[..., None] * axial_direction + radial_offset[..., None] * radial_direction


def rotate_vectors(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (rotations @ vectors[..., None])[..., 0]


def transpose_matrices(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


def build_orthonormal_basis(x_reference: np.ndarray, y_direction: np.ndarray) -> np.ndarray:
    """Return the rotation whose column 1 is parallel to `y_direction` and whose column 0 is nearest `x_reference`."""
    y = normalize_vectors(y_direction, -DOWN)
    fallback_x = normalize_vectors(np.cross([0.0, 0.0, 1.0], y), np.array([1.0, 0.0, 0.0]))
    x = normalize_vectors(project_onto_plane(x_reference, y), fallback_x)
    return np.stack([x, y, np.cross(x, y)], -1)


def axis_angle_to_matrix(axis: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Return the rotation by `angle` (...) about the unit vector `axis` (Rodrigues' formula)."""
    skew = np.cross(np.eye(3), axis[..., None, :])
    angle = angle[..., None, None]
    return np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew


def compute_angle_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.arctan2(compute_norm(np.cross(a, b)), dot(a, b))


def wrap_angles(angles: np.ndarray) -> np.ndarray:
    """Wrap `angles` to [-pi, pi)."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def limit_joint_angle(angle: np.ndarray, max_angle: float) -> np.ndarray:
    """Clamp `angle` smoothly to [-max_angle, max_angle].

    The result fades to zero near pi, which is outside every joint's range, so it is continuous where `angle` wraps.
    """
    magnitude = np.abs(angle)
    linear_limit = JOINT_LINEAR_FRACTION * max_angle
    soft_range = max_angle - linear_limit
    excess = np.maximum(magnitude - linear_limit, 0)
    clamped_magnitude = np.minimum(magnitude, linear_limit) + soft_range * np.tanh(excess / soft_range)
    return np.sign(angle) * clamped_magnitude * smoothstep(*JOINT_FADE_RANGE_RADIANS, magnitude)


def apply_swing(axes: np.ndarray, target_direction: np.ndarray, max_angle: float | None = None) -> np.ndarray:
    """Rotate `axes` without twist, so that column 1 points along `target_direction`, by at most `max_angle`."""
    direction = axes[..., 1]
    angle = compute_angle_between(direction, target_direction)
    normal = np.cross(direction, normalize_vectors(target_direction))
    swing_axis = normalize_vectors(project_onto_plane(normal, direction), axes[..., 0])
    return axis_angle_to_matrix(swing_axis, angle if max_angle is None else limit_joint_angle(angle, max_angle)) @ axes


def apply_twist(axes: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Rotate `axes` about their column 1; a positive `angle` moves column 2 toward column 0."""
    return axis_angle_to_matrix(axes[..., 1], angle) @ axes


def compute_nearest_rotation(matrices: np.ndarray) -> np.ndarray:
    """Return the proper rotations nearest to `matrices` in the Frobenius norm."""
    u, _, vt = np.linalg.svd(matrices)
    u[..., 2] *= np.linalg.det(u @ vt)[..., None]
    return u @ vt
