"""The prepared dataset format: directories `train/` and `validation/`, with one .npz file per rendered pose."""

import zlib
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from odpg_video.errors import InputError
from odpg_video.media.output_files import write_atomically
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.render_buffers import GeometryBuffers, RenderBuffers

TRAIN_SPLIT = "train"
VALIDATION_SPLIT = "validation"
# Stored int16 levels per pixel of depth, per pixel of fold height, and per light unit.
_QUANTIZATION_SCALES = np.array([4, 64, 40], np.float32)[:, None, None]
_JPEG_QUALITY = 90
_PREPARATION_HINT = "create it with pipelines/training/prepare_compact.py"


@dataclass(frozen=True)
class PreparedExample:
    """A draft, its conditioning inputs and the light map that the model is trained to predict."""

    draft: RenderBuffers
    pose: Pose  # in the draft's pixel coordinates
    target_light: np.ndarray  # (H, W) in light units: the lighting to add to the draft
    person_jpeg: bytes
    garment_jpeg: bytes  # empty if the person wears the original outfit


def save_example(example: PreparedExample, path: Path) -> None:
    """Write `example` to the .npz file `path`. The color is JPEG-compressed and the float maps are quantized."""
    draft = example.draft
    pose = example.pose
    geometry = draft.compute_geometry()
    scaled_fields = _QUANTIZATION_SCALES * [geometry.depth, geometry.fold_height, example.target_light]
    with write_atomically(path, overwrite=True) as temporary_path:
        np.savez_compressed(
            temporary_path,
            colour=np.frombuffer(encode_jpeg(draft.color), np.uint8),
            person=np.frombuffer(example.person_jpeg, np.uint8),
            garment=np.frombuffer(example.garment_jpeg, np.uint8),
            normal=draft.normal.transpose(2, 0, 1).copy(),
            surface=np.rint(255 * draft.source_uv.clip(0, 1)).astype(np.uint8).transpose(2, 0, 1).copy(),
            masks=np.stack([draft.alpha, draft.labels, draft.source_image, draft.observed]),
            fields=np.rint(scaled_fields).astype(np.int16),
            lit_from_right=geometry.lit_from_right,
            heads=pose.heads,
            tails=pose.tails,
            rotations=pose.rotations,
            contacts=pose.contacts,
        )


def load_example(path: Path) -> PreparedExample:
    """Read a file written by `save_example`. Raises `InputError` if it is corrupt or in another format."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            alpha, labels, source_image, observed = arrays["masks"]
            depth, fold_height, light_map = arrays["fields"] / _QUANTIZATION_SCALES
            geometry = GeometryBuffers(depth, fold_height, bool(arrays["lit_from_right"]))
            source_uv = np.dstack(arrays["surface"]) / np.float32(255)
            color = decode_jpeg(arrays["colour"].tobytes())
            normal = np.dstack(arrays["normal"])
            draft = RenderBuffers(color, alpha, labels, normal, source_image, source_uv, observed, lambda: geometry)
            pose = Pose(arrays["heads"], arrays["tails"], arrays["rotations"], arrays["contacts"])
            return PreparedExample(draft, pose, light_map, arrays["person"].tobytes(), arrays["garment"].tobytes())
    except (OSError, EOFError, ValueError, TypeError, KeyError, BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: not a prepared example of this release; delete it, or {_PREPARATION_HINT}"
        ) from error


def list_validated_examples(data_directory: Path, split: str) -> list[Path]:
    """Return the example paths of `split`. Each is loaded as a check and discarded, so memory use stays constant."""
    paths = sorted((data_directory / split).glob("[!.]*.npz"))  # skips the "._" metadata files that macOS adds
    if not paths:
        raise InputError(f"{data_directory}: not a prepared directory, it has no {split}/*.npz; {_PREPARATION_HINT}")
    for path in paths:
        load_example(path)
    return paths


def encode_jpeg(image: np.ndarray) -> bytes:
    """Encode an (H, W, 3) uint8 RGB image."""
    buffer = BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()


def decode_jpeg(jpeg: bytes) -> np.ndarray:
    """Decode the output of `encode_jpeg` to (H, W, 3) uint8 RGB."""
    return np.array(Image.open(BytesIO(jpeg)))
