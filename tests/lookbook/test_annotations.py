"""Catalogues whose garments are JSON files from `inspect`."""

import json
import pickle
import shutil

import pytest

from odpg_video import GarmentAnnotation, Settings, make_lookbook
from odpg_video.avatar.assembly import stages
from odpg_video.lookbook import tasks
from odpg_video.lookbook.catalogue import read_catalogue
from odpg_video.tryon import inputs
from tests.support.fake_lookbook import ROWS, run_lookbook, write_solid_image
from tests.support.garment_annotations import TOP_LANDMARKS, write_annotation

JSON_ROW = "people/ann.png,fixed.json,sway"


@pytest.mark.parametrize("role", ["garment", "with_", "back"])
def test_fingerprint_covers_values_and_photo(catalogue_directory, executor, role):
    photo, path = catalogue_directory / "garments/vest.png", catalogue_directory / "fixed.json"
    row, settings = (JSON_ROW, Settings()) if role == "garment" else (ROWS[0], Settings(**{role: path}))

    def count_rendered(**edited_values):
        write_annotation(path, photo, **edited_values)
        return len(run_lookbook(catalogue_directory, [row], settings).made)

    assert [count_rendered(), count_rendered(garment_type="TOP"), count_rendered(garment_type="dress")] == [1, 0, 1]
    assert count_rendered(landmarks=TOP_LANDMARKS | {"neckline": (12, 7)}) == count_rendered() == 1
    write_solid_image(photo, 7)
    assert count_rendered() == 1
    write_solid_image(photo, 8)
    lookbook = run_lookbook(catalogue_directory, [row], settings)
    (failure,) = json.loads(lookbook.manifest.read_text())["failed"]
    assert failure["cause"].startswith(f"{role.rstrip('_')} fixed.json: its photo garments/vest.png has changed")
    assert len(list(catalogue_directory.parent.glob("book.unpublished/looks/*"))) == 1


def test_look_has_name_and_thumbnail_of_photo(catalogue_directory, executor):
    (expected,) = json.loads(run_lookbook(catalogue_directory, ROWS[:1]).manifest.read_text())["looks"]
    write_annotation(catalogue_directory / "fixed.json", catalogue_directory / "garments/tee.png", garment_type="dress")
    lookbook = run_lookbook(catalogue_directory, [JSON_ROW])
    (look,) = json.loads(lookbook.manifest.read_text())["looks"]
    assert look | {"bytes": 0} == expected | {"bytes": 0}
    assert lookbook.made[0].read_text() == "(100, (102, 'dress')) sway 0"


def test_person_photo_behind_json_is_not_published(catalogue_directory, executor):
    write_annotation(catalogue_directory / "fixed.json", catalogue_directory / "people/ann.png")
    lookbook = run_lookbook(catalogue_directory, [JSON_ROW])
    assert len(lookbook.made) == 1 and not list(lookbook.page.parent.glob("sources/*"))


def test_annotation_in_memory_is_fingerprinted_like_its_file(catalogue_directory, executor):
    path = write_annotation(catalogue_directory / "fixed.json", catalogue_directory / "garments/vest.png")
    assert run_lookbook(catalogue_directory, ROWS[:1], Settings(with_=path)).made
    assert run_lookbook(catalogue_directory, ROWS[:1], Settings(with_=GarmentAnnotation.load(path))).kept


def test_json_replaces_photo_in_directory_catalogue(catalogue_directory, executor):
    garments = catalogue_directory / "garments"
    write_annotation(garments / "tee-inspection.json", garments / "tee.png")
    write_solid_image(garments / "tee-inspection.png", 1)
    names = {entry.garment.name for entry in read_catalogue(catalogue_directory, Settings()).entries}
    assert names == {"coat.png", "tee-inspection.json", "vest.png"}
    assert not make_lookbook(catalogue_directory, catalogue_directory.parent / "book").failed


def test_worker_reads_copy_of_photo(catalogue_directory, monkeypatch):
    photo = catalogue_directory / "garments/tee.png"
    annotation = GarmentAnnotation.load(write_annotation(catalogue_directory / "fixed.json", photo))
    photo_copy = shutil.move(photo, catalogue_directory.parent / "tee.png")
    monkeypatch.setattr(inputs, "MIN_IMAGE_SIDE_PIXELS", 1)
    monkeypatch.setattr(stages, "load_garment", lambda front, *_: front)
    image = tasks.preprocess_garment(photo_copy, None, None, "GARMENT", pickle.loads(pickle.dumps(annotation)), None)
    assert (image.name, image.pixels[0, 0, 0]) == (f"GARMENT {catalogue_directory / 'fixed.json'}", 102)
