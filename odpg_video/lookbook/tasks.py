"""The task functions, one per pipeline stage. Slow imports are local, so that only the workers execute them."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from odpg_video.labels import GarmentKind
from odpg_video.media.clips import open_clip
from odpg_video.media.frame_writer import encode_poster, write_frames
from odpg_video.media.garment_annotation import GarmentAnnotation, GarmentImage
from odpg_video.media.images import ImageInput
from odpg_video.motion.skeleton.track import Track
from odpg_video.motion.tracking.person_detection import DetectedPerson
from odpg_video.refinement.factory import LoadedRefiner, load_refiner
from odpg_video.settings import MODEL_LOADING_SETTINGS, Background, Settings
from odpg_video.tryon.inputs import load_background, load_garment_image, load_person
from odpg_video.tryon.notices import list_dancer_notices
from odpg_video.tryon.pipeline import create_interpolator, generate_frames, open_motion_source, select_audio

if TYPE_CHECKING:
    from odpg_video.avatar.assembly.builder import BodyModel
    from odpg_video.avatar.assembly.stages import PreparedGarment
    from odpg_video.tryon.outfit import DressedAvatar

FrameSize = tuple[int, int]
POSTER_SIDE_PIXELS = 720
_refiner_notices: list[str] = []  # messages from this process's refiner


@dataclass(frozen=True)
class EncodedVideo:
    """The result of `render_entry`."""

    video: bytes
    poster: bytes  # the first frame, as WebP
    size: FrameSize
    duration_seconds: float
    notices: tuple[str, ...] = ()


def preprocess_person(source: Path, settings: Settings) -> tuple[DetectedPerson, BodyModel, FrameSize]:
    """Return the person in `source`, their body model and the output frame size."""
    from odpg_video.avatar.assembly.stages import load_body_model

    person, frame_size = load_person(source, settings)
    return person, load_body_model(person), frame_size


def preprocess_garment(
    front_source: ImageInput,
    back_source: ImageInput | None,
    kind: GarmentKind | None,
    argument: str,
    front_annotation: GarmentAnnotation | None,
    back_annotation: GarmentAnnotation | None,
) -> PreparedGarment:
    """Load and analyze the images of one garment. `argument` names `front_source` in messages."""
    from odpg_video.avatar.assembly.stages import load_garment

    def load_view(source: ImageInput | None, annotation: GarmentAnnotation | None, name: str) -> GarmentImage | None:
        # On a cluster node, `source` is a copy of `annotation.photo`.
        return load_garment_image(annotation.replace_fields(photo=source) if annotation else source, name)

    front_image = load_view(front_source, front_annotation, argument)
    assert front_image
    return load_garment(front_image, load_view(back_source, back_annotation, "--back"), kind)


def preprocess_motion(source: ImageInput, settings: Settings) -> Track:
    return open_motion_source(source, settings).load_track(None)


def validate_model(settings: Settings) -> None:
    """Load the model, so that a load error fails its entries before their other tasks run."""
    _get_seeded_refiner(settings)


def assemble_avatar(
    person_result: tuple[DetectedPerson, BodyModel, FrameSize],
    garment: PreparedGarment | None,
    second_garment: PreparedGarment | None,
    settings: Settings,
) -> tuple[DressedAvatar, FrameSize]:
    """Fit the garments to the result of `preprocess_person`."""
    from odpg_video.tryon.outfit import build_dressed_person

    person, body_model, frame_size = person_result
    return build_dressed_person(person, garment, second_garment, settings, body_model), frame_size


def render_entry(
    _model_result: None,
    avatar_result: tuple[DressedAvatar, FrameSize],
    track: Track,
    clip_path: Path | None,
    background: Background,
    settings: Settings,
    diffuse: bool,
    suffix: str,
) -> EncodedVideo:
    """Render and encode one entry. `_model_result` only makes this task depend on `validate_model`."""
    from odpg_video.tryon.renderer import TryOnRenderer

    (avatar, garment_images, avatar_notices), frame_size = avatar_result
    refiner = _get_seeded_refiner(settings) if diffuse else None
    _refiner_notices.clear()  # The main process has already reported the notices from loading.
    renderer = TryOnRenderer(
        avatar, garment_images, frame_size, load_background(background, frame_size), settings.is_transparent, refiner
    )
    clip = open_clip(clip_path, settings.start, settings.end, settings.fps) if clip_path else None
    frames = generate_frames(renderer, track, clip, settings, create_interpolator(settings))
    first_frame = next(frames)
    with TemporaryDirectory() as directory:
        video_path = Path(directory, f"look{suffix}")
        write_frames(video_path, chain([first_frame], frames), select_audio(clip, settings))
        poster = encode_poster(first_frame.image, POSTER_SIDE_PIXELS)
        height, width = first_frame.image.shape[:2]
        duration_seconds = float(track.times[-1] + track.durations[-1])
        notices = (*avatar_notices, *list_dancer_notices(track, settings), *_refiner_notices)
        return EncodedVideo(video_path.read_bytes(), poster, (width, height), duration_seconds, notices)


def _get_seeded_refiner(settings: Settings) -> LoadedRefiner:
    """Return the refiner for `settings`, reusing this process's last model if only the seed differs."""
    use_cache = isinstance(settings.with_, Path | None)  # The only image in memory that a refiner can receive.
    refiner = _load_cached_refiner(use_cache, **{name: getattr(settings, name) for name in MODEL_LOADING_SETTINGS})
    return refiner.replace_seed(settings.seed)


@lru_cache(maxsize=1)
def _load_cached_refiner(use_cache: bool, **model_settings: Any) -> LoadedRefiner:
    return load_refiner(Settings(**model_settings), _refiner_notices.append, use_cache=use_cache)
