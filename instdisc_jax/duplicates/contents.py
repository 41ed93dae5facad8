"""Reads what a picture's file holds besides the first frame's pixels."""

import hashlib
import io
from typing import Any, NamedTuple

from PIL import ExifTags, Image, JpegImagePlugin

from instdisc_jax.data import profiles
from instdisc_jax.data.decode import Photo

# Others, such as HEIC and AVIF, can hold depth maps or more bits than are decoded.
_FULLY_DECODED = ("JPEG", "MPO", "PNG", "GIF", "BMP", "WEBP", "TIFF")
# Tags that say how the pixels are stored, or by what program.
_STORAGE_TAGS = frozenset(
    """NewSubfileType ImageWidth ImageLength BitsPerSample Compression PhotometricInterpretation
    FillOrder StripOffsets Orientation SamplesPerPixel RowsPerStrip StripByteCounts XResolution
    YResolution PlanarConfiguration ResolutionUnit PageNumber Software Predictor WhitePoint
    PrimaryChromaticities ColorMap TileWidth TileLength TileOffsets TileByteCounts ExtraSamples
    SampleFormat JPEGTables YCbCrCoefficients YCbCrSubSampling YCbCrPositioning ReferenceBlackWhite
    InterColorProfile ExifOffset GPSInfo ExifVersion ComponentsConfiguration FlashPixVersion
    ColorSpace ExifImageWidth ExifImageHeight ExifInteroperabilityOffset
    date:create date:modify date:timestamp""".split()
)
_ENCODER_COMMENTS = (b"CREATOR: gd-jpeg", b"Lavc", b"Created with GIMP")
_CAMERA_TAGS = frozenset(("DateTimeOriginal", "Model", "GPSLatitude"))


class Contents(NamedTuple):
    digest: bytes
    size: tuple[int, int]  # As stored, which may be on its side.
    length: int  # In bytes.
    lossless: bool
    format: str = ""  # Pillow's name, or "deep" above 8 bits a sample; none for an array.
    frames: int = 1
    metadata: frozenset[tuple[str, int]] = frozenset()  # Names, and hashes of their values.
    profile: int = 0  # A hash of its colour space, if that is not sRGB.
    undecoded: str = ""  # What it may hold that the decoded pixels do not show.
    encoding: dict[str, Any] | None = None  # Options for Pillow that compress as it was.

    @property
    def from_camera(self) -> bool:
        return any(name in _CAMERA_TAGS for name, _ in self.metadata)


def read(photo: Photo) -> Contents:
    """Returns the contents of the photo's bytes. If some cannot be read, `undecoded` says so."""
    stored, size = photo.stored, (photo.width, photo.height)
    if not isinstance(stored, bytes):
        digest = hashlib.sha256(stored.tobytes() + str(stored.shape).encode()).digest()
        return Contents(digest, size, stored.nbytes, True)
    digest = hashlib.sha256(stored).digest()
    contents = Contents(digest, size, len(stored), photo.lossless, photo.format)
    try:
        with Image.open(io.BytesIO(stored)) as image:
            profile = image.info.get("icc_profile")
            converted = image.mode in ("CMYK", "LAB") or profiles.to_srgb(profile, image.mode)
            return contents._replace(
                metadata=_metadata(image),
                profile=hash((image.mode, profile)) if converted else 0,
                undecoded=_undecoded(photo.format, stored),
                encoding=_encoding(image, photo.lossless),
                frames=getattr(image, "n_frames", 1),
            )
    except Exception:  # Pillow's plugins raise all kinds, and it refuses some deep TIFFs.
        return contents._replace(undecoded="its metadata cannot be read")


def _metadata(image: Image.Image) -> frozenset[tuple[str, int]]:
    """Returns the EXIF, XMP and IPTC fields and the comments, but for those on storage."""
    exif = image.getexif()
    tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
    fields = {ExifTags.TAGS.get(tag, f"tag {tag}"): value for tag, value in tags.items()}
    for tag, value in exif.get_ifd(ExifTags.IFD.GPSInfo).items():
        fields[ExifTags.GPSTAGS.get(tag, f"GPS tag {tag}")] = value
    if "DateTimeOriginal" in fields:
        fields.pop("DateTime", None)  # Of the last saving.
    fields["XMP"] = image.info.get("xmp")
    fields["IPTC"] = image.info.get("photoshop", {}).get(0x0404)
    comment = image.info.get("comment")
    if isinstance(comment, bytes) and not comment.startswith(_ENCODER_COMMENTS):
        fields["comment"] = comment
    fields |= getattr(image, "text", {})
    kept = {name: value for name, value in fields.items() if value not in (None, "", b"")}
    return frozenset((name, hash(repr(kept[name]))) for name in kept.keys() - _STORAGE_TAGS)


def _undecoded(format: str, stored: bytes) -> str:
    if format == "deep":
        return "it has more than 8 bits a sample"
    if format not in _FULLY_DECODED:
        return f"a {format} file can hold more than the 8-bit picture that was compared"
    end = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}.get(format, b"")
    if not stored.rstrip(b"\0\r\n").endswith(end):
        return "it has data after the picture, as a motion photo does"
    return ""


def _encoding(image: Image.Image, lossless: bool) -> dict[str, Any] | None:
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        sampling = JpegImagePlugin.get_sampling(image)
        return {"format": "JPEG", "qtables": image.quantization, "subsampling": sampling}
    if image.format == "WEBP" and not lossless:  # It does not record its quality.
        return {"format": "WEBP", "quality": 60, "method": 0}
    return None
