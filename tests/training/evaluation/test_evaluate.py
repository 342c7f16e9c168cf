"""Tests of model and video evaluation, and of the metrics."""

import json
import pickle
from fractions import Fraction
from pathlib import Path
from urllib.error import URLError

import cv2
import numpy as np
import pytest
import torch
import torchvision
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch_fidelity import feature_extractor_inceptionv3 as inception
from torchmetrics.image.fid import FrechetInceptionDistance

from odpg_video.cli import cli
from odpg_video.errors import InputError, OutputError
from odpg_video.media.frame import Frame
from odpg_video.media.frame_writer import write_frames
from odpg_video.refinement.odpg.loading import BUNDLED_MODEL_DIRECTORY
from odpg_video.refinement.odpg.serialization import save_model
from odpg_video.training.datasets.synthetic_triplets import SyntheticTripletDataset
from odpg_video.training.evaluation.evaluate import evaluate_model, evaluate_video
from odpg_video.training.evaluation.flicker import compute_flow_warp_error
from odpg_video.training.evaluation.metrics import IMAGE_METRIC_FACTORIES, MetricAccumulator, compute_similarity_metrics
from odpg_video.training.evaluation.pickled_weights import restrict_torch_load
from pipelines.evaluation.attribute_scores import score_attributes
from tests.support.tiny_model import TINY_PAPER_MODEL_SETTINGS, build_randomized_model
from tests.training.datasets.test_layouts import deepfashion_directory  # noqa: F401

CPU = torch.device("cpu")
SYNTHETIC_DATASET = SyntheticTripletDataset(is_held_out=True, is_garment_swapped=True)
TEXTURE_IMAGE = cv2.resize(np.random.default_rng(0).integers(40, 200, (16, 24, 3), np.uint8), (96, 64))
PANNING_IMAGES = [np.ascontiguousarray(TEXTURE_IMAGE[:, 2 * index : 64 + 2 * index]) for index in range(5)]


@pytest.fixture(autouse=True)
def weights_cache_directory(tmp_path, monkeypatch):
    """Return an empty torch hub cache, and make downloads fail."""

    def raise_offline_error(*_, **__):
        raise URLError("offline")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", raise_offline_error)
    directory = tmp_path / "torch/hub/checkpoints"
    directory.mkdir(parents=True)
    return directory


@pytest.fixture
def model_directory(tmp_path):
    directory = tmp_path / "model"
    directory.mkdir()
    model = build_randomized_model(TINY_PAPER_MODEL_SETTINGS)
    save_model(model.config, model.state_dict(), directory)
    return directory


def write_video(path, images):
    write_frames(path, [Frame(image, Fraction(index, 10), Fraction(1, 10)) for index, image in enumerate(images)])
    return path


def test_evaluate_model_writes_report_and_lists_missing_weights(model_directory, tmp_path):
    output_directory = tmp_path / "report"
    options = f"--layout synthetic --swap --count 3 --guidance 2,1,3 --steps 1 -o {output_directory}"
    result = CliRunner().invoke(cli, f"evaluate {model_directory} {options}".split(), catch_exceptions=False)
    report = json.loads((output_directory / "metrics.json").read_text())
    assert result.stdout.startswith((output_directory / "metrics.md").read_text(encoding="utf-8"))
    assert f"| PSNR ↑ | {report['metrics']['psnr']:.4g} |" in result.stdout
    assert "| FID ↓ | missing: its weights" in result.stdout
    null_metric_names = [name for name, value in report["metrics"].items() if value is None]
    assert null_metric_names == ["lpips", "fid"] == [*report["missing"]]
    assert (report["pictures"], report["sampling"]["steps"], report["sampling"]["guidance"]["garment"]) == (3, 1, 3)
    with Image.open(output_directory / "grid.png") as grid:
        assert grid.size == (3 * 24, 5 * 32)
    with pytest.raises(OutputError, match="already exists"):
        evaluate_model(model_directory, output_directory, layout="synthetic")


def test_evaluate_model_skips_paired_metrics_for_swapped_real_data(model_directory, deepfashion_directory):  # noqa: F811
    options = {"layout": "deepfashion", "data": deepfashion_directory, "count": 2, "overwrite": True}
    unswapped_scores, swapped_scores = (
        evaluate_model(model_directory, deepfashion_directory / "report", swap=swap, **options).scores
        for swap in (False, True)
    )
    assert unswapped_scores["ssim"].value is not None
    assert "no ground-truth image shows" in swapped_scores["ssim"].missing_reason


def test_evaluate_video_scores_with_and_without_reference(tmp_path, monkeypatch):
    steady_path = write_video(tmp_path / "steady.mp4", PANNING_IMAGES)
    flickering_images = [image + 20 * (index % 2) for index, image in enumerate(PANNING_IMAGES)]
    flickering_path = write_video(tmp_path / "flickering.mp4", flickering_images)
    steady_scores = evaluate_video(steady_path, tmp_path / "without_reference").scores
    flickering_scores = evaluate_video(flickering_path, tmp_path / "with_reference", reference=steady_path).scores
    assert steady_scores["ssim"].missing_reason == "requires --reference"
    assert 0.8 < flickering_scores["ssim"].value < 1
    assert flickering_scores["flow_warp"].value > 5 * steady_scores["flow_warp"].value
    monkeypatch.chdir(tmp_path)
    assert "| Flow-warp error ↓ |" in CliRunner().invoke(cli, ["evaluate", "steady.mp4"]).stdout
    assert json.loads(Path("evaluations/steady/metrics.json").read_text())["pictures"] == 5
    short_path = write_video(tmp_path / "short.mp4", PANNING_IMAGES[:3])
    with pytest.raises(InputError, match="different number of frames"):
        evaluate_video(steady_path, tmp_path / "short", reference=short_path)


def test_evaluate_rejects_missing_layout_and_relighting_model(model_directory, tmp_path):
    assert "give --layout" in CliRunner().invoke(cli, ["evaluate", str(model_directory)]).stderr
    with pytest.raises(InputError, match="generates no images"):
        evaluate_model(BUNDLED_MODEL_DIRECTORY, tmp_path / "report", layout="synthetic")
    assert not (tmp_path / "report").exists()


def test_flow_warp_error_ignores_motion_and_measures_flicker():
    assert compute_flow_warp_error(zip(PANNING_IMAGES, PANNING_IMAGES, strict=True)) < 1e-4
    flickering_images = [image + 20 * (index % 2) for index, image in enumerate(PANNING_IMAGES)]
    flicker_error = compute_flow_warp_error(zip(flickering_images, PANNING_IMAGES, strict=True))
    assert flicker_error == pytest.approx((20 / 255) ** 2, rel=0.05)
    assert compute_flow_warp_error([(PANNING_IMAGES[0], PANNING_IMAGES[0])]) is None


def test_fid_keeps_float64_state_off_mps(monkeypatch):
    mean_color_extractor = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    mean_color_extractor.num_features = 3
    monkeypatch.setitem(
        IMAGE_METRIC_FACTORIES, "fid", lambda: FrechetInceptionDistance(mean_color_extractor, normalize=True)
    )
    accumulator = MetricAccumulator(["fid"], torch.device("mps"))
    for image in PANNING_IMAGES:
        accumulator.add_image_pair(image + 51, image)
    assert accumulator.compute_scores()["fid"].value == pytest.approx(3 * (51 / 255) ** 2, rel=1e-3)


def test_psnr_is_mean_of_per_image_values():
    expected_psnr = np.mean([20 * np.log10(255 / error) for error in (2, 30)])
    metrics = compute_similarity_metrics([TEXTURE_IMAGE + 2, TEXTURE_IMAGE + 30], [TEXTURE_IMAGE, TEXTURE_IMAGE])
    assert metrics.psnr == pytest.approx(expected_psnr, abs=1e-3)
    identity_metrics = compute_similarity_metrics([TEXTURE_IMAGE], [TEXTURE_IMAGE])
    assert vars(identity_metrics) == {"ssim": pytest.approx(1), "psnr": None}


def test_metric_weights_file_cannot_execute_code(weights_cache_directory, tmp_path):
    marker_path = tmp_path / "marker"

    class MarkerFilePayload:
        def __reduce__(self):
            return Path.touch, (marker_path,)

    for url in (inception.URL_INCEPTION_V3, torchvision.models.AlexNet_Weights.DEFAULT.url):
        (weights_cache_directory / Path(url).name).write_bytes(pickle.dumps(MarkerFilePayload(), protocol=2))
    scores = MetricAccumulator(["lpips", "fid"], CPU).compute_scores()
    assert all("UnpicklingError" in score.missing_reason for score in scores.values())
    assert not marker_path.exists()


@pytest.mark.parametrize("is_zip_format", [False, True])
def test_restrict_torch_load_accepts_only_tensors_in_both_formats(tmp_path, is_zip_format):
    weights = torch.nn.BatchNorm1d(3).state_dict()
    torch.save(weights, tmp_path / "weights.pth", _use_new_zipfile_serialization=is_zip_format)
    torch.save({"path": tmp_path}, tmp_path / "other.pth", _use_new_zipfile_serialization=is_zip_format)
    with restrict_torch_load():
        torch.testing.assert_close(torch.load(tmp_path / "weights.pth"), weights)
        with pytest.raises(pickle.UnpicklingError, match="not part of a tensor"):
            torch.load(tmp_path / "other.pth", weights_only=False)


@pytest.mark.slow
def test_lpips_and_fid_use_cached_weights(weights_cache_directory, monkeypatch):
    """Uses random weights in the layouts of the published files."""
    torch.manual_seed(0)
    alexnet_filename = Path(torchvision.models.AlexNet_Weights.DEFAULT.url).name
    torch.save(torchvision.models.alexnet().state_dict(), weights_cache_directory / alexnet_filename)
    with monkeypatch.context() as patch:
        patch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(inception.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = inception.FeatureExtractorInceptionV3("inception-v3-compat", ["2048"])
    for convolution_weight in (parameter for parameter in network.parameters() if parameter.ndim == 4):
        torch.nn.init.kaiming_normal_(convolution_weight)
    torch.save(
        network.state_dict(),
        weights_cache_directory / Path(inception.URL_INCEPTION_V3).name,
        _use_new_zipfile_serialization=False,
    )
    similar_accumulator = MetricAccumulator(["lpips", "fid"], CPU)
    dissimilar_accumulator = MetricAccumulator(["lpips", "fid"], CPU)
    for image in PANNING_IMAGES:
        similar_accumulator.add_image_pair(image + 1, image)
        dissimilar_accumulator.add_image_pair(image // 4, image)
    similar_scores = similar_accumulator.compute_scores()
    dissimilar_scores = dissimilar_accumulator.compute_scores()
    assert all(similar_scores[name].value < dissimilar_scores[name].value / 10 for name in ("lpips", "fid"))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 999))
def test_score_attributes_accepts_target_and_detects_changed_attribute(index):
    case = SYNTHETIC_DATASET.generate_case(index)
    person = case.person
    top = case.target_top
    overrides_by_attribute = {
        "person": {"person": person._replace(skin_color_index=(person.skin_color_index + 1) % 4)},
        "garment": {"target_top": top._replace(color_index=(top.color_index + 1) % 8)},
        "sleeves": {"target_top": top._replace(has_long_sleeves=not top.has_long_sleeves)},
        "stripes": {"target_top": top._replace(has_stripes=not top.has_stripes)},
        "pose": {"target_pose": case.target_pose + np.eye(11)[3] * 0.6},  # the right upper arm's angle
    }
    assert all(score_attributes(case.to_triplet().target.image, case).values())
    for attribute, overrides in overrides_by_attribute.items():
        assert not score_attributes(case._replace(**overrides).to_triplet().target.image, case)[attribute], attribute
