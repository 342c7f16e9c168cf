"""Face landmark detection with MediaPipe's BlazeFace and FaceMesh networks."""

import numpy as np

from odpg_video.motion.tracking.onnx_network import run_network
from odpg_video.motion.tracking.rotated_roi import RotatedRoi, SingleShotDetector

FACE_DETECTOR = SingleShotDetector("face_detector", 128, ((16, 2), (8, 6)))
INPUT_SIDE_PIXELS = 192  # of FaceMesh's square input
EYE_CORNER_INDICES = [33, 263]
ROI_SCALE = 1.5  # the ROI's side divided by the face's size, as in the network's training data
PASS_COUNT = 2  # each pass after the first derives its ROI from the previous landmarks


def detect_face_landmarks(image: np.ndarray, center: np.ndarray, up_vector: np.ndarray) -> np.ndarray | None:
    """Return (468, 3) landmarks in the pixel coordinates of `image`, or None if no face is detected.

    The search region is the square around (2,) `center` whose top edge has its midpoint at `center + up_vector`.
    """
    detection = FACE_DETECTOR.detect_top_object(image, RotatedRoi(center, up_vector))
    if not detection:
        return None
    box_size, keypoints = detection
    roi = _compute_eye_aligned_roi(keypoints[1:3], keypoints[0], box_size.max())
    for _ in range(PASS_COUNT):
        predictions, presence_logit = run_network("face_landmarks", roi.extract_patch(image, INPUT_SIDE_PIXELS))
        if presence_logit.item() < 0:
            return None
        roi_points = predictions.reshape(-1, 3).astype(float) / INPUT_SIDE_PIXELS
        landmarks = np.column_stack([roi.to_image_coordinates(roi_points[:, :2]), roi_points[:, 2] * roi.side_length])
        face_center = roi.to_image_coordinates((roi_points.min(0) + roi_points.max(0))[:2] / 2)
        face_size = np.ptp(roi_points[:, :2], axis=0).max() * roi.side_length
        roi = _compute_eye_aligned_roi(landmarks[EYE_CORNER_INDICES, :2], face_center, face_size)
    return landmarks


def _compute_eye_aligned_roi(eye_points: np.ndarray, center: np.ndarray, face_size: float) -> RotatedRoi:
    """Return the ROI around `center` whose top edge is parallel to the line through (2, 2) `eye_points`."""
    dx, dy = eye_points[1] - eye_points[0]
    return RotatedRoi(center, np.array([dy, -dx]) * ROI_SCALE * face_size / 2 / np.hypot(dx, dy))
