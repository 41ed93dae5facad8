"""The user's config, as a ConfigDict: presets, and changes to them. `settings` has the keys."""

import ast
import json
import os
import runpy
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from instdisc_jax.errors import InputError
from instdisc_jax.settings.checks import check_values, example_of
from instdisc_jax.settings.keys import AUTO as AUTO
from instdisc_jax.settings.keys import CODE, KEYS, Settings, names_code, owner_of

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
        if not owner_of(key):  # Only `validate` can tell an own key from a misspelt one.
            example_of(key)
        section, _, name = key.rpartition(".")
        if section and section not in result:
            result[section] = ConfigDict(type_safe=False)
        (result[section] if section else result)[name] = value
    result.lock()
    for key in CODE.values():
        result[key.partition(".")[0]].unlock()
    return result


def parse(key: str, text: str) -> Any:
    """Returns the value of `--config.KEY=TEXT`."""
    if not owner_of(key) and isinstance(example_of(key), str):
        return text
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text  # "auto", or something for `validate` to refuse.


def stored_settings(config: Config) -> Settings:
    """Returns the settings in the `config` of a run.json, of any format."""
    values = flatten(config)
    if "augment.name" not in values:  # From format 4 on, it could only be a loss's own key.
        values.pop("loss.relatives", None)  # Of formats 1 and 2. It has no part in the state.
    check_values(values)
    for name, facts in KEYS.items():
        if name not in values and facts.since == 1 and not facts.free:
            raise InputError(f"it has no {name}")
    return Settings.of(values)


def refuse_code(origin: object, settings: Settings, named_by_user: Iterable[str] = ()) -> None:
    """Refuses code that only a run names: it may come from anyone, and importing runs it."""
    names = [settings.flat()[key] for key in CODE.values()]
    if untrusted := [x for x in names if names_code(x) and x not in named_by_user]:
        raise InputError(
            f"{origin} names outside code, {untrusted[0]}. If you trust it to run, give "
            "--trust-code, or trust_code=True in Python."
        )


def _of_run(path: Path, trust_code: bool) -> ConfigDict:
    try:
        settings = stored_settings(json.loads(path.read_bytes())["config"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} holds no run's config: {str(error).rstrip('.')}.") from error
    if not trust_code:
        refuse_code(path, settings)
    # It takes all the steps that the run was to take, however long they now need.
    return updated(settings.flat(), {"train.minutes": 0.0, "train.stop_after_steps": 0})


def preset(name: str | os.PathLike[str], *, trust_code: bool = False) -> ConfigDict:
    """Returns the config of a preset, such as "cifar10", of a file with a `get_config()`, or of a
    run or its run.json. `trust_code` allows a run's to name outside code.
    """
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    presets = {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}
    path = presets.get(str(name), Path(name))
    path = path / "run.json" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{name} is neither a file nor a preset; try {', '.join(presets)}.")
    if path.suffix == ".json":
        return _of_run(path, trust_code)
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
