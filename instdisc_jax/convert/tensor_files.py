"""Named tensors in safetensors and PyTorch files. Reading never runs code from the file."""

import importlib.util
import io
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.flax
import safetensors.numpy

from instdisc_jax.errors import InputError

Tensors = dict[str, np.ndarray]


def _torch() -> Any:
    if not importlib.util.find_spec("torch"):
        raise InputError('PyTorch\'s files need pip install ".[torch]"; .safetensors files do not.')
    import torch

    if torch.__version__ < "2.6":  # Before it, weights_only could be got round: CVE-2025-32434.
        raise InputError(
            f"torch {torch.__version__} cannot load safely; upgrade it to 2.6 or later."
        )
    return torch


def encode(tensors: Tensors, suffix: str) -> bytes:
    tensors = {name: np.array(x, order="C") for name, x in tensors.items()}
    if suffix.lower() == ".safetensors":
        return safetensors.numpy.save(tensors)
    torch, file = _torch(), io.BytesIO()
    torch.save({name: torch.from_numpy(x) for name, x in tensors.items()}, file)
    return file.getvalue()


def read(path: Path) -> Tensors:
    """In float32. Entries of nested dicts, such as `state_dict`, get dotted names."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; give a .pth or .safetensors file.")
    torch = None if path.suffix.lower() == ".safetensors" else _torch()
    try:
        if torch is None:  # Its NumPy reader knows no bfloat16.
            return {
                k: np.asarray(x, np.float32) for k, x in safetensors.flax.load_file(path).items()
            }
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is refused: it is no file of plain tensors, and loading it could run code. "
            "If you trust it, save its state_dict alone and import that."
        ) from error
    except Exception as error:  # Both readers raise all kinds.
        raise InputError(f"{path} cannot be read: {str(error).partition('. ')[0]!r}.") from error
    return {name: x.detach().float().numpy() for name, x in _leaves(content) if torch.is_tensor(x)}


def _leaves(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _leaves(child, f"{name}{key}.")
    else:
        yield name[:-1], node
