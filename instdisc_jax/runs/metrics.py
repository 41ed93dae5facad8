"""A run's metrics.jsonl and TensorBoard events."""

import json
import math
from typing import Any

from etils import epath

from instdisc_jax.runs import layout


def read(path: epath.Path) -> list[dict[str, Any]]:
    """One record for each logged step. A line that a kill cut short is passed over."""
    file, records = path / "metrics.jsonl", []
    for line in file.read_bytes().splitlines() if file.exists() else []:
        try:
            records.append(json.loads(line))
        except ValueError:
            continue
    return records


class Writer:
    """Goes on from `step`. Later records go, since those steps are about to be taken again."""

    def __init__(self, path: epath.Path, step: int):
        from tensorboardX import SummaryWriter

        self._file = path / "metrics.jsonl"
        self._lines = [json.dumps(r) + "\n" for r in read(path) if r["step"] <= step]
        self._rewrite()
        self._events = SummaryWriter(str(path / "tensorboard"), purge_step=step + 1)

    def _rewrite(self) -> None:
        layout.write_whole(self._file, "".join(self._lines).encode())

    def write(self, step: int, values: dict[str, float]) -> None:
        finite = {name: x if math.isfinite(x) else None for name, x in values.items()}
        self._lines.append(json.dumps({"step": step, **finite}) + "\n")
        if layout.is_local(self._file):
            with self._file.open("a") as file:
                file.write(self._lines[-1])
        for name, value in finite.items():
            if value is not None:
                self._events.add_scalar(name, value, step)

    def flush(self) -> None:
        if not layout.is_local(self._file):  # A bucket cannot append.
            self._rewrite()

    def close(self) -> None:
        self.flush()
        self._events.close()
