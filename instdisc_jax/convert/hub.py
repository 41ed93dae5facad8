"""A model's files, from a folder or the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

from instdisc_jax.config import HUB
from instdisc_jax.errors import InputError

WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def _file(source: str, name: str) -> Path | None:
    """None if the model has no such file."""
    if not source.startswith(HUB):
        path = Path(source, name).expanduser()
        return path if path.is_file() else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, revision = source.removeprefix(HUB).partition("@")
    try:
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except errors.HFValidationError as error:
        raise InputError(f"{source} must be hf:OWNER/NAME, or hf:OWNER/NAME@REVISION.") from error
    except errors.LocalEntryNotFoundError as error:
        if try_to_load_from_cache(repository, name, revision=revision or None):
            return None  # The cache remembers that there is none.
        raise InputError(
            f"{source} is not in Hugging Face's cache on this machine, and the Hub does not give "
            "it. Check the name and the network, or download it elsewhere and give its folder."
        ) from error
    except errors.EntryNotFoundError:
        return None
    except errors.HfHubHTTPError as error:
        raise InputError(
            f"The Hub has no {source} that you may read. Check the name; a private or gated model "
            "needs HF_TOKEN."
        ) from error


def settings(source: str, name: str) -> dict[str, Any]:
    if not (path := _file(source, name)):
        raise InputError(f"{source} has no {name}; give a model of timm or Transformers.")
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def weights(source: str) -> Path:
    for name in WEIGHTS:
        if path := _file(source, name):
            return path
    raise InputError(f"{source} has neither {' nor '.join(WEIGHTS)}.")
