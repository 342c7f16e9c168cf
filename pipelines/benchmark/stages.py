"""Benchmarks of the library's stages, run sequentially without overlap."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from odpg_video.avatar.rendering.cloth_animation import simulate_cloth
from odpg_video.media.frame import Frame
from odpg_video.media.frame_writer import write_frames
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.retargeting.resampling import upsample_poses
from odpg_video.refinement.factory import load_refiner
from odpg_video.settings import Settings
from odpg_video.tryon.inputs import load_input_images
from odpg_video.tryon.pipeline import open_motion_source
from odpg_video.tryon.renderer import TryOnRenderer
from odpg_video.utils import cache
from pipelines.benchmark.harness import (
    FRAME_DURATION_SECONDS,
    PERSON_PATH,
    SHIRT_PATH,
    create_uncached_clip,
    print_table_header,
    print_table_row,
    time_call,
)

FRAME_COUNT = 32


def benchmark_stages(directory: Path, heights: Sequence[int]) -> None:
    """Print a table of the milliseconds per stage at each of `heights`."""
    dict(_time_stages(directory, heights[0]))  # Warm-up: loads the libraries and the networks.
    columns = [dict(_time_stages(directory, height)) for height in heights]
    print_table_header("Milliseconds", *map(str, heights))
    for name in columns[0]:
        print_table_row(name, *(f"{1000 * column[name]:.0f}" for column in columns))


def _time_stages(directory: Path, height: int) -> Iterator[tuple[str, float]]:
    """Yield the label and the seconds of each stage, per frame for the stages that process a clip."""
    settings = Settings(size=height)
    seconds_by_stage = {}

    def time_stage[Result](name: str, function: Callable[[], Result], frame_count: int = 1) -> Result:
        elapsed_seconds, result = time_call(function)
        seconds_by_stage[f"{name}, {'a frame' if frame_count > 1 else 'once'}"] = elapsed_seconds / frame_count
        return result

    cache.evict_entries(0)
    inputs = time_stage(
        "Load the images and detect the person", lambda: load_input_images(PERSON_PATH, SHIRT_PATH, settings)
    )
    detection = inputs.person.detection
    time_stage("Dress", lambda: TryOnRenderer.from_inputs(inputs, settings, diffuse=False))
    renderer = time_stage("Dress from the cache", lambda: TryOnRenderer.from_inputs(inputs, settings, diffuse=False))
    refiner = time_stage("Load the model", lambda: load_refiner(settings).refiner)
    motion_source = open_motion_source(create_uncached_clip(directory, FRAME_COUNT), settings)
    time_stage("Decode", lambda: deque(motion_source.clip.decode_frames(), 0), FRAME_COUNT)
    track = time_stage("Decode and track", lambda: motion_source.load_track(None), FRAME_COUNT)
    motion = time_stage("Retarget", lambda: retarget_track(track, detection), FRAME_COUNT)
    poses = time_stage(
        "Simulate the cloth",
        lambda: [
            timed_pose.pose for timed_pose in simulate_cloth(renderer.avatar, upsample_poses(motion.poses, track))
        ],
        FRAME_COUNT,
    )
    avatar_renderer = renderer.create_avatar_renderer(motion)
    images = time_stage(
        "Draw a preview, on one core",
        lambda: [avatar_renderer.render_color_and_alpha(pose)[0] for pose in poses],
        FRAME_COUNT,
    )
    posed_drafts = [(avatar_renderer.render_draft(pose), avatar_renderer.project_pose(pose)) for pose in poses]
    time_stage(
        "Add depth and folds, on one core", lambda: [draft.compute_geometry() for draft, _ in posed_drafts], FRAME_COUNT
    )
    time_stage(
        "Encode the photos",
        lambda: deque(
            refiner.refine_frames(inputs.person.image.pixels, renderer.garment_images[0], posed_drafts[:1]), 0
        ),
    )
    time_stage(
        "Diffuse",
        lambda: deque(refiner.refine_frames(inputs.person.image.pixels, renderer.garment_images[0], posed_drafts), 0),
        FRAME_COUNT,
    )
    frames = [
        Frame(image, index * FRAME_DURATION_SECONDS, FRAME_DURATION_SECONDS) for index, image in enumerate(images)
    ]
    time_stage("Encode", lambda: write_frames(directory / "stages.mp4", frames, overwrite=True), FRAME_COUNT)
    yield from seconds_by_stage.items()
