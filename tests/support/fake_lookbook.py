"""A small catalogue directory, an inline executor, and fake tasks whose "video" is a text listing of their inputs."""

import os
import signal
from concurrent.futures import Future
from pathlib import Path

import numpy as np
from PIL import Image

from odpg_video import InputError, Settings, make_lookbook
from odpg_video.lookbook import builder, tasks
from odpg_video.lookbook.task_graph import execute_task
from odpg_video.media.frame_writer import encode_thumbnail
from odpg_video.media.synthetic_mark import add_synthetic_mark_to_webp

CSV_HEADER = "person,garment,motion,name,seed\n"
ROWS = [f"people/{person}.png,garments/{garment}.png,sway" for person in ("ann", "bob") for garment in ("tee", "coat")]
NO_PERSON_RED_VALUE = 13  # `preprocess_person` finds no person in an image with this red value


def write_solid_image(path, red):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (24, 32), (red, 90, 90)).save(path, "PNG")


def create_catalogue_directory(directory):
    """Write two people and three garments, identified by the red values 100 to 104."""
    for red, name in enumerate(["people/ann", "people/bob", "garments/tee", "garments/coat", "garments/vest"], 100):
        write_solid_image(directory / f"{name}.png", red)
    return directory


def run_lookbook(catalogue_directory, rows, settings=None, **options):
    """Write `rows` to a CSV catalogue, and build its lookbook in the sibling directory "book"."""
    (catalogue_directory / "looks.csv").write_text(CSV_HEADER + "\n".join(rows))
    return make_lookbook(
        catalogue_directory / "looks.csv", catalogue_directory.parent / "book", settings or Settings(), **options
    )


def read_directory_tree(directory):
    """Return the content of each file under `directory`, and False for each subdirectory, by relative path."""
    return {str(path.relative_to(directory)): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def read_red_value(path):
    with Image.open(path) as image:
        return image.getpixel((0, 0))[0]


def preprocess_person(source, settings):
    if read_red_value(source) == NO_PERSON_RED_VALUE:
        raise InputError(f"{source}: no person found")
    return read_red_value(source)


def preprocess_garment(source, back, kind, argument="GARMENT", annotation=None, back_annotation=None):
    return (read_red_value(source), str(annotation.garment_type)) if annotation else read_red_value(source)


def preprocess_motion(source, settings):
    return Path(source).name


def validate_model(settings):
    if settings.model:
        raise InputError(f"{settings.model}: no such model")


def assemble_avatar(person, garment, second_garment, settings):
    return person, *filter(None, (garment, second_garment))


def render_entry(model_result, avatar_result, track, clip_path, background, settings, diffuse, suffix):
    """Return a fake video. If the file named by `CRASH_TRIGGER_PATH` exists, kill the Ray node once instead."""
    if (trigger_path := Path(os.environ.get("CRASH_TRIGGER_PATH", "/missing"))).exists() and track == "sway":
        trigger_path.rename(trigger_path.with_name("crash_triggered"))
        os.kill(os.getppid(), signal.SIGKILL)  # this node's raylet, which the test started
        os.kill(os.getpid(), signal.SIGKILL)
    poster = add_synthetic_mark_to_webp(encode_thumbnail(np.full((32, 24, 3), avatar_result[0], np.uint8), 32))
    return tasks.EncodedVideo(f"{avatar_result} {track} {settings.seed}".encode(), poster, (24, 32), 1.0)


class InlineExecutor:
    """An executor that runs each task synchronously and records its function's name."""

    worker_count = 3

    def __init__(self):
        self.executed_function_names = []

    def submit_task(self, task):
        self.executed_function_names.append(task.function.__name__)
        future = Future()
        future.set_result(execute_task(task))
        return future

    def close(self):
        pass


def install_fake_tasks(patch=setattr):
    for function in (
        preprocess_person,
        preprocess_garment,
        preprocess_motion,
        validate_model,
        assemble_avatar,
        render_entry,
    ):
        patch(tasks, function.__name__, function)
    patch(builder, "fetch_encoders", lambda _: None)


def install_inline_executor(patch=setattr):
    executor = InlineExecutor()
    patch(builder, "_create_executor", lambda *_: executor)
    return executor
