"""Tests of `--pose openpose` with the real controlnet_aux and fake weights; the real ones cannot be redistributed."""

import sys
from importlib.util import find_spec

import huggingface_hub
import numpy as np
import pytest

from odpg_video.errors import InputError, SetupError
from odpg_video.motion.skeleton.coco_keypoints import LIMB_KEYPOINT_PAIRS
from odpg_video.motion.sources import open_motion
from odpg_video.motion.tracking.openpose import OpenPoseTracker, import_openpose
from tests.refinement.test_devices import PASCAL, mock_gpus
from tests.support.synthetic_tracks import (
    FRAME_SIZE,
    compute_max_joint_errors,
    make_dancer_landmarks,
    to_openpose_keypoints,
)

BLANK_IMAGE = np.zeros((*FRAME_SIZE[::-1], 3), np.uint8)
# The first of each limb's two channels in OpenPose's part affinity fields.
AFFINITY_FIELD_CHANNELS = (12, 20, 14, 16, 22, 24, 0, 2, 4, 6, 8, 10, 28, 30, 34, 32, 36)

requires_openpose = pytest.mark.skipif(not find_spec("controlnet_aux"), reason="needs the extra `openpose`")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def network_class(tmp_path, monkeypatch):
    """Return the body network's class, with a file of zero weights in the hub cache."""
    import torch

    bodypose_model = import_openpose().model.bodypose_model
    weights = bodypose_model().state_dict().items()
    zero_weights = {name.split(".", 1)[1]: torch.zeros(1).expand(weight.shape) for name, weight in weights}
    torch.save(zero_weights, tmp_path / "body.pth")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: str(tmp_path / "body.pth"))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", None)  # Any request fails.
    return bodypose_model


def compute_network_outputs(people, shape):
    """Return ideal (1, 38, h, w) part affinity fields and (1, 19, h, w) heatmaps for `people`; `shape` is (h, w)."""
    import torch

    # Positions are complex numbers, x + iy.
    grid = np.arange(shape[1]) + 1j * np.arange(shape[0])[:, None] + (0.5 + 0.5j)
    fields = np.zeros((38, *shape))
    heatmaps = np.zeros((19, *shape))
    for person in people:
        positions = np.reshape(to_openpose_keypoints(person), (18, 3)) @ [1, 1j, 0] * shape[0] / FRAME_SIZE[1]
        heatmaps[:18] += np.exp(-(np.abs(grid - positions[:, None, None]) ** 2) / 2)
        for (start_index, end_index), channel in zip(LIMB_KEYPOINT_PAIRS, AFFINITY_FIELD_CHANNELS, strict=True):
            limb = positions[end_index] - positions[start_index]
            limb_mask = np.abs(grid - positions[start_index] - limb / 2) < abs(limb) / 2 + 1.5
            fields[channel : channel + 2, limb_mask] = np.array([[limb.real], [limb.imag]]) / abs(limb)
    return torch.tensor(fields[None]).float(), torch.tensor(heatmaps[None]).float()


@requires_openpose
def test_openpose_with_zero_weights_finds_no_person(network_class):
    with pytest.raises(InputError, match="no person found"):
        open_motion(BLANK_IMAGE[:, :64], tracker="openpose")


@requires_openpose
@pytest.mark.parametrize(("point", "expected_index"), [(None, 0), ((500, 280), 1)])
def test_openpose_converts_network_outputs_to_track(network_class, monkeypatch, point, expected_index):
    people = make_dancer_landmarks(np.zeros(2), x=[170, 500], torso_length=[120, 100], arm_abduction=[60, 30])
    monkeypatch.setattr(
        network_class,
        "forward",
        lambda _, image: compute_network_outputs(people, [side // 8 for side in image.shape[2:]]),
    )
    track = open_motion(BLANK_IMAGE, dancer=point, tracker="openpose").load_track(None)
    assert compute_max_joint_errors(track.points, people[[expected_index]]).max() < 12


@requires_openpose
def test_openpose_with_corrupt_weights_raises_setup_error(network_class, tmp_path):
    (tmp_path / "body.pth").write_text("an error page")
    with pytest.raises(SetupError, match="cannot be read"):
        open_motion(BLANK_IMAGE, tracker="openpose")


@requires_openpose
def test_openpose_falls_back_to_cpu_with_notice(network_class, monkeypatch):
    mock_gpus(monkeypatch, [PASCAL])
    notices = []
    OpenPoseTracker("clip", FRAME_SIZE, None, notices.append)
    assert len(notices) == 1 and "running on the CPU" in notices[0]


def test_openpose_without_extra_reports_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "controlnet_aux.open_pose", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[openpose\]'"):
        open_motion(BLANK_IMAGE, tracker="openpose")
