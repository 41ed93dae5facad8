"""Every choice that depends on the kind of device, made in one table."""

import functools
import os
import platform
from pathlib import Path
from typing import Any, NamedTuple

import jax


class Hardware(NamedTuple):
    is_cpu: bool
    full_kernels: tuple[str, str]  # Of `models.kernels`, to train and to embed, in float32
    half_kernels: tuple[str, str]  # and with `model.half_precision`.
    compiler_options: dict[str, Any]
    gathered_numbers: int  # Of the bank's drawn rows, held at a time. A CPU's must fit its cache.
    searched_rows: int  # Scored at a time in a search for neighbours.
    embedded_pixels: int  # The most in a batch. Beyond it, a CPU only spends memory.
    fused_muon_iterations: int  # Fusing needs full float32 products, which only a CPU gives free.
    loader_processes: bool  # Whether decoding may be worth processes beside the trainer.
    # Whether `activations`, `bank`, `bundles`, `colour` and `moments` use the forms that save a GPU
    # kernels and trips to memory. They give the plain forms' results, up to rounding.
    gpu_forms: bool = False


# The default scheduler runs independent work side by side, and so holds twice the memory.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
if platform.machine() == "x86_64":  # YNNPACK's sums are the quickest there, and Eigen's products.
    _CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
    _CPU_OPTIONS["xla_cpu_prefer_vector_width"] = 512

CPU = Hardware(
    is_cpu=True,
    full_kernels=("cpu", "onednn"),
    half_kernels=("cpu", "onednn"),
    compiler_options=_CPU_OPTIONS,
    gathered_numbers=0,
    searched_rows=2048,
    embedded_pixels=16 * 224**2,
    fused_muon_iterations=5,
    loader_processes=False,
)
BFLOAT16_CPU = CPU._replace(half_kernels=("onednn_bfloat16", "onednn_bfloat16"))
ACCELERATOR = Hardware(
    is_cpu=False,
    full_kernels=("xla", "xla"),
    half_kernels=("xla_bfloat16", "xla"),
    compiler_options={},
    gathered_numbers=2**23,
    searched_rows=65_536,
    embedded_pixels=2**40,
    fused_muon_iterations=1,
    loader_processes=True,
    gpu_forms=True,
)
TPU = ACCELERATOR._replace(gpu_forms=False)  # Its compiler fuses in other ways.


@functools.cache
def has_bfloat16(description: Path = Path("/proc/cpuinfo")) -> bool:
    """Returns whether Linux lists bfloat16 instructions for this x86 processor."""
    flags = description.read_text().split() if description.exists() else []
    return "avx512_bf16" in flags or "amx_bf16" in flags


def current() -> Hardware:
    """Returns this machine's row. INSTDISC_CPU_BFLOAT16=0 or 1 overrides what the CPU has."""
    if jax.default_backend() != "cpu":
        return TPU if jax.default_backend() == "tpu" else ACCELERATOR
    wanted = os.environ.get("INSTDISC_CPU_BFLOAT16")
    return BFLOAT16_CPU if (wanted == "1" if wanted else has_bfloat16()) else CPU
