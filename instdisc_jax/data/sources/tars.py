"""Reads tar files: WebDataset's shards, or a packed folder of pictures.

A sample is the files whose names agree up to the first dot. The rest of a name is its field.
"""

import collections
import dataclasses
import json
import logging
import os
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from tqdm import tqdm

from instdisc_jax.data import columns, hierarchy, listing, masks, names
from instdisc_jax.data.readings import Reading
from instdisc_jax.data.split import Dataset, LabelOrigin, Split, file_stamp
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)

_LABEL_SUFFIXES = ("cls", "class", "label", "json")  # In order of preference.
_TARGET_WORDS = {"seg", "segm", "normal", "normals", "target", "output"}
_COMPARED = 3  # Samples, to tell whether two fields hold the same picture.


class _Member(NamedTuple):
    shard: Path
    name: str
    start: int
    size: int
    label: Any
    damage: str  # If not empty, why its label's file cannot be read.


def open_tars(
    source: str, shards: dict[Path, str | None], reading: Reading = Reading.GUESSED
) -> Dataset:
    """Returns the samples' pictures. `shards` has the split that each file's path names."""
    progress = tqdm(shards, "Opening", delay=2, leave=False, disable=None)
    members = [member for path in progress for member in _read_index(path)]
    everything = _as_split(members, list(shards))
    rows, unlisted, ambiguity = _visible(members), dict[str, str](), ""
    if reading is Reading.GUESSED:
        unlisted, ambiguity = _extras([members[x] for x in rows], everything.subset(rows))
        rows = [row for row in rows if everything.ids[row] not in unlisted]
    if reading is not Reading.ALL:
        unlisted |= masks.find(everything.subset(rows), [members[x].size for x in rows].__getitem__)
        rows = [row for row in rows if everything.ids[row] not in unlisted]

    kept = [members[row] for row in rows]
    layout = hierarchy.read([x.name for x in kept], reading)
    if len(set(shards.values())) > 1:
        splits = [shards[x.shard] or "train" for x in kept]
        layout = hierarchy.read([f"{s}/{x.name}" for s, x in zip(splits, kept, strict=True)])
    else:
        splits, ambiguity = layout.splits, ambiguity or layout.ambiguity
    labels: Sequence[Any] = layout.labels
    origin: LabelOrigin = "split folders" if layout.has_split_folders else "folders"
    if reading in (Reading.GUESSED, Reading.SPLITS) and _have_label_files(kept, layout):
        labels, origin = [x.label for x in kept], "table"
        ambiguity = ambiguity or next((x.damage for x in kept if x.damage), "")
    dataset = listing.dataset(source, everything.subset(rows), labels, splits, origin=origin)

    def with_extras(ids: Sequence[str]) -> Iterator[Split]:
        if set(ids) <= set(everything.ids):
            yield dataclasses.replace(everything.select(ids), label=dataset.train.select(ids).label)

    ambiguity = f"{source} {ambiguity}" if ambiguity else dataset.ambiguity
    return dataclasses.replace(
        dataset, unlisted=unlisted, ambiguity=ambiguity, alternatives=with_extras
    )


def _visible(members: list[_Member]) -> list[int]:
    """Returns the rows that are in no hidden folder, below the one that was packed."""
    folders = {posixpath.dirname(x.name) for x in members}
    top = len(os.path.commonprefix([x.split("/") for x in folders]))
    hidden = {x for x in folders if any(map(names.is_hidden, x.split("/")[top:]))}
    return [row for row, x in enumerate(members) if posixpath.dirname(x.name) not in hidden]


def _have_label_files(members: list[_Member], layout: hierarchy.Hierarchy) -> bool:
    """Returns whether files label the samples. A few such files do not outweigh class folders."""
    count = sum(x.label is not None or bool(x.damage) for x in members)
    if 2 * count > len(members):
        return True
    return len(set(layout.labels) - {""}) < 2 and any(x.label is not None for x in members)


def _as_split(members: list[_Member], shards: list[Path]) -> Split:
    ids, stamps = [x.name for x in members], {path: file_stamp(path) for path in shards}
    if len(set(ids)) < len(ids):  # Each shard may count from zero.
        root = posixpath.commonpath([path.parent for path in shards])
        ids = [f"{x.shard.relative_to(root)}/{x.name}" for x in members]

    def read(row: int) -> bytes:
        with open(members[row].shard, "rb") as file:
            file.seek(members[row].start)
            return file.read(members[row].size)

    return Split(ids, read, stamp=lambda row: stamps[members[row].shard])


def _key_and_field(name: str) -> tuple[str, str]:
    field = posixpath.basename(name).partition(".")[2]
    return name[: -len(field) - 1], field.lower()


def _sample(member: _Member) -> tuple[tuple[Path, str], str]:
    key, field = _key_and_field(member.name)
    return (member.shard, key), field


def _extras(members: list[_Member], pictures: Split) -> tuple[dict[str, str], str]:
    """Returns why each sample's masks or other targets are left out, by id, and any doubt."""
    fields, doubt = _extra_fields(members, pictures)
    samples = list(map(_sample, members))
    keys_with_picture = {key for key, field in samples if field not in fields}
    found = {
        name: "it goes with another picture of its sample"
        for name, (key, field) in zip(pictures.ids, samples, strict=True)
        if field in fields and key in keys_with_picture
    }
    if found:
        log.info("Each sample's %s is left out.", " and ".join(f".{x}" for x in fields))
    return found, doubt


def _extra_fields(members: list[_Member], pictures: Split) -> tuple[list[str], str]:
    """Returns the fields that hold masks or other targets, and any doubt about them.

    A field counts by its name, or by coming with most samples beside a plain KEY.jpg and showing
    something else. So the pictures of a packed folder stay, whatever dots their names have.
    """
    samples = list(map(_sample, members))
    counts = collections.Counter(field for _, field in samples)
    half = len({key for key, _ in samples}) / 2
    common = [field for field, count in counts.items() if count > max(half, 1)]
    plain = [field for field in common if "." not in field]
    plain.sort(key=lambda field: field not in ("jpg", "jpeg"))
    rows = {sample: row for row, sample in enumerate(samples)} if len(plain) > 1 else {}
    for field in plain[1:]:  # A camera saves one shot in two formats.
        keys = [key for key, x in rows if x == field and (key, plain[0]) in rows][:_COMPARED]
        pairs = [(rows[key, plain[0]], rows[key, field]) for key in keys]
        if 2 * sum(masks.same_scene(pictures, *pair) for pair in pairs) > len(pairs):
            common.remove(field)
            plain.remove(field)
    main = [field for field in plain if field in ("jpg", "jpeg")] or plain
    if len(main) > 1:
        return [], f"has both .{main[0]} and .{main[1]} in its samples; call masks KEY.mask.png."
    named = {x for x in counts if names.is_annotation(x) or _TARGET_WORDS & set(names.words(x))}
    return sorted(named | (set(common) - set(main) if main else set())), ""


def _read_index(path: Path) -> list[_Member]:
    """Returns a tar file's pictures, each with its sample's label."""
    extents, label_files = _extents(path), {}
    for name in extents:
        stem, _, suffix = name.rpartition(".")
        if suffix.lower() in _LABEL_SUFFIXES:
            label_files[stem, suffix.lower()] = name

    def label_of(name: str, file: IO[bytes]) -> tuple[Any, str]:
        stems, damage = (name.rpartition(".")[0], _key_and_field(name)[0]), ""
        keys = dict.fromkeys((stem, suffix) for stem in stems for suffix in _LABEL_SUFFIXES)
        for other in filter(None, map(label_files.get, keys)):
            start, size = extents[other]
            file.seek(start)
            try:
                if (label := _parse_label(other, file.read(size))) is not None:
                    return label, ""
            except ValueError as error:
                damage = f"has no readable label in {other} of {path.name}: {error}."
        return None, damage

    pictures = [x for x in extents if columns.is_picture(x) and posixpath.basename(x)[0] != "."]
    with open(path, "rb") as file:
        return [_Member(path, name, *extents[name], *label_of(name, file)) for name in pictures]


def _extents(path: Path) -> dict[str, tuple[int, int]]:
    """Returns each file's offset and size. A link has its target's; a broken one is empty."""
    found, links = {}, {}
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                name = posixpath.normpath(member.name)
                if member.isfile():
                    found[name] = member.offset_data, member.size
                elif member.islnk():
                    found[name] = found.get(posixpath.normpath(member.linkname), (0, 0))
                elif member.issym():
                    target = posixpath.join(posixpath.dirname(name), member.linkname)
                    links[name] = posixpath.normpath(target)
    except tarfile.TarError as error:
        raise InputError(f"{path} is no whole, uncompressed tar file: {error}.") from error
    while resolved := [name for name, target in links.items() if target in found]:
        found |= {name: found[links.pop(name)] for name in resolved}
    return found | dict.fromkeys(links, (0, 0))


def _parse_label(name: str, content: bytes) -> Any:
    """Returns the label in a sample's file, or None for JSON that has none."""
    if not name.lower().endswith(".json"):
        return content.decode("utf-8-sig")
    record = json.loads(content)
    fields = record if isinstance(record, dict) else {"label": record}
    fields = {key.lower(): value for key, value in fields.items()}
    found = (fields.get(key) for key in columns.LABELS)
    return next((x for x in found if x is not None and columns.is_category(x)), None)
