"""Reads tar files: WebDataset's shards, or a packed folder of pictures.

A sample is the files whose names agree up to the first dot. The rest of a name is its field.
"""

import collections
import dataclasses
import json
import logging
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from instdisc_jax.data import decode, hierarchy, listing, names, tables
from instdisc_jax.data.split import Dataset, LabelOrigin, Split, file_stamp
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)

_LABEL_SUFFIXES = ("cls", "class", "label", "json")  # In order of preference.
_TARGET_WORDS = {"seg", "segm", "normal", "normals", "target", "output"}


class _Member(NamedTuple):
    shard: Path
    name: str
    start: int
    size: int
    label: Any


def open_tars(source: str, shards: dict[Path, str | None]) -> Dataset:
    """Returns the samples' pictures. `shards` has the split that each file's path names."""
    progress = tqdm(shards, "Opening", delay=2, leave=False, disable=None)
    members = [member for path in progress for member in _read_index(path)]
    everything = _as_split(members, list(shards))
    extra_fields, ambiguity = _extra_fields(members)
    keys_with_picture = {_sample(x)[0] for x in members if _sample(x)[1] not in extra_fields}
    rows, unlisted = [], {}
    for row, (key, field) in enumerate(map(_sample, members)):
        if field in extra_fields and key in keys_with_picture:
            unlisted[everything.ids[row]] = "it goes with another picture of its sample"
        else:
            rows.append(row)
    if unlisted:
        log.info("Each sample's %s is left out.", " and ".join(f".{x}" for x in extra_fields))

    kept = [members[row] for row in rows]
    layout = hierarchy.read([x.name for x in kept])
    labels: Sequence[Any] = [x.label for x in kept]
    origin: LabelOrigin = "table"
    if len(set(shards.values())) > 1:
        splits = [shards[x.shard] or "train" for x in kept]
        layout = hierarchy.read([f"{s}/{x.name}" for s, x in zip(splits, kept, strict=True)])
    else:
        splits, ambiguity = layout.splits, ambiguity or layout.ambiguity
    if all(label is None for label in labels):
        labels, origin = layout.labels, "split folders" if layout.has_split_folders else "folders"
    dataset = listing.dataset(source, everything.subset(rows), labels, splits, origin=origin)

    def with_extras(ids: Sequence[str]) -> Iterator[Split]:
        if set(ids) <= set(everything.ids):
            yield dataclasses.replace(everything.select(ids), label=dataset.train.select(ids).label)

    ambiguity = f"{source} {ambiguity}." if ambiguity else dataset.ambiguity
    return dataclasses.replace(
        dataset, unlisted=unlisted, ambiguity=ambiguity, alternatives=with_extras
    )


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


def _extra_fields(members: list[_Member]) -> tuple[list[str], str]:
    """Returns the fields that hold masks or other targets, and any doubt about them.

    A field counts by its name, or by coming with most samples beside a plain KEY.jpg. So the
    pictures of a packed folder stay, whatever dots their names have.
    """
    samples = list(map(_sample, members))
    counts = collections.Counter(field for _, field in samples)
    half = len({key for key, _ in samples}) / 2
    common = [field for field, count in counts.items() if count > max(half, 1)]
    plain = [field for field in common if "." not in field]
    main = [field for field in plain if field in ("jpg", "jpeg")] or plain
    if len(main) > 1:
        return [], f"has both .{main[0]} and .{main[1]} in its samples; call masks KEY.mask.png"
    named = {x for x in counts if names.is_annotation(x) or _TARGET_WORDS & set(names.words(x))}
    return sorted(named | (set(common) - set(main) if main else set())), ""


def _read_index(path: Path) -> list[_Member]:
    """Returns a tar file's pictures, each with its sample's label."""
    pictures, labels = {}, {}
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                name = posixpath.normpath(member.name)
                stem, _, suffix = name.rpartition(".")
                if not member.isfile() or posixpath.basename(name).startswith("."):
                    continue
                if suffix.lower() in decode.READABLE:
                    pictures[name] = member.offset_data, member.size
                elif suffix.lower() in _LABEL_SUFFIXES:
                    content = archive.extractfile(member).read()  # type: ignore[union-attr]
                    labels[stem, suffix.lower()] = _parse_label(path, name, content)
    except tarfile.TarError as error:
        raise InputError(f"{path} is no whole, uncompressed tar file: {error}.") from error

    def label_of(name: str) -> Any:
        stems = name.rpartition(".")[0], _key_and_field(name)[0]
        found = (labels.get((stem, suffix)) for stem in stems for suffix in _LABEL_SUFFIXES)
        return next((label for label in found if label is not None), None)

    return [_Member(path, name, *extent, label_of(name)) for name, extent in pictures.items()]


def _parse_label(shard: Path, name: str, content: bytes) -> Any:
    """Returns the label in a sample's file, or None for JSON that has none."""
    try:
        if not name.lower().endswith(".json"):
            return content.decode("utf-8-sig")
        record = json.loads(content)
    except ValueError as error:
        raise InputError(f"{shard} has no readable label in {name}: {error}.") from error
    fields = record if isinstance(record, dict) else {"label": record}
    fields = {key.lower(): value for key, value in fields.items()}
    found = (fields.get(key) for key in tables.LABEL_COLUMNS)
    return next((x for x in found if x is not None and tables.is_category(x)), None)
