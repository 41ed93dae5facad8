"""The user's config, as a ConfigDict: presets, and changes to them. `settings` has the keys."""

import ast
import os
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from instdisc_jax.errors import InputError
from instdisc_jax.settings.checks import check_values, example_of
from instdisc_jax.settings.keys import AUTO as AUTO
from instdisc_jax.settings.keys import KEYS

Config: TypeAlias = ConfigDict | Mapping[str, Any]


def defaults() -> ConfigDict:
    return updated({}, {})


def flatten(config: Config, prefix: str = "") -> dict[str, Any]:
    """Returns the values by dotted key, with lists as tuples and paths as text."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            flat[prefix + key] = tuple(value) if isinstance(value, list) else value
    return flat


def updated(config: Config, changes: Config) -> ConfigDict:
    """Returns a copy with `changes`, nested or with dotted keys, and defaults for the rest."""
    # `validate` checks types instead, since some keys take a number or "auto".
    result, values = ConfigDict(type_safe=False), {k: x.default for k, x in KEYS.items()}
    for key, value in [*values.items(), *(flatten(config) | flatten(changes)).items()]:
        example_of(key)
        section, _, name = key.rpartition(".")
        if section and section not in result:
            result[section] = ConfigDict(type_safe=False)
        (result[section] if section else result)[name] = value
    return result.lock()


def parse(key: str, text: str) -> Any:
    """Returns the value of `--config.KEY=TEXT`."""
    if isinstance(example_of(key), str):
        return text
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text  # "auto", or something for `validate` to refuse.


def preset(name: str | os.PathLike[str]) -> ConfigDict:
    """Returns the config of a preset, such as "cifar10", or of a file with a `get_config()`."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    presets = {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}
    path = presets.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"{name} is neither a file nor a preset; try {', '.join(presets)}.")
    try:
        return updated(defaults(), runpy.run_path(str(path))["get_config"]())
    except (Exception, SystemExit) as error:  # It is the user's program.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [x.lineno for x in frames if x.filename == str(path)]
        lines += [error.lineno] if isinstance(error, SyntaxError) and not lines else []
        reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise InputError(
            f"{path}{f', line {lines[-1]},' if lines else ''} must define get_config() with known "
            f"keys, but gives {reason}"
        ) from error


def validate(config: Config) -> None:
    check_values(flatten(config))
