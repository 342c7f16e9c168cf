import os
import shutil
import subprocess
import sys
import time
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from odpg_video import Settings, SetupError, film
from odpg_video.avatar.assembly import stages
from odpg_video.motion import sources
from odpg_video.motion.skeleton.track import Track
from odpg_video.utils import cache
from tests.support.command_runner import DANCE, PERSON, SHIRT, run_command

deterministic = settings(
    derandomize=True, deadline=None, max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def raise_cache_miss():
    raise AssertionError("cache miss")


def load_array(name, megabytes=0.3):
    return cache.load_or_compute(np.ndarray, [name], lambda: np.zeros(int(megabytes * 1e6), np.uint8))


@deterministic
@given(arrays.arrays(st.sampled_from(["f4", "f8", "u1", "?"]), arrays.array_shapes(min_side=0)), st.fractions())
def test_cached_value_round_trips(cache_directory, points, time):
    track = Track((time,), (Fraction(1001, 30000),), (True,), (3, 4), points, points.T, points[::-1])
    cache.load_or_compute(Track, [points, time], lambda: track)
    np.testing.assert_equal(vars(cached := cache.load_or_compute(Track, [points, time], raise_cache_miss)), vars(track))
    assert cached.points.dtype == points.dtype and type(cached.times) is tuple and type(cached.times[0]) is Fraction


def test_different_key_parts_select_different_entries(cache_directory):
    zeros, changed = np.zeros((2, 50, 40), np.uint8)
    changed[25, 20] = 1
    keys = [[zeros], [changed], [zeros.reshape(40, 50)], [zeros.view(np.int8)], [zeros, None], [None, zeros]]
    assert [cache.load_or_compute(int, key_parts, lambda n=n: n) for n, key_parts in enumerate(keys)] == list(
        range(len(keys))
    )


def test_installation_change_invalidates_entries(cache_directory, monkeypatch):
    cache.load_or_compute(int, [], lambda: 1)
    monkeypatch.setattr(cache, "_get_installation_signature", lambda: b"next release")
    assert cache.load_or_compute(int, [], lambda: 2) == 2


@deterministic
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_corrupt_entry_is_recomputed(cache_directory, position_fraction, is_truncated):
    cache.evict_entries(0)
    cache.load_or_compute(np.ndarray, [], lambda: np.arange(99))
    (entry,) = cache.list_entries()
    content = bytearray(entry.read_bytes())
    content[index := int(position_fraction * len(content))] ^= 0xFF
    entry.write_bytes(content[:index] if is_truncated else content)
    assert cache.load_or_compute(np.ndarray, [], lambda: np.arange(99)).tolist() == list(range(99))


def test_eviction_removes_least_recently_used_entries(cache_directory, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    for name in "abc":
        load_array(name)
        for entry in cache.list_entries():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    load_array("a"), load_array("d"), load_array("over the limit", 2)
    assert len(cache.list_entries()) == 3 and sum(cache.list_entries().values()) <= 1e6
    assert all(len(cache.load_or_compute(np.ndarray, [name], raise_cache_miss)) for name in "acd")


@pytest.mark.parametrize("limit", ["2000", "0"])
def test_entries_expire_after_30_days_without_use(cache_directory, monkeypatch, limit):
    current_time = time.time()
    monkeypatch.setattr(time, "time", lambda: current_time)
    for name in ("old", "recent"):
        load_array(name)
    recent_entry, old_entry = cache.list_entries()
    (cache_directory / "holiday.jpg").touch()
    for path, age_days in ((old_entry, 30.1), (recent_entry, 29.9), (cache_directory / "holiday.jpg", 99)):
        os.utime(path, (0, time.time() - age_days * 86400))
    monkeypatch.setenv(cache.LIMIT_VARIABLE, limit)
    cache.load_or_compute(int, [], lambda: 1, is_cacheable=False)
    assert old_entry.exists()  # The directory is scanned once in each interval.
    current_time += cache.EXPIRY_SCAN_INTERVAL_SECONDS
    cache.load_or_compute(int, [], lambda: 1, is_cacheable=False)
    assert set(cache_directory.iterdir()) == {recent_entry, cache_directory / "holiday.jpg"}


def test_in_memory_images_leave_no_entry(cache_directory):
    person, garment = Image.open(PERSON), np.array(Image.open(SHIRT))
    assert len(list(film(person, garment, person, Settings(size=128)).frames)) == 1
    assert not cache.list_entries()


def test_new_garment_reuses_cached_body_model(monkeypatch):
    film(PERSON, None, "sway", Settings(size=256, end=0.1), diffuse=False)
    monkeypatch.setattr(stages, "build_body_model", lambda *_: raise_cache_miss())
    frames = film(PERSON, SHIRT, "sway", Settings(size=256, end=0.1, garment_type="dress"), diffuse=False).frames
    assert next(frames).image.shape == (256, 192, 3)


def test_garment_options_rebuild_only_dressed_avatar(cache_directory, monkeypatch):
    film(PERSON, SHIRT, "sway", Settings(size=256, end=0.1), diffuse=False)
    for name in ("build_body_model", "read_garment"):
        monkeypatch.setattr(stages, name, lambda *_, **__: raise_cache_miss())

    def raise_style(_, garments):
        raise LookupError(garments[0].style.length_scale, garments[0].attributes.cloth_type)

    monkeypatch.setattr(stages, "build_dressed_avatar", raise_style)
    with pytest.raises(LookupError) as raised:
        film(PERSON, SHIRT, "sway", Settings(size=256, end=0.1, length_scale=0.8, cloth_type="denim"), diffuse=False)
    assert raised.value.args == (0.8, "denim")


def test_zero_limit_disables_cache_and_invalid_limit_is_rejected(cache_directory, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0")
    assert len(load_array("a")) and not cache_directory.exists()
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "2GB")
    with pytest.raises(SetupError, match="ODPG_VIDEO_CACHE_MB=2GB"):
        load_array("a")


def test_unwritable_directory_returns_uncached_value(cache_directory):
    cache_directory.write_text("not a directory")
    assert len(load_array("a")) and cache_directory.read_text() == "not a directory"


def test_entries_are_private_and_clear_preserves_other_files(cache_directory):
    load_array("a", 3)
    assert not any(path.stat().st_mode & 0o077 for path in [cache_directory, *cache_directory.iterdir()])
    (cache_directory / "holiday.npz").write_text("mine")
    assert run_command("cache").stdout == f"{cache_directory}: 3 of 2000 MB\n"
    assert run_command("cache", "--clear").stdout == f"{cache_directory}: 0 of 2000 MB\n"
    assert [path.name for path in cache_directory.iterdir()] == ["holiday.npz"]


def test_track_key_depends_on_content_and_options(cache_directory, tmp_path, monkeypatch):
    first = sources.open_motion(DANCE, end=0.5).load_track(None)
    monkeypatch.setattr(sources, "track_clip", lambda *_: raise_cache_miss())
    copy = shutil.copy(DANCE, tmp_path / "renamed.mp4")
    np.testing.assert_equal(vars(sources.open_motion(copy, end=0.5).load_track(None)), vars(first))
    with pytest.raises(AssertionError, match="cache miss"):
        sources.open_motion(copy, end=0.5, fps=Fraction(12)).load_track(None)


@pytest.mark.parametrize("motion", ["sway", PERSON], ids=["video", "still"])
def test_cached_avatar_renders_identical_frames(cache_directory, motion):
    uncached, cached = (list(film(PERSON, SHIRT, motion, Settings(size=256, end=0.1)).frames) for _ in range(2))
    assert cache.list_entries() and np.array_equal(
        [frame.image for frame in uncached], [frame.image for frame in cached]
    )


def test_cached_render_skips_unneeded_imports():
    call = f"film({str(PERSON)!r}, None, {str(DANCE)!r}, Settings(size=256, end=0.1), diffuse=diffuse)"
    script = (
        "import sys; from odpg_video import Settings, film\n"
        f"for diffuse in (False, True): list({call}.frames); print(*{{'timm', 'torch'}} & set(sys.modules))"
    )
    list(film(PERSON, None, DANCE, Settings(size=256, end=0.1)).frames)
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines() == ["", "torch"]
