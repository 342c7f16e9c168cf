"""Annotation files of a top, for tests that need no detection."""

import json

from odpg_video import GarmentAnnotation
from odpg_video.media.file_hashing import compute_file_digest
from odpg_video.media.garment_annotation import compute_checksum, read_upright_size

TOP_LANDMARKS = {
    "neckline": (12, 6),
    "right_armpit": (5, 10),
    "left_armpit": (19, 10),
    "right_hem": (5, 28),
    "left_hem": (19, 28),
}


def write_annotation(path, photo, **edited_values):
    """Write what `inspect` would for a top in the 24x32 `photo`, and then replace the keys in `edited_values`."""
    fields = {"landmarks": TOP_LANDMARKS, "outline": [[(4, 4), (20, 4), (20, 28), (4, 28)]], "neck_interior": []}
    annotation = GarmentAnnotation(
        photo=photo,
        photo_size=read_upright_size(photo),
        photo_sha256=compute_file_digest(photo),
        garment_type="top",
        cloth_type="knit",
        checksums={name: compute_checksum(points) for name, points in fields.items()},
        **fields,
    )
    text = annotation.to_json(path.parent)
    path.write_text(json.dumps(json.loads(text) | edited_values) if edited_values else text, encoding="utf-8")
    return path
