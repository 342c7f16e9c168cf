"""Tests of the archive, which receives the looks that leave the catalogue and returns those that are added again."""

import errno
import json
import os
import stat
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video import CatalogueError, OutputError, Settings, make_lookbook
from tests.support import fake_lookbook
from tests.support.fake_lookbook import NO_PERSON_RED_VALUE, ROWS, read_directory_tree, run_lookbook, write_solid_image


def list_filenames(directory):
    return sorted(path.name for path in directory.glob("*"))


def read_videos(directory):
    return sorted(path.read_text() for path in directory.glob("looks/*"))


def test_removed_look_is_archived_and_restored_without_rendering(catalogue_directory, executor, tmp_path):
    run_lookbook(catalogue_directory, ROWS)
    expected_snapshot = read_directory_tree(tmp_path / "book")
    messages = []
    run_lookbook(catalogue_directory, ROWS[:3], notify=messages.append)
    archive_directory = tmp_path / "book.unpublished"
    assert not list((tmp_path / "book").rglob("bob-coat*"))
    for relative_path in ("looks/bob-coat-sway.mp4", "posters/bob-coat-sway.mp4.webp"):
        assert (archive_directory / relative_path).read_bytes() == expected_snapshot[relative_path]
    assert stat.S_IMODE(archive_directory.stat().st_mode) == 0o700
    assert len(messages) == 1 and str(archive_directory) in messages[0]

    executor.executed_function_names.clear()
    assert len(run_lookbook(catalogue_directory, ROWS).kept) == 4 and not executor.executed_function_names
    assert read_directory_tree(tmp_path / "book") == expected_snapshot and not read_videos(archive_directory)


def test_renamed_look_is_neither_rendered_nor_archived(catalogue_directory, executor, tmp_path):
    run_lookbook(catalogue_directory, [f"{ROWS[0]},Old"])
    assert not run_lookbook(catalogue_directory, [f"{ROWS[0]},New"]).made
    assert list_filenames(tmp_path / "book/looks") == ["New.mp4"] and list_filenames(tmp_path) == ["book", "catalogue"]


def test_look_renamed_in_case_stays_published_on_case_insensitive_disk(catalogue_directory, executor, tmp_path):
    run_lookbook(catalogue_directory, [f"{ROWS[0]},Tee"])
    for path in list((tmp_path / "book").rglob("Tee*")):
        if not (alias_path := path.with_name(path.name.lower())).exists():
            alias_path.symlink_to(path)  # As on macOS and Windows, both names refer to one file.
    assert run_lookbook(catalogue_directory, [f"{ROWS[0]},tee"]).kept[0].exists()


def test_video_in_previous_format_is_archived(catalogue_directory, executor, tmp_path):
    run_lookbook(catalogue_directory, ROWS[:1])
    run_lookbook(catalogue_directory, ROWS[:1], file_format="gif")
    assert list_filenames(tmp_path / "book/looks") == ["ann-tee-sway.gif"]
    assert not run_lookbook(catalogue_directory, ROWS[:1]).made
    assert list_filenames(tmp_path / "book.unpublished/looks") == ["ann-tee-sway.gif"]


def test_outdated_video_of_failed_look_is_archived(catalogue_directory, executor, tmp_path):
    run_lookbook(catalogue_directory, ROWS[:1])
    write_solid_image(catalogue_directory / "people/ann.png", NO_PERSON_RED_VALUE)
    assert run_lookbook(catalogue_directory, ROWS[:1]).failed
    assert not read_videos(tmp_path / "book") and read_videos(tmp_path / "book.unpublished") == ["(100, 102) sway 0"]


def test_archive_overwrites_no_file(catalogue_directory, executor, tmp_path):
    (tmp_path / "book.unpublished/looks").mkdir(parents=True)
    (tmp_path / "book.unpublished/looks/Tee.mp4").write_text("my edit")
    for seed in (1, 2):
        run_lookbook(catalogue_directory, [f"{ROWS[0]},Tee,{seed}"])
        run_lookbook(catalogue_directory, ROWS[1:2])
    assert read_videos(tmp_path / "book.unpublished") == ["(100, 102) sway 1", "(100, 102) sway 2", "my edit"]
    assert run_lookbook(catalogue_directory, [f"{ROWS[0]},Tee,2"]).kept[0].read_text() == "(100, 102) sway 2"


def test_foreign_files_are_neither_archived_nor_overwritten(catalogue_directory, executor, tmp_path):
    run_lookbook(catalogue_directory, ROWS[:2])
    foreign_paths = [tmp_path / "book" / name for name in ("looks/Intro.mp4", "posters/logo.webp", "sources/a.webp")]
    for path in foreign_paths:
        path.write_text("mine")
    (failure,) = run_lookbook(catalogue_directory, [ROWS[0], f"{ROWS[1]},Intro"]).failed
    assert "Intro.mp4: it already exists" in failure.cause
    assert [path.read_text() for path in foreign_paths] == ["mine"] * 3


@pytest.mark.parametrize("output_spelling", [".", "looks/..", "../links/site"])
def test_archive_is_beside_resolved_directory(catalogue_directory, executor, tmp_path, monkeypatch, output_spelling):
    run_lookbook(catalogue_directory, ROWS[:2])
    (tmp_path / "links").mkdir()
    (tmp_path / "links/site").symlink_to(tmp_path / "book")
    monkeypatch.chdir(tmp_path / "book")
    (catalogue_directory / "looks.csv").write_text(fake_lookbook.CSV_HEADER + ROWS[0])
    make_lookbook(catalogue_directory / "looks.csv", output_spelling)
    assert list_filenames(tmp_path / "book.unpublished/looks") == ["ann-coat-sway.mp4"]


def test_archive_linked_into_lookbook_is_rejected(catalogue_directory, executor, tmp_path):
    run_lookbook(catalogue_directory, ROWS[:2])
    (tmp_path / "book.unpublished").symlink_to(tmp_path / "book")
    with pytest.raises(OutputError, match="inside the lookbook"):
        run_lookbook(catalogue_directory, ROWS[:1])
    assert len(read_videos(tmp_path / "book")) == 2


def test_unwritable_parent_is_reported_and_loses_nothing(catalogue_directory, executor, tmp_path, monkeypatch):
    def create_directory(path, *arguments):  # Root ignores file permissions, so the error is simulated.
        if Path(path).parent == tmp_path and not Path(path).exists():
            raise PermissionError(errno.EACCES, "Permission denied")
        original_mkdir(path, *arguments)

    run_lookbook(catalogue_directory, ROWS[:2])
    original_mkdir = os.mkdir
    monkeypatch.setattr(os, "mkdir", create_directory)
    assert len(run_lookbook(catalogue_directory, ROWS[:3]).made) == 1
    with pytest.raises(OutputError, match=r"book\.unpublished.*Permission denied.*ann-tee-sway\.mp4 is still"):
        run_lookbook(catalogue_directory, ROWS[1:])
    assert (
        len(read_videos(tmp_path / "book")) == 4 and (tmp_path / "book/index.html").read_text().count("<article") == 3
    )


def test_archive_on_another_disk(catalogue_directory, executor, tmp_path, monkeypatch):
    def replace_within_directory(source, destination):
        if Path(source).parent != Path(destination).parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        original_replace(source, destination)

    original_replace = os.replace
    for name in ("replace", "rename"):
        monkeypatch.setattr(os, name, replace_within_directory)
    (tmp_path / "disk").mkdir()
    (tmp_path / "book.unpublished").symlink_to(tmp_path / "disk")
    for rows in (ROWS, ROWS[:1]):
        run_lookbook(catalogue_directory, rows)
    assert len(read_videos(tmp_path / "disk")) == 3 and not run_lookbook(catalogue_directory, ROWS).made


def test_invalid_or_interrupted_run_keeps_looks_of_catalogue(catalogue_directory, executor, tmp_path):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    run_lookbook(catalogue_directory, ROWS)
    expected_snapshot = read_directory_tree(tmp_path / "book")
    with pytest.raises(CatalogueError):
        run_lookbook(catalogue_directory, ["people/missing.png,none,sway"])
    assert read_directory_tree(tmp_path / "book") == expected_snapshot
    with pytest.raises(KeyboardInterrupt):
        run_lookbook(catalogue_directory, ROWS[:3], Settings(seed=1), progress=raise_interrupt)
    assert list_filenames(tmp_path / "book.unpublished/looks") == ["bob-coat-sway.mp4"]
    assert not run_lookbook(catalogue_directory, ROWS).made


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from(ROWS), st.sampled_from(["", "a", "A", "b"])), min_size=1, max_size=4),
        min_size=2,
        max_size=4,
    )
)
def test_published_files_match_catalogue_after_any_edits(tmp_path_factory, catalogues):
    root = tmp_path_factory.mktemp("edits")
    catalogue_directory = fake_lookbook.create_catalogue_directory(root / "catalogue")
    expected_videos = dict(zip(ROWS, ["(100, 102)", "(100, 103)", "(101, 102)", "(101, 103)"], strict=True))
    with pytest.MonkeyPatch.context() as patch:
        fake_lookbook.install_fake_tasks(patch.setattr)
        fake_lookbook.install_inline_executor(patch.setattr)
        for named_rows in catalogues:
            lookbook = run_lookbook(catalogue_directory, [",".join(named_row) for named_row in named_rows])
            looks = json.loads(lookbook.manifest.read_bytes())["looks"]
            assert [(root / "book" / look["video"]).read_text() for look in looks] == [
                f"{expected_videos[row]} sway 0" for row, _ in named_rows
            ]
            for subdirectory, key in (("looks", "video"), ("posters", "poster")):
                assert list_filenames(root / "book" / subdirectory) == sorted(Path(look[key]).name for look in looks)
