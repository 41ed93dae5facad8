"""WebDataset's tar shards: NAME.jpg, or another picture, with its label in NAME.cls."""

import posixpath
import tarfile
from pathlib import Path
from typing import Any

from tqdm import tqdm

from instdisc_jax.data import decode, listing
from instdisc_jax.data.split import Dataset, Split, file_stamp
from instdisc_jax.errors import InputError


def open_tars(source: str, shards: dict[Path, str]) -> Dataset:
    """`shards` gives each file's split."""
    progress = tqdm(shards, "Opening", delay=2, leave=False, disable=None)
    found = [(path, *picture) for path in progress for picture in _pictures(path)]
    ids, stamps = [name for _, name, *_ in found], {path: file_stamp(path) for path in shards}
    if len(set(ids)) < len(ids):  # Each shard may count from zero.
        root = posixpath.commonpath([path.parent for path in shards])
        ids = [f"{path.relative_to(root)}/{name}" for path, name, *_ in found]

    def read(row: int) -> bytes:
        path, _, start, size, _ = found[row]
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(size)

    images = Split(ids, read, stamp=lambda row: stamps[found[row][0]])
    return listing.dataset(source, images, [x[-1] for x in found], [shards[x[0]] for x in found])


def _pictures(path: Path) -> list[tuple[Any, ...]]:
    """Each one's name, start, size and label."""
    pictures, labels = {}, {}
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                stem, suffix = posixpath.splitext(name := posixpath.normpath(member.name))
                if not member.isfile() or posixpath.basename(name).startswith("."):
                    continue
                if suffix == ".cls":
                    labels[stem] = archive.extractfile(member).read().decode()  # type: ignore[union-attr]
                elif suffix[1:].lower() in decode.READABLE:
                    pictures[name] = member.offset_data, member.size, stem
    except (tarfile.TarError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is no whole, uncompressed tar file: {error}.") from error
    return [(name, start, size, labels.get(stem)) for name, (start, size, stem) in pictures.items()]
