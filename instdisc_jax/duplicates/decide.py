"""Decides which of two look-alikes is the original, and what removing the other would lose.

It reads the files as they are now, and trusts nothing that the gallery has stored.
"""

import dataclasses
import functools
import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Picture, Split
from instdisc_jax.duplicates import contents, detail, lettering
from instdisc_jax.duplicates.companions import Companions
from instdisc_jax.duplicates.kinds import UNEDITED, Kind

THREADS = 4  # The most that decide at once. Each holds several pictures at full size.
MAX_PIXELS = 110_000_000


def symlinks(path: str) -> set[Path]:
    """Returns the symbolic links among the path and its folders."""
    return {x for x in (Path(path), *Path(path).parents) if os.path.islink(x)} if path else set()


def leads_to(name: str, path: str) -> bool:
    """Returns whether `name` is another path that removing `path` would break."""
    same_file = os.path.realpath(name) == os.path.realpath(path)
    return same_file and os.path.abspath(name) != os.path.abspath(path)


@dataclasses.dataclass(eq=False)
class File:
    """A picture, and its place in the collection."""

    pictures: Split
    row: int
    path: str  # Empty for a picture in a table or an archive.
    label: str | None  # Empty for none, and None if the source's labels are ambiguous.
    label_noun: str  # "label", or "folder" where a folder's name gives it.
    split: str
    linked_from: str  # Another picture's name that leads to this file, if there is one.

    def __post_init__(self) -> None:
        """Raises OSError if the file is gone or is no picture any more."""
        self.contents = contents.read(self.photo())
        self.symlinks = symlinks(self.path)

    def photo(self) -> Photo:
        return Photo(self.pictures.read(self.row), self.pictures.white_level)

    @property
    def area(self) -> int:
        return self.contents.size[0] * self.contents.size[1]


class Provenance(NamedTuple):
    """Signs of an original, which copying tends to strip. Greater is better, field by field."""

    real_file: bool
    frames: int
    from_camera: bool
    rich_format: bool


class KeepPriority(NamedTuple):
    provenance: Provenance
    pixels: int
    lossless: bool
    bytes: int
    labelled: bool
    short_name: int  # A copy's name is usually the longer.


def _provenance(file: File) -> Provenance:
    held = file.contents
    rich = held.format in ("deep", "HEIF") or bool(held.profile)
    return Provenance(not file.symlinks, held.frames, held.from_camera, rich)


def keep_priority(file: File) -> KeepPriority:
    """Returns a first guess at how near the file is to the original. `is_original` corrects it."""
    held, name = file.contents, file.pictures.ids[file.row]
    return KeepPriority(
        _provenance(file), file.area, held.lossless, held.length, bool(file.label), -len(name)
    )


@functools.lru_cache(2 * THREADS)
def _pixels(file: File) -> Picture:
    """Returns RGB pixels at full size."""
    pixels = file.photo().pixels()
    return pixels.repeat(3, 2) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)


def release_memory() -> None:
    _pixels.cache_clear()


def may_be_original(file: File, rival: File) -> bool:
    """Returns whether the file could replace `rival` as the one to keep, whatever its pixels."""
    as_real = not file.symlinks or bool(rival.symlinks)
    return as_real and file.contents.frames >= rival.contents.frames


def may_hold(file: File, copy: File) -> bool:
    """Returns whether the file is like enough to a source of `copy` to compare the two."""
    if (file.label, file.split) != (copy.label or file.label, copy.split):
        return False
    larger = file.area > copy.area or file.contents.length > 1.1 * copy.contents.length
    return larger or file.contents.digest == copy.contents.digest


def is_original(file: File, rival: File, kind: Kind) -> bool:
    """Returns whether `rival`, though of higher priority, was made from `file`.

    `kind` says what `file` is beside `rival`.
    """
    as_authentic = _provenance(file) >= _provenance(rival)
    if kind in (Kind.IN_COLOUR, Kind.UNMARKED):
        return as_authentic
    if kind not in UNEDITED or max(file.area, rival.area) > MAX_PIXELS:
        return False
    if file.area > 2 * rival.area:  # The rival may be a thumbnail that kept the capture data.
        return detail.extra_detail(_pixels(file), _pixels(rival)) > detail.SHARP
    if not as_authentic:
        return False
    if file.area < rival.area:
        return detail.is_enlarged(_pixels(rival), rival.contents.encoding, _pixels(file))
    if file.contents.digest == rival.contents.digest or _pixels(file).shape != _pixels(rival).shape:
        return False
    if np.array_equal(_pixels(file), _pixels(rival)):  # As when a JPEG is pasted into a PNG.
        return _coarseness(file) > _coarseness(rival)
    return detail.is_resaved(_pixels(rival), rival.contents.encoding, _pixels(file))


def _coarseness(file: File) -> float:
    """Returns 0 for a lossless file, a JPEG's mean step of quantisation, and 1 for any other."""
    tables = (file.contents.encoding or {}).get("qtables")
    return float(np.mean(list(tables.values()))) if tables else float(not file.contents.lossless)


def loss(copy: File, kept: File, kind: Kind, companions: Companions) -> str:
    """Returns what removing `copy` would lose while `kept` stays, in words, or "" for nothing."""
    if reason := _lost_place(copy, kept, companions):
        return reason
    if copy.contents.digest == kept.contents.digest:
        return ""
    return _lost_contents(copy.contents, kept.contents) or _lost_pixels(copy, kept, kind)


def _lost_place(copy: File, kept: File, companions: Companions) -> str:
    if copy.label is None:
        return "the labels are ambiguous, so its own cannot be checked"
    if copy.label not in ("", kept.label):
        other = f"the kept one's is {kept.label}" if kept.label else "the kept one has none"
        return f"its {copy.label_noun} is {copy.label}, and {other}"
    if copy.split != kept.split:
        return f"it is in the split {copy.split}, and the kept one in {kept.split}"
    if copy.linked_from:
        return f"{copy.linked_from} is a link to it"
    if kept.symlinks - copy.symlinks:
        return "the kept one is reached by a link that leads out of the collection"
    if copy.symlinks - kept.symlinks - {Path(copy.path)}:
        return "it is in a linked folder, outside the collection"
    if copy.path and (name := companions.orphaned(copy.path, kept.path)):
        return f"{name} belongs to it"
    if not copy.path and copy.contents.format:
        return "it is in a table or an archive, whose other columns or files are not compared"
    return ""


def _lost_contents(copy: contents.Contents, kept: contents.Contents) -> str:
    if copy.frames > 1:
        return f"it has {copy.frames} frames"
    if lacking := sorted({name for name, _ in copy.extras - kept.extras}):
        names = ", ".join(lacking[:3]) + (", …" if len(lacking) > 3 else "")
        return f"it has capture data, notes or other parts that the kept one lacks ({names})"
    if copy.profile not in (0, kept.profile):
        return "it has a colour space that the kept one lacks"
    return copy.undecoded


def _lost_pixels(copy: File, kept: File, kind: Kind) -> str:
    if kind in (Kind.MARKED, Kind.UNMARKED):
        return "a part of it differs, as with a watermark or a caption"
    if kind not in UNEDITED:
        return f"it is another version ({kind})"
    if max(copy.area, kept.area) > MAX_PIXELS:
        return f"above {MAX_PIXELS // 10**6} megapixels, pictures are not compared at full size"
    source, pixels = _pixels(kept), _pixels(copy)
    if np.greater(pixels.shape, source.shape).any():
        return "it is wider or taller than the kept one"
    if not (explained := detail.explains(source, pixels, copy.contents.encoding)):
        return "at full size, it differs by more than resizing and compression explain"
    if lettering.is_too_small(source, pixels, exact=explained is detail.Explained.EXACTLY):
        return "its print is too small to show that it is of the same page"
    return _lost_transparency(copy, kept)


def _lost_transparency(copy: File, kept: File) -> str:
    if (ours := _rgba(copy)) is None:
        return ""
    theirs = _rgba(kept)
    if theirs is None or not detail.explains(
        theirs[..., 3:].repeat(3, 2), ours[..., 3:].repeat(3, 2), None
    ):
        return "it has transparency that the kept one lacks"
    hidden = ours[ours[..., 3] == 0]  # An eraser often leaves the colours in place.
    if (hidden != hidden[:1]).any() and not np.array_equal(ours, theirs):
        return "it has colours of its own where it is transparent"
    return ""


def _rgba(file: File) -> Picture | None:
    """Returns the pixels with their alpha channel, or None if nothing is transparent."""
    stored = file.photo().stored
    if not isinstance(stored, bytes) or file.contents.format == "deep":
        return None
    with Image.open(io.BytesIO(stored)) as image:
        if not image.has_transparency_data:
            return None
        pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
    return pixels if pixels[..., 3].min() < 255 else None
