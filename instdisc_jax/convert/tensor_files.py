"""Reads and writes safetensors and PyTorch files. Reading never runs code from the file."""

import importlib.util
import io
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.flax
import safetensors.numpy

from instdisc_jax.convert import pickles
from instdisc_jax.errors import InputError

Tensors = dict[str, np.ndarray]


def encode(tensors: Tensors, suffix: str) -> bytes:
    """Returns the content of a file of the format that `suffix` names."""
    tensors = {name: np.array(x, order="C") for name, x in tensors.items()}
    if suffix.lower() == ".safetensors":
        return safetensors.numpy.save(tensors)
    if not importlib.util.find_spec("torch"):
        raise InputError(
            'Writing PyTorch\'s files needs pip install ".[torch]"; .safetensors does not.'
        )
    import torch

    file = io.BytesIO()
    torch.save({name: torch.from_numpy(x) for name, x in tensors.items()}, file)
    return file.getvalue()


def read(*paths: Path) -> tuple[Tensors, dict[str, Any]]:
    """Returns the files' tensors in float32, and all their other values.

    Entries of nested dicts get dotted names.
    """
    content = {name: x for path in paths for name, x in _read_file(path).items()}
    tensors = {k: np.asarray(x, np.float32) for k, x in content.items() if hasattr(x, "shape")}
    return tensors, {k: x for k, x in content.items() if k not in tensors}


def _read_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(
            f"{path} is not a file; give a .pth or .safetensors file, a model's folder, or "
            "hf:OWNER/NAME."
        )
    try:
        if path.suffix.lower() == ".safetensors":  # Its NumPy reader knows no bfloat16.
            return safetensors.flax.load_file(path)
        return dict(pickles.load(path))
    except pickles.UnexpectedCode as error:
        raise InputError(
            f"{path} is refused: it names {error}, and loading it could run code. If you trust "
            "it, save its state_dict alone and import that."
        ) from error
    except Exception as error:  # Both readers raise all kinds.
        raise InputError(f"{path} cannot be read: {str(error).partition('. ')[0]!r}.") from error
