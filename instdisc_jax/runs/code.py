"""Encoders and losses that a config names as package.module:factory."""

import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

from etils import epath

from instdisc_jax.errors import InputError
from instdisc_jax.settings.keys import Settings, names_code


def factory(key: str, name: str) -> Callable[..., Any]:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{key}={name} cannot be imported: {error}. Is its folder in PYTHONPATH?"
        ) from error


def refuse(run: epath.Path | str, settings: Settings, named_by_user: Iterable[str] = ()) -> None:
    """Refuses code that only the run names: it may come from anyone, and importing runs it."""
    for name in settings.model.name, settings.loss.name:
        if names_code(name) and name not in named_by_user:
            raise InputError(
                f"{run} names outside code, {name}. If you trust it to run, give --trust-code, "
                "or trust_code=True in Python."
            )
