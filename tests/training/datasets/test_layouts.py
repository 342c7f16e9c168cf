"""Tests of the dataset layouts and the synthetic triplets."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from odpg_video.errors import InputError
from odpg_video.model.config import ModelConfig
from odpg_video.refinement.odpg.image_output import mask_upper_body
from odpg_video.refinement.odpg.inputs import ALPHA_CHANNEL_INDEX
from odpg_video.training.datasets import deepfashion, pose_estimation, synthetic_people
from odpg_video.training.datasets.layouts import open_triplet_dataset
from odpg_video.training.datasets.synthetic_triplets import SyntheticTripletDataset
from odpg_video.training.trainer import train
from odpg_video.utils.progress import ignore_progress
from tests.support.command_runner import ROOT
from tests.support.tiny_configs import write_image_training_config
from tests.support.tiny_model import TINY_PAPER_MODEL_SETTINGS

SAMPLES_DIRECTORY = ROOT / "samples"
MODEL_CONFIG = ModelConfig(**TINY_PAPER_MODEL_SETTINGS)
# The last keypoint is missing.
KEYPOINT_ROWS = [127] * 17 + [-1]
KEYPOINT_COLUMNS = [43] * 17 + [-1]


def write_solid_image(path, color="red"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (44, 64), color).save(path)


def write_sample_item(directory, person_filenames, garment_filename):
    """Write the sample shirt, the sample person and the person's mirror image to `directory`."""
    directory.mkdir(parents=True)
    shutil.copy(SAMPLES_DIRECTORY / "shirt.jpg", directory / garment_filename)
    with Image.open(SAMPLES_DIRECTORY / "person.jpg") as person_image:
        person_image.thumbnail((384, 384))
        person_image.save(directory / person_filenames[0])
        person_image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(directory / person_filenames[1])


def open_dataset(layout, directory, split="train", config=MODEL_CONFIG, is_garment_swapped=False):
    return open_triplet_dataset(layout, directory, split, config, ignore_progress, is_garment_swapped)


@pytest.fixture
def deepfashion_directory(tmp_path):
    """Return a dataset with training product 1, test products 2 and 3, and product 4 in an excluded category."""
    annotation_lines = ["name:keypoints_y:keypoints_x"]
    for product_id, category, color in [
        (1, "Tees_Tanks", "red"),
        (2, "Sweaters", "lime"),
        (3, "Sweaters", "blue"),
        (4, "Pants", "red"),
    ]:
        product_directory = tmp_path / f"img_highres/WOMEN/{category}/id_0000000{product_id}"
        write_solid_image(product_directory / "01_6_flat.jpg", color)
        for variant, view in [("01", "1_front"), ("01", "2_side"), ("01", "7_additional"), ("02", "1_front")]:
            write_solid_image(product_directory / f"{variant}_{view}.jpg", color)
            dptn_filename = f"fashionWOMEN{category}id0000000{product_id}{variant}_{view.replace('_', '')}.jpg"
            annotation_lines.append(f"{dptn_filename}: {KEYPOINT_ROWS}: {KEYPOINT_COLUMNS}")
    (tmp_path / "fasion-resize-annotation-train.csv").write_text("\r\n".join(annotation_lines) + "\r\n\r\n")
    (tmp_path / "test.lst").write_text(
        "fashionWOMENSweatersid0000000201_1front.jpg\nfashionWOMENSweatersid0000000302_1front.jpg\n"
    )
    return tmp_path


def test_deepfashion_pairs_views_within_variant_and_reads_annotations(deepfashion_directory):
    training_set = open_dataset("deepfashion", deepfashion_directory)
    test_set = open_dataset("deepfashion", deepfashion_directory, "test")
    assert (len(training_set), len(test_set)) == (6, 12)
    assert training_set[0].garment[0, 0].argmax() == 0
    assert test_set[0].garment[0, 0].argmax() == 1
    np.testing.assert_allclose(training_set[0].target.keypoints, [(43.5 / 176, 127.5 / 256, 1)] * 17 + [(0, 0, 0)])


def test_deepfashion_without_test_list_splits_by_product(tmp_path):
    for product_id in range(60):
        for variant in ("01", "02"):
            write_solid_image(tmp_path / f"MEN/Sweaters/id_{product_id:08}/{variant}_6_flat.jpg")
    training_products, test_products = (
        {item.garment_path.parent for item in deepfashion.find_items(tmp_path, split)} for split in ("train", "test")
    )
    assert not training_products & test_products
    assert len(training_products | test_products) == 60
    assert 2 <= len(test_products) <= 12


def test_garment_swap_uses_garment_of_different_item(deepfashion_directory):
    dataset = open_dataset("deepfashion", deepfashion_directory, "test", is_garment_swapped=True)
    assert all(dataset[i].garment[0, 0].argmax() != dataset[i].source.image[0, 0].argmax() for i in range(12))


def test_train_accepts_deepfashion_layout(deepfashion_directory):
    config_path = write_image_training_config(deepfashion_directory, layout="deepfashion")
    result = train(config_path, deepfashion_directory / "run", data=deepfashion_directory, steps=1)
    assert result.step == 1
    assert result.validation_metrics.psnr > 0


def test_deepfashion_annotation_error_reports_line_number(deepfashion_directory):
    annotation_path = deepfashion_directory / "fashion-resize-annotation-test.csv"
    annotation_path.write_text("name:keypoints_y:keypoints_x\na.jpg: [1, 2]: [3, 4]\n")
    with pytest.raises(InputError, match="annotation-test.csv: line 2 is not"):
        open_dataset("deepfashion", deepfashion_directory)


def test_fashion_try_on_estimates_and_caches_keypoints(tmp_path, monkeypatch):
    item_directory = tmp_path / "train/AB-123"
    write_sample_item(item_directory, ["front.jpg", "back.jpg"], "target.jpg")
    for filename in ("mask.jpg", "front/segment.png", "no_person.jpg", "._front.jpg"):
        write_solid_image(item_directory / filename)
    dataset = open_dataset("fashiontryon", tmp_path)
    source_keypoints = dataset[0].source.keypoints
    target_keypoints = dataset[0].target.keypoints
    assert len(dataset) == 2
    nose_y, neck_y, hip_y, ankle_y = source_keypoints[[0, 1, 8, 10], 1]
    assert 0 < nose_y < neck_y < hip_y < ankle_y < 1
    assert source_keypoints[1, 0] == pytest.approx(1 - target_keypoints[1, 0], abs=0.02)
    monkeypatch.setattr(pose_estimation, "detect_person", None)
    np.testing.assert_array_equal(open_dataset("fashiontryon", tmp_path)[0].source.keypoints, source_keypoints)


def test_custom_layout_crops_clip_frames_to_model_aspect_ratio(tmp_path, monkeypatch):
    item_directory = tmp_path / "train/item"
    item_directory.mkdir(parents=True)
    shutil.copy(SAMPLES_DIRECTORY / "dance.mp4", item_directory / "Clip 1.MP4")
    write_solid_image(item_directory / "Garment.png")
    (item_directory / "notes.txt").touch()
    monkeypatch.setattr(pose_estimation, "_MAX_FRAMES_PER_CLIP", 3)
    dataset = open_dataset("own", tmp_path)
    height, width, _ = dataset[0].source.image.shape
    assert len(dataset) == 6
    assert width / height == pytest.approx(0.75, abs=0.01)
    assert np.abs(dataset[0].source.keypoints - dataset[0].target.keypoints).max() > 0.02
    assert dataset[0].source.keypoints[8, :2] == pytest.approx((0.5, 0.55), abs=0.15)


@pytest.mark.slow
def test_draft_covers_target_keypoints_and_is_usable_for_training(tmp_path):
    for split in ("train", "test"):
        write_sample_item(tmp_path / split / "item", ["a.jpg", "b.jpg"], "garment.jpg")
    model_settings = TINY_PAPER_MODEL_SETTINGS | {"draft_channels": 12, "height": 64, "width": 64}
    target = open_dataset("own", tmp_path, config=ModelConfig(**model_settings))[0].target
    columns, rows = (64 * target.keypoints[[1, 3, 6, 8, 9, 11, 12], :2]).astype(int).T
    coverage = target.draft_conditioning.draft[0, ALPHA_CHANNEL_INDEX]
    assert coverage[rows, columns].min() > 0.5
    assert coverage.mean() < 0.4
    assert target.draft_conditioning.garment_surface.any()
    config_path = write_image_training_config(tmp_path, model_settings, layout="own")
    assert train(config_path, tmp_path / "run", data=tmp_path).step == 4


@pytest.mark.parametrize(
    ("layout", "expected_filename"),
    [("deepfashion", "01_6_flat.jpg"), ("fashiontryon", "target.jpg"), ("own", "garment.jpg")],
)
@pytest.mark.parametrize("unrelated_path", ["image.jpg", "train/item/image.jpg"])
def test_layout_error_describes_expected_layout(tmp_path, layout, expected_filename, unrelated_path):
    write_solid_image(tmp_path / unrelated_path)
    with pytest.raises(InputError, match=expected_filename) as exception_info:
        open_dataset(layout, tmp_path)
    assert str(tmp_path) in str(exception_info.value)
    assert "\n" not in str(exception_info.value)


def test_synthetic_training_split_excludes_held_out_colors():
    training_pairs = {
        (case.person, top.color_index)
        for case in map(SyntheticTripletDataset(False, True).generate_case, range(4000))
        for top in (case.source_top, case.target_top)
    }
    held_out_cases = list(map(SyntheticTripletDataset(True, True).generate_case, range(1000)))
    assert len(training_pairs) == 64 * 6
    assert all((case.person, case.target_top.color_index) not in training_pairs for case in held_out_cases)
    assert all((case.person, case.source_top.color_index) in training_pairs for case in held_out_cases)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 999))
def test_mask_upper_body_covers_top_and_preserves_hair(index):
    case = SyntheticTripletDataset(True, False).generate_case(index)
    source = case.to_triplet().source
    masked_image = mask_upper_body(source.image, source.keypoints)
    coverage = synthetic_people.compute_region_coverage(case.source_top, case.source_pose)
    assert (masked_image[coverage[synthetic_people.SyntheticRegion.TOP] == 1] == 128).all()
    assert (masked_image == source.image)[coverage[synthetic_people.SyntheticRegion.HAIR] == 1].mean() > 0.6
