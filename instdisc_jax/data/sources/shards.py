"""Finds the files of a data set in shards, and the split that each one's path names."""

import glob
import os
import re
from pathlib import Path

from braceexpand import braceexpand

from instdisc_jax.data import listing
from instdisc_jax.data.sources import tars
from instdisc_jax.data.split import Dataset
from instdisc_jax.errors import InputError

_SPLIT = re.compile(f"(?<![a-z])({'|'.join(listing.SPLITS)})(?![a-z])")


def matching(pattern: str) -> list[Path]:
    """Takes `*`, and ranges such as `{000..146}`. A file of a range must exist."""
    if not pattern.lower().endswith((".parquet", ".tar")) or not re.search(r"\*|\{.*\}", pattern):
        return []
    names = (glob.glob(x, recursive=True) if "*" in x else [x] for x in braceexpand(pattern))
    return sorted({Path(name) for some in names for name in some})


def open_shards(source: str, paths: list[Path]) -> Dataset:
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} does not exist.")
    root = os.path.commonpath([path.parent for path in paths])
    named = {path: _SPLIT.findall(str(path.relative_to(root)).lower()) for path in paths}
    if any(named.values()) and not all(named.values()):
        odd = next(path for path in paths if not named[path])
        raise InputError(f"{odd} names no split, unlike others of {source}; rename it or move it.")
    shards = {path: names[-1] if names else "train" for path, names in named.items()}
    kinds = {path.suffix.lower() for path in paths}
    if kinds == {".tar"}:
        return tars.open_tars(source, shards)
    if kinds != {".parquet"}:
        raise InputError(
            f"{source} has both Parquet and tar files; give a pattern, such as '*.tar'."
        )
    from instdisc_jax.data.sources import parquet

    return parquet.open_parquet(source, shards)
