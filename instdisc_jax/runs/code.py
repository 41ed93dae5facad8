"""Parts from outside the package: named as package.module:factory, or given as objects."""

import dataclasses
import difflib
import functools
import inspect
import pkgutil
from typing import Any, TypeVar

from flax import nnx

from instdisc_jax.errors import InputError
from instdisc_jax.settings.checks import is_plain
from instdisc_jax.settings.keys import CODE, KEYS, PARTS, Settings, Values, is_outside, names_code

T = TypeVar("T")

_POSITIONAL = {"model.name": 1, "augment.name": 2}  # The rngs; a key and a view.
_REQUIRED = inspect.Parameter.empty


def missing(key: str, name: str) -> InputError:
    argument = next(word for word, x in PARTS.items() if x == key)
    calls = "train or load" if argument == "backbone" else "train"
    return InputError(
        f"{key}={name} was given from Python, and is not stored. Give it again, as {argument}= to "
        f"instdisc_jax.{calls}."
    )


def _find(key: str, name: str, objects: Values) -> Any:
    if key in objects:
        return objects[key]
    if not names_code(name):
        raise missing(key, name)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{key}={name} cannot be imported: {error}. Is its folder in PYTHONPATH?"
        ) from error


def part(s: Settings, key: str) -> Any:
    """Returns the object that the key names, importing it if it was not given."""
    return _find(key, s.flat()[key], s.given)


def parameters(factory: Any, positional: int = 0) -> dict[str, Any]:
    """Returns the defaults of the parameters after the first few. A finished part has none."""
    if isinstance(factory, nnx.Module) or not callable(factory):
        return {}
    if isinstance(factory, type):  # Flax's metaclass hides the signature.
        factory = functools.partial(inspect.getattr_static(factory, "__init__"), None)
    found = list(inspect.signature(factory).parameters.values())[positional:]
    return {x.name: x.default for x in found if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}


def with_own_keys(values: Values, objects: Values, stored: Settings | None) -> dict[str, Any]:
    """Returns `values` with a key for each plain default of the outside code's parameters.

    Refuses own keys that the code does not take. A `stored` run gains no keys that it lacks.
    """
    result = dict(values)
    for key in (key for key in CODE.values() if is_outside(values[key])):
        section = key.removesuffix("name")
        found = parameters(_find(key, values[key], objects), _POSITIONAL.get(key, 0))
        own = {section + name: x for name, x in found.items() if section + name not in KEYS}
        if unknown := [x for x in values if x.startswith(section) and x not in KEYS | own]:
            close = difflib.get_close_matches(unknown[0], KEYS | own, n=1, cutoff=0)[0]
            raise InputError(
                f"{unknown[0]} is neither a config key nor a parameter of {values[key]}; did you "
                f"mean {close}?"
            )
        recorded = dict(stored.own) if stored else own
        result = {k: x for k, x in own.items() if is_plain(x) and k in recorded} | result
    return result


def bound(s: Settings, key: str, offered: Values | None = None) -> functools.partial[Any]:
    """Returns the key's function with its own keys, and what it asks for of what is `offered`."""
    function, section = part(s, key), key.removesuffix("name")
    if isinstance(function, nnx.Module):
        return functools.partial(_Copy(function))
    if not callable(function):
        raise InputError(f"{key}={s.flat()[key]} must be a function, not {type(function)}.")
    wanted = parameters(function, _POSITIONAL.get(key, 0))
    # An offer that is no key, such as `channels`, leaves a parameter with a default alone.
    asked = [k for k, x in wanted.items() if section + k in KEYS or x is None or x is _REQUIRED]
    arguments = {k: x for k, x in (offered or {}).items() if k in asked}
    arguments |= {k.removeprefix(section): x for k, x in s.own if k.startswith(section)}
    if lacking := [k for k, x in wanted.items() if x is _REQUIRED and k not in arguments]:
        raise InputError(
            f"{key}={s.flat()[key]} needs {lacking[0]}; set {section}{lacking[0]}"
            + (", or give it in extras." if key == CODE["loss"] else ".")
        )
    return functools.partial(function, **arguments)


@dataclasses.dataclass(frozen=True)
class _Copy:
    """A factory of a finished backbone. Unlike a lambda, it equals another of the same one."""

    module: nnx.Module

    def __call__(self, _: nnx.Rngs) -> nnx.Module:
        return nnx.clone(self.module)


def made(s: Settings, key: str, kind: type[T], offered: Values) -> T:
    """Returns the key's part if it is of that kind, or else what it gives as a factory."""
    found = part(s, key)
    found = found if isinstance(found, kind) else bound(s, key, offered)()
    if not isinstance(found, kind):
        words = "a method.Loss" if key == CODE["loss"] else "an Optax optimiser"
        raise InputError(f"{key}={s.flat()[key]} must give {words}, not {type(found)}.")
    return found
