"""A run's metrics.jsonl and TensorBoard events. No failure of theirs stops or holds up a run."""

import contextlib
import json
import logging
import math
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from instdisc_jax.data import paths

log = logging.getLogger(__name__)

_LAST_UPLOAD_SECONDS = 20


def read(path: epath.Path) -> list[dict[str, Any]]:
    """Returns a record for each logged step, passing over a line that a kill cut short."""
    file, records = path / "metrics.jsonl", []
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return [r for r in records if isinstance(r, dict) and r.keys() >= {"step", "epoch"}]


def _finite(values: dict[str, float]) -> dict[str, float | None]:
    return {name: x if math.isfinite(x) else None for name, x in values.items()}


@contextlib.contextmanager
def _without_torch() -> Iterator[None]:
    """Hides PyTorch from tensorboardX, which would take seconds to import it."""
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules["torch"] is None:
            del sys.modules["torch"]


class Writer:
    """Goes on from `step`. Later records go, since those steps are about to be taken again.

    A bucket cannot append, so its log is written to a local folder, and copied in the background.
    """

    def __init__(self, path: epath.Path, step: int):
        with _without_torch():
            from tensorboardX.event_file_writer import EventsWriter
            from tensorboardX.proto.event_pb2 import SessionLog

        self._path, self._warned = path, set[str]()
        self.folder = Path(tempfile.mkdtemp() if paths.is_url(path) else path)
        self._upload = threading.Thread()
        self._uploaded: dict[Path, int] = {}  # Sizes.
        self._records = self._events = None
        self.last: dict[str, Any] = {}  # The newest record.
        with self._tolerated("metrics.jsonl"):  # What could not be read is not overwritten.
            kept = [record for record in read(path) if record["step"] <= step]
            self.last = kept[-1] if kept else {}
            self._rewrite(kept)
            self._records = self.folder / "metrics.jsonl"
        with self._tolerated("tensorboard"):
            (self.folder / "tensorboard").mkdir(exist_ok=True)
            # SummaryWriter's thread dies at the first error, and its full queue then blocks.
            self._events = EventsWriter(str(self.folder / "tensorboard/events"))
            self._add_event(step + 1, session_log=SessionLog(status=SessionLog.START))

    @contextlib.contextmanager
    def _tolerated(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Disks and buckets raise all kinds.
            if name not in self._warned:
                self._warned.add(name)
                log.warning("Cannot write %s: %s. Training goes on.", self._path / name, error)

    def _add_event(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        if self._events:
            self._events.write_event(Event(wall_time=time.time(), step=step, **content))
            self._events.flush()

    def describe(self, step: int, config: dict[str, Any]) -> None:
        """Shows the config in TensorBoard's Text tab, as code so that it is not read as markup."""
        from tensorboardX.summary import text

        lines = "\n".join(f"    {key} = {value!r}" for key, value in config.items())
        with self._tolerated("tensorboard"):
            self._add_event(step, summary=text("config", lines))

    def _rewrite(self, records: list[dict[str, Any]]) -> None:
        text = "".join(json.dumps(record) + "\n" for record in records)
        paths.write_atomic(self.folder / "metrics.jsonl", text.encode())

    def write(self, step: int, values: dict[str, float]) -> None:
        self.last = {"step": step, **_finite(values)}
        if self._records:
            with self._tolerated("metrics.jsonl"), self._records.open("a") as file:
                file.write(json.dumps(self.last) + "\n")
        self._add_scalars(step, values)

    def amend(self, step: int, values: dict[str, float]) -> None:
        """Adds values to a step's record."""
        if self._records:
            with self._tolerated("metrics.jsonl"):
                records = read(epath.Path(self.folder))
                self._rewrite([x | _finite(values) if x["step"] == step else x for x in records])
        self._add_scalars(step, values)

    def _add_scalars(self, step: int, values: dict[str, float]) -> None:
        scalars = [{"tag": k, "simple_value": x} for k, x in values.items() if math.isfinite(x)]
        with self._tolerated("tensorboard"):
            self._add_event(step, summary={"value": scalars})

    def _copy(self, after: threading.Thread) -> None:
        if after.is_alive():
            after.join()
        for file in sorted(self.folder.rglob("[!.]*")):
            name = file.relative_to(self.folder)
            with self._tolerated(name.parts[0]):
                if file.is_file() and self._uploaded.get(name) != file.stat().st_size:
                    self._uploaded[name] = (self._path / name).write_bytes(file.read_bytes())

    def flush(self) -> None:
        if paths.is_url(self._path):
            self._upload = threading.Thread(target=self._copy, args=(self._upload,), daemon=True)
            self._upload.start()

    def close(self) -> None:
        with self._tolerated("tensorboard"):
            if self._events:
                self._events.close()
        if paths.is_url(self._path):
            self.flush()
            self._upload.join(_LAST_UPLOAD_SECONDS)
            shutil.rmtree(self.folder, ignore_errors=True)
