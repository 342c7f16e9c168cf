"""Tests that the published files contain no local path, and no photo of a person unless it is requested."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from odpg_video import InputError, Settings, make_lookbook
from odpg_video.lookbook import tasks
from odpg_video.lookbook.redaction import get_public_path
from tests.support.fake_lookbook import (
    CSV_HEADER,
    NO_PERSON_RED_VALUE,
    ROWS,
    read_directory_tree,
    run_lookbook,
    write_solid_image,
)

PRIVATE_WORD = "Quixote"  # occurs only in directory names
PRIVATE_DIRECTORY = f"Ann {PRIVATE_WORD}'s files"


def read_manifest(lookbook):
    return json.loads(lookbook.manifest.read_bytes())


def assert_no_private_word(lookbook):
    published_files = read_directory_tree(lookbook.page.parent)
    assert not [name for name, content in published_files.items() if PRIVATE_WORD in f"{name} {content}"]


def read_thumbnail_red_values(lookbook):
    """Return the red value of each file in sources/, rounded to a multiple of 50 because WebP is lossy."""
    paths = (lookbook.page.parent / "sources").iterdir()
    return sorted(50 * round(Image.open(path).getpixel((0, 0))[0] / 50) for path in paths)


@pytest.mark.parametrize("catalogue_spelling", ["{root}/catalogue/looks.csv", "catalogue/looks.csv"])
@pytest.mark.parametrize("person_spelling", ["{root}/{private}/eve.png", "../{private}/eve.png", "~/eve.png"])
def test_failure_cause_names_external_input_by_filename(
    catalogue_directory, executor, tmp_path, monkeypatch, catalogue_spelling, person_spelling
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / PRIVATE_DIRECTORY))
    write_solid_image(tmp_path / PRIVATE_DIRECTORY / "eve.png", NO_PERSON_RED_VALUE)
    person_cell = person_spelling.format(root=tmp_path, private=PRIVATE_DIRECTORY)
    (catalogue_directory / "looks.csv").write_text(f"{CSV_HEADER}{person_cell},none,sway")
    lookbook = make_lookbook(catalogue_spelling.format(root=tmp_path), "book")
    assert read_manifest(lookbook)["failed"] == [{"name": "eve-sway", "row": 2, "cause": "eve.png: no person found"}]
    assert PRIVATE_DIRECTORY in lookbook.failed[0].cause
    assert_no_private_word(lookbook)


def test_failure_cause_names_model_by_filename(catalogue_directory, executor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / PRIVATE_DIRECTORY / "run").mkdir(parents=True)
    lookbook = run_lookbook(catalogue_directory, ROWS[:1], Settings(model=f"{PRIVATE_DIRECTORY}/run"))
    assert read_manifest(lookbook)["failed"][0]["cause"] == "run: no such model"


@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    root=st.sampled_from(["/", "~/", "../", "", "C:\\", "\\\\server\\", "file:///", "{catalogue}/../", "{catalogue} "]),
    parts=st.lists(st.sampled_from([PRIVATE_WORD, PRIVATE_DIRECTORY, f"é, ({PRIVATE_WORD}): x"]), min_size=2),
    separator=st.sampled_from("/\\"),
    create_error=st.sampled_from([lambda path: InputError(f"{path}: corrupt; delete it"), KeyError, OSError]),
)
def test_failure_cause_omits_any_other_path(
    catalogue_directory, executor, monkeypatch, root, parts, separator, create_error
):
    def raise_error(*_):
        raise create_error(root.format(catalogue=catalogue_directory) + separator.join(parts))

    monkeypatch.setattr(tasks, "render_entry", raise_error)
    lookbook = run_lookbook(catalogue_directory, ROWS[:1])
    assert PRIVATE_WORD in lookbook.failed[0].cause
    assert_no_private_word(lookbook)


def test_labels_distinguish_inputs_without_external_directories(catalogue_directory, executor, tmp_path, monkeypatch):
    external_paths = [tmp_path / f"{PRIVATE_DIRECTORY} {index}/ann.png" for index in range(3)]
    for path in (*external_paths, catalogue_directory / "people/2026/ann.png", tmp_path / "sway.png"):
        write_solid_image(path, 1)
    (catalogue_directory / "people/link").symlink_to(external_paths[2].parent)
    monkeypatch.chdir(external_paths[0].parent)
    sources = [*external_paths[:2], "people/link/ann.png", "people/2026/ann.png", "garments/../people/2026/ann.png"]
    rows = [f"{source},{source},{source}" for source in sources]
    lookbook = run_lookbook(catalogue_directory, [*rows, ROWS[2], "people/bob.png,none,../sway.png"])
    expected_labels = ["ann.png", "ann.png (2)", "people/link/ann.png", *["people/2026/ann.png"] * 2]
    for role in ("person", "garment", "motion"):
        assert [look[role] for look in read_manifest(lookbook)["looks"][:5]] == expected_labels
    assert_no_private_word(lookbook)


def test_catalogue_in_root_directory_does_not_publish_relative_paths():
    assert get_public_path(Path.home() / "ann.png", Path(Path.home().anchor)).parts == ("ann.png",)


def test_person_thumbnails_are_published_only_with_show_sources(catalogue_directory, executor):
    for red, name in [(50, "people/ann"), (100, "people/bob"), (150, "garments/tee"), (200, "garments/coat")]:
        write_solid_image(catalogue_directory / f"{name}.png", red)
    assert read_thumbnail_red_values(run_lookbook(catalogue_directory, ROWS)) == [150, 200]
    assert read_thumbnail_red_values(run_lookbook(catalogue_directory, ROWS, show_sources=True)) == [50, 100, 150, 200]
    lookbook = run_lookbook(catalogue_directory, ROWS)
    assert read_thumbnail_red_values(lookbook) == [150, 200] and not lookbook.made
    assert all(look["photos"].keys() == {"garment"} for look in read_manifest(lookbook)["looks"])


def test_person_of_any_row_is_not_published_as_garment(catalogue_directory, executor):
    write_solid_image(catalogue_directory / "people/eve.png", NO_PERSON_RED_VALUE)
    copy_path = shutil.copy(catalogue_directory / "people/ann.png", catalogue_directory / "garments/copy.png")
    rows = ["people/ann.png,people/eve.png,sway", "people/eve.png,garments/tee.png,sway"]
    lookbook = run_lookbook(catalogue_directory, rows, Settings(with_=copy_path, back=copy_path))
    assert len(lookbook.made) == 1 and not read_thumbnail_red_values(lookbook)
