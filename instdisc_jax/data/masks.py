"""Finds the masks that lie beside their photos, as X.png or X_mask.png does beside X.jpg.

Names only pair the files. Pixels decide, since a camera also saves one shot in two formats.
Only a sample of the pairs is decoded, so a stray file can be taken for what the rest are. Masks
with soft edges or little flat area are not recognised.
"""

import collections
import logging
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from instdisc_jax.data import crops, names
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Picture, Split

log = logging.getLogger(__name__)

_LOSSLESS = frozenset("png gif bmp tif tiff pbm pgm ppm pnm".split())
_WORDS = names.ANNOTATION_WORDS | {"seg", "segm"}
_MAY_BE_NAMED = re.compile("|".join(sorted(_WORDS)))
_SAMPLE = 16  # Pairs of one kind. If all agree they speak for the rest; else each is looked at.
_FLAT = 0.8  # The share of a mask's pixels, at least, that equal their neighbour.
_MOST_COLOURS = 1024  # In a mask. An object cut out of its photo has more.
_ALIKE = 8  # Levels by which two thumbnails of one picture may differ.
_CORRELATED = 0.9  # The least for two renderings of one shot.
_RARE = 0.1  # Of a folder's files. Fewer unnamed masks are drawings that share a photo's name.


class _Pair(NamedTuple):
    """The rows of a file that may be a mask, and of its photo."""

    mask: int
    photo: int
    named: bool  # Whether the name speaks of a mask.


def find(pictures: Split, size: Callable[[int], int]) -> dict[str, str]:
    """Returns why each mask is left out, by its id, and logs that. `size` gives a row's bytes."""
    ids, kinds = pictures.ids, collections.defaultdict(list)
    for pair in _pairs(ids):
        suffixes = (ids[row].rpartition(".")[2].lower() for row in pair[:2])
        # A photo's lossless twin is larger than it, and a packed mask is smaller.
        kinds[*suffixes, pair.named, size(pair.mask) < size(pair.photo)].append(pair)
    found: list[_Pair] = []
    for pairs in kinds.values():
        sample = pairs[:: -(-len(pairs) // _SAMPLE)]
        verdicts = [_is_mask(pictures, pair) for pair in sample]
        if all(verdicts):
            found += pairs
        elif any(verdicts):
            found += [pair for pair in pairs if _is_mask(pictures, pair)]
    left_out = {ids[x.mask]: f"it is the mask of {ids[x.photo]}" for x in _unless_rare(found, ids)}
    if left_out:
        log.info(
            f"Masks beside their photos are left out: {len(left_out):,}, such as {min(left_out)}. "
            "To keep them, put all: before the path."
        )
    return left_out


def _unless_rare(found: list[_Pair], ids: Sequence[str]) -> list[_Pair]:
    folders = [name.rpartition("/")[0] for name in ids] if found else []
    files, masks = collections.Counter(folders), collections.Counter(folders[x.mask] for x in found)
    usual = {folder for folder, count in masks.items() if count >= _RARE * files[folder]}
    return [x for x in found if x.named or folders[x.mask] in usual]


def _pairs(ids: Sequence[str]) -> Iterator[_Pair]:
    folders: dict[str, list[tuple[int, str, str]]] = collections.defaultdict(list)
    for row, name in enumerate(ids):
        folder, _, file = name.rpartition("/")
        stem, _, suffix = file.rpartition(".")
        folders[folder].append((row, stem, suffix.lower()))
    for files in folders.values():
        named = {row: words for row, stem, _ in files if (words := _words_of_mask(stem))}
        others = [x for x in files if x[0] not in named]
        yield from _by_stem(others)
        yield from _by_words(named, {row: stem for row, stem, _ in others}) if named else ()


def _by_stem(files: list[tuple[int, str, str]]) -> Iterator[_Pair]:
    """Pairs each lossless file with another of its stem, a lossy one if there is any."""
    stems = collections.defaultdict(list)
    for row, stem, suffix in files:
        stems[stem].append((suffix in _LOSSLESS, row))
    for group in filter(lambda group: len(group) > 1, stems.values()):
        for lossless, row in group:
            if lossless:
                yield _Pair(row, min(x for x in group if x[1] != row)[1], named=False)


def _words(stem: str) -> tuple[str, ...]:
    """Returns the words and numbers, less those such as "img"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower()
    return tuple(x for x in re.findall(r"\d+|[^\W\d_]+", spaced) if x not in names.IMAGE_WORDS)


def _words_of_mask(stem: str) -> tuple[str, ...]:
    words = _words(stem) if _MAY_BE_NAMED.search(stem.lower()) else ()
    return () if _WORDS.isdisjoint(words) else words


def _by_words(masks: dict[int, tuple[str, ...]], stems: dict[int, str]) -> Iterator[_Pair]:
    """Pairs 7_mask, mask_7 or 7_mask_2 with 7, img_7 or 7_sat."""
    exact = {_words(stem): row for row, stem in stems.items()}
    photos = {words[:-1]: row for words, row in exact.items() if words[1:]} | exact
    for row, words in masks.items():
        before = words[: min(n for n, word in enumerate(words) if word in _WORDS)]
        keys = tuple(word for word in words if word not in _WORDS), before
        if found := [photos[key] for key in keys if key in photos]:
            yield _Pair(row, found[0], named=True)


def _is_mask(pictures: Split, pair: _Pair) -> bool:
    """Returns whether the file is of flat regions, and is not its photo in another format."""
    try:
        content = pictures.read(pair.mask)
        if _is_dense(bytes(content)):
            return False
        mask, photo = Photo(content).pixels(), Photo(pictures.read(pair.photo))
        if _flatness(mask) < _FLAT or Image.fromarray(mask).getcolors(_MOST_COLOURS) is None:
            depth = "depth" in names.words(pictures.ids[pair.mask].rpartition("/")[2])
            return pair.named and depth and _is_grey(mask) and not _is_grey(photo.pixels())
        if pair.named:
            return True
        return _flatness(photo.pixels()) < _FLAT and not _look_alike(mask, photo.pixels())
    except OSError:
        return False


def _is_dense(content: bytes) -> bool:
    """Returns whether a file holds megabytes that cannot be packed, and so is no mask.

    It spares the decoding of a camera's large TIFFs.
    """
    middle = content[len(content) // 2 : len(content) // 2 + 2**16]
    return len(content) > 2**22 and len(zlib.compress(middle, 1)) > len(middle) / 4


def _flatness(picture: Picture) -> float:
    return float((picture[:, 1:] == picture[:, :-1]).all(axis=2).sum() / picture[..., 0].size)


def _is_grey(picture: Picture) -> bool:
    return bool((picture == picture[..., :1]).all())


def _look_alike(a: Picture, b: Picture) -> bool:
    return bool(np.abs(crops.smooth(a, 8, 8).astype(int) - crops.smooth(b, 8, 8)).max() <= _ALIKE)


def same_scene(pictures: Split, a: int, b: int) -> bool:
    """Returns whether two rows show one shot, in any formats, sizes and tones."""
    try:
        small = [crops.centre(Photo(pictures.read(row)), 8).ravel() for row in (a, b)]
    except OSError:
        return False
    first, second = (x - x.mean() for x in small)
    return bool(first @ second > _CORRELATED * np.linalg.norm(first) * np.linalg.norm(second))
