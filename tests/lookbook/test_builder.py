"""Tests of `make_lookbook` with fake task functions: deduplication, reruns, failures and the output directory."""

import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from filelock import FileLock
from PIL import ExifTags, Image

from odpg_video import OutputError, Settings, make_lookbook
from odpg_video.lookbook import tasks
from tests.support.fake_lookbook import (
    NO_PERSON_RED_VALUE,
    ROWS,
    read_directory_tree,
    run_lookbook,
    write_solid_image,
)


def get_sorted_stems(paths):
    return sorted(path.stem for path in paths)


def test_make_lookbook_preprocesses_each_input_once(catalogue_directory, executor):
    progress_reports = []
    lookbook = make_lookbook(
        catalogue_directory,
        catalogue_directory.parent / "book",
        progress=lambda *report: progress_reports.append(report),
    )
    assert Counter(executor.executed_function_names) == {
        "validate_model": 1,
        "preprocess_person": 2,
        "preprocess_garment": 3,
        "preprocess_motion": 3,
        "assemble_avatar": 6,
        "render_entry": 18,
    }
    assert (lookbook.page.parent / "looks/bob-coat-catwalk.mp4").read_text() == "(101, 103) catwalk 0"
    assert len(lookbook.made) == 18 and progress_reports[-1] == ("Rendering", 18, 18)


def test_garment_options_change_fingerprint_and_share_preprocessing(catalogue_directory, executor):
    cells = [",,,", "slim,,,", ",0.9,,", ",,in,", ",,,denim"]
    rows = [f"{ROWS[0]},look{index},{cell}" for index, cell in enumerate(cells)]
    catalogue = catalogue_directory / "looks.csv"

    def make_rows(*rows):
        catalogue.write_text("\n".join(["person,garment,motion,name,garment_fit,length_scale,tuck,cloth_type", *rows]))
        return make_lookbook(catalogue, catalogue_directory.parent / "book")

    make_rows(*rows)
    task_counts = Counter(executor.executed_function_names)
    assert [task_counts[name] for name in ("preprocess_person", "preprocess_garment", "assemble_avatar")] == [1, 1, 5]
    assert not make_rows(f"{ROWS[0]},look0,,1,out,").made  # These are the defaults.
    for cell in ("loose,,,", ",1.1,,", "slim,,in,", ",,,knit"):
        assert len(make_rows(f"{ROWS[0]},look0,{cell}").made) == 1


def test_rerun_renders_only_missing_or_changed_entries(catalogue_directory, executor):
    first_run = run_lookbook(catalogue_directory, ROWS)
    os.utime(catalogue_directory / "people/ann.png", (0, 0))
    executor.executed_function_names.clear()
    assert get_sorted_stems(run_lookbook(catalogue_directory, ROWS[::-1]).kept) == get_sorted_stems(first_run.made)
    assert not executor.executed_function_names

    write_solid_image(catalogue_directory / "garments/coat.png", 7)
    assert get_sorted_stems(run_lookbook(catalogue_directory, ROWS).made) == ["ann-coat-sway", "bob-coat-sway"]
    assert get_sorted_stems(run_lookbook(catalogue_directory, [ROWS[0] + ",,5", *ROWS[1:]]).made) == ["ann-tee-sway"]
    first_run.made[1].unlink()
    first_run.made[2].write_text("truncated")
    assert get_sorted_stems(run_lookbook(catalogue_directory, [ROWS[0] + ",,5", *ROWS[1:]]).made) == [
        "ann-coat-sway",
        "bob-tee-sway",
    ]
    assert len(run_lookbook(catalogue_directory, ROWS, diffuse=False).made) == 4
    assert not run_lookbook(
        catalogue_directory, ROWS, Settings(seed=9), diffuse=False
    ).made  # a preview does not use the seed


def test_failed_entries_are_isolated_and_retried_on_rerun(catalogue_directory, executor):
    write_solid_image(catalogue_directory / "people/bob.png", NO_PERSON_RED_VALUE)
    (catalogue_directory / "garments/vest.png").write_text("damaged")
    rows = [*ROWS, "people/ann.png,garments/vest.png,sway"]
    messages = []
    lookbook = run_lookbook(catalogue_directory, rows, notify=messages.append)
    assert get_sorted_stems(lookbook.made) == ["ann-coat-sway", "ann-tee-sway"]
    assert [failure.row for failure in lookbook.failed] == [4, 5, 6]
    assert len(messages) == 2 and "row 6" in messages[0] and "not an image" in messages[0]
    assert "no person" in messages[1]
    manifest = json.loads(lookbook.manifest.read_bytes())
    assert len(manifest["looks"]) == 2 and manifest["failed"][0]["cause"] == "people/bob.png: no person found"
    write_solid_image(catalogue_directory / "people/bob.png", 1)
    assert get_sorted_stems(run_lookbook(catalogue_directory, rows).made) == ["bob-coat-sway", "bob-tee-sway"]


def test_input_notice_is_reported_once_and_video_notice_per_video(catalogue_directory, executor, monkeypatch):
    render_entry = tasks.render_entry
    notices = ("GARMENT tee.png: classified as top", "--with jeans.png: classified as pants", "a frame is unrefined")
    monkeypatch.setattr(tasks, "render_entry", lambda *arguments: replace(render_entry(*arguments), notices=notices))
    messages = []
    lookbook = run_lookbook(catalogue_directory, ROWS, notify=messages.append)
    assert sorted(messages) == sorted([*notices[:2], *(f"{video.name}: {notices[2]}" for video in lookbook.made)])


def test_model_load_failure_skips_avatar_assembly(catalogue_directory, executor):
    assert (
        len(make_lookbook(catalogue_directory, catalogue_directory.parent / "book", Settings(model="missing")).failed)
        == 18
    )
    assert "assemble_avatar" not in executor.executed_function_names


def test_colliding_names_get_distinct_files_in_output_directory(catalogue_directory, executor):
    rows = [f"{row},{name}" for row, name in zip(ROWS, ["../../Up", "/up", "UP", "up"], strict=True)]
    input_snapshot = read_directory_tree(catalogue_directory)
    lookbook = run_lookbook(catalogue_directory, rows)
    assert (
        len({video.name.lower() for video in lookbook.made}) == len({video.read_text() for video in lookbook.made}) == 4
    )
    assert {video.parent for video in lookbook.made} == {catalogue_directory.parent / "book/looks"}
    assert get_sorted_stems(catalogue_directory.parent.iterdir()) == ["book", "catalogue"]
    assert read_directory_tree(catalogue_directory).keys() - input_snapshot == {"looks.csv"}
    assert not run_lookbook(catalogue_directory, rows[::-1]).made


def test_thumbnails_omit_exif_and_are_deleted_when_unused(catalogue_directory, executor):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"Home Street"
    Image.new("RGB", (900, 1200), "red").save(catalogue_directory / "people/bob.png", "JPEG", exif=exif)
    assert b"Home Street" in (catalogue_directory / "people/bob.png").read_bytes()
    lookbook = run_lookbook(catalogue_directory, ROWS, show_sources=True)
    thumbnail_path = lookbook.page.parent / json.loads(lookbook.manifest.read_bytes())["looks"][2]["photos"]["person"]
    with Image.open(thumbnail_path) as image:
        assert image.size == (480, 640) and not image.getexif()
        assert b"Home Street" not in thumbnail_path.read_bytes()
    run_lookbook(catalogue_directory, ROWS[:2], show_sources=True)
    assert not thumbnail_path.exists()


def test_interrupted_run_writes_page_of_completed_entries(catalogue_directory, executor):
    def raise_interrupt(stage, completed_count, total):
        if (stage, completed_count) == ("Rendering", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_lookbook(catalogue_directory, ROWS, progress=raise_interrupt)
    page_html = (catalogue_directory.parent / "book/index.html").read_text()
    assert page_html.count("<article") == 2 == len(run_lookbook(catalogue_directory, ROWS).made)


def test_output_store_rejects_foreign_locked_or_newer_directory(catalogue_directory, executor):
    output_directory = catalogue_directory.parent / "book"
    output_directory.mkdir()
    (output_directory / "index.html").write_text("my site")
    with pytest.raises(OutputError, match="not part of a lookbook"):
        run_lookbook(catalogue_directory, ROWS)
    assert read_directory_tree(output_directory) == {"index.html": b"my site"}
    with pytest.raises(OutputError, match="inside the input directory"):
        make_lookbook(catalogue_directory, catalogue_directory / "people/book")

    (output_directory / "index.html").unlink()
    run_lookbook(catalogue_directory, ROWS)
    with FileLock(output_directory / ".lookbook/lock"), pytest.raises(OutputError, match="another run"):
        run_lookbook(catalogue_directory, ROWS)
    (output_directory / ".lookbook/format.json").write_text('{"format": 2}')
    with pytest.raises(OutputError, match="another release"):
        run_lookbook(catalogue_directory, ROWS)


@pytest.mark.parametrize("scenario", ["rendering", "migration"])
def test_rerun_after_kill_matches_uninterrupted_run(catalogue_directory, scenario):
    command = [sys.executable, "-m", "tests.support.crash_injection", scenario, catalogue_directory]
    kill_count = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    assert int(kill_count) > 15
