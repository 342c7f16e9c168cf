"""The default pose estimator: MediaPipe's BlazePose networks (Bazarevsky et al., 2020)."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import Segment, compute_segments
from odpg_video.motion.skeleton.vector_math import EPSILON, compute_norm, normalize_vectors
from odpg_video.motion.tracking.association import estimate_torso_length
from odpg_video.motion.tracking.onnx_network import run_network
from odpg_video.motion.tracking.rotated_roi import RotatedRoi, SingleShotDetector
from odpg_video.utils.numeric import smoothstep

POSE_DETECTOR = SingleShotDetector("pose_detector", 224, ((28, 2), (14, 2), (7, 6)))
INPUT_SIDE_PIXELS = 256  # of the landmark network
MIN_PRESENCE_PROBABILITY = 0.5  # that the ROI contains a person

# The two auxiliary landmarks that define the next ROI.
HIP_CENTER_INDEX = 33
ABOVE_HEAD_INDEX = 34
ROI_SCALE_FACTOR = 1.25  # the margin around the body that the network was trained with
ROI_DAMPING_FRACTION = 0.016  # of the ROI's side; an ROI displacement of this size is halved
ROI_REFINEMENT_ITERATIONS = 3  # each prediction sets the next ROI, which converges in this many iterations

HEATMAP_RADIUS_CELLS = 3  # half-width of the window around a landmark
MIN_HEATMAP_PEAK_PROBABILITY = 0.5
SOFT_WINDOW_RADIUS_CELLS = 3.5  # of a flat-topped window, exp(-(distance / radius)**4 / 2)
REGRESSED_POINT_WEIGHT = 1.0  # in heatmap cells of probability 1
MIN_HIP_WIDTH_TORSOS = 0.28  # a typical width is 0.36; less indicates that left and right are confused
VISIBILITY_WEIGHT_OFFSET = 0.01  # keeps the covariance weights positive
OCCLUDED_ARM_DEPTH_TORSOS = 0.3  # minimum depth of an occluded elbow or wrist behind the torso's centroid
ARM_OCCLUSION_VISIBILITY_RANGE = (0.5, 0.15)  # the visibilities at which the depth correction is 0 and 1


class _Patch(NamedTuple):
    """A variant of an ROI's patch, which the network tolerates but on which its errors differ."""

    shift_fraction: float  # of the ROI's side, along x and y
    scale: float
    is_mirrored: bool

    def transform_roi(self, roi: RotatedRoi) -> RotatedRoi:
        return RotatedRoi(roi.center + self.shift_fraction * roi.side_length, self.scale * roi.up_vector)


ENSEMBLE_PATCHES = (_Patch(-1 / 32, 1.07, True), _Patch(1 / 32, 1.07, False), _Patch(0, 1, True))
ENSEMBLE_DISTANCE_RANGE_TORSOS = (0.3, 0.15)  # mean joint distance from the first prediction, at weight 0 and 1


class BlazePose:
    """A single-person landmark estimator that derives each frame's ROI from the previous frame's landmarks.

    `is_video` reduces the sensitivity to compression noise: the ROI is quantized, because a subpixel shift of it moves
    the landmarks as much as the noise itself does; the patch is antialiased; and the heatmaps are decoded continuously.
    Without it the landmarks are MediaPipe's, to which avatar fitting is calibrated. An `ensemble_size` above 1
    reduces the noise further, by averaging each tracked frame's predictions over that many patches.
    """

    def __init__(self, is_video: bool = False, ensemble_size: int = 1) -> None:
        self._is_video = is_video
        self._ensemble_patches = ENSEMBLE_PATCHES[: ensemble_size - 1]
        self._roi: RotatedRoi | None = None

    def detect_landmarks(self, image: np.ndarray) -> np.ndarray | None:
        """Reset the ROI, and return `track_landmarks(image)`."""
        self._roi = None
        return self.track_landmarks(image)

    def track_landmarks(self, image: np.ndarray) -> np.ndarray | None:
        """Return the (33, 4) landmarks (x, y, z in pixels, visibility) of the person in the ROI, or None.

        If there is no ROI, the detector first runs on the whole `image` to initialize it.
        """
        if self._roi:
            return self._predict_and_update_roi(image, self._roi, self._ensemble_patches)
        height, width = image.shape[:2]
        full_image_roi = RotatedRoi(np.array([width, height]) / 2, np.array([0, -max(width, height) / 2]))
        detection = POSE_DETECTOR.detect_top_object(image, full_image_roi)
        if detection:
            _, (_, hip_center, above_head, *_) = detection
            self._roi = _compute_body_roi(hip_center, above_head)
        landmarks = None
        for _ in range(ROI_REFINEMENT_ITERATIONS):
            landmarks = self._predict_and_update_roi(image, self._roi) if self._roi else None
        return landmarks

    def predict_mask(self, image: np.ndarray) -> np.ndarray:
        """Return a coarse (H, W) float32 segmentation of the person in the current ROI."""
        assert self._roi
        features = run_network("pose_landmarks", self._roi.extract_patch(image, INPUT_SIDE_PIXELS))[4:]
        (logits,) = run_network("pose_mask", *features)
        return cv2.warpAffine(expit(logits[0]), self._roi.compute_affine_matrix(INPUT_SIDE_PIXELS), image.shape[1::-1])

    def _predict_and_update_roi(
        self, image: np.ndarray, roi: RotatedRoi, extra_patches: tuple[_Patch, ...] = ()
    ) -> np.ndarray | None:
        """Return the (33, 4) landmarks in `roi`, and set the next ROI; both are None if `roi` has no person."""
        landmarks = _predict_landmarks(image, roi, self._is_video, is_mirrored=False)
        if landmarks is None:
            self._roi = None
            return None
        # In back views the network can confuse left and right for seconds, but rarely on the mirrored patch as well.
        if (
            _compute_hip_width(landmarks) < MIN_HIP_WIDTH_TORSOS
            and (alternative_landmarks := _predict_landmarks(image, roi, self._is_video, is_mirrored=True)) is not None
        ):
            landmarks = max(landmarks, alternative_landmarks, key=_compute_hip_width)
        if extra_patches:
            predictions = (
                _predict_landmarks(image, patch.transform_roi(roi), self._is_video, patch.is_mirrored)
                for patch in extra_patches
            )
            landmarks = average_predictions([landmarks, *(points for points in predictions if points is not None)])
        self._roi = _compute_body_roi(*_smooth_roi_keypoints(roi, landmarks[[HIP_CENTER_INDEX, ABOVE_HEAD_INDEX], :2]))
        return _move_occluded_arms_behind_torso(landmarks[: lm.LANDMARK_COUNT], image.shape[1::-1])


def _predict_landmarks(image: np.ndarray, roi: RotatedRoi, is_video: bool, is_mirrored: bool) -> np.ndarray | None:
    """Return (landmark, 4) rows as in `track_landmarks`, followed by the auxiliary landmarks, or None.

    If `is_mirrored`, the network runs on the horizontally flipped patch, and the result is flipped back.
    """
    roi = roi.quantize() if is_video else roi
    patch = (roi.extract_antialiased_patch if is_video else roi.extract_patch)(image, INPUT_SIDE_PIXELS)
    predictions, presence, heatmaps, world_points, *_ = run_network(
        "pose_landmarks", patch[..., ::-1] if is_mirrored else patch
    )
    if presence[0] < MIN_PRESENCE_PROBABILITY:
        return None
    predictions = predictions.reshape(-1, 5).astype(float)
    world_points = world_points.reshape(-1, 3).astype(float)  # meters
    refine_points = refine_with_soft_window if is_video else _refine_with_heatmaps
    roi_points = refine_points(predictions[:, :2] / INPUT_SIDE_PIXELS, heatmaps)
    image_points = roi.to_image_coordinates(roi_points * (-1, 1) + (1, 0) if is_mirrored else roi_points)
    visibility = expit(predictions[:, 3])
    # Take the depth from `world_points`, because the depth in `predictions` is strongly exaggerated.
    joint_weights = visibility[lm.JOINTS] + VISIBILITY_WEIGHT_OFFSET
    image_variance, world_variance = (
        np.trace(np.cov(points[lm.JOINTS, :2].T, aweights=joint_weights)) for points in (image_points, world_points)
    )
    pixels_per_meter = np.sqrt(image_variance / world_variance)
    landmarks = np.column_stack([image_points, world_points[:, 2] * pixels_per_meter, visibility])
    indices = lm.MIRROR_INDICES if is_mirrored else range(lm.LANDMARK_COUNT)
    return landmarks[[*indices, HIP_CENTER_INDEX, ABOVE_HEAD_INDEX]]


def average_predictions(predictions: list[np.ndarray]) -> np.ndarray:
    """Return the mean of the (landmark, 4) `predictions` that are near the first; a distant one is a gross error."""
    points = np.array(predictions)
    distances = compute_norm((points - points[0])[:, lm.JOINTS, :2]).mean(1)
    torso_length = estimate_torso_length(points[0, : lm.LANDMARK_COUNT])
    return np.average(points, 0, smoothstep(*ENSEMBLE_DISTANCE_RANGE_TORSOS, distances / torso_length))


def _move_occluded_arms_behind_torso(landmarks: np.ndarray, image_size: tuple[int, ...]) -> np.ndarray:
    """Increase the depth of low-visibility elbows and wrists in (33, 4) `landmarks`, in place.

    The network predicts a low visibility for an occluded joint, but may still predict a depth in front of the torso.
    """
    joint_indices = lm.ELBOWS + lm.WRISTS
    torso_length = compute_norm(compute_segments(landmarks[:, :3])[Segment.SPINE])
    in_frame_mask = ((landmarks[joint_indices, :2] >= 0) & (landmarks[joint_indices, :2] < image_size)).all(1)
    min_depth = lm.compute_centroid(landmarks, lm.TORSO)[2] + OCCLUDED_ARM_DEPTH_TORSOS * torso_length
    depth_deficits = np.maximum(min_depth - landmarks[joint_indices, 2], 0)
    occlusion_weights = smoothstep(*ARM_OCCLUSION_VISIBILITY_RANGE, landmarks[joint_indices, 3])
    depth_offsets = depth_deficits * in_frame_mask * occlusion_weights
    landmarks[joint_indices, 2] += depth_offsets
    landmarks[[lm.LITTLE_KNUCKLES, lm.INDEX_KNUCKLES, lm.THUMBS], 2] += depth_offsets[2:]  # the wrists' offsets
    return landmarks


def _compute_hip_width(landmarks: np.ndarray) -> float:
    """Return the signed length of the hip line projected onto the 3D shoulder line, in torso lengths."""
    segments = compute_segments(landmarks[: lm.LANDMARK_COUNT, :3])
    hip_width = segments[Segment.HIP_LINE] @ normalize_vectors(segments[Segment.SHOULDER_LINE])
    return float(hip_width / (compute_norm(segments[Segment.SPINE]) + EPSILON))


def _compute_body_roi(hip_center: np.ndarray, above_head: np.ndarray) -> RotatedRoi:
    return RotatedRoi(hip_center, ROI_SCALE_FACTOR * (above_head - hip_center))


def _refine_with_heatmaps(points: np.ndarray, heatmaps: np.ndarray) -> np.ndarray:
    """Move each of the (N, 2) normalized `points` to the centroid of the surrounding window of its heatmap.

    `heatmaps` are (N, side, side) logits. A point outside the ROI, or without a peak in its window, is unchanged.
    """
    side = heatmaps.shape[1]
    in_roi_mask = ((points >= 0) & (points < 1)).all(1)
    window_offsets = np.arange(-HEATMAP_RADIUS_CELLS, HEATMAP_RADIUS_CELLS + 1)
    cell_indices = (points.clip(0, 1) * side).astype(int)[..., None] + window_offsets  # (N, 2, window)
    columns, rows = cell_indices.clip(0, side - 1).swapaxes(0, 1)
    column_mask, row_mask = ((cell_indices >= 0) & (cell_indices < side)).swapaxes(0, 1)
    weights = expit(heatmaps[np.arange(len(heatmaps))[:, None, None], rows[..., None], columns[:, None]])
    weights *= row_mask[..., None] & column_mask[:, None]
    weighted_sums = np.column_stack([(weights.sum(1) * columns).sum(1), (weights.sum(2) * rows).sum(1)])
    centroids = weighted_sums / (side * weights.sum((1, 2))[:, None] + EPSILON)
    peak_mask = in_roi_mask & (weights.max((1, 2)) >= MIN_HEATMAP_PEAK_PROBABILITY)
    return np.where(peak_mask[:, None], centroids, points)


def refine_with_soft_window(points: np.ndarray, heatmaps: np.ndarray) -> np.ndarray:
    """Return `_refine_with_heatmaps`'s centroids as a continuous function of `points` and `heatmaps`.

    The window has no edge, and a point moves less as its peak weakens, instead of being switched by a threshold.
    """
    cell_indices = np.arange(side := heatmaps.shape[1])
    distances = (cell_indices - side * points[..., None]) / SOFT_WINDOW_RADIUS_CELLS  # (N, 2, side)
    column_weights, row_weights = np.exp(-(distances**4) / 2).swapaxes(0, 1)
    weights = expit(heatmaps) * row_weights[..., None] * column_weights[:, None]
    weighted_sums = np.column_stack([weights.sum(1) @ cell_indices, weights.sum(2) @ cell_indices]) / side
    return (weighted_sums + REGRESSED_POINT_WEIGHT * points) / (weights.sum((1, 2))[:, None] + REGRESSED_POINT_WEIGHT)


def _smooth_roi_keypoints(roi: RotatedRoi, keypoints: np.ndarray) -> np.ndarray:
    """Return the (2, 2) auxiliary `keypoints` damped toward those of `roi`, because ROI jitter adds landmark jitter."""
    previous_keypoints = np.array([roi.center, roi.center + roi.up_vector / ROI_SCALE_FACTOR])
    displacements = keypoints - previous_keypoints
    relative_distances = np.abs(displacements) / roi.side_length
    return previous_keypoints + displacements * relative_distances / (relative_distances + ROI_DAMPING_FRACTION)
