"""Groups of near-copies. The embeddings propose pairs, and the pixels confirm them.

No threshold on the embeddings alone suits every encoder and every collection: to some, two cats
are closer than a photo and its recompressed copy.
"""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.sparse import coo_array, csgraph

from instdisc_jax.data.workers import cores
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate.neighbors import nearest
from instdisc_jax.explore.gallery import Gallery

THRESHOLD = 0.9
_SUSPECT = 50  # A larger group is more often a chain of look-alikes than copies of one picture.
_CANDIDATES = 10  # For each picture. Larger groups join up through their members.
_ALIGNMENT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3)
_LEAST_OVERLAP = 0.5
_PAIRS = 4096  # In a thread's turn.

Sketch = UInt8[np.ndarray, "S S"]


def _detail(x: Float[np.ndarray, "S S"]) -> Float[np.ndarray, "S S"]:
    """Without the broad layout, which unrelated pictures often share."""
    return cv2.GaussianBlur(x, (0, 0), 0.7) - cv2.GaussianBlur(x, (0, 0), 2.0)


def likeness(first: Sketch, second: Sketch) -> float:
    """The correlation of two pictures' detail, once one is moved and scaled onto the other."""
    if np.array_equal(first, second):  # Blank pictures too, which have no correlation.
        return 1.0
    a, b = first.astype(np.float32), second.astype(np.float32)
    try:
        start = np.eye(2, 3, dtype=np.float32)
        _, warp = cv2.findTransformECC(
            a, b, start, cv2.MOTION_AFFINE, _ALIGNMENT, np.ones_like(second), 3
        )
    except cv2.error:  # The alignment found nothing in common.
        return 0.0
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(b, warp, a.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    inside = cv2.warpAffine(np.ones_like(b), warp, a.shape, flags=flags) > 0.99
    if inside.mean() < _LEAST_OVERLAP:
        return 0.0
    x, y = _detail(a)[inside], _detail(np.where(inside, moved, a))[inside]
    return float(x @ y / np.sqrt((x @ x) * (y @ y) + 1e-6))


def candidates(embeddings: Float[np.ndarray, "N D"]) -> Int[np.ndarray, "pairs 2"]:
    _, rows = nearest(embeddings, embeddings, _CANDIDATES + 1)
    pairs = np.sort(np.c_[np.arange(len(rows)).repeat(rows.shape[1]), rows.ravel()], axis=1)
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


def check_threshold(threshold: float) -> None:
    if not 0 < threshold <= 1:
        raise InputError(f"--threshold={threshold} must be above 0 and at most 1.")


def caution(found: list[list[int]]) -> str:
    """What to tell the user about these groups, if anything."""
    if not found or len(found[0]) <= _SUSPECT:
        return ""
    return (
        f"The largest group has {len(found[0]):,} pictures. Similar objects on a plain background "
        "can pass for copies; if these are not, try instdisc duplicates --threshold=0.99."
    )


def groups(gallery: Gallery, threshold: float = THRESHOLD) -> list[list[int]]:
    """Rows joined by chains of pairs whose likeness reaches the threshold; largest group first."""
    sketches, pairs = gallery.sketches, candidates(gallery.embeddings)

    def confirmed(some: Int[np.ndarray, "n 2"]) -> Int[np.ndarray, "m 2"]:
        values = np.array([likeness(sketches[a], sketches[b]) for a, b in some.tolist()])
        return some[values >= threshold]

    with ThreadPoolExecutor(cores()) as pool:
        turns = np.array_split(pairs, len(pairs) // _PAIRS + 1)
        links = np.concatenate(list(pool.map(confirmed, turns)))
    graph = coo_array((np.ones(len(links)), links.T), shape=(len(sketches),) * 2)
    _, component = csgraph.connected_components(graph, directed=False)
    members: dict[int, list[int]] = {}
    for row in np.unique(links).tolist():
        members.setdefault(component[row], []).append(row)
    return sorted(members.values(), key=len, reverse=True)
