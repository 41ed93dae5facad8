"""Runs `instdisc train SOURCE` with any other arguments, such as --teacher, and scores the run.

Accuracy is kNN on all pictures outside the training split. For a student, it also scores the
teacher, times both through their galleries, and times the exported classifier.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import instdisc_jax
from benchmarks import folders, labelled_sets
from benchmarks.measuring import Spread, instdisc, parser, seconds, sized, timings
from instdisc_jax.convert.importing import is_model
from instdisc_jax.data.split import Dataset, Split, joined
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.store import Store

MOST_FOR_TEACHER = 1500  # Queries.
_TIMED, _ROUNDS = sized((64, 1024), (8, 8)), sized(3, 1)  # Files for the teacher, and the student.


def accuracy(gallery: Any, labels: Any, queries: Any, truth: Any) -> float:
    return 100 * float(
        (instdisc_jax.knn_predict(gallery, labels, queries, 20, 0.1) == truth).mean()
    )


def _held_out(dataset: Dataset) -> Split:
    parts = [split for name, split in dataset.splits.items() if name != "train"]
    return joined(parts, [name for split in parts for name in split.ids])


def _files_per_second(run: Any, files: list[Path]) -> float:
    """As a new gallery embeds them, with their digests and sketches."""
    gallery = Collection(run.encoder, files, Store(None, run.encoder.loader))
    return len(files) / seconds(lambda: gallery.embeddings)


def _compare_speeds(teacher: Any, student: Any, dataset: Dataset) -> None:
    files = [Path(dataset.folder or "", name) for name in dataset.train.ids]
    turns = list(zip((teacher, student), _TIMED, strict=True))
    rounds = [[_files_per_second(x, files[:n]) for x, n in turns] for _ in range(_ROUNDS + 1)]
    slow, quick = np.array(rounds[1:]).T
    print(f"Files/s: teacher {Spread.of(slow):.1f}, student {Spread.of(quick):.0f}", end=", ")
    print(f"ratio {Spread.of(quick / slow):.1f}")


def _time_classifier(student: Any, photo: Path) -> None:
    import onnxruntime

    print(student.gallery().classifier().summary)
    with tempfile.TemporaryDirectory() as scratch:
        program, options = dict[str, Any](), onnxruntime.SessionOptions()
        exec(student.export("onnx", file := Path(scratch, "net.onnx"), classifier=True), program)
        options.intra_op_num_threads = 1
        program["session"] = session = onnxruntime.InferenceSession(file, options)
    pixels = {"images": program["prepare"](photo)[None]}
    model = Spread.of(timings(lambda: session.run(None, pixels), 200), 1000)
    whole = Spread.of(timings(lambda: program["classify"]([photo]), 200), 1000)
    print(f"ONNX Runtime on one thread: {model:.1f} ms; from the file, {whole:.1f} ms")


def _score(run: Any, timed: bool) -> None:
    gallery = run.gallery()
    dataset, ours = gallery.dataset, lambda split: gallery.embeddings_of(split)[0]
    train, test = dataset.train, _held_out(dataset)
    known = ours(train), train.labels()
    print(f"kNN on {len(test)}: {accuracy(*known, ours(test), test.labels()):.1f}")
    if not (name := run.settings.teacher):
        return
    teacher = instdisc_jax.load(run.path / "teacher" if is_model(name) else name)
    test, bank = folders.drawn(test, MOST_FOR_TEACHER), (run.bank, train.select(run.ids).labels())
    theirs = Collection(teacher.encoder, dataset, teacher.store).embeddings_of(test)[0]
    print(f"Against the teacher's {len(run.bank)} rows, kNN on {len(test)}:", end=" ")
    print(f"teacher {accuracy(*bank, theirs, test.labels()):.1f}", end=", ")
    print(f"student {accuracy(*bank, ours(test), test.labels()):.1f}", flush=True)
    if timed:
        _compare_speeds(teacher, run, dataset)
        _time_classifier(run, Path(gallery.path_of(test.ids[0])))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("source", type=Path, help="a folder with labelled splits")
    options.add_argument("--workdir", type=Path, required=True)
    options.add_argument("--draw", choices=("steel", "cifar100"), help="split that set's folder")
    options.add_argument("--timed", action="store_true", help="also measure a student's speed")
    given, rest = options.parse_known_args()
    source = given.workdir.parent / given.draw if given.draw else given.source
    if given.draw and not source.exists():
        sizes = (900, 870) if given.draw == "steel" else (5000, 1500, 100)
        getattr(labelled_sets, given.draw)(given.source, source, *sizes)
    start = time.perf_counter()
    print(instdisc("train", source, f"--workdir={given.workdir}", *rest), end="")
    print(f"{time.perf_counter() - start:.0f} s", *rest, flush=True)
    _score(instdisc_jax.load(given.workdir), given.timed)


if __name__ == "__main__":
    main()
