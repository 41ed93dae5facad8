"""Finds the files of a data set in shards, and the split that each one's path names."""

import glob
import os
import re
from pathlib import Path

from braceexpand import braceexpand

from instdisc_jax.data import names
from instdisc_jax.errors import InputError


def matching(pattern: str) -> list[Path]:
    """Returns the files of a pattern with `*` or ranges such as `{000..146}`."""
    if not pattern.lower().endswith((".parquet", ".tar")) or not re.search(r"\*|\{.*\}", pattern):
        return []
    # A folder that exists is meant as it is spelled, whatever brackets its name has.
    root = next(folder for folder in Path(pattern).parents if folder.is_dir())
    found = set[Path]()
    for x in braceexpand(str(Path(pattern).relative_to(root))):
        literal = "*".join(map(glob.escape, x.split("*")))
        matches = (glob.glob(way, root_dir=root, recursive=True) for way in (literal, x))
        found.update(root / name for name in (next(filter(None, matches), []) if "*" in x else [x]))
    return sorted(found)


def splits_of(source: str, paths: list[Path]) -> dict[Path, str | None]:
    """Returns the split that each shard's path names. All name one, or none does."""
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} does not exist.")
    root = os.path.commonpath([path.parent for path in paths])
    splits = {path: names.split_named(str(path.relative_to(root))) for path in paths}
    if any(splits.values()) and not all(splits.values()):
        odd = next(path for path in paths if not splits[path])
        raise InputError(f"{odd} names no split, unlike others of {source}; rename it or move it.")
    return splits
