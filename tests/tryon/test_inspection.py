"""`inspect`, and its JSON file in place of a garment image."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from odpg_video import GarmentAnnotation, InputError, OutputError, Settings, annotate_garment, inspect_garment, render
from odpg_video.avatar.assembly import stages
from odpg_video.avatar.assembly.stages import load_garment
from odpg_video.avatar.garments.garment_image import Garment
from odpg_video.labels import GarmentKind
from odpg_video.media.images import NamedImage
from odpg_video.tryon.inputs import load_garment_image
from tests.support.command_runner import PERSON, SHIRT, run_command

TOP_LANDMARKS = {
    "neckline": (200, 100),
    "right_armpit": (100, 150),
    "left_armpit": (300, 150),
    "right_hem": (100, 300),
    "left_hem": (300, 300),
}


@pytest.fixture(scope="module")
def inspected_directory(tmp_path_factory, downloaded_encoders):
    """A directory with the sample shirt, tilted, and the outputs of the command for it."""
    directory = tmp_path_factory.mktemp("inspect")
    with Image.open(SHIRT) as image:
        image.thumbnail((480, 480))
        image.rotate(6, Image.Resampling.BICUBIC, fillcolor=image.getpixel((0, 0))).save(directory / "shirt.png")
    result = run_command("inspect", "shirt.png", cwd=directory)
    assert (result.returncode, result.stdout, result.stderr) == (0, "shirt-inspection.png\nshirt-inspection.json\n", "")
    return directory


@pytest.fixture
def json_path(inspected_directory, tmp_path):
    return shutil.copytree(inspected_directory, tmp_path / "shop") / "shirt-inspection.json"


def prepare_garment(front, back=None, kind=None):
    return load_garment(load_garment_image(front, "GARMENT"), load_garment_image(back, "--back"), kind)


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))
    return path


def test_unedited_file_gives_same_garment_as_photo(json_path):
    expected, prepared = (prepare_garment(path) for path in (json_path.with_name("shirt.png"), json_path))
    for name in ("image", "kind", "landmarks", "attributes"):
        np.testing.assert_equal(getattr(prepared.garment, name), getattr(expected.garment, name))
    np.testing.assert_equal(vars(prepared.garment.segmentation), vars(expected.garment.segmentation))
    assert expected.is_classified and not prepared.is_classified


def test_edited_landmark_marks_same_cloth_in_photo_and_upright_image(json_path):
    unedited = prepare_garment(json_path)
    photo = np.array(Image.open(json_path.with_name("shirt.png")))
    prepared = prepare_garment(update_json(json_path, landmarks=TOP_LANDMARKS))
    assert prepared.cache_key != unedited.cache_key and not np.array_equal(prepared.garment.image, photo)
    for name, (x, y) in TOP_LANDMARKS.items():
        color = cv2.getRectSubPix(prepared.garment.image, (1, 1), prepared.garment.landmarks[name])[0, 0]
        np.testing.assert_allclose(color, photo[y, x].astype(int), atol=20)
    annotation = annotate_garment(json_path)
    assert annotation.get_edited_points() == {"landmarks": TOP_LANDMARKS}
    assert prepare_garment(annotation).cache_key == prepared.cache_key


def test_file_sets_type_and_attributes_of_front_and_back(json_path):
    update_json(json_path, garment_type="dress", cloth_type="denim", has_hood=True)
    garment = prepare_garment(json_path, json_path).garment
    expected = prepare_garment(json_path.with_name("shirt.png"), kind=GarmentKind.DRESS).garment
    assert (garment.kind, garment.landmarks) == (GarmentKind.DRESS, expected.landmarks)
    assert (garment.attributes.cloth_type, garment.attributes.has_hood) == ("denim", True)
    assert garment.back.attributes == garment.attributes


def test_back_is_read_as_type_of_front(monkeypatch):
    def read_garment(pixels, name, kind, back=None):
        return Garment(name, pixels, kind or GarmentKind(name), None, back)

    monkeypatch.setattr(stages, "read_garment", read_garment)
    garment = load_garment(*(NamedImage(np.zeros((2, 2, 4), np.uint8), name) for name in ("top", "skirt"))).garment
    assert (garment.kind, garment.back.kind) == (GarmentKind.TOP, GarmentKind.TOP)


def test_type_option_overrides_file_and_its_landmarks(json_path):
    prepared = prepare_garment(update_json(json_path, landmarks=TOP_LANDMARKS), kind=GarmentKind.SKIRT)
    assert prepared.garment.kind == GarmentKind.SKIRT and "neckline" not in prepared.garment.landmarks
    assert prepared.notices == (
        f"GARMENT {json_path}: its edited landmarks are not those of the type skirt, so they are detected again",
    )


def test_outputs_replace_no_file_by_default_and_never_an_input(json_path):
    photo, image_path = json_path.with_name("shirt.png"), json_path.with_suffix(".png")
    image_path.unlink()
    content = update_json(json_path, cloth_type="denim").read_bytes()
    with pytest.raises(OutputError, match="json: it already exists"):
        inspect_garment(photo, image_path)
    assert not image_path.exists()
    assert inspect_garment(json_path, image_path, overwrite=True) == [image_path]
    assert json_path.read_bytes() == content
    with pytest.raises(OutputError, match="also an input"):
        inspect_garment(json_path, photo.with_suffix(".json"), overwrite=True)
    for garment, settings in ((json_path, Settings()), (None, Settings(with_=GarmentAnnotation.load(json_path)))):
        with pytest.raises(OutputError, match="also an input"):
            render(PERSON, garment, PERSON, photo, settings, overwrite=True)


def test_image_in_memory_is_rejected_before_detection(tmp_path):
    with pytest.raises(InputError, match="a JSON file cannot name it"):
        inspect_garment(np.zeros((200, 200, 3), np.uint8), tmp_path / "out.png")
