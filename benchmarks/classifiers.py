"""The SVM and the softmax layer: against scikit-learn on Fashion-MNIST's pixels, and at scale."""

import functools
import time

import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from benchmarks import cut_demo
from benchmarks.measuring import (
    FASHION_MNIST,
    Spread,
    apart,
    parser,
    seconds,
    sized,
    timings,
    with_peak,
)
from instdisc_jax.evaluate import cached, labelled, results

C = 1.0
COUNT, STRIDE, WIDTH = sized((60_000, 1, 256), (100, 50, 16))
PEERS = {"svm": LinearSVC(C=C), "linear": LogisticRegression(C=C, max_iter=1000)}


def against_scikit_learn(kind: str) -> None:
    arrays = cut_demo.read(FASHION_MNIST)
    train, test = (
        labelled.Examples(
            arrays[f"{name}_images"][:COUNT].reshape(-1, 784)[:, ::STRIDE].astype(np.float32),
            arrays[f"{name}_labels"][:COUNT].astype(np.int32),
        )
        for name in ("train", "test")
    )
    ours = functools.partial(cached.classify, kind, train, test, cs=[C])
    took, top1 = Spread.of(timings(ours, 3)), results.accuracy(ours()[0], test.labels)["top1"]
    centre, scale = train.values.mean(0), np.sqrt(train.values.var(0).sum())
    start = time.perf_counter()
    peer = PEERS[kind].fit((train.values - centre) / scale, train.labels)
    theirs = 100 * peer.score((test.values - centre) / scale, test.labels)
    print(
        f"{kind}: ours {top1:.2f}% in {took:.1f} s; "
        f"scikit-learn {theirs:.2f}% in {time.perf_counter() - start:.1f} s"
    )


def at_scale(kind: str, count: int, width: int = WIDTH, classes: int = 10) -> None:
    """The whole protocol, sweep included, on overlapping clusters."""
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(0, 0.15, (classes, width)), rng.integers(0, classes, count, "i4")
    values = np.empty((count, width), jnp.bfloat16)
    for rows in np.array_split(np.arange(count), 100):
        values[rows] = centres[labels[rows]] + rng.standard_normal((len(rows), width))
    test = labelled.Examples(values[:1000], labels[:1000])
    work = functools.partial(cached.classify, kind, labelled.Examples(values, labels), test)
    _, memory = with_peak(work)
    print(
        f"{kind}, {count:,} × {width} features of {values.nbytes / 1e6:.0f} MB: "
        f"{seconds(work):.1f} s, and {memory:.0f} MB more with compiling"
    )


def main() -> None:
    parser(__doc__).parse_args()
    for kind in PEERS:
        apart(against_scikit_learn, kind)
        for count in sized([50_000, 500_000], [1000]):
            apart(at_scale, kind, count)


if __name__ == "__main__":
    main()
