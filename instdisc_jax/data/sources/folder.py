"""A folder of pictures as a data set."""

import collections
import dataclasses
import logging
import os
import unicodedata
from pathlib import Path

from instdisc_jax.data import classes, decode
from instdisc_jax.data.sources import shards
from instdisc_jax.data.split import EVALUATION_SPLITS, Dataset, Split, file_stamp
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)

_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}  # Folders of thumbnails and deleted files.
_PACKED = (".parquet", ".tar")


def open_folder(path: str) -> Dataset:
    root = Path(path).expanduser().resolve()
    tops, unlisted = _split_folders(root), dict[str, str]()
    if tops:
        found = {name: _walk(root, top + "/", unlisted) for name, top in tops.items()}
        found["other"] = _walk(root, "", unlisted, skip=tuple(tops.values()))
    else:
        found = {"train": _walk(root, "", unlisted)}
    foreign = [name for _, names in found.values() for name in names]
    listed = {name: ids for name, (ids, _) in found.items() if ids}
    packed = [name for name in foreign if name.lower().endswith(_PACKED)]
    if packed and not listed:
        return shards.open_shards(str(root), [root / name for name in packed])
    if packed:
        log.warning("Reading the pictures, and not %s. For shards, give a pattern.", packed[0])
        foreign = [name for name in foreign if not name.lower().endswith(_PACKED)]
    if "train" not in listed:
        advice = _describe(foreign) if foreign else f"Formats read: {', '.join(decode.READABLE)}."
        raise InputError(f"{root / tops.get('train', '')} holds no pictures to read. {advice}")
    if foreign:
        log.warning(_describe(foreign, limit=100))
    if "other" in listed:
        outside = len(listed["other"]), ", ".join(tops.values()), listed["other"][0]
        log.warning("%d pictures outside %s, such as %s, are in no split.", *outside)

    depth = 1 if tops else 0
    labelled = (ids for name, ids in listed.items() if name != "other")
    names, numbers = classes.match({_class_of(x, depth) for x in ids} - {""} for ids in labelled)
    unreadable: dict[str, str] = {}
    splits = {
        name: _split(root, ids, depth, {} if name == "other" else numbers, unreadable)
        for name, ids in listed.items()
    }
    for name in (name for _, others in found.values() for name in others):
        unlisted[name] = f"{name.rpartition('.')[2].upper()} files are not read as pictures"
    return Dataset(str(root), splits, names, root, unlisted)


def _split_folders(root: Path) -> dict[str, str]:
    """The folder of each split, if there is a train/ beside an evaluation split."""
    with os.scandir(root) as entries:
        folders = sorted(entry.name for entry in entries if os.path.isdir(entry))
    names = ("train", *EVALUATION_SPLITS)
    matches = {name: [folder for folder in folders if folder.lower() == name] for name in names}
    matches = {name: found for name, found in matches.items() if found}
    if "train" not in matches or len(matches) == 1:
        return {}
    for found in matches.values():
        if len(found) > 1:
            raise InputError(f"{root} has both {' and '.join(found)}; rename one.")
    return {name: found[0] for name, found in matches.items()}


def _walk(
    root: Path, top: str, unlisted: dict[str, str], skip: tuple[str, ...] = ()
) -> tuple[list[str], list[str]]:
    """Sorted paths of the pictures below root/top: those we can read, and those we cannot.

    A folder counts once however many links lead to it, under its real path if that is inside.
    """
    start = (root / top).resolve()
    seen = {str(p) for p in (root, *root.parents, *start.parents) if p != start}
    seen |= {os.path.realpath(root / name) for name in skip}
    pictures, foreign = [], []
    queue, links = collections.deque([top]), collections.deque[str]()
    while queue or links:
        prefix = (queue or links).popleft()
        real = os.path.realpath(root / prefix)
        if real in seen or os.path.exists(os.path.join(real, "run.json")) and _is_run(real):
            continue
        seen.add(real)
        try:
            with os.scandir(real) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            log.warning("Skipping the folder %s: %s.", root / prefix, error.strerror)
            unlisted[prefix] = str(error.strerror)
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _LITTER:
                continue
            suffix = os.path.splitext(entry.name)[1][1:].lower()
            if entry.is_dir(follow_symlinks=False):
                queue.append(f"{prefix}{entry.name}/")
            elif entry.is_symlink() and os.path.isdir(entry):
                links.append(f"{prefix}{entry.name}/")
            elif suffix in decode.READABLE:
                pictures.append(prefix + entry.name)
            elif suffix in decode.FOREIGN or f".{suffix}" in _PACKED:
                foreign.append(prefix + entry.name)
    return sorted(pictures), sorted(foreign)


def _is_run(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, "checkpoints"))


def _describe(foreign: list[str], limit: int = 3) -> str:
    counts = collections.Counter(name.rpartition(".")[2].lower() for name in foreign)
    kinds = ", ".join(f"{count} {suffix.upper()}" for suffix, count in counts.most_common())
    names = ", ".join(foreign[:limit]) + (", …" if len(foreign) > limit else "")
    advice = "Convert them to JPEG or PNG."
    if counts.keys() & set(decode.HEIC):
        advice = 'For HEIC, install the heic extra: pip install ".[heic]". Convert any others.'
    return f"Pictures in formats that cannot be read are left out ({kinds}): {names}. {advice}"


def _class_of(name: str, depth: int) -> str:
    parts = name.split("/", depth + 1)
    # macOS and Linux spell an accented name with different code points.
    return unicodedata.normalize("NFC", parts[depth]) if len(parts) > depth + 1 else ""


def files(root: Path, ids: list[str]) -> Split:
    def read(row: int) -> bytes:
        with open(os.path.join(root, ids[row]), "rb") as file:
            return file.read()

    return Split(ids, read, stamp=lambda row: file_stamp(os.path.join(root, ids[row])))


def _split(
    root: Path, ids: list[str], depth: int, numbers: dict[str, int], unreadable: dict[str, str]
) -> Split:
    def label(row: int) -> int:
        return numbers.get(_class_of(ids[row], depth), -1)

    return dataclasses.replace(files(root, ids), label=label, unreadable=unreadable)
