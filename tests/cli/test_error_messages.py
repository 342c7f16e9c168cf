"""Every failure of the installed command prints one line and leaves the working directory unchanged."""

import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from odpg_video.media.frame import Frame
from odpg_video.media.frame_writer import write_frames
from tests.support.command_runner import COMMAND, DANCE, PERSON, SHIRT, run_command


@pytest.fixture
def directory(tmp_path):
    for sample in (PERSON, SHIRT, DANCE):
        shutil.copy(sample, tmp_path)
    Image.new("RGB", (96, 128), "skyblue").save(tmp_path / "sky.png")
    blank_image, duration = np.full((128, 96, 3), 200, np.uint8), Fraction(1, 10)
    write_frames(tmp_path / "empty.mp4", (Frame(blank_image, index * duration, duration) for index in range(20)))
    (tmp_path / "cut.mp4").write_bytes(DANCE.read_bytes()[:150_000])
    (tmp_path / "notes.jpg").write_text("not a picture")
    return tmp_path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def assert_one_line(stderr, *words):
    assert stderr.startswith("odpg-video: ") and stderr.count("\n") == 1, stderr
    assert all(word in stderr for word in words), stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nobody.jpg shirt.jpg dance.mp4", ["PERSON nobody.jpg: ", "no such file"]),
        ("person.jpg notes.jpg dance.mp4", ["notes.jpg", "not an image"]),
        ("person.jpg dance.mp4 shirt.jpg", ["GARMENT dance.mp4: ", "the order is PERSON GARMENT MOTION"]),
        ("person.jpg shirt.jpg dance.mp4 --background dance.mp4", ["--background dance.mp4: ", "a still image\n"]),
        ("person.jpg shirt.jpg dance.mp4 --with dance.mp4", ["--with dance.mp4: ", "a still image\n"]),
        ("person.jpg shirt.jpg dance.mp4 --back notes.jpg", ["--back notes.jpg: "]),
        ("shirt.jpg person.jpg dance.mp4", ["shirt.jpg", "no person", "PERSON GARMENT MOTION"]),
        ("person.jpg shirt.jpg empty.mp4", ["MOTION empty.mp4: ", "no person"]),
        ("person.jpg shirt.jpg cut.mp4", ["MOTION", "cut.mp4"]),
        ("person.jpg shirt.jpg dance.mp4 -o gone/out.mp4", ["gone/out.mp4", "does not exist"]),
        ("person.jpg shirt.jpg dance.mp4 -o empty.mp4", ["empty.mp4", "--overwrite"]),
        ("person.jpg shirt.jpg dance.mp4 --background sky.png -o sky.png --overwrite", ["sky.png", "also an input"]),
        ("person.jpg shirt.jpg dance.mp4 --background transparent -o out.mp4", ["out.mp4", "no transparency", ".webm"]),
        ("person.jpg shirt.jpg", ["MOTION", "--help"]),
    ],
)
def test_invalid_input_prints_one_line_before_loading_networks(directory, arguments, words):
    before = read_files(directory)
    # Importing the blocked module would fail with another message, which shows that validation comes first.
    blocked_module = "timm" if "no person" in words or "cut.mp4" in words else "torch"
    script = f"import sys; sys.modules['{blocked_module}'] = None; from odpg_video.cli import main; main()"
    command = [sys.executable, "-c", script, "render", *arguments.split()]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode in (1, 2) and not result.stdout
    assert_one_line(result.stderr, *words)
    assert read_files(directory) == before


@pytest.mark.parametrize("capacity_bytes", [0, 6000])
def test_full_disk_prints_one_line(directory, capacity_bytes):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (capacity_bytes, capacity_bytes))

    before = read_files(directory)
    result = run_command(
        "poses", "dance.mp4", "--end", 0.3, "-o", "empty.mp4", "--overwrite", cwd=directory, preexec_fn=limit_file_size
    )
    assert result.returncode == 1
    assert_one_line(result.stderr, "empty.mp4", "free some space")
    assert read_files(directory) == before


@pytest.mark.parametrize(
    "exception",
    [
        "ImportError('libtorch_cpu.so: failed to map segment from shared object')",
        "ImportError('a wrapper') from OSError(12, 'ENOMEM')",
        'RuntimeError("can\'t start new thread")',
        "MemoryError",
    ],
)
def test_allocation_failure_prints_one_line(exception):
    script = f"from odpg_video import cli\ndef raise_error(**_): raise {exception}\ncli.cli = raise_error\ncli.main()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1
    assert_one_line(result.stderr, "out of memory", "memory limit")


def is_writing(directory):
    with suppress(FileNotFoundError):
        return any(path.stat().st_size not in (0, 4096) for path in directory.glob(".partial-*"))


def test_interrupt_during_write_prints_one_line(directory, poses_file):
    before = read_files(directory)
    command = [COMMAND, "poses", poses_file, "--fps", "240", "-o", "out.webp"]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not is_writing(directory):
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)
        assert_one_line(process.stderr.read(), "interrupted")
    assert process.returncode == 130 and read_files(directory) == before


@pytest.mark.parametrize(
    "interrupted_code",
    [
        "class A:\n def __del__(_): signal.raise_signal(signal.SIGINT)\nA()\nfor _ in range(99): time.sleep(0.1)",
        "try: signal.raise_signal(signal.SIGINT)\nexcept BaseException: raise ImportError('initialization failed')",
    ],
)
def test_interrupt_survives_destructor_and_library_handler(interrupted_code):
    script = (
        f"import signal, time; from odpg_video import cli; cli.cli = lambda **_: exec({interrupted_code!r}); cli.main()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 130
    assert_one_line(result.stderr, "interrupted")
