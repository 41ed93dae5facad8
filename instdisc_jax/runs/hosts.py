"""Makes sure that all hosts are about to do the same thing, or has them all refuse."""

import contextlib
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from instdisc_jax import devices
from instdisc_jax.data.split import Dataset, Numbered
from instdisc_jax.errors import AllRefuse, InputError
from instdisc_jax.runs import layout
from instdisc_jax.settings.keys import Settings

# Where a host finds its images, and how it reads them.
_PER_HOST = ("data.source", "data.tfds_dir", "data.workers", "data.processes", "data.cache_dir")
_BLOCK = 1000  # Ids that are compared by one checksum.


def _exchange(value: Any) -> list[Any]:
    """Returns every host's JSON value."""
    text = json.dumps(value).encode()
    longest = devices.from_all_hosts(np.array([len(text)])).max()
    every = devices.from_all_hosts(np.frombuffer(text.ljust(longest), np.uint8)[None])
    return [json.loads(row.tobytes()) for row in every]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Raises any host's wrong input on all. Within it, hosts must not wait for each other."""
    ours = ""
    try:
        yield
    except InputError as error:
        if jax.process_count() == 1:
            raise
        ours = str(error)
    for host, problem in enumerate(_exchange(ours)):
        if problem:
            raise AllRefuse(f"On host {host}: {problem}")


def require_same(facts: dict[str, Any]) -> None:
    first, *others = _exchange(facts)
    for host, theirs in enumerate(others, 1):
        for name in first | theirs:
            if first.get(name) != theirs.get(name):
                raise AllRefuse(
                    f"The hosts differ in {name}: host 0 has {first.get(name)}, and host {host} "
                    f"has {theirs.get(name)}. Give all the same command, packages and pictures."
                )


def require_same_setup(settings: Settings, dataset: Dataset) -> None:
    if jax.process_count() == 1:
        return
    # Two checkouts may have one version number.
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = zlib.crc32(b"".join(x.read_bytes() for x in sources if x.parent.name != "configs"))
    versions = {f"the version of {name}": x for name, x in layout.versions().items()}
    require_same(versions | {"the checksum of instdisc_jax's code": code})
    require_same({"the splits": list(dataset.splits)})
    for name, split in dataset.splits.items():
        require_same({f"the number of pictures in {name}": len(split)})
        _require_same_texts(f"the id of {name}'s picture", split.ids)
        sums = split.checksums()
        require_same({f"the checksum of {split.ids[int(row)]}": x for row, x in sums.items()})
    require_same({"the number of classes": len(dataset.classes)})
    _require_same_texts("the name of class", dataset.classes)
    require_same({key: x for key, x in settings.flat().items() if key not in _PER_HOST})


def _require_same_texts(what: str, texts: Sequence[str]) -> None:
    """Compares lists that have one length on all hosts, sending only a block that differs."""
    starts = range(0, 1 if isinstance(texts, Numbered) else len(texts), _BLOCK)
    blocks = [range(start, min(start + _BLOCK, len(texts))) for start in starts]
    sums = [zlib.crc32(ascii([texts[row] for row in rows]).encode()) for rows in blocks]
    for rows, *found in zip(blocks, *_exchange(sums), strict=False):
        if len(set(found)) > 1:
            require_same({f"{what} {row}": texts[row] for row in rows})
