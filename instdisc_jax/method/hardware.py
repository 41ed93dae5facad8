"""Every choice that depends on the kind of device, made in one table."""

import platform
from typing import Any, NamedTuple

import jax


class Hardware(NamedTuple):
    is_cpu: bool
    compiler_options: dict[str, Any]
    gathered_numbers: int  # Of the bank's drawn rows, held at a time. A CPU's must fit its cache.
    searched_rows: int  # Scored at a time in a search for neighbours.
    embedded_pixels: int  # The most in a batch. Beyond it, a CPU only spends memory.
    fused_muon_iterations: int  # Fusing needs full float32 products, which only a CPU gives free.
    loader_processes: bool  # Whether decoding may be worth processes beside the trainer.


# The default scheduler runs independent work side by side, and so holds twice the memory.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
if platform.machine() == "x86_64":  # YNNPACK's sums are the quickest there, and Eigen's products.
    _CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
    _CPU_OPTIONS["xla_cpu_prefer_vector_width"] = 512

CPU = Hardware(True, _CPU_OPTIONS, 0, 2048, 2**20, 5, False)
ACCELERATOR = Hardware(False, {}, 2**23, 65_536, 2**40, 1, True)


def current() -> Hardware:
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR
