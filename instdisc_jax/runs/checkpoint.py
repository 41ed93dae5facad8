"""Orbax checkpoints: nested dicts of arrays with no device axis, in RUN/checkpoints/STEP."""

import contextlib
import itertools
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from instdisc_jax import devices
from instdisc_jax.data import paths
from instdisc_jax.errors import InputError, RunError
from instdisc_jax.runs import layout

log = logging.getLogger(__name__)

Tree = dict[str, Any]
T = TypeVar("T")

_MARKER = "commit_success.txt"  # Orbax writes it last. Locally, it then renames the directory.
# The last step is first saved as STEP.unfitted, and then as STEP with its read-out. So no
# checkpoint is ever changed, which a bucket could not do in one move.
_UNFITTED = ".unfitted"
_NAME = re.compile(rf"(\d+)({re.escape(_UNFITTED)})?")


class Damaged(RunError):
    """A checkpoint does not open, or its content is not what was saved."""


def _whole(run: epath.Path) -> list[tuple[int, epath.Path]]:
    """Returns the steps and folders of the checkpoints that were saved whole, oldest first."""
    found = [p for p in paths.children(run / "checkpoints") if _NAME.fullmatch(p.name)]
    found = [p for p in found if not paths.is_url(p) or (p / _MARKER).exists()]
    return sorted((int(p.name.removesuffix(_UNFITTED)), p) for p in found)


def _folders(run: epath.Path) -> dict[int, epath.Path]:
    """Returns each step's checkpoint: the one with a read-out, if there are two."""
    return dict(reversed(_whole(run)))


def _folder(run: epath.Path, step: int) -> epath.Path:
    return _folders(run).get(step, run / "checkpoints" / str(step))


def steps(run: epath.Path) -> list[int]:
    """Returns the steps of the checkpoints that were saved whole, oldest first."""
    return sorted(_folders(run))


def awaits_readout(run: epath.Path) -> bool:
    """Returns whether the run has saved its last step, but not yet the read-out to go with it."""
    return any(path.name.endswith(_UNFITTED) for path in _folders(run).values())


def newest(run: epath.Path, attempt: Callable[[int], T]) -> tuple[int, T]:
    """Returns the newest step for which `attempt` finds no damage, and what it gives.

    Refuses a run that awaits its read-out, since it would pass for finished and embed worse.
    """
    if awaits_readout(run):
        raise InputError(
            f"{run} has taken all its steps, but has not fitted its read-out yet. The command that "
            f"trained it finishes it; --step={steps(run)[-1]} embeds by the head, which is worse."
        )
    return _newest_sound(run, attempt)


def _newest_sound(run: epath.Path, attempt: Callable[[int], T]) -> tuple[int, T]:
    if not (kept := steps(run)):
        raise InputError(f"{run} has no checkpoint yet; train it first.")
    *older, step = kept
    while True:
        try:
            return step, attempt(step)
        except Damaged as error:
            if not older:
                raise
            step = older.pop()
            log.warning("%s It is kept. Using the checkpoint of step %d.", error, step)


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    text = str(error)
    if code := re.search(r"os_error_code='(\d+)'", text):  # At the end of TensorStore's messages.
        return os.strerror(int(code[1]))
    return " ".join(text.partition("[source locations")[0].split())[:400] or repr(error)


def _bit_sum(x: Any) -> Any:
    return x.view(f"uint{8 * x.dtype.itemsize}").sum(dtype=np.uint32)


def _checksum(tree: PyTree) -> np.ndarray:
    """Sums the bits, whatever the sharding and padding. Orbax does not notice flipped ones."""

    def of(x: Any) -> int:
        if isinstance(x, jax.Array) and not x.is_fully_replicated:
            return int(jax.jit(_bit_sum)(x))
        return int(_bit_sum(np.ascontiguousarray(x)))

    return np.array(sum(map(of, jax.tree.leaves(tree))) % 2**32, np.uint32)


def _read(path: epath.Path, args_for: Callable[[Tree], Tree]) -> Tree:
    """Restores the parts that `args_for`, given the stored tree's shapes, asks for."""
    problem, tree, outage = "", {}, False
    try:
        # Unlike a Checkpointer, the handler does not wait for hosts that have failed.
        handler = ocp.PyTreeCheckpointHandler()
        stored = handler.metadata(path).tree
        args = args_for(stored) | {"checksums": _as_numpy(stored["checksums"])}
        item = jax.tree.map(lambda _: 0, args)
        tree = handler.restore(path, args=ocp.args.PyTreeRestore(item, args, partial_restore=True))
    except InputError:
        raise
    except Exception as error:  # Orbax and TensorStore raise all kinds.
        problem, outage = _cause(error), paths.is_outage(error)
    if devices.on_any_host(outage):  # It must not be set aside for an older one.
        raise RunError(f"Cannot reach the checkpoint {path}: {problem or 'see the other hosts'}.")
    if devices.on_any_host(bool(problem)):
        raise Damaged(f"The checkpoint {path} is damaged: {problem or 'see the other hosts'}.")
    checksums = tree.pop("checksums")
    wrong = [name for name in sorted(tree) if _checksum(tree[name]) != checksums[name]]
    if devices.on_any_host(bool(wrong)):
        raise Damaged(f"The checkpoint {path} is damaged: wrong checksum of {', '.join(wrong)}.")
    return tree


def _as_numpy(stored: PyTree) -> PyTree:
    return jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored)


def read(run: epath.Path, step: int, names: Sequence[str]) -> Tree:
    """Returns these parts of a checkpoint, in NumPy. A part with no arrays is not stored."""
    path = _folder(run, step)
    found = _read(path, lambda x: {k: _as_numpy(x[k]) for k in names if k in x["checksums"]})
    return {name: found.get(name, {}) for name in names}


def _key_names(path: Sequence[Any], format_1: bool, places: bool) -> tuple[str, ...]:
    if path[0].key == "optimizer" and not places:
        path = [key for key in path if not isinstance(key, jax.tree_util.SequenceKey)]
    names = [jax.tree_util.keystr((key,), simple=True) for key in path]
    # Format 1 has the loss's `log_z` and `classifier` one level higher.
    return (
        ("bank",) if names[0] == "bank" else tuple(x for x in names if x != "loss" or not format_1)
    )


def _names(tree: PyTree, format_1: bool) -> list[tuple[str, ...]]:
    """Returns each array's stored name.

    Names omit places in the optimiser's tuples, which Optax may regroup, unless they are needed.
    """
    routes = [path for path, _ in jax.tree.leaves_with_path(tree)]
    short = [_key_names(path, format_1, places=False) for path in routes]
    if len(set(short)) == len(short) and ("optimizer",) not in short:
        return short
    return [_key_names(path, format_1, places=True) for path in routes]


def _as_dicts(tree: PyTree, format_1: bool = False) -> Tree:
    return unflatten_dict(dict(zip(_names(tree, format_1), jax.tree.leaves(tree), strict=True)))


def require_fit(stored: Tree, wanted: Tree, run: epath.Path | str) -> None:
    """Refuses stored arrays of other shapes, as after a change to outside code."""
    found = flatten_dict(stored)
    for path, x in flatten_dict(wanted).items():
        if path != ("bank",) and (path not in found or tuple(found[path].shape) != np.shape(x)):
            raise InputError(
                f"{run} has no {'/'.join(path)} of shape {list(np.shape(x))}. Use the code and the "
                "data.image_size that it was trained with."
            )


def _sharded(state: PyTree) -> PyTree:
    return jax.tree.map_with_path(lambda path, _: path[0].key == "bank", state)


def restore(run: epath.Path, like: PyTree) -> tuple[int, PyTree]:
    """Returns the newest sound state, mapped. `like` has the shapes of its global arrays.

    Each host reads only its own rows of the bank. Damaged checkpoints are renamed, to stay clear
    of the steps that will be saved again.
    """

    def how(x: jax.ShapeDtypeStruct, sharded: bool) -> ocp.ArrayRestoreArgs:
        sharding = devices.global_sharding(sharded)  # Not strict: the bank's padding may change.
        return ocp.ArrayRestoreArgs(sharding=sharding, global_shape=x.shape, strict=not sharded)

    folder, format_1 = run / "checkpoints", False

    def args_for(stored: Tree) -> Tree:
        nonlocal format_1
        format_1 = "log_z" in stored
        require_fit(stored, _as_dicts(like, format_1), run)
        return _as_dicts(jax.tree.map(how, like, _sharded(like)), format_1)

    step, tree = _newest_sound(run, lambda step: _read(_folder(run, step), args_for))
    for later, path in _whole(run) if devices.is_first_host() else []:
        if later > step:
            names = (folder / f"{later}.damaged{n or ''}" for n in itertools.count())
            path.rename(next(name for name in names if not name.exists()))

    flat = flatten_dict(tree)
    state = jax.tree.unflatten(jax.tree.structure(like), [flat[x] for x in _names(like, format_1)])
    return step, devices.to_mapped(state, _sharded(like))


class Saver(contextlib.AbstractContextManager["Saver"]):
    """Writes in the background. Older checkpoints go only once a newer one is whole."""

    def __init__(self, run: epath.Path, keep: int):
        self._run, self._folder, self._keep = run, run / "checkpoints", keep
        # The callback comes just before the new checkpoint is whole, so one too many stays.
        options = ocp.options.AsyncOptions(post_finalization_callback=self._prune)
        self._orbax = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler(), async_options=options)
        if devices.is_first_host():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._remove_unfinished()

    def _remove_unfinished(self) -> None:
        whole = [path.name for _, path in _whole(self._run)]
        for path in paths.children(self._folder):
            unmarked = _NAME.fullmatch(path.name) and path.name not in whole
            if unmarked or ".orbax-checkpoint-tmp" in path.name or path.name.endswith(".deleting"):
                path.rmtree()

    def _prune(self) -> None:
        if not devices.is_first_host():
            return
        whole = _whole(self._run)
        kept = [path.name for _, path in sorted(dict(reversed(whole)).items())[-self._keep :]]
        for path in (path for _, path in whole if path.name not in kept):
            layout.require_owner(self._run)
            if not paths.is_url(path):  # First make it cease to be a checkpoint, in one move.
                path = path.rename(self._folder / f"{uuid.uuid4().hex}.deleting")
            else:
                (path / _MARKER).unlink()
            path.rmtree()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except RunError:
            raise
        except Exception as error:
            kept = " Earlier ones are intact."
            message = f"Cannot save a checkpoint in {self._folder}: {_cause(error)}.{kept}"
            raise RunError(message) from error

    def write(self, step: int, tree: Tree, unfitted: bool = False) -> None:
        tree = tree | {"checksums": {name: _checksum(tree[name]) for name in sorted(tree)}}
        with self._explained():
            if devices.is_first_host():
                layout.require_owner(self._run)
            name = f"{step}{_UNFITTED if unfitted else ''}"
            self._orbax.save(self._folder / name, args=ocp.args.PyTreeSave(tree))

    def save(self, step: int, state: PyTree, unfitted: bool = False) -> PyTree:
        """Takes the mapped state, and gives it back once it has been copied off the devices.

        `unfitted` says that the step will be saved again, with its read-out.
        """
        whole = devices.to_global(state, _sharded(state))
        self.write(step, _as_dicts(whole), unfitted)
        return devices.to_mapped(whole, _sharded(whole))

    def check(self) -> None:
        with self._explained():
            self._orbax.check_for_errors()

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind is None or jax.process_count() == 1:  # After an error, other hosts may be gone.
            with self._explained():
                self._orbax.wait_until_finished()
                self._orbax.close()
                self._prune()
