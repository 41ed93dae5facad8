"""Reads what a picture's file holds besides the first frame's pixels."""

import hashlib
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin, TiffImagePlugin

from instdisc_jax.data import profiles
from instdisc_jax.data.decode import Photo, is_picture
from instdisc_jax.duplicates import parts

# Tags that say how the pixels are stored, or by what program. The profile is compared apart.
_STORAGE_TAGS = frozenset(
    """NewSubfileType ImageWidth ImageLength BitsPerSample Compression PhotometricInterpretation
    FillOrder StripOffsets Orientation SamplesPerPixel RowsPerStrip StripByteCounts XResolution
    YResolution PlanarConfiguration ResolutionUnit PageNumber Software Predictor ColorMap TileWidth
    TileLength TileOffsets TileByteCounts ExtraSamples SampleFormat JPEGTables YCbCrCoefficients
    YCbCrSubSampling YCbCrPositioning ReferenceBlackWhite InterColorProfile ExifOffset GPSInfo
    ExifVersion ComponentsConfiguration FlashPixVersion ExifImageWidth ExifImageHeight
    ExifInteroperabilityOffset""".split()
)
_SRGB_TAGS = {
    "ColorSpace": (1,),
    "WhitePoint": parts.SRGB_POINTS[:2],
    "PrimaryChromaticities": parts.SRGB_POINTS[2:],
}
_CAMERA_TAGS = frozenset(("DateTimeOriginal", "Model", "GPSLatitude"))

Field = tuple[str, Any]


class Contents(NamedTuple):
    digest: bytes
    size: tuple[int, int]  # As stored, which may be on its side.
    length: int  # In bytes.
    lossless: bool
    format: str = ""  # Pillow's name, or "deep" above 8 bits a sample; none for an array.
    frames: int = 1
    # Every tag and part that is not known to be harmless: its name, and a hash of its value.
    extras: frozenset[tuple[str, int]] = frozenset()
    profile: int = 0  # A hash of its colour space, if that is not sRGB.
    undecoded: str = ""  # Why it may hold more than its pixels and `extras`.
    encoding: dict[str, Any] | None = None  # Options for Pillow that compress as it was.

    @property
    def from_camera(self) -> bool:
        return any(name in _CAMERA_TAGS for name, _ in self.extras)


def read(photo: Photo) -> Contents:
    """Returns the contents of the photo's bytes. If some cannot be read, `undecoded` says so."""
    stored, size = photo.stored, (photo.width, photo.height)
    if not isinstance(stored, bytes):
        digest = hashlib.sha256(stored.tobytes() + str(stored.shape).encode()).digest()
        undecoded = "" if is_picture(stored) else "its bands are not compared one by one"
        return Contents(digest, size, stored.nbytes, True, undecoded=undecoded)
    digest = hashlib.sha256(stored).digest()
    contents = Contents(digest, size, len(stored), photo.lossless, photo.format)
    try:
        with Image.open(io.BytesIO(stored)) as image:
            profile = image.info.get("icc_profile")
            converted = image.mode in ("CMYK", "LAB") or profiles.to_srgb(profile, image.mode)
            contents = contents._replace(
                extras=_hashed(_tags(image.getexif())),
                profile=hash((image.mode, profile)) if converted else 0,
                undecoded=_undecoded(photo.format, image),
                encoding=_encoding(image, stored, photo.lossless),
                frames=getattr(image, "n_frames", 1),
            )
            return contents._replace(extras=contents.extras | _hashed(_parts(image, stored)))
    except Exception:  # Pillow's plugins raise all kinds, and it refuses some deep TIFFs.
        return contents._replace(undecoded="some of its parts cannot be read")


def _hashed(fields: Iterator[Field]) -> frozenset[tuple[str, int]]:
    return frozenset((name, hash(x if isinstance(x, bytes) else repr(x))) for name, x in fields)


def _tags(exif: Image.Exif) -> Iterator[Field]:
    """Yields the EXIF or TIFF tags, but for those on storage. They compare across formats."""
    tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
    fields = {ExifTags.TAGS.get(tag, f"tag {tag}"): value for tag, value in tags.items()}
    for tag, value in exif.get_ifd(ExifTags.IFD.GPSInfo).items():
        fields[ExifTags.GPSTAGS.get(tag, f"GPS tag {tag}")] = value
    if "DateTimeOriginal" in fields:
        fields.pop("DateTime", None)  # Of the last saving.
    for name, value in fields.items():
        srgb = name in _SRGB_TAGS and np.allclose(np.float64(value), _SRGB_TAGS[name], atol=1e-3)
        if not (srgb or name in _STORAGE_TAGS or value in (None, "", b"")):
            yield "XMP" if name == "XMLPacket" else name, value


def _parts(image: Image.Image, stored: bytes) -> Iterator[Field]:
    walk = parts.WALKERS.get(str(image.format))
    found = list(walk(stored)) if walk else []
    if image.format == "TIFF" and "icc_profile" in image.info:
        found.append((parts.PROFILE, image.info["icc_profile"]))
    for name, content in found:
        if name == parts.EXIF:  # There may be several, of which Pillow has read one.
            (exif := Image.Exif()).load(content)
            yield from _tags(exif)
            if rest := parts.beyond_tags(content.removeprefix(b"Exif\0\0")):
                yield "an EXIF thumbnail or other data", rest
        elif name != parts.PROFILE or not _has_sound_profile(image):
            yield name, content
    if image.mode in ("P", "PA"):  # In a mask, a colour's place in the palette is its class.
        yield "a palette", image.getpalette()


def _has_sound_profile(image: Image.Image) -> bool:
    """Returns whether the decoder applies the profile, and does not pass it over."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info.get("icc_profile") or b""))
    except OSError:
        return False
    base = "CMYK" if image.mode == "CMYK" else Image.getmodebase(image.mode)
    return profile.profile.xcolor_space.strip() == {"L": "GRAY", "P": "RGB"}.get(base, base)


def _undecoded(format: str, image: Image.Image) -> str:
    if format == "deep":
        return "it has more than 8 bits a sample, or more bands than are compared"
    if format not in parts.WALKERS:
        return f"a {format} file can hold more than the 8-bit picture that was compared"
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        shown = len(image.getbands()) - image.getbands().count("X")
        if image.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > shown:
            return "it has more bands than are compared"
    return ""


def _encoding(image: Image.Image, stored: bytes, lossless: bool) -> dict[str, Any] | None:
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        sampling = JpegImagePlugin.get_sampling(image)
        return {"format": "JPEG", "qtables": image.quantization, "subsampling": sampling}
    if image.format == "WEBP" and not lossless:  # It does not record its quality.
        return {"format": "WEBP", "length": parts.plain_webp_length(stored)}
    return None
