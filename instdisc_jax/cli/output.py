"""The file that a command is asked to write."""

import os

from etils import epath

from instdisc_jax.data import paths
from instdisc_jax.errors import InputError


def destination(out: str, *suffixes: str) -> epath.Path:
    """Checked before the work is done. The suffix keeps a slip from overwriting a picture."""
    path = paths.locate(out)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out={out} must end in {' or '.join(suffixes)}.")
    if not paths.is_url(path):
        folder = next(parent for parent in path.parents if os.path.exists(parent))
        if os.path.isdir(path) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise InputError(f"--out={out} cannot be written; name a file in a folder of yours.")
    if path.name == "embeddings.npz" and (path.parent / "run.json").exists():
        raise InputError(f"--out={out} is the run's own file; choose another name.")
    return path
