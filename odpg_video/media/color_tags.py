"""Reading of an image's color code points: HEIC's and AVIF's `nclx` box, and PNG's `cICP` chunk.

pillow_heif reports the tag of a HEIC. Pillow discards that of an AVIF or a PNG, so it is read from the file.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from PIL import Image

from odpg_video.media.color_spaces import ColorSpace

COLOR_SPACE_INFO_KEY = "odpg_color_space"
PNG_SIGNATURE_BYTES = 8
PNG_CRC_BYTES = 4
FULL_BOX_HEADER_BYTES = 4  # version and flags


def load_color_space(image: Image.Image) -> ColorSpace | None:
    """Return the tagged color space of `image`, or None if the tag is missing, malformed or no longer readable.

    The result is stored in `image.info`, where it outlives the file object and is inherited by copies.
    """
    if nclx := image.info.get("nclx_profile"):
        return ColorSpace(nclx["color_primaries"], nclx["transfer_characteristics"])
    read_tag = {"AVIF": _read_avif_tag, "PNG": _read_png_tag}.get(image.format or "")
    if read_tag and COLOR_SPACE_INFO_KEY not in image.info:
        color_space = None
        with suppress(OSError, ValueError, LookupError, struct.error):
            if file := getattr(image, "fp", None):  # Pillow seeks before it decodes, so the position may change.
                color_space = read_tag(file)
            elif (path := Path(os.fsdecode(getattr(image, "filename", "")))).is_file():  # Decoding released `fp`.
                with path.open("rb") as file:
                    color_space = read_tag(file)
        if color_space:
            image.info[COLOR_SPACE_INFO_KEY] = color_space
    return image.info.get(COLOR_SPACE_INFO_KEY)


def _read_png_tag(file: IO[bytes]) -> ColorSpace | None:
    """Return the color space in the `cICP` chunk, which precedes the pixel data."""
    file.seek(PNG_SIGNATURE_BYTES)
    while True:
        byte_count, chunk_type = struct.unpack(">I4s", file.read(8))
        if chunk_type == b"cICP":
            return ColorSpace(*struct.unpack("BBx?", file.read(4)))
        if chunk_type == b"IDAT":
            return None
        file.seek(byte_count + PNG_CRC_BYTES, os.SEEK_CUR)


def _read_avif_tag(file: IO[bytes]) -> ColorSpace | None:
    """Return the color space of the first tagged track, or of the primary item if there are no tracks.

    The decoder has applied the tag's matrix and range, so only the primaries and the transfer function are read.
    """
    file.seek(0)
    boxes = dict(_iter_boxes(memoryview(file.read())))
    if b"moov" in boxes:
        color_boxes = [bytes(boxes[b"moov"]).partition(b"colrnclx")[2]]
    else:
        properties = _iter_primary_item_properties(boxes[b"meta"])
        color_boxes = [bytes(data[4:]) for box_type, data in properties if (box_type, data[:4]) == (b"colr", b"nclx")]
    return ColorSpace(*struct.unpack_from(">HH", color_boxes[0])) if any(color_boxes) else None


def _iter_primary_item_properties(meta: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the primary item's property boxes (ISO/IEC 23008-12). Gain maps and thumbnails have their own tags."""
    meta_boxes = dict(_iter_boxes(meta[FULL_BOX_HEADER_BYTES:]))
    primary_item_id = int.from_bytes(meta_boxes[b"pitm"][FULL_BOX_HEADER_BYTES:])
    property_boxes = dict(_iter_boxes(meta_boxes[b"iprp"]))
    properties = list(_iter_boxes(property_boxes[b"ipco"]))
    associations = property_boxes[b"ipma"]
    version, flags = struct.unpack_from("BxxB", associations)
    entry_header = struct.Struct(">IB" if version else ">HB")  # item ID, association count
    index_format, index_mask = ("H", 0x7FFF) if flags & 1 else ("B", 0x7F)  # The top bit marks an essential property.
    offset = FULL_BOX_HEADER_BYTES + 4  # after the entry count
    while offset < len(associations):
        item_id, association_count = entry_header.unpack_from(associations, offset)
        indices = struct.Struct(f">{association_count}{index_format}")
        if item_id == primary_item_id:
            for index in indices.unpack_from(associations, offset + entry_header.size):
                if index & index_mask:  # Indices start at 1, and 0 means no property.
                    yield properties[(index & index_mask) - 1]
        offset += entry_header.size + indices.size


def _iter_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and payload of each ISO BMFF box in `data`."""
    while len(data) >= 8:
        byte_count, box_type = struct.unpack_from(">I4s", data)
        header_byte_count = 8
        if byte_count == 1:  # A 64-bit size follows.
            byte_count, header_byte_count = int.from_bytes(data[8:16]), 16
        byte_count = byte_count or len(data)  # A size of 0 extends to the end.
        yield box_type, data[header_byte_count:byte_count]
        data = data[byte_count:]
