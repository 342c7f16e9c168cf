"""Files that a released version stored open in this version. README.md describes them."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import odpg_video
from odpg_video.motion.sources import open_motion
from odpg_video.refinement.odpg.loading import load_odpg_refiner
from odpg_video.training.prepared_examples import TRAIN_SPLIT, VALIDATION_SPLIT, save_example
from odpg_video.training.trainer_state import CHECKPOINT_FILE
from tests.support.command_runner import ROOT
from tests.support.synthetic_buffers import make_relighting_example, make_synthetic_frame

RELEASE = Path(__file__).with_name("401819a")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("draft_channels", [12, 18])
def test_model_directory_reproduces_released_output(draft_channels):
    draft, pose = make_synthetic_frame()
    refiner = load_odpg_refiner(RELEASE / f"model-{draft_channels}", device="cpu")
    (refined,) = refiner.refine_frames(draft.color, None, [(draft, pose)])
    expected = np.array(Image.open(RELEASE / f"model-{draft_channels}-output.png")).astype(int)
    assert np.abs(expected - draft.color).max() > 20
    assert np.abs(expected - refined.color).max() <= 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="the expected values were computed on a CPU")
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_training_run_resumes_as_in_release(tmp_path, optimizer):
    for split, x_positions in ((TRAIN_SPLIT, (44, 52)), (VALIDATION_SPLIT, (48,))):
        (tmp_path / split).mkdir()
        for x in x_positions:
            save_example(make_relighting_example(*make_synthetic_frame(x)), tmp_path / split / f"{x}.npz")
    run_directory = shutil.copytree(RELEASE / f"run-{optimizer}", tmp_path / "run")
    steps = []
    odpg_video.train(
        RELEASE / f"run-{optimizer}.yaml", run_directory, data=tmp_path, progress=lambda step, _: steps.append(step)
    )
    checkpoint = load_file(run_directory / CHECKPOINT_FILE)
    expected = json.loads((RELEASE / "resumed-runs.json").read_text())[optimizer]
    assert steps == [3, 4]
    assert checkpoint["history/losses"].tolist() == pytest.approx(expected["losses"], rel=0.01)
    for group in ("model", "average"):
        assert checkpoint[f"{group}/unet.conv_out.weight"].norm().item() == pytest.approx(expected[group], rel=0.01)


def test_pose_json_loads_every_stored_value():
    stored = [frame["odpg"] for frame in json.loads((RELEASE / "poses.json").read_text())]
    track = open_motion(RELEASE / "poses.json").load_track(None)
    assert list(track.times) == [Fraction(index, 24) for index in range(5)]
    np.testing.assert_allclose(track.points.reshape(5, -1), [frame["landmarks"] for frame in stored])
    np.testing.assert_allclose(track.torso_lengths, [frame["torso"] for frame in stored])


def test_lookbook_is_up_to_date_and_keeps_its_videos(tmp_path):
    catalogue = shutil.copy(RELEASE / "catalogue.csv", shutil.copytree(ROOT / "samples", tmp_path / "shop"))
    directory = shutil.copytree(RELEASE / "lookbook", tmp_path / "lookbook")
    lookbook = odpg_video.make_lookbook(catalogue, directory)
    assert (len(lookbook.kept), lookbook.made, lookbook.failed) == (3, [], [])
    assert read_files(directory / "looks") == read_files(RELEASE / "lookbook/looks")
    expected_manifest = json.loads((RELEASE / "lookbook/manifest.json").read_text())
    for look in expected_manifest["looks"]:
        assert not (directory / look["photos"].pop("person")).exists()
        with Image.open(directory / look["poster"]) as poster, Image.open(RELEASE / "lookbook" / look["poster"]) as old:
            assert b"DigitalSourceType" in poster.info["xmp"] and poster.tobytes() == old.tobytes()
    assert json.loads(lookbook.manifest.read_text()) == expected_manifest

    lookbook = odpg_video.make_lookbook(catalogue, directory, show_sources=True)
    assert (len(lookbook.kept), lookbook.made, lookbook.failed) == (3, [], [])
    assert json.loads(lookbook.manifest.read_text()) == json.loads((RELEASE / "lookbook/manifest.json").read_text())
