"""The metadata that marks an output as synthetic, and its embedding in each file format."""

import io
import os
from pathlib import Path
from typing import Any
from uuid import UUID

from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from odpg_video.media.output_files import SYNTHETIC_MEDIA_NOTICE
from odpg_video.media.webp_chunks import ALPHA_FLAG, XMP_FLAG, iter_chunks, pack_chunk, pack_vp8x_chunk

# IPTC's term for a composite with at least one generated element. `trainedAlgorithmicMedia` would omit that the
# person and the garment come from real photos.
DIGITAL_SOURCE_TYPE = "http://cv.iptc.org/newscodes/digitalsourcetype/compositeSynthetic"
# The `id` of the packet wrapper is a constant of the XMP specification.
XMP_PACKET = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"'
    ' xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"'
    f' xmp:Label="{SYNTHETIC_MEDIA_NOTICE}" Iptc4xmpExt:DigitalSourceType="{DIGITAL_SOURCE_TYPE}"/>'
    '</rdf:RDF></x:xmpmeta><?xpacket end="r"?>'
).encode()
# The tags for FFmpeg's muxers. Only the MOV muxer writes `xmp` as XMP, and WebM defines no XMP embedding.
CONTAINER_METADATA = {"comment": SYNTHETIC_MEDIA_NOTICE}
MOV_METADATA = CONTAINER_METADATA | {"xmp": XMP_PACKET.decode()}
WEBP_XMP_CHUNK = pack_chunk(b"XMP ", XMP_PACKET)
PNG_XMP_KEYWORD = "XML:com.adobe.xmp"
MP4_XMP_BOX_UUID = UUID("be7acfcb-97a9-42e8-9c71-999491e3afac")
MP4_BOX_HEADER_BYTES = 8
GIF_COMMENT_INTRODUCER = b"!\xfe"
GIF_XMP_INTRODUCER = b"!\xff\x0bXMP DataXMP"
# A GIF decoder reads the packet's bytes as sub-block sizes. From any offset, this ramp leads it to the terminator.
GIF_XMP_RAMP = b"\1" + bytes(range(255, -1, -1))
GIF_BLOCK_TERMINATOR = b"\0"
GIF_TRAILER = b";"


def build_marked_save_options() -> dict[str, Any]:
    """Return the keyword arguments with which `Image.save` marks a PNG or a JPEG."""
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = SYNTHETIC_MEDIA_NOTICE
    png_info = PngInfo()  # Pillow's PNG encoder ignores `xmp`.
    png_info.add_itxt(PNG_XMP_KEYWORD, XMP_PACKET.decode())
    return {"exif": exif, "xmp": XMP_PACKET, "pnginfo": png_info}


def add_synthetic_mark_to_webp(content: bytes) -> bytes:
    """Return the still or animated WebP file `content` with `XMP_PACKET` as its XMP. No image is re-encoded.

    The function is idempotent. It raises `OSError` if `content` is not a complete WebP file.
    """
    with Image.open(io.BytesIO(content), formats=["WEBP"]) as image:
        size = image.size
        flags = ALPHA_FLAG if image.has_transparency_data else 0
    retained_chunks = []
    for fourcc, payload in iter_chunks(content):
        if fourcc == b"VP8X":
            flags = payload[0]
        elif fourcc != b"XMP ":
            retained_chunks.append(pack_chunk(fourcc, payload))
    header_chunk = pack_vp8x_chunk(flags | XMP_FLAG, size)
    return pack_chunk(b"RIFF", b"".join([b"WEBP", header_chunk, *retained_chunks, WEBP_XMP_CHUNK]))


def append_synthetic_mark_to_mp4(path: Path) -> None:
    """Append a top-level XMP box to the complete MP4 file at `path`. No sample offset changes."""
    payload = MP4_XMP_BOX_UUID.bytes + XMP_PACKET
    with path.open("ab") as file:
        file.write((MP4_BOX_HEADER_BYTES + len(payload)).to_bytes(4) + b"uuid" + payload)


def append_synthetic_mark_to_gif(path: Path) -> None:
    """Insert a comment extension and an XMP extension before the trailer of the complete GIF file at `path`."""
    notice = SYNTHETIC_MEDIA_NOTICE.encode()
    with path.open("rb+") as file:
        file.seek(-len(GIF_TRAILER), os.SEEK_END)
        file.write(GIF_COMMENT_INTRODUCER + bytes([len(notice)]) + notice + GIF_BLOCK_TERMINATOR)
        file.write(GIF_XMP_INTRODUCER + XMP_PACKET + GIF_XMP_RAMP + GIF_BLOCK_TERMINATOR + GIF_TRAILER)
