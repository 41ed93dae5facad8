"""The device axis: `pmap`, and moving arrays on and off it.

Shapes throughout the package: P devices in all, L of them on this host; a global batch of B, of
which a device has b. A *mapped* array has a leading axis of P, one slice on each device.
"""

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree, Shaped

from instdisc_jax.method import hardware

AXIS = "devices"
_SCHEDULER = "xla_cpu_scheduler_type"


class _Stop:
    """A signal's request to stop. All hosts launch the same programs in the same order, so JAX can
    name one launch at which they all hear of it. It expects them to be counted from 1.
    """

    requested = False
    deferred = False  # While there is something to save first.
    _launches = 0

    def poll(self) -> None:
        if jax.distributed.is_initialized() and jax.config.values["jax_enable_preemption_service"]:
            self._launches += 1
            self.requested |= multihost_utils.reached_preemption_sync_point(self._launches)
        if self.requested and not self.deferred:
            self.requested = False
            raise KeyboardInterrupt


stop = _Stop()


class Pmapped:
    """`jax.pmap`, compiled for each set of shapes that it meets.

    On several hosts a plain pmap takes each host's part of an array, and rebuilds every argument
    and result in Python at each call. Its compiled form takes and gives the whole arrays.
    """

    def __init__(
        self, function: Callable[..., Any], donate: tuple[int, ...] = (), concurrent: bool = False
    ):
        self._concurrent = concurrent  # Run independent work side by side, at a cost in memory.
        self.on_a_device, self.donate = function, donate  # To compile for devices that are absent.
        self.function = jax.pmap(function, axis_name=AXIS, donate_argnums=donate)
        self._compiled: dict[Any, jax.stages.Compiled] = {}

    def compile(self, *arguments: PyTree) -> jax.stages.Compiled:
        leaves, structure = jax.tree.flatten(arguments)
        key = structure, *((x.shape, x.dtype) for x in leaves)
        if key not in self._compiled:
            local = jax.tree.map(_this_host, arguments) if jax.process_count() > 1 else arguments
            options = dict(hardware.current().compiler_options)
            if self._concurrent and _SCHEDULER in options:
                options[_SCHEDULER] = "CPU_SCHEDULER_TYPE_CONCURRENCY_OPTIMIZED"
            self._compiled[key] = self.function.lower(*local).compile(options)
            if platform.libc_ver()[0] == "glibc":  # It keeps hundreds of MB that compiling freed.
                ctypes.CDLL(None).malloc_trim(0)
        return self._compiled[key]

    def __call__(self, *arguments: PyTree) -> Any:
        stop.poll()
        return self.compile(*arguments)(*arguments)


pmap = Pmapped


# On the host.


@functools.cache
def _mesh() -> Mesh:
    """Returns all devices in pmap's order, which is host by host."""
    hosts = range(jax.process_count())
    return Mesh([device for host in hosts for device in jax.local_devices(host)], (AXIS,))


def _put(tree: PyTree) -> PyTree:
    """Turns this host's arrays [L, ...] into mapped arrays."""
    return jax.make_array_from_process_local_data(global_sharding(True), tree)


def _this_host(x: Shaped[Array, "P ..."]) -> Shaped[Array, "L ..."]:
    """Returns this host's part of a mapped array, without a copy."""
    return jax.make_array_from_single_device_arrays(
        (jax.local_device_count(), *x.shape[1:]),
        NamedSharding(_mesh().local_mesh, _spec(True)),
        [shard.data for shard in x.addressable_shards],
    )


def replicate(tree: PyTree) -> PyTree:
    """Turns host arrays [...] into mapped arrays [P, ...]."""
    local = jax.local_device_count()
    return _put(jax.tree.map(lambda x: np.broadcast_to(x, (local, *np.shape(x))), tree))


def split(tree: PyTree) -> PyTree:
    """Turns this host's arrays [L * b, ...] into mapped arrays [P, b, ...]."""
    local = jax.local_device_count()
    return _put(jax.tree.map(lambda x: x.reshape(local, len(x) // local, *x.shape[1:]), tree))


def first(tree: PyTree) -> PyTree:
    """Returns the first device's part of mapped arrays, on the host. Waits for the device."""
    return jax.tree.map(lambda x: np.asarray(x.addressable_data(0))[0], tree)


def joined(x: Shaped[Array, "P b ..."]) -> Shaped[np.ndarray, "L*b ..."]:
    """Undoes `split`. Waits for the device."""
    return np.asarray(_this_host(x)).reshape(-1, *x.shape[2:])


def round_up(count: int) -> int:
    """Returns the least multiple of the device count that holds `count` items."""
    return count + -count % jax.device_count()


def host_share(count: int) -> range:
    """Returns the items that this host's devices take. Those from `count` on are padding."""
    size = round_up(count) // jax.process_count()
    return range(jax.process_index() * size, (jax.process_index() + 1) * size)


def take_share(x: Shaped[np.ndarray, "N ..."], padding: int = 0) -> Shaped[np.ndarray, "n ..."]:
    """Returns this host's share of `x`, which every host has whole."""
    rows = host_share(len(x))
    part = x[rows.start : rows.stop]
    if len(part) == len(rows):
        return part
    return np.concatenate([part, np.full((len(rows) - len(part), *x.shape[1:]), padding, x.dtype)])


def is_first_host() -> bool:
    return jax.process_index() == 0


def from_all_hosts(x: Shaped[np.ndarray, "n ..."]) -> Shaped[np.ndarray, "hosts*n ..."]:
    """Joins every host's `x`, of one shape, in the hosts' order."""
    return x if jax.process_count() == 1 else multihost_utils.process_allgather(x, tiled=True)


def on_any_host(flag: bool) -> bool:
    return bool(from_all_hosts(np.array([flag])).any())


# Between mapped arrays and global ones, which have no device axis. `sharded` is a tree of flags:
# a sharded array is [P, R, ...] when mapped and [P * R, ...] when global; the rest are replicated.
# Both directions consume their input, so that a bank that fills the device is never held twice.


def _spec(sharded: bool) -> PartitionSpec:
    return PartitionSpec(AXIS) if sharded else PartitionSpec()


def global_sharding(sharded: bool) -> NamedSharding:
    return NamedSharding(_mesh(), _spec(sharded))


@functools.cache
def _reshaper(flags: tuple[bool, ...], to_global: bool) -> Callable[..., list[Array]]:
    plain, mapped = [_spec(flag) for flag in flags], [_spec(True)] * len(flags)
    reshape = jnp.squeeze if to_global else jnp.expand_dims
    function = jax.shard_map(
        lambda leaves: [reshape(x, 0) for x in leaves],
        mesh=_mesh(),
        in_specs=(mapped if to_global else plain,),
        out_specs=plain if to_global else mapped,
        check_vma=False,
    )
    return jax.jit(function, donate_argnums=0)


def to_global(tree: PyTree, sharded: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, _reshaper(tuple(jax.tree.leaves(sharded)), True)(leaves))


def to_mapped(tree: PyTree, sharded: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, _reshaper(tuple(jax.tree.leaves(sharded)), False)(leaves))
