"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

from instdisc_jax.errors import InputError
from instdisc_jax.settings.keys import HUB

INDEX = ".index.json"  # Ends the name of the list of a sharded model's files.
_WHOLE = "model.safetensors", "pytorch_model.bin"
WEIGHTS = tuple(name + ending for name in _WHOLE for ending in ("", INDEX))  # By preference.


class _Unreachable(InputError):
    """A file is not cached, and the Hub cannot be asked whether it exists."""


def _find(source: str, name: str) -> Path | None:
    """Returns the file, downloaded if need be, or None if the model has no such file."""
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
        raise _Unreachable(
            f"{source} is not in Hugging Face's cache on this machine, and the Hub does not give "
            "it. Check the name and the network, or download it elsewhere and give its folder."
        ) from error
    except errors.EntryNotFoundError:
        return None
    except Exception as error:  # The client's HTTP library and its Xet back end raise all kinds.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise InputError(
                f"The Hub has no {source} that you may read. Check the name; a private or gated "
                "model needs HF_TOKEN."
            ) from error
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(
            f"The download of {name} from {source} failed: {cause}. Run the command again."
        ) from error


def _require(source: str, name: str) -> Path:
    if path := _find(source, name):
        return path
    raise InputError(f"{source} has no {name}; give a whole model of timm or Transformers.")


def read_json(source: str, name: str) -> dict[str, Any]:
    """Returns the content of one of the model's config files."""
    path = _require(source, name)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def shards(source: str, index: str) -> list[Path]:
    """Returns the files that a sharded model's index lists."""
    names = read_json(source, index)["weight_map"].values()
    return [_require(source, name) for name in sorted(set(names))]


def weight_files(source: str) -> list[Path]:
    """Returns the file or the shards that hold the model's weights."""
    failure = InputError(f"{source} has neither {' nor '.join(_WHOLE)}.")
    for name in WEIGHTS:
        try:
            path = _find(source, name)
        except _Unreachable as error:  # The weights may be cached in a later form.
            path, failure = None, error
        if path:
            return shards(source, name) if name.endswith(INDEX) else [path]
    raise failure
