"""A run's directory, checkpoints and metrics aside. docs/runs.md describes the format."""

import contextlib
import errno
import importlib.metadata
import json
import logging
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import filelock
from etils import epath

from instdisc_jax.config import stored_settings, updated
from instdisc_jax.data import paths
from instdisc_jax.data.split import Numbered
from instdisc_jax.errors import InputError, RunError
from instdisc_jax.settings.keys import Settings

log = logging.getLogger(__name__)

FORMAT_VERSION = 4
_PACKAGES = ("instdisc_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_TOKEN = uuid.uuid4().hex.encode()  # This process's, in the `owner` file of a run that it trains.


class Manifest(NamedTuple):
    settings: Settings
    num_instances: int
    fingerprint: dict[str, int]  # Checksums of a few images, by row.
    extras: dict[str, int] = {}  # Checksums of what the loss knows of the images, such as labels.


def write_json(path: epath.Path, value: Any) -> None:
    paths.write_atomic(path, json.dumps(value, indent=1).encode() + b"\n")


def _damaged(path: epath.Path, problem: object) -> InputError:
    return InputError(f"{path} cannot be read ({problem}); restore it from a copy.")


def _read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        if paths.is_outage(error):
            raise
        raise _damaged(path, error) from error


def read_derived(path: epath.Path, *keys: str) -> dict[str, Any]:
    """Reads a JSON object that can be made again. Empty if missing, damaged or without `keys`."""
    content = None
    if not path.exists():
        return {}
    with contextlib.suppress(InputError):
        content = _read_json(path)
    if isinstance(content, dict) and content.keys() >= set(keys):
        return content
    log.warning("%s is damaged; going on without it.", path)
    return {}


def _flock(path: epath.Path) -> contextlib.AbstractContextManager[Any]:
    try:
        if not paths.is_url(path):
            # A soft lock would outlive a killed host, and keep its run from ever going on.
            # As a singleton, it can be taken again by the thread that holds it.
            file = filelock.FileLock(path / "lock", fallback_to_soft=False, is_singleton=True)
            return file.acquire(blocking=False)
    except filelock.Timeout as error:
        raise in_use(path) from error
    except OSError as error:  # Some network file systems have no flock.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise
    return contextlib.nullcontext()


def in_use(path: epath.Path) -> InputError:
    return InputError(f"{path} is in use by another trainer; choose another --workdir.")


@contextlib.contextmanager
def _usable(path: epath.Path) -> Iterator[None]:
    try:
        yield
    except (FileExistsError, FileNotFoundError, NotADirectoryError, PermissionError) as error:
        reason = error.strerror or "its bucket does not exist"
        raise InputError(f"--workdir={path} cannot be used: {reason}.") from error


def lock(path: epath.Path) -> contextlib.AbstractContextManager[Any]:
    """Keeps other trainers out of a run that exists, so that it does not change as it is read."""
    with _usable(path):
        return _flock(path) if (path / "run.json").exists() else contextlib.nullcontext()


@contextlib.contextmanager
def claim(path: epath.Path) -> Iterator[None]:
    """Makes the directory and keeps other trainers out, by a lock that dies with the process.

    Where there are no locks, the latest to claim it takes over: see `require_owner`.
    """
    if not (path / "run.json").exists():
        for name in ("checkpoints", "ids.json", "metrics.jsonl", "embeddings.npz"):
            if (path / name).exists():
                raise InputError(
                    f"{path} is no run, having no run.json, but holds {name}; choose another "
                    "--workdir."
                )
    with contextlib.ExitStack() as stack:
        with _usable(path):
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_flock(path))
            paths.write_atomic(path / "owner", _TOKEN)
        yield


def require_owner(path: epath.Path) -> None:
    """Raises if another trainer has taken over. Call it before saving or deleting."""
    with contextlib.suppress(FileNotFoundError):
        if (path / "owner").read_bytes() != _TOKEN:
            raise RunError(f"Another trainer has taken over {path}, so this one stops.")


def versions() -> dict[str, str]:
    return {d.name: d.version for n in _PACKAGES for d in importlib.metadata.distributions(name=n)}


def write_manifest(path: epath.Path, manifest: Manifest) -> None:
    content = {"format_version": FORMAT_VERSION, **manifest._asdict(), "versions": versions()}
    content["config"] = updated({}, content.pop("settings").flat()).to_dict()
    write_json(path / "run.json", content)


def read_manifest(path: epath.Path) -> Manifest:
    if not (path / "run.json").exists():
        problem = "has no run.json" if path.exists() else "does not exist"
        raise InputError(f"{path} is not a run: it {problem}. Give the --workdir of a training.")
    content = _read_json(path / "run.json")
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise InputError(f"{path} is not a run: its run.json has no format_version.")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['format_version']}, newer than this release's "
            f"{FORMAT_VERSION}; upgrade instdisc_jax."
        )
    for key, kind in ("config", dict), ("num_instances", int), ("fingerprint", dict):
        if not isinstance(content.get(key), kind):
            raise _damaged(path / "run.json", f"it has no {key}")
    try:
        settings = stored_settings(content["config"])
    except InputError as error:
        raise _damaged(path / "run.json", str(error).rstrip(".")) from error
    extras = content.get("extras", {})
    return Manifest(settings, content["num_instances"], content["fingerprint"], extras)


def write_ids(path: epath.Path, ids: Sequence[str]) -> None:
    short = isinstance(ids, Numbered) and {"prefix": ids.prefix, "size": ids.size}
    write_json(path / "ids.json", short or list(ids))


def read_ids(path: epath.Path) -> Sequence[str]:
    ids, count = _read_json(path / "ids.json"), read_manifest(path).num_instances
    if isinstance(ids, dict) and ids.keys() == {"prefix", "size"}:
        ids = Numbered(**ids)
    if not isinstance(ids, list | Numbered) or len(ids) != count:
        raise _damaged(path / "ids.json", f"it does not hold the {count} ids of run.json")
    return ids


def write_unreadable(path: epath.Path, reasons: dict[str, str]) -> None:
    if reasons:
        write_json(path / "unreadable.json", read_unreadable(path) | reasons)


def read_unreadable(path: epath.Path) -> dict[str, str]:
    return read_derived(path / "unreadable.json")
