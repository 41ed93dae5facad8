"""Takes a picture's file apart, and gives every part that is not known to be harmless.

A harmless part holds the pixels that are compared, or says only how they are stored. Whatever else
a file holds, of a known kind or not, is lost with it unless another file has the same.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import Literal

import numpy as np

Part = tuple[str, bytes]  # Its name for users, and its content.
EXIF, PROFILE = "EXIF", "a colour profile"  # The caller looks inside these two.
TRAILER = "data after the picture"  # Such as a motion photo's video, or an HDR gain map.

# Frame headers, and tables of Huffman codes, arithmetic codes, quantisation and restarts.
_JPEG_CODING = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA, 0xC4, 0xCC, 0xDB, 0xDD)
_JPEG_SCAN, _JPEG_END, _JPEG_COMMENT = 0xDA, 0xD9, 0xFE
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_JPEG_NAMED = {
    (0xE1, b"Exif\0\0"): EXIF,
    (0xE1, b"http://ns.adobe.com/xap/1.0/\0"): "XMP",
    (0xE2, b"ICC_PROFILE\0"): PROFILE,
    (0xE2, b"MPF\0"): "further pictures",
}
# Density, colour transform and quality, with the length at which each has room for nothing more.
_JPEG_HEADERS = {(0xE0, b"JFIF\0"): 14, (0xEE, b"Adobe"): 12, (0xEC, b"Ducky"): 15}
_ENCODER_COMMENT = re.compile(
    rb"(CREATOR: gd-jpeg v[\d.]+ \(using IJG JPEG v\d+\), (default quality|quality = \d+)"
    rb"|Lavc[\d.]*|Created with GIMP|)\s*\0*"
)
_PHOTOSHOP = b"Photoshop 3.0\0"
_PHOTOSHOP_HARMLESS, _IPTC = (0x03ED, 0x0425), 0x0404  # The density, and a digest of the IPTC.

# The caller compares the palette and the transparency.
_PNG_HARMLESS = b"IHDR PLTE IDAT IEND tRNS pHYs tIME bKGD sBIT sRGB iDOT".split()
_PNG_NAMED = {b"eXIf": EXIF, b"iCCP": PROFILE}
_PNG_NOTES_ON_SAVING = ("Software", "date:create", "date:modify", "date:timestamp")
SRGB_POINTS = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # White, red, green and blue.
_MOST_TEXT = 2**26  # Bytes.

_WEBP_HARMLESS = b"VP8 ", b"VP8L", b"VP8X", b"ALPH"
_WEBP_NAMED = {b"EXIF": EXIF, b"ICCP": PROFILE, b"XMP ": "XMP"}

# The bytes of one value, by the number of its type.
_TIFF_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}
_TIFF_SIZES |= {16: 8}
_TIFF_DIRECTORIES = 34665, 34853, 40965  # EXIF, GPS and interoperability.
_TIFF_PIXELS = (273, 279), (324, 325)  # The offsets and lengths of strips, and of tiles.


def _rest(name: str, content: bytes) -> Iterator[Part]:
    if content.strip(b"\0\r\n"):  # Programs pad files with these.
        yield name, content


def _jpeg(file: bytes) -> Iterator[Part]:
    place = 2
    while True:
        marker = _JPEG_MARKER.search(file, place)
        if not marker:
            raise ValueError("it has no end")
        yield from _rest("stray bytes", file[place : marker.start()].strip(b"\xff"))
        kind, place = marker[0][1], marker.end()
        if kind == _JPEG_END:
            break
        (length,) = struct.unpack_from(">H", file, place)
        content, place = file[place + 2 : place + length], place + length
        if kind == _JPEG_SCAN:
            after = _JPEG_MARKER.search(file, place)
            place = after.start() if after else len(file)
        elif kind not in _JPEG_CODING:
            yield from _jpeg_segment(kind, content)
    yield from _rest(TRAILER, file[place:])


def _jpeg_segment(kind: int, content: bytes) -> Iterator[Part]:
    for (known, start), name in _JPEG_NAMED.items():
        if kind == known and content.startswith(start):
            yield name, content.removeprefix(start)
            return
    if kind == _JPEG_COMMENT:
        if not _ENCODER_COMMENT.fullmatch(content):
            yield "comment", content
    elif kind == 0xED and content.startswith(_PHOTOSHOP):
        yield from _photoshop(content.removeprefix(_PHOTOSHOP))
    elif len(content) > _JPEG_HEADERS.get((kind, content[:5]), 0):
        yield f"JPEG segment {f'APP{kind - 0xE0}' if kind >> 4 == 0xE else hex(kind)}", content


def _photoshop(resources: bytes) -> Iterator[Part]:
    while resources.startswith(b"8BIM"):
        kind, name_length = struct.unpack_from(">HB", resources, 4)
        start = 6 + (name_length + 2) // 2 * 2 + 4
        (length,) = struct.unpack_from(">I", resources, start - 4)
        if length and kind not in _PHOTOSHOP_HARMLESS:
            name = "IPTC" if kind == _IPTC else f"Photoshop resource {kind}"
            yield name, resources[start : start + length]
        resources = resources[start + length + length % 2 :]
    yield from _rest("Photoshop resources", resources)


def _png(file: bytes) -> Iterator[Part]:
    place, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", file, place)
        start, place = place + 8, place + length + 12
        if kind in _PNG_HARMLESS:
            continue
        content = file[start : start + length]
        if kind in (b"tEXt", b"zTXt", b"iTXt"):
            name, text = _png_text(kind, content)
            if text and name not in _PNG_NOTES_ON_SAVING:
                # The brackets keep a note's title from passing for a part of another kind.
                yield "XMP" if name == "XML:com.adobe.xmp" else f"[{name}]", text
        elif kind in (b"gAMA", b"cHRM", b"cICP"):
            if not _says_srgb(kind, content):
                yield f"the colour tag {kind.decode()}", content
        else:
            yield _PNG_NAMED.get(kind, f"PNG chunk {kind.decode('latin-1')}"), content
    yield from _rest(TRAILER, file[place:])


def _png_text(kind: bytes, content: bytes) -> tuple[str, bytes]:
    name, _, text = content.partition(b"\0")
    packed = kind == b"zTXt" or kind == b"iTXt" and text[0] == 1
    if kind != b"tEXt":
        text = text[1:] if kind == b"zTXt" else text[2:].split(b"\0", 2)[2]
    if packed:
        text = zlib.decompressobj().decompress(text, _MOST_TEXT)
    return name.decode("latin-1"), text


def _says_srgb(kind: bytes, content: bytes) -> bool:
    if kind == b"cICP":
        return content == bytes([1, 13, 0, 1])
    usual = SRGB_POINTS if kind == b"cHRM" else 1 / 2.2
    return np.allclose(np.frombuffer(content, ">u4") / 100_000, usual, atol=1e-3)


def _webp_chunks(file: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields each chunk's kind and content, and then what follows them, with no kind."""
    place, end = 12, 8 + int.from_bytes(file[4:8], "little")
    while place < end:
        kind, length = struct.unpack_from("<4sI", file, place)
        yield kind, file[place + 8 : place + 8 + length]
        place += 8 + length + length % 2
    yield b"", file[place:]


def _webp(file: bytes) -> Iterator[Part]:
    for kind, content in _webp_chunks(file):
        if not kind:
            yield from _rest(TRAILER, content)
        elif kind not in _WEBP_HARMLESS:
            yield _WEBP_NAMED.get(kind, f"WebP chunk {kind.decode('latin-1')}"), content


def plain_webp_length(file: bytes) -> int:
    """Returns the length that a lossy WebP file would have with its picture alone."""
    return 20 + sum(len(content) for kind, content in _webp_chunks(file) if kind == b"VP8 ")


def _bmp(file: bytes) -> Iterator[Part]:
    start, header, width, height, _, bits, packing = struct.unpack_from("<IIiiHHI", file, 10)
    # Other forms can have a colour space, or a fourth channel that is not decoded.
    if header != 40 or bits not in (1, 8, 24) or packing:
        yield "a kind of BMP that is not taken apart", file
        return
    palette = 4 << bits if bits <= 8 else 0
    yield from _rest("stray bytes", file[14 + header + palette : start])
    yield from _rest(TRAILER, file[start + (width * bits + 31) // 32 * 4 * abs(height) :])


def beyond_tags(tiff: bytes) -> bytes:
    """Returns what a TIFF file or an EXIF block holds besides its first picture and its tags.

    That may be a thumbnail from before a crop, layers, or whatever a private tag points to.
    """
    order: Literal["little", "big"] = "little" if tiff[:2] == b"II" else "big"
    left = bytearray(tiff)

    def number(place: int, size: int) -> int:
        return int.from_bytes(tiff[place : place + size], order)

    def strike(start: int, length: int) -> None:
        if start + length > len(tiff):
            raise ValueError("a tag points past the end")
        left[start : start + length] = bytes(length)

    word, head = (8, 8) if number(2, 2) == 43 else (4, 2)  # BigTIFF has longer numbers.
    entry, directories = 4 + 2 * word, [number(word, word)]
    strike(0, 2 * word)
    for directory in directories:
        entries = number(directory, head)
        strike(directory, head + entries * entry + word)
        tags = {}
        for place in range(directory + head, directory + head + entries * entry, entry):
            size, count = _TIFF_SIZES[number(place + 2, 2)], number(place + 4, word)
            start = place + 4 + word if size * count <= word else number(place + 4 + word, word)
            strike(start, size * count)
            tags[number(place, 2)] = range(start, start + size * count, size)

        def values(tag: int, tags: dict[int, range] = tags) -> list[int]:
            return [number(place, tags[tag].step) for place in tags.get(tag, ())]

        directories += {x for tag in _TIFF_DIRECTORIES for x in values(tag)} - {0, *directories}
        for offsets, lengths in _TIFF_PIXELS:
            for start, length in zip(values(offsets), values(lengths), strict=True):
                strike(start, length)
    return bytes(left).strip(b"\0")


def _tiff(file: bytes) -> Iterator[Part]:
    """The caller compares the tags."""
    yield from _rest("data besides the picture and its tags", beyond_tags(file))


# By Pillow's names. Other formats, such as HEIC, can hold depth maps or more bits than are decoded.
WALKERS = {"JPEG": _jpeg, "MPO": _jpeg, "PNG": _png, "WEBP": _webp, "BMP": _bmp, "TIFF": _tiff}
