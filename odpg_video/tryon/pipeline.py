"""The public render calls: input images and a motion to frames, and frames to a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING

from odpg_video.errors import UnexpectedContentError, label_input_errors
from odpg_video.media.audio import AudioSegment
from odpg_video.media.clips import Clip
from odpg_video.media.frame import Frame
from odpg_video.media.frame_writer import write_frames
from odpg_video.media.garment_annotation import GarmentInput, list_garment_paths
from odpg_video.media.images import ImageInput
from odpg_video.media.interpolation import Interpolator, multiply_frame_rate, render_strided_frames
from odpg_video.media.optical_flow import interpolate_with_flow
from odpg_video.media.output_files import STILL_SUFFIXES, VIDEO_SUFFIXES, check_output, check_supports_alpha
from odpg_video.media.rife import RifeInterpolator
from odpg_video.media.transparency import unpremultiply_alpha
from odpg_video.motion.formats.skeleton_video import render_skeleton_frames
from odpg_video.motion.formats.track_conversion import write_poses
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.retargeting.resampling import append_loop_frame, upsample_poses
from odpg_video.motion.skeleton.track import Track
from odpg_video.motion.sources import MotionSource, open_motion
from odpg_video.settings import Settings
from odpg_video.tryon.comparison import add_comparison_panel
from odpg_video.tryon.inputs import load_input_images
from odpg_video.tryon.notices import list_dancer_notices
from odpg_video.utils.concurrency import run_in_background
from odpg_video.utils.progress import NotifyCallback, ProgressCallback, ignore_message, ignore_progress, report_progress

if TYPE_CHECKING:
    from odpg_video.tryon.renderer import TryOnRenderer

DEFAULT_SETTINGS = Settings()


@dataclass(frozen=True)
class Film:
    """A rendered video. `frames` is a single-use prefetching iterator: RGB, or RGBA on a transparent background."""

    frames: Iterator[Frame]
    sound: AudioSegment | None


def film(
    person: ImageInput,
    garment: GarmentInput | None,
    motion: ImageInput,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    diffuse: bool = True,
    progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> Film:
    """Return the frames of `person` wearing `garment` (their own outfit if None) and performing `motion`.

    With `diffuse=False`, the frames are the drafts, without the diffusion model.
    """
    with _append_argument_order_hint():
        inputs = load_input_images(person, garment, settings)
        interpolator = create_interpolator(settings)
        motion_source = open_motion_source(motion, settings, notify)

        progress("Dressing", 0, 1)
        with run_in_background(motion_source.load_track, progress) as wait_for_track:
            from odpg_video.tryon.renderer import TryOnRenderer  # A slow import, so it follows the input checks.

            renderer = TryOnRenderer.from_inputs(inputs, settings, diffuse, notify)
            track = wait_for_track()
    for notice in list_dancer_notices(track, settings):
        notify(notice)
    frames = generate_frames(renderer, track, motion_source.clip, settings, interpolator)
    frame_count = len(track) * settings.interpolate
    return Film(report_progress(frames, "Rendering", frame_count, progress), select_audio(motion_source.clip, settings))


def generate_frames(
    renderer: TryOnRenderer, track: Track, clip: Clip | None, settings: Settings, interpolator: Interpolator
) -> Iterator[Frame]:
    """Retarget `track` to the avatar and yield the output frames. `clip` is the track's source, for `--compare`."""
    parsed_person = renderer.avatar.parsed_person
    width, height = renderer.size
    aspect_ratio = width / height if settings.size[0] else None
    motion = retarget_track(track, parsed_person.detection, aspect_ratio, renderer.avatar.arm_abduction_degrees)
    sample_poses = partial(upsample_poses, *append_loop_frame(motion.poses, track))
    render_images = partial(renderer.render_frames, motion)

    frames: Iterator[Frame]
    if settings.interpolator == "avatar":
        timed_poses, timings = tee(renderer.add_cloth_states(motion, sample_poses, settings.interpolate))
        images = render_images(timed_poses, settings.stride * settings.interpolate)
        frames = (
            Frame(image, timing.time, timing.duration, timing.cut)
            for image, timing in zip(images, timings, strict=True)
        )
    else:
        frames = render_strided_frames(
            renderer.add_cloth_states(motion, sample_poses, 1), settings.stride, render_images, interpolator
        )
        frames = multiply_frame_rate(frames, settings.interpolate, interpolator)
    if settings.is_transparent:
        frames = (replace(frame, image=unpremultiply_alpha(frame.image)) for frame in frames)
    if settings.compare:
        project_pose = renderer.create_avatar_renderer(motion).project_pose
        projected_poses = (project_pose(timed_pose.pose) for timed_pose in sample_poses(settings.interpolate))
        input_images = [parsed_person.image, *renderer.garment_images]
        frames = add_comparison_panel(frames, renderer.size, projected_poses, input_images, clip)
    return islice(frames, len(track) * settings.interpolate)


def render(
    person: ImageInput,
    garment: GarmentInput | None,
    motion: ImageInput,
    output: str | os.PathLike,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    diffuse: bool = True,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> None:
    """Write the result of `film` to `output`, whose suffix selects the format."""
    check_output(output, _select_paths(person, *list_garment_paths(garment), motion, *settings.input_paths), overwrite)
    if settings.is_transparent:
        check_supports_alpha(Path(output))
    result = film(person, garment, motion, settings, diffuse=diffuse, progress=progress, notify=notify)
    write_frames(output, result.frames, result.sound, overwrite)


def poses(
    motion: ImageInput,
    output: str | os.PathLike,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> None:
    """Write `motion` to `output`: as OpenPose JSON if the suffix is `.json`, and otherwise as a skeleton video."""
    suffixes = (".json", *VIDEO_SUFFIXES, *STILL_SUFFIXES)
    check_output(output, _select_paths(motion, *settings.input_paths), overwrite, suffixes)
    motion_source = open_motion_source(motion, settings, notify)
    track = motion_source.load_track(progress)
    for notice in list_dancer_notices(track, settings):
        notify(notice)
    if Path(output).suffix.lower() == ".json":
        write_poses(output, track, overwrite)
    else:
        frames = report_progress(render_skeleton_frames(track), "Drawing", len(track), progress)
        write_frames(output, frames, select_audio(motion_source.clip, settings), overwrite)


def create_interpolator(settings: Settings) -> Interpolator:
    """Return the image-space interpolator: RIFE if `settings` names a model, and otherwise optical flow."""
    return RifeInterpolator(settings.rife_model) if settings.rife_model else interpolate_with_flow


def open_motion_source(motion: ImageInput, settings: Settings, notify: NotifyCallback = ignore_message) -> MotionSource:
    """Open `motion` with the time range, frame rate and tracker options of `settings`."""
    with label_input_errors("MOTION"):
        motion_source = open_motion(
            motion,
            start=settings.start,
            end=settings.end,
            fps=settings.fps,
            dancer=settings.dancer,
            tracker=settings.pose,
            notify=notify,
        )
    return replace(motion_source, load_track=label_input_errors("MOTION")(motion_source.load_track))


def select_audio(clip: Clip | None, settings: Settings) -> AudioSegment | None:
    return clip.audio if clip and not settings.mute else None


@contextmanager
def _append_argument_order_hint() -> Iterator[None]:
    """Append the order of the positional arguments to an error that swapping two of them would cause."""
    try:
        yield
    except UnexpectedContentError as error:
        if not str(error).startswith("--"):
            error.args = (f"{error}; the order is PERSON GARMENT MOTION",)
        raise


def _select_paths(*sources: object) -> list[Path]:
    return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
