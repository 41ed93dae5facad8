"""Weighted kNN of 10,000 queries against an ImageNet-sized bank, against the bare product."""

import jax
import numpy as np

from benchmarks.measuring import Spread, parser, seconds, sized, with_peak
from instdisc_jax import devices
from instdisc_jax.evaluate import knn

ROWS, QUERIES, DIM = sized(1_281_167, 3000), sized(10_000, 1000), 128


def main() -> None:
    parser(__doc__).parse_args()
    rng = np.random.default_rng(0)
    gallery, queries = (rng.standard_normal((n, DIM), np.float32) for n in (ROWS, QUERIES))
    labels, shards = rng.integers(0, 1000, ROWS), devices.split(devices.take_share(gallery))
    jax.block_until_ready(shards)

    def ours(count: int = QUERIES) -> None:
        knn.rank(shards, labels, queries[:count], k=200, temperature=0.07)

    # The whole product would take 51 GB, so it goes through one block that stays in the cache.
    block = np.empty((2000, 1000), np.float32)

    def bare() -> None:
        for start in range(0, ROWS, len(block)):
            rows = gallery[start : start + len(block)]
            for some in queries.reshape(-1, block.shape[1], DIM):
                np.matmul(rows, some.T, out=block[: len(rows)])

    _, memory = with_peak(lambda: ours(2048))  # With compiling.
    rounds = [(seconds(bare), *with_peak(lambda: seconds(ours))) for _ in range(3)]
    product, time, more = (Spread.of(values) for values in zip(*rounds, strict=True))
    print(f"NumPy's bare product: {product:.1f} s")
    print(f"kNN: {time:.1f} s, {time.median / product.median:.2f} times as long")
    print(f"Memory beyond the bank: at most {memory + more.high:.0f} MB")


if __name__ == "__main__":
    main()
