"""Whole commands' time and memory, on 10,000 and 100,000 of CIFAR-10 and Fashion-MNIST."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import folders
from benchmarks.measuring import MAIN, parser


def cost(*arguments: object) -> str:
    start = time.perf_counter()
    child = subprocess.Popen([*MAIN, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert not status
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1e3:.0f} MB"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("run")
    options.add_argument("source", help="CIFAR-10")
    given = options.parse_args()
    print("| Pictures | First `search` | `search` | `select --count=100` | `duplicates` |")
    for count in 10_000, 100_000:
        with tempfile.TemporaryDirectory() as root:
            for n, source in enumerate((given.source, "fashion")):
                split = folders.drawn(folders.opened(source).train, count // 2)
                folders.write(split, Path(root, f"pictures/{n}"))
            run = shutil.copytree(given.run, f"{root}/run"), f"--gallery={root}/pictures"
            commands = [("search", *run, "0/000000.jpg")] * 2
            commands += [("select", *run, "--count=100"), ("duplicates", *run, "--json")]
            print(f"| {count:,} |", *(f"{cost(*x)} |" for x in commands), flush=True)


if __name__ == "__main__":
    main()
