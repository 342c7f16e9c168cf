"""Packing and parsing of the RIFF chunks of a WebP file (RFC 9649)."""

from collections.abc import Iterator

RIFF_HEADER_BYTES = 12
CHUNK_HEADER_BYTES = 8
# Flags of the VP8X chunk.
ALPHA_FLAG = 0x10
XMP_FLAG = 0x04
ANIMATION_FLAG = 0x02


def iter_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the FourCC and the payload of each top-level chunk of the WebP file `content`."""
    offset = RIFF_HEADER_BYTES
    while offset < len(content):
        payload_offset = offset + CHUNK_HEADER_BYTES
        payload_size = int.from_bytes(content[offset + 4 : payload_offset], "little")
        yield content[offset : offset + 4], content[payload_offset : payload_offset + payload_size]
        offset = payload_offset + payload_size + payload_size % 2


def pack_chunk(fourcc: bytes, payload: bytes) -> bytes:
    """Return a RIFF chunk, padded to an even byte count."""
    return fourcc + len(payload).to_bytes(4, "little") + payload + bytes(len(payload) % 2)


def pack_vp8x_chunk(flags: int, size: tuple[int, int]) -> bytes:
    """Return the header chunk of the extended format, which alpha, animation and metadata require."""
    return pack_chunk(b"VP8X", flags.to_bytes(4, "little") + pack_size(size))


def pack_size(size: tuple[int, int]) -> bytes:
    """Return (width, height) in pixels as the VP8X and ANMF chunks store it."""
    return pack_uint24(size[0] - 1) + pack_uint24(size[1] - 1)


def pack_uint24(value: int) -> bytes:
    return value.to_bytes(3, "little")
