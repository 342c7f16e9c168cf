"""Multi-person 2D tracking with OpenPose, through `controlnet_aux`."""

import sys
import warnings
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

import numpy as np

from odpg_video.errors import SetupError
from odpg_video.motion.skeleton.coco_keypoints import convert_keypoints_to_landmarks
from odpg_video.motion.tracking.association import MultiPersonTracker, Point, is_valid_detection
from odpg_video.utils.hub import fetch_files
from odpg_video.utils.progress import NotifyCallback, ignore_message

WEIGHTS_REPOSITORY = "lllyasviel/Annotators"
WEIGHTS_FILENAME = "body_pose_model.pth"


class OpenPoseTracker:
    """Tracks the dancer by detecting all people in each frame and associating the detections over time.

    `selection_point` is a point on the dancer in the first frame, in pixels of `frame_size`. The images passed to the
    methods may be downscaled from `frame_size`.
    """

    def __init__(
        self,
        source_name: str,
        frame_size: tuple[int, int],
        selection_point: Point | None,
        notify: NotifyCallback = ignore_message,
    ) -> None:
        self._detector = _load_detector(notify)
        self._frame_size = frame_size
        self._multi_person_tracker = MultiPersonTracker(source_name, frame_size, selection_point)

    @property
    def person_count(self) -> int:
        return self._multi_person_tracker.person_count

    def has_person(self, image: np.ndarray) -> bool:
        return any(map(is_valid_detection, self._detect_people(image)))

    def track_frame(self, image: np.ndarray, time: float, is_cut: bool) -> np.ndarray | None:
        """Return the dancer's (33, 4) landmarks in pixels of `image`, the next frame, or None if not found."""
        landmarks = self._multi_person_tracker.track_dancer(self._detect_people(image), time, is_cut)
        scale = max(image.shape[:2]) / max(self._frame_size)
        return None if landmarks is None else landmarks * (scale, scale, 1, 1)

    def _detect_people(self, image: np.ndarray) -> list[np.ndarray]:
        """Return the (33, 4) landmarks of each person, in pixels of `frame_size`."""
        detections = []
        for pose in self._detector.detect_poses(image):
            normalized_keypoints = [
                (np.nan,) * 3 if point is None else (point.x, point.y, 1) for point in pose.body.keypoints
            ]
            detections.append(convert_keypoints_to_landmarks(np.multiply(normalized_keypoints, (*self._frame_size, 1))))
        return detections


def import_openpose() -> ModuleType:
    """Import `controlnet_aux.open_pose` without executing `controlnet_aux/__init__.py`.

    That file imports other detectors, which call `torch.jit.script`; current PyTorch does not have it.
    """
    if "controlnet_aux" not in sys.modules and (package_spec := find_spec("controlnet_aux")):
        sys.modules["controlnet_aux"] = module_from_spec(package_spec)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return import_module("controlnet_aux.open_pose")
    except ImportError as error:
        raise SetupError(
            f"--pose openpose requires controlnet_aux ({error}); "
            "in odpg-video's directory run `pip install '.[openpose]'`, on Python 3.14"
        ) from error


def _load_detector(notify: NotifyCallback) -> Any:
    """Load only the body network; `from_pretrained` would also download the hand and face networks."""
    from odpg_video.utils.cuda_devices import select_cuda_device  # Imported lazily, because it imports torch.

    open_pose = import_openpose()
    remedy = "connect to the internet once, or omit --pose openpose"
    (weights_path,) = fetch_files(WEIGHTS_REPOSITORY, [WEIGHTS_FILENAME], remedy, notify)
    try:
        body_network = open_pose.Body(weights_path)
    except Exception as error:  # torch loads only tensors, and raises arbitrary exception types for a corrupt file.
        raise SetupError(
            f"{weights_path}: OpenPose's weights cannot be read ({type(error).__name__}); "
            "delete the file to download it again, or omit --pose openpose"
        ) from error
    return open_pose.OpenposeDetector(body_network.to(select_cuda_device(notify) or "cpu"))
