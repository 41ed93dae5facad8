"""Compiles presets for H100 cards with XLA's GPU compiler, on a machine that needs no card.

Prints one card's memory, kernels and traffic. They are the compiler's plans and our estimates, and
are not a speed. `make h100 ARGS=...` installs the compiler and runs this.

Memory is one program's arguments, results and temporaries. It leaves out cuDNN's workspaces, the
CUDA context and the buffers between cards, and JAX takes only 75% of a card unless
XLA_PYTHON_CLIENT_MEM_FRACTION says otherwise. On a real card the compiler times its choices, and
may choose other kernels.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks import hlo
from benchmarks.measuring import parser
from instdisc_jax import config, devices
from instdisc_jax.data.batches import RESIDENT_BYTES
from instdisc_jax.gallery import neighbors
from instdisc_jax.method import hardware
from instdisc_jax.runs import embedding
from instdisc_jax.settings.keys import Settings
from instdisc_jax.settings.resolve import DataFacts, Machine, resolve
from instdisc_jax.training import recipe

# The H100 SXM's published limits, in the fields of XLA's GpuTargetConfigProto.
CARD: dict[str, Any] = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 85_000_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 65536,
    "registers_per_core_limit": 65536,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
}
_FIELDS = " ".join(f"{key}: {value}" for key, value in CARD.items())
_TARGET = (
    f"gpu_device_info {{ {_FIELDS} cuda_compute_capability {{ major: 9 }} }} "
    'platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } '
    'runtime_version { major: 13 } device_description_str: "H100"'
)
_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0}  # Autotuning times kernels on a card.
# These shorten the work on each kernel's machine code, which changes none of our counts.
_OPTIONS |= {"xla_backend_optimization_level": 0, "xla_gpu_disable_gpuasm_optimizations": True}

IMAGENET, CIFAR = DataFacts(1_281_167, 375), DataFacts(50_000, 32)
# The presets for accelerators, and the data that each is compiled for.
PRESETS = dict.fromkeys(["cifar10", "cifar10_fast", "cifar10_best"], CIFAR)
PRESETS |= dict.fromkeys(["imagenet_resnet18", "imagenet", "imagenet_best"], IMAGENET)
PRESETS |= {"imagenet_pod": IMAGENET, "auto": DataFacts(10_000, 375)}


class Program(NamedTuple):
    """What one card does."""

    memory: int  # Bytes of the arguments, the results and the temporaries together.
    temporary: int
    kernels: list[hlo.Kernel]

    @property
    def launches(self) -> int:
        return sum(kernel.launches for kernel in self.kernels)

    @property
    def traffic(self) -> float:
        return sum(kernel.traffic for kernel in self.kernels)


class Job(NamedTuple):
    settings: Settings
    rows: int
    cards: int


@contextlib.contextmanager
def on_cards(preset: str, cards: int, rows: int = 0, **changes: Any) -> Iterator[Job]:
    """Makes the package choose as on an accelerator, and gives the preset as resolved there."""
    data = PRESETS.get(preset, IMAGENET)
    data = data._replace(images=rows or data.images)
    machine = Machine(False, cards, 16, CARD["device_memory_size"])
    with mock.patch.object(hardware, "current", lambda: hardware.ACCELERATOR):
        values = config.flatten(config.preset(preset)) | changes
        yield Job(resolve(values, data, machine), data.images, cards)


def _compile(function: devices.Pmapped, cards: int, *arguments: Any) -> Program:
    """Compiles for arguments of these shapes on each card.

    `pmap` cannot be given absent devices, so its function is mapped here as `pmap` would map it.
    """
    found = topologies.get_topology_desc("", "cuda", target_config=_TARGET, topology=f"1x1x{cards}")
    mesh, spec = Mesh(found.devices, (devices.AXIS,)), PartitionSpec(devices.AXIS)

    def on_a_card(*mapped: Any) -> Any:
        result = function.on_a_device(*jax.tree.map(lambda x: x[0], mapped))
        return jax.tree.map(lambda x: x[None], result)

    def on_every_card(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((cards, *x.shape), x.dtype, sharding=NamedSharding(mesh, spec))

    whole = jax.shard_map(on_a_card, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    jitted = jax.jit(whole, donate_argnums=function.donate)
    lowered = jitted.lower(*jax.tree.map(on_every_card, arguments))
    compiled = lowered.compile(hardware.current().compiler_options | _OPTIONS)
    plan: Any = compiled.memory_analysis()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    temporary = plan.temp_size_in_bytes
    return Program(held + temporary, temporary, hlo.kernels(compiled.as_text() or ""))


def _state(job: Job) -> Any:
    """Returns the shapes of one card's state."""
    state = recipe.state_shapes(job.settings, job.rows)
    shard = state["bank"].shard.update(shape=(-(-job.rows // job.cards), job.settings.model.dim))
    return state | {"bank": dataclasses.replace(state["bank"], shard=shard)}


def step(job: Job) -> Program:
    s, shaped = job.settings, jax.ShapeDtypeStruct
    size, stored = s.train.batch_size // job.cards, s.data.stored_size
    views, side = (1, stored) if stored else (s.augment.views, s.data.image_size)
    batch = {"index": shaped((size,), np.int32), "valid": shaped((size,), bool)}
    if stored and job.rows * side**2 * 3 <= RESIDENT_BYTES:
        batch["table"] = shaped((job.rows, views, side, side, 3), np.uint8)
    else:
        batch["images"] = shaped((size, views, side, side, 3), np.uint8)
    return _compile(recipe.build_step(s, job.rows), job.cards, _state(job), batch)


def embed(job: Job) -> Program:
    """One batch of the embedding pass."""
    state, embedder = _state(job), embedding.Embedder.of(job.settings, None)
    size, side = -(-embedder.batch_size(job.rows) // job.cards), job.settings.data.image_size
    pixels = jax.ShapeDtypeStruct((size, side, side, 3), np.uint8)
    forward: Any = embedding._forward(embedder.architecture, ("embedding",), embedder.mirror)
    return _compile(forward, job.cards, (state["params"], state["stats"]), pixels)


def search(job: Job) -> Program:
    """One block of queries of the kNN search in the bank."""
    shard, k = _state(job)["bank"].shard, job.settings.eval.k
    groups = len(shard) // neighbors._group_size(len(shard), k)
    size = min(neighbors._QUERIES, max(neighbors._MOST_SCORES // groups, 1))
    tags = jax.ShapeDtypeStruct((len(shard),), np.int32)
    queries = jax.ShapeDtypeStruct((size, shard.shape[1]), np.float32)
    searcher: Any = neighbors._searcher(k)
    return _compile(searcher, job.cards, shard, tags, queries)


PROGRAMS = {"step": step, "embed": embed, "search": search}


def _print_sources(program: Program) -> None:
    by_source = collections.defaultdict(list)
    for kernel in sorted(program.kernels):
        by_source[kernel.source].append(kernel)
    for source, kernels in by_source.items():
        part = program._replace(kernels=kernels)
        print(f"| | | {source} | | {part.launches:,} | {part.traffic / 1e9:.1f} |")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("presets", nargs="*", default=list(PRESETS), metavar="PRESET")
    options.add_argument("--cards", type=int, nargs="+", default=[1, 8])
    options.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    options.add_argument("--rows", type=int, default=0, help="default: the preset's data set's")
    options.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys")
    options.add_argument("--sources", action="store_true", help="also count file by file")
    given = options.parse_args()
    jax.config.update("jax_platforms", "cpu")  # Else JAX looks for a driver.
    pairs = (pair.partition("=") for pair in given.set)
    changes = {key: config.parse(key, text) for key, _, text in pairs}

    print("| Preset | Cards | Program | Memory, GB | Kernels | Traffic, GB |\n" + "|---" * 6 + "|")
    for preset in given.presets:
        for cards in given.cards:
            with on_cards(preset, cards, given.rows, **changes) as job:
                for name in given.programs:
                    x = PROGRAMS[name](job)
                    figures = f"{x.memory / 1e9:.1f} | {x.launches:,} | {x.traffic / 1e9:.1f}"
                    print(f"| `{preset}` | {cards} | {name} | {figures} |", flush=True)
                    if given.sources:
                        _print_sources(x)


if __name__ == "__main__":
    main()
