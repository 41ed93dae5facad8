"""Paths on a disk or in a bucket. A bucket has no folders, no rename and no locks, and can fail."""

import contextlib
import errno
import hashlib
import importlib.util
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import fsspec.config
from etils import epath

from instdisc_jax.errors import InputError

# gcsfs would keep a listing for ever, and never see what another host or TensorStore has written.
fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
# With TensorFlow installed, epath would use its file system, whose errors are no OSErrors.
os.environ["EPATH_USE_TF"] = "false"


def locate(path: str | os.PathLike[str]) -> epath.Path:
    """Returns the path made absolute, as Orbax needs it."""
    path = os.fspath(path)
    if not is_url(path):
        return epath.Path(os.path.abspath(os.path.expanduser(path)))
    if not re.match("gs://[^/]", path):
        raise InputError(f"{path} must be a local path or gs://BUCKET/PATH.")
    if not importlib.util.find_spec("gcsfs"):
        raise InputError(f'{path} needs the gcs extra: pip install ".[gcs]".')
    return epath.Path(path)


def is_url(path: str | os.PathLike[str]) -> bool:
    """Returns whether it is a URL, including the gs:/BUCKET that `pathlib` makes of one."""
    return bool(re.match(r"gs:/|\w+://", os.fspath(path)))


def children(folder: epath.Path) -> list[epath.Path]:
    """Returns the folder's sorted entries. In a bucket, an empty folder does not exist."""
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "instdisc_jax")


def cache_file(kind: str, *key: object) -> Path:
    """Returns the path in the user's cache for what is derived from `key`."""
    return cache_home() / kind / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


@contextlib.contextmanager
def named_if_full(path: str | os.PathLike[str]) -> Iterator[None]:
    """Puts the path into the error of a full disk, which `write` raises without one."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error


@contextlib.contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path, which replaces the local file `path` if the block succeeds."""
    temporary = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        with named_if_full(path):
            yield temporary
            os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[IO[bytes]]:
    """Yields a file that replaces `path`, on a disk or in a bucket, once it is whole."""
    if is_url(path):
        with named_if_full(tempfile.gettempdir()), tempfile.NamedTemporaryFile() as file:
            yield file
            file.flush()
            epath.Path(file.name).copy(path, overwrite=True)
    else:
        with atomic_file(path) as temporary, temporary.open("wb") as local:
            yield local


def open_locally(path: epath.Path) -> IO[bytes]:
    """Returns the open file or, for one in a bucket, a temporary copy."""
    if not is_url(path):
        return open(path, "rb")
    with named_if_full(tempfile.gettempdir()), path.open("rb") as remote:
        shutil.copyfileobj(remote, file := tempfile.TemporaryFile(), 2**24)  # noqa: SIM115
        file.seek(0)
    return file


def write_atomic(path: str | os.PathLike[str], content: bytes) -> None:
    """Writes a file so that a kill at any moment leaves its old content or its new content."""
    if is_url(path):  # Buckets replace objects whole.
        epath.Path(path).write_bytes(content)
    else:
        with atomic_file(path) as temporary:
            temporary.write_bytes(content)


def is_outage(error: BaseException | None) -> bool:
    """Returns whether a bucket failed to answer, which says nothing about what it holds."""
    while error:
        from_gcsfs = type(error).__module__.partition(".")[0] in ("gcsfs", "aiohttp", "requests")
        if from_gcsfs or isinstance(error, TimeoutError) or "retry attempts failed" in str(error):
            return True
        error = error.__cause__
    return False
