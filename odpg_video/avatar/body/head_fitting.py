"""Fitting of the head bone's pose and of the template's head to the face in the person image."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.face_landmarks import detect_face_landmarks
from odpg_video.avatar.geometry.mesh import Mesh, load_template
from odpg_video.avatar.geometry.skinning import Rig
from odpg_video.avatar.geometry.template_landmarks import CHIN_Y_METERS, HEAD_CENTER_METERS, compute_jawline_distance
from odpg_video.avatar.geometry.template_maps import load_template_face_landmarks
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from odpg_video.motion.skeleton.landmarks import EARS
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.tracking.person_detection import PersonDetection
from odpg_video.utils.numeric import smoothstep

# Slices of the BlazePose landmarks.
FACE_LANDMARK_SLICE = slice(0, 11)
NOSE_AND_EYES_SLICE = slice(0, 7)

# Head fitting.
FACE_SEARCH_RADIUS_METERS = 0.22
MIN_PROJECTED_UP_LENGTH = 0.3  # of the head's unit up axis
MAX_FACE_TO_NOSE_DISTANCE_METERS = 0.06  # from the mean of the FaceMesh landmarks to the BlazePose nose
# Perspective enlarges the face relative to the skull, so a head that is scaled to the face would be too deep.
HEAD_DEPTH_SCALE = 0.9
HEAD_SCALE_RANGE = (0.75, 1.45)  # relative to the scale of the torso
FALLBACK_SCALE_RANGE = (0.85, 1.35)  # without FaceMesh landmarks
FALLBACK_SCALE_EXPONENT = 0.6
MIN_NECK_LENGTH_METERS = 0.2  # from the shoulder center to the ear center, for a head of the template's size
MAX_NECK_LEAN_RADIANS = np.radians(25)
RIGID_JAW_RAMP_METERS = (0.035, 0.01)  # distance below the jawline
HEAD_BONE_INFLUENCE = 1.15
NECK_BONE_INFLUENCE = 0.3

# Radial basis function (RBF) interpolation of the landmark residuals.
RBF_COARSE_RADIUS_METERS = 0.06
RBF_FINE_RADIUS_METERS = 0.018
RBF_FINE_WEIGHT = 0.15
RBF_REGULARIZATION = 0.15
RBF_MAX_Y_METERS = CHIN_Y_METERS + 0.08
RESIDUAL_AXIS_WEIGHTS = (1, 1, 0.25)


def refine_head_pose(image: np.ndarray, detection: PersonDetection) -> PersonDetection:
    """Return `detection` with its face landmarks and its neck and head bones aligned with the face in `image`.

    BlazePose's head rotation is approximate. `fit_head` would store its error in the rest mesh, so that the head would
    be turned or tilted in every pose. `detection` is returned unchanged if FaceMesh detects no face.
    """
    face_landmarks = _detect_person_face(image, detection, Rig.from_pose(detection.pose).pixels_per_meter)
    if face_landmarks is None:
        return detection
    template_face = _scale_head_depth(load_template_face_landmarks())
    rotation, scale = _fit_rotation_and_scale(template_face, face_landmarks)
    template_points = load_template().landmarks[FACE_LANDMARK_SLICE]
    points = scale * rotation.apply(_scale_head_depth(template_points) - template_face.mean(0))
    points[:, :2] += face_landmarks.mean(0)[:2]
    # FaceMesh's depth has an arbitrary origin. A neck that is short for the head is foreshortened by a forward lean.
    neck_base = detection.pose.heads[Bone.NECK]
    ear_center = points[EARS].mean(0)
    projected_length = np.hypot(*(ear_center - neck_base)[:2])
    lean = np.arccos(min(projected_length / (scale * MIN_NECK_LENGTH_METERS), 1))
    points[:, 2] += neck_base[2] - projected_length * np.tan(min(lean, MAX_NECK_LEAN_RADIANS)) - ear_center[2]
    landmarks = detection.landmarks.copy()
    landmarks[FACE_LANDMARK_SLICE] = points
    return replace(detection, landmarks=landmarks, pose=solve_pose(landmarks))


def fit_head(parsed_person: ParsedPerson, mesh: Mesh) -> Mesh:
    """Return `mesh` with its eyes, nose, mouth and jaw aligned with those in the person image."""
    mesh = _bind_jaw_to_head(mesh)
    pose = parsed_person.detection.pose
    head_matrix = parsed_person.rig.compute_bone_matrices(pose)[Bone.HEAD]

    def to_image_space(points: np.ndarray) -> np.ndarray:
        return points @ head_matrix[:, :3].T + head_matrix[:, 3]

    pose_landmarks = parsed_person.detection.landmarks[FACE_LANDMARK_SLICE]
    face_landmarks = _detect_person_face(parsed_person.image, parsed_person.detection, parsed_person.to_pixels(1))
    head_points = to_image_space(_scale_head_depth(mesh.vertices))
    if face_landmarks is not None:
        source_landmarks = to_image_space(_scale_head_depth(load_template_face_landmarks()))
        head_points = _warp_to_landmarks(
            head_points, mesh.template_vertices, source_landmarks, face_landmarks, to_image_space(HEAD_CENTER_METERS)
        )
    else:
        # BlazePose landmarks give only an approximate scale, which silhouette fitting corrects later.
        source_landmarks = to_image_space(load_template().landmarks[FACE_LANDMARK_SLICE])
        size_ratio = np.sqrt(pose_landmarks[:, :2].var(0).sum() / source_landmarks[:, :2].var(0).sum())
        scale = np.clip(size_ratio, *FALLBACK_SCALE_RANGE) ** FALLBACK_SCALE_EXPONENT
        centroid = source_landmarks.mean(0)
        translation = (pose_landmarks - source_landmarks).mean(0) * (1, 1, 0)
        head_points = centroid + scale * (head_points - centroid) + translation
    head_weight = np.minimum(
        HEAD_BONE_INFLUENCE * mesh.weights[:, [Bone.HEAD]] + NECK_BONE_INFLUENCE * mesh.weights[:, [Bone.NECK]], 1
    )
    displacements = head_weight * (head_points - to_image_space(mesh.vertices))
    linear = parsed_person.rig.blend_bone_matrices(mesh.weights, pose)[..., :3]
    return mesh.displace_vertices(np.linalg.solve(linear, displacements[..., None])[..., 0])


def _bind_jaw_to_head(mesh: Mesh) -> Mesh:
    """Return `mesh` with the face and the jaw skinned only to the head bone, so that the neck cannot distort them."""
    points = mesh.template_vertices
    rigid_weight = smoothstep(*RIGID_JAW_RAMP_METERS, compute_jawline_distance(points))
    weights = mesh.weights * (1 - rigid_weight)
    weights[:, Bone.HEAD] += rigid_weight[:, 0]
    return replace(mesh, weights=weights.astype(mesh.weights.dtype))


def _detect_person_face(image: np.ndarray, detection: PersonDetection, pixels_per_meter: float) -> np.ndarray | None:
    """Return the (468, 3) FaceMesh landmarks of the person of `detection`, or None if no face is at their head."""
    up_axis = detection.pose.rotations[Bone.HEAD, :2, 1]
    face_landmarks = detect_face_landmarks(
        image,
        detection.landmarks[NOSE_AND_EYES_SLICE, :2].mean(0),
        FACE_SEARCH_RADIUS_METERS * pixels_per_meter * up_axis / max(np.hypot(*up_axis), MIN_PROJECTED_UP_LENGTH),
    )
    if face_landmarks is None:
        return None
    nose_distance = np.hypot(*(face_landmarks.mean(0) - detection.landmarks[0])[:2])
    return face_landmarks if nose_distance < MAX_FACE_TO_NOSE_DISTANCE_METERS * pixels_per_meter else None


def _scale_head_depth(points: np.ndarray) -> np.ndarray:
    """Return (..., 3) template `points` with their depth from the head's center scaled by `HEAD_DEPTH_SCALE`."""
    return HEAD_CENTER_METERS + np.array([1, 1, HEAD_DEPTH_SCALE]) * (points - HEAD_CENTER_METERS)


def _fit_rotation_and_scale(source_points: np.ndarray, target_points: np.ndarray) -> tuple[Rotation, float]:
    """Return the least-squares rotation and scale from (point, 3) `source_points` to `target_points`, both centered."""
    centered_source = source_points - source_points.mean(0)
    centered_target = target_points - target_points.mean(0)
    rotation = Rotation.align_vectors(centered_target, centered_source)[0]
    return rotation, (rotation.apply(centered_source) * centered_target).sum() / np.square(centered_source).sum()


def _warp_to_landmarks(
    points: np.ndarray,
    template_vertices: np.ndarray,
    source_landmarks: np.ndarray,
    target_landmarks: np.ndarray,
    head_center: np.ndarray,
) -> np.ndarray:
    """Return posed (vertex, 3) `points`, warped so that (468, 3) `source_landmarks` approach `target_landmarks`.

    The warp is a similarity transform that preserves the z of (3,) `head_center`, followed by RBF interpolation of
    the residuals over (vertex, 3) `template_vertices`.
    """
    centered_source = source_landmarks - source_landmarks.mean(0)
    centered_target = target_landmarks - target_landmarks.mean(0)
    rotation, scale = _fit_rotation_and_scale(source_landmarks, target_landmarks)
    scale = np.clip(scale, *HEAD_SCALE_RANGE)
    warped_points = scale * rotation.apply(points - source_landmarks.mean(0))
    warped_center = scale * rotation.apply(head_center - source_landmarks.mean(0))
    warped_points += (*target_landmarks.mean(0)[:2], head_center[2] - warped_center[2])

    residuals = (centered_target - scale * rotation.apply(centered_source)) * RESIDUAL_AXIS_WEIGHTS
    kernel_matrix = _compute_rbf_kernel(load_template_face_landmarks()) + RBF_REGULARIZATION * np.eye(len(residuals))
    head_mask = template_vertices[:, 1] < RBF_MAX_Y_METERS
    warped_points[head_mask] += _compute_rbf_kernel(template_vertices[head_mask]) @ np.linalg.solve(
        kernel_matrix, residuals
    )
    return warped_points


def _compute_rbf_kernel(points: np.ndarray) -> np.ndarray:
    """Return the (point, 468) two-scale Gaussian kernel of (point, 3) `points` and the template's face landmarks."""
    squared_distances = cdist(points, load_template_face_landmarks(), "sqeuclidean")
    coarse_kernel = np.exp(-squared_distances / RBF_COARSE_RADIUS_METERS**2)
    fine_kernel = np.exp(-squared_distances / RBF_FINE_RADIUS_METERS**2)
    return coarse_kernel + RBF_FINE_WEIGHT * fine_kernel
