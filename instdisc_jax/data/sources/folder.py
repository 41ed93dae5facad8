"""Reads a folder of pictures."""

import collections
import contextlib
import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from instdisc_jax.data import decode, hierarchy, listing, masks, names, tables
from instdisc_jax.data import labels as labelling
from instdisc_jax.data.readings import Reading
from instdisc_jax.data.split import Dataset, LabelOrigin, files
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # As on Hugging Face.
_MAX_PREVIEWS = 20


@dataclasses.dataclass
class Contents:
    """The files below `root`, by kind, as sorted relative paths."""

    root: Path
    pictures: list[str] = dataclasses.field(default_factory=list)
    unsupported: list[str] = dataclasses.field(default_factory=list)  # Pictures in other formats.
    shards: list[str] = dataclasses.field(default_factory=list)
    metadata: list[str] = dataclasses.field(default_factory=list)
    closed: dict[str, str] = dataclasses.field(default_factory=dict)  # Why, by folder.


def scan(root: Path) -> Contents:
    """Lists the files below `root`.

    A folder counts once however many links lead to it, under its real path if that is inside.
    Each split counts on its own, since splits may be made of links into one pool of folders.
    """
    found = Contents(root)
    splits = [
        f"{name}/"
        for name in sorted(os.listdir(root))
        if name.lower() in names.SPLIT_WORDS and os.path.isdir(root / name)
    ]
    splits = splits if len(splits) > 1 else []
    for top in "", *splits:
        _walk(found, top, skip=[] if top else splits)
    for paths in found.pictures, found.unsupported, found.shards, found.metadata:
        paths.sort()
    return found


def _walk(found: Contents, top: str, skip: list[str]) -> None:
    root, start = found.root, (found.root / top).resolve()
    seen = {str(p) for p in (root, *root.parents, *start.parents) if p != start}
    seen |= {os.path.realpath(root / name) for name in skip}
    queue, links = collections.deque([top]), collections.deque[str]()
    while queue or links:
        prefix = (queue or links).popleft()
        real = os.path.realpath(root / prefix)
        if real in seen or _is_run(real):
            continue
        seen.add(real)
        try:
            with os.scandir(real) as scanned:
                entries = sorted(scanned, key=lambda entry: entry.name)
        except OSError as error:
            log.warning("Skipping the folder %s: %s.", root / prefix, error.strerror)
            found.closed[prefix] = str(error.strerror)
            continue
        for entry in entries:
            if names.is_hidden(entry.name):
                continue
            suffix = os.path.splitext(entry.name)[1][1:].lower()
            if entry.is_dir(follow_symlinks=False):
                queue.append(f"{prefix}{entry.name}/")
            elif entry.is_symlink() and os.path.isdir(entry):
                links.append(f"{prefix}{entry.name}/")
            elif suffix in decode.READABLE:
                found.pictures.append(prefix + entry.name)
            elif suffix in decode.FOREIGN:
                found.unsupported.append(prefix + entry.name)
            elif entry.name.lower() in _METADATA:
                found.metadata.append(prefix + entry.name)
            elif suffix in ("parquet", "tar"):
                found.shards.append(prefix + entry.name)


def _is_run(folder: str) -> bool:
    return all(os.path.exists(os.path.join(folder, x)) for x in ("run.json", "checkpoints"))


def open_folder(contents: Contents, reading: Reading) -> Dataset:
    """Returns the pictures, with the splits and labels that their paths and metadata give."""
    root, ids, unsupported = contents.root, contents.pictures, contents.unsupported
    if not ids:
        formats = f"Formats read: {', '.join(decode.READABLE)}."
        advice = _describe_unsupported(unsupported, limit=3) if unsupported else formats
        raise InputError(f"{root} holds no pictures to read. {advice}")
    if unsupported:
        log.warning(_describe_unsupported(unsupported, limit=100))

    left_out = {} if reading is Reading.ALL else _masks(root, ids)
    ids = [name for name in ids if name not in left_out]
    contents = dataclasses.replace(
        contents,
        pictures=ids,
        shards=contents.shards if reading is Reading.GUESSED else [],
        metadata=contents.metadata if reading in (Reading.GUESSED, Reading.SPLITS) else [],
    )
    layout = hierarchy.read(ids, reading)
    ambiguity = f"{root} {layout.ambiguity}" if layout.ambiguity else ""
    ambiguity = _shards_beside_pictures(contents, layout) or ambiguity
    origin: LabelOrigin = "split folders" if layout.has_split_folders else "folders"
    images = files(root, ids)
    try:
        dataset = None if ambiguity else _with_metadata(contents, layout)
    except InputError as error:  # The pictures can still be searched.
        dataset, ambiguity = None, str(error)
    labels = None if ambiguity else layout.labels
    dataset = dataset or listing.dataset(str(root), images, labels, layout.splits, origin=origin)
    if outside := dataset.splits.get(names.OTHER):
        log.warning("%d pictures, such as %s, are in no split.", len(outside), outside.ids[0])
    unlisted = contents.closed | left_out
    unlisted |= {
        name: f"{name.rpartition('.')[2].upper()} files are not read as pictures"
        for name in unsupported
    }
    ambiguity = ambiguity or dataset.ambiguity
    return dataclasses.replace(dataset, folder=root, unlisted=unlisted, ambiguity=ambiguity)


def _masks(root: Path, ids: list[str]) -> dict[str, str]:
    def size(row: int) -> int:
        with contextlib.suppress(OSError):
            return os.path.getsize(os.path.join(root, ids[row]))
        return 0

    return masks.find(files(root, ids), size)


def _shards_beside_pictures(contents: Contents, layout: hierarchy.Hierarchy) -> str:
    """Returns a message if the shards may be the data set, and the pictures only its previews."""
    root, shards, pictures = contents.root, contents.shards, contents.pictures
    if not shards:
        return ""
    training = [name for name in shards if names.split_named(name) == "train"]
    if layout.has_split_folders or not training and len(pictures) > _MAX_PREVIEWS:
        log.warning("Reading the pictures, and not %s. For shards, give a pattern.", shards[0])
        return ""
    shard = (training or shards)[0]
    return (
        f"{root} holds both shards, such as {shard}, and pictures, such as {pictures[0]}; give a "
        f"pattern such as '{root}/**/*{Path(shard).suffix}', or move the shards elsewhere."
    )


def _with_metadata(contents: Contents, layout: hierarchy.Hierarchy) -> Dataset | None:
    """Returns the pictures with their metadata files' labels and splits, if those give any."""
    ids, labels, splits = contents.pictures, dict[str, Any](), dict[str, Any]()
    present = set(ids) if contents.metadata else set()
    has_classes = bool(present) and len(set(layout.labels) - {""}) > 1
    for name in contents.metadata:
        table = tables.read(contents.root / name)
        columns = [
            (labels, table.labels(any_name=not has_classes)),
            (splits, table.splits()),
        ]
        if not any(column for _, column in columns):  # Captions or boxes, say.
            log.info("%s has no column of labels: %s.", name, names.abridged(table.columns))
            continue
        if (listed := table.file_names()) is None:
            raise InputError(
                f"{table.path} has no column named file_name; its columns are "
                f"{list(table.columns)}. Rename the column of paths, or the file."
            )
        listed = [os.path.relpath(table.path.parent / x, contents.root) for x in listed]
        listed = [x.replace(os.sep, "/") for x in listed]
        missing = [x for x in listed if x not in present]
        if len(missing) == len(listed):
            raise InputError(
                f"{table.path} names none of the pictures; its first row means {missing[0]}. "
                "Give whole file names, from the table's folder."
            )
        if missing:
            log.warning("%s names %d missing files, such as %s.", name, len(missing), missing[0])
        for known, column in columns:
            for path, value in zip(listed, map(labelling.text, column or ()), strict=False):
                if value and known.setdefault(path, value) != value:
                    raise InputError(f"{table.path} gives {path} both {known[path]} and {value}.")
    if not labels and not splits:
        return None
    fallback = layout.splits if layout.has_split_folders or not splits else [names.OTHER] * len(ids)
    split_of = [splits.get(x, default) for x, default in zip(ids, fallback, strict=True)]
    # In a split that a table labels, the folders are no classes.
    tabled = {split for x, split in zip(ids, split_of, strict=True) if x in labels}
    label_of = [
        labels.get(x, "") if split in tabled or labels and split == names.OTHER else folder
        for x, split, folder in zip(ids, split_of, layout.labels, strict=True)
    ]
    return listing.dataset(str(contents.root), files(contents.root, ids), label_of, split_of)


def _describe_unsupported(paths: list[str], limit: int) -> str:
    counts = collections.Counter(name.rpartition(".")[2].lower() for name in paths)
    kinds = ", ".join(f"{count} {suffix.upper()}" for suffix, count in counts.most_common())
    advice = "Convert them to JPEG or PNG."
    if counts.keys() & set(decode.HEIC):
        advice = 'For HEIC, install the heic extra: pip install ".[heic]". Convert any others.'
    listed = names.abridged(paths, limit)
    return f"Pictures in formats that cannot be read are left out ({kinds}): {listed}. {advice}"
