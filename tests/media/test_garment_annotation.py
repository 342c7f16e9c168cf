"""The JSON format of a garment annotation: round trips, edits and invalid files."""

import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy import ndimage

from odpg_video import GarmentAnnotation, InputError, draw_annotation
from odpg_video.labels import GarmentKind
from odpg_video.media.garment_annotation import read_upright_size
from odpg_video.tryon.annotation_drawing import LANDMARK_COLOR, PHOTO_SIDE_PIXELS
from tests.support.fake_lookbook import write_solid_image
from tests.support.garment_annotations import TOP_LANDMARKS, write_annotation

INNER_HEMS = {"right_inner_hem": [11, 28], "left_inner_hem": [13, 28]}


@pytest.fixture
def photo(tmp_path):
    write_solid_image(tmp_path / "photos/été.png", 100)
    return tmp_path / "photos/été.png"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_unedited_file_has_no_edits_in_any_encoding_or_layout(tmp_path, photo, encoding):
    path = write_annotation(tmp_path / "top.json", photo)
    expected = GarmentAnnotation.load(path)
    values = json.loads(path.read_bytes(), parse_int=float)
    assert values["photo"] == "photos/été.png"
    values |= {"photo": "photos\\été.png", "garment_type": " Top"}
    path.write_text(json.dumps(values, sort_keys=True, indent="\t", ensure_ascii=False), encoding, newline="\r\n")
    loaded = GarmentAnnotation.load(path)
    assert (loaded, loaded.photo, loaded.get_edited_points()) == (expected, photo, {})


def test_file_moves_with_its_photo(tmp_path, photo):
    (tmp_path / "shop/json").mkdir(parents=True)
    photo = shutil.copy(photo, tmp_path / "shop/top.png")
    write_annotation(tmp_path / "shop/json/top.json", photo)
    moved_directory = (tmp_path / "shop").rename(tmp_path / "moved")
    GarmentAnnotation.load(moved_directory / "json/top.json").check_photo()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"format": 2}, "format is 2, but this version of odpg-video reads format 1"),
        ({"photo": None}, '"photo" is not a file name'),
        ({"photo": "gone.png"}, "its photo .*gone.png: no such file"),
        ({"photo": "top.json"}, "its photo .*top.json: not an image"),
        ({"photo_size": [48, 64]}, "its photo .* is 24x32 pixels, but photo_size is 48x64"),
        ({"photo_sha256": "0" * 64}, "its photo .* has changed since it was inspected"),
        ({"landmark": {}}, "landmark is not a known key; write landmarks"),
        ({"garment_type": "hat"}, "garment_type is 'hat': .*'outerwear'"),
        ({"outline": []}, "outline is empty"),
        ({"outline": [[[1, 1], [2, 2]]]}, r"outline\[0\] is .*at least 3 different points"),
        ({"outline": [[[1, 1], [2, 9], [9, 33]]]}, r"outline has the point \[9, 33\], outside the photo"),
        ({"landmarks": TOP_LANDMARKS | {"left_hem": [25, 28]}}, "left_hem has the point .* give x from 0 to 24"),
        ({"landmarks": TOP_LANDMARKS | {"left_hem": [19]}}, r"landmarks.left_hem is \[19\]: give a point as \[x, y\]"),
        ({"landmarks": TOP_LANDMARKS | {"left_hem": [float("nan"), 1]}}, "landmarks.left_hem.* finite number"),
        ({"landmarks": TOP_LANDMARKS | {"left_hme": [1, 1]}}, "landmarks: left_hme is not a known key; write left_hem"),
        ({"landmarks": TOP_LANDMARKS | {"crotch": [12, 20]}}, "landmarks: the type top has no crotch"),
        ({"landmarks": TOP_LANDMARKS | {"left_hem": None}}, "landmarks: the type top requires left_hem"),
        ({"landmarks": TOP_LANDMARKS | {"left_inner_cuff": [22, 12]}}, "landmarks: .* missing; give all or none of"),
        ({"landmarks": TOP_LANDMARKS | INNER_HEMS}, "landmarks: the type top has no right_inner_hem"),
        ({"landmarks": TOP_LANDMARKS | INNER_HEMS, "garment_type": "outerwear"}, "landmarks: .* requires left_neck"),
        ({"landmarks": TOP_LANDMARKS | {"left_hem": [4, 28]}}, "landmarks: left_hem and right_hem are crossed"),
        (
            {"landmarks": TOP_LANDMARKS | {"left_armpit": [12.1, 9], "right_armpit": [12, 9]}},
            "landmarks: .* almost coincide",
        ),
        ({"landmarks": TOP_LANDMARKS | {"right_hem": [5, 2]}}, "landmarks: right_hem is not below right_armpit"),
        ({"landmarks": TOP_LANDMARKS | {"neckline": [12, 7]}, "garment_type": "skirt"}, "landmarks: the type skirt"),
    ],
)
def test_invalid_value_error_names_file_and_cause(tmp_path, photo, values, message):
    path = write_annotation(tmp_path / "top.json", photo)
    path.write_text(json.dumps(json.loads(path.read_bytes()) | values))
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}: {message}"):
        GarmentAnnotation.load(path).check_photo()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1, column 1 is not valid JSON"),
        (b'{"photo": "a.png",\n"format": 1,}', "line 2, .* check the commas"),
        (b'{"photo": "a.png", "photo": "b.png"}', "photo is set twice"),
        ('{"photo": "été.png"}'.encode("cp1252"), "save it as UTF-8"),
        (b'{"people": []}', "does not describe a garment"),
        (b'{"photo": "a.png"}', "format is missing"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, content, message):
    (tmp_path / "top.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        GarmentAnnotation.load(tmp_path / "top.json")


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from([*TOP_LANDMARKS, "x"]), values),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["format", *GarmentAnnotation.model_fields]), JSON_VALUES)
def test_arbitrary_value_is_rejected_in_one_line_or_round_trips(key, value):
    image = np.zeros((32, 24, 3), np.uint8)
    text = json.dumps({"format": 1, "photo_size": [24, 32], "garment_type": "top", key: value})
    try:
        annotation = GarmentAnnotation.from_json(text, image)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert annotation.photo is image
        assert GarmentAnnotation.from_json(annotation.to_json(), image).model_dump() == annotation.model_dump()


def test_only_edited_landmarks_that_fit_type_are_kept(tmp_path, photo):
    annotation = GarmentAnnotation.load(write_annotation(tmp_path / "top.json", photo))
    assert annotation.replace_fields(garment_type="skirt").get_edited_points() == {}
    moved = annotation.move_landmark("left_hem", 20.5, 25)
    expected = {"landmarks": TOP_LANDMARKS | {"left_hem": (20.5, 25)}}
    assert moved.get_edited_points() == moved.override_type(GarmentKind.DRESS).get_edited_points() == expected
    assert moved.override_type(GarmentKind.SKIRT).get_edited_points() == {}
    with pytest.raises(InputError, match="crossed"):
        annotation.move_landmark("left_hem", 1, 25)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotated_landmarks_are_accepted_unless_mirrored(quarter_turns):
    points = {name: complex(x - 16, y - 16) * 1j**quarter_turns + 16 + 16j for name, (x, y) in TOP_LANDMARKS.items()}
    annotation = GarmentAnnotation(photo=np.zeros((32, 32), np.uint8), photo_size=(32, 32), garment_type="top")
    annotation.replace_fields(landmarks={name: (point.real, point.imag) for name, point in points.items()})
    with pytest.raises(InputError, match="crossed"):
        annotation.replace_fields(landmarks={name: (32 - point.real, point.imag) for name, point in points.items()})


def test_photo_size_is_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (32, 24)).save(tmp_path / "rotated.jpg", exif=exif)
    assert read_upright_size(tmp_path / "rotated.jpg") == (24, 32)


def test_drawing_marks_each_landmark_at_photo_scale(tmp_path, photo):
    annotation = GarmentAnnotation.load(write_annotation(tmp_path / "top.json", photo))
    landmark_mask = (draw_annotation(annotation) == LANDMARK_COLOR).all(-1)
    disk_mask = ndimage.binary_erosion(landmark_mask, iterations=2)  # removes the lines to the labels
    component_map, count = ndimage.label(disk_mask)
    centers = np.array(ndimage.center_of_mass(disk_mask, component_map, range(1, count)))  # The last is the legend's.
    expected_centers = np.array([*TOP_LANDMARKS.values()])[:, ::-1] * PHOTO_SIDE_PIXELS / 32
    np.testing.assert_allclose(centers - centers[0], expected_centers - expected_centers[0], atol=1)
