"""Encoders and losses that a config names as package.module:factory."""

import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from instdisc_jax.config import names_code
from instdisc_jax.errors import InputError


def factory(key: str, name: str) -> Callable[..., Any]:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{key}={name} cannot be imported: {error}. Is its folder in PYTHONPATH?"
        ) from error


def refuse(run: epath.Path, config: ConfigDict, named_by_user: Iterable[str] = ()) -> None:
    """A run may come from anyone, and importing a module runs it."""
    for name in config.model.name, config.loss.name:
        if names_code(name) and name not in named_by_user:
            raise InputError(
                f"{run} names outside code, {name}. If you trust it to run, give --trust-code, "
                "or trust_code=True in Python."
            )
