"""InstDisc (Wu et al., CVPR 2018): image embeddings without labels.

The names in `__all__`, here and in `method` and `models`, are public. The rest is internal.
"""

import importlib
from typing import Any

# Imported on first use, so that `instdisc --help` does not wait for JAX.
_MODULES = {
    "compare": "api.comparing",
    "Encoder": "gallery.encoder",
    "Framing": "data.crops",
    "Gallery": "api.gallery",
    "import_run": "api.training",
    "InputError": "errors",
    "knn_predict": "evaluate.knn",
    "load": "api.run",
    "nce_loss": "method.losses",
    "preset": "config",
    "train": "api.training",
}
__all__ = list(_MODULES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
