"""A run's directory, checkpoints and metrics aside. docs/runs.md describes the format."""

import contextlib
import importlib.metadata
import json
import os
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import filelock
from etils import epath
from ml_collections import ConfigDict

from instdisc_jax.config import defaults, updated
from instdisc_jax.data.split import Numbered
from instdisc_jax.errors import InputError

FORMAT_VERSION = 2
_PACKAGES = ("instdisc_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class Manifest(NamedTuple):
    config: ConfigDict
    num_instances: int
    fingerprint: dict[str, int]  # Checksums of a few images, by row.


def locate(path: str | os.PathLike[str]) -> epath.Path:
    """Orbax needs an absolute path."""
    path = os.fspath(path)
    return epath.Path(path if "://" in path else os.path.abspath(os.path.expanduser(path)))


def is_local(path: epath.Path) -> bool:
    return "://" not in str(path)


def write_whole(path: epath.Path, content: bytes) -> None:
    """The file is its old self or the new one, whenever we are killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not is_local(path):  # Buckets replace objects whole.
        path.write_bytes(content)
        return
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=1).encode() + b"\n")


def _read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}); restore it from a copy.") from error


@contextlib.contextmanager
def claim(path: epath.Path) -> Iterator[None]:
    """Makes the directory and keeps other trainers out. The lock dies with the process."""
    if not (path / "run.json").exists():
        for name in ("checkpoints", "ids.json", "metrics.jsonl", "embeddings.npz"):
            if (path / name).exists():
                raise InputError(f"{path} is no run but holds {name}; choose another --workdir.")
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / "lock").acquire(blocking=False) if is_local(path) else None
    except filelock.Timeout as error:
        raise InputError(
            f"{path} is in use by another trainer; choose another --workdir."
        ) from error
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"--workdir={path} cannot be used: {error.strerror}.") from error
    with lock or contextlib.nullcontext():
        yield


def write_manifest(path: epath.Path, manifest: Manifest) -> None:
    versions = {
        d.name: d.version for n in _PACKAGES for d in importlib.metadata.distributions(name=n)
    }
    content = {"format_version": FORMAT_VERSION, **manifest._asdict(), "versions": versions}
    write_json(path / "run.json", content | {"config": manifest.config.to_dict()})


def read_manifest(path: epath.Path) -> Manifest:
    if not (path / "run.json").exists():
        problem = "has no run.json" if path.exists() else "does not exist"
        raise InputError(f"{path} is not a run: it {problem}. Give the --workdir of a training.")
    content = _read_json(path / "run.json")
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise InputError(f"{path} is not a run: its run.json is another program's.")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['format_version']}, newer than this release's "
            f"{FORMAT_VERSION}; upgrade instdisc_jax."
        )
    config = updated(defaults(), content["config"])
    return Manifest(config, content["num_instances"], content["fingerprint"])


def write_ids(path: epath.Path, ids: Sequence[str]) -> None:
    short = isinstance(ids, Numbered) and {"prefix": ids.prefix, "size": ids.size}
    write_json(path / "ids.json", short or list(ids))


def read_ids(path: epath.Path) -> Sequence[str]:
    content = _read_json(path / "ids.json")
    return Numbered(**content) if isinstance(content, dict) else content


def write_unreadable(path: epath.Path, reasons: dict[str, str]) -> None:
    if reasons:
        write_json(path / "unreadable.json", read_unreadable(path) | reasons)


def read_unreadable(path: epath.Path) -> dict[str, str]:
    return _read_json(path / "unreadable.json") if (path / "unreadable.json").exists() else {}
