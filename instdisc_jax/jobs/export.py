"""What `embed` writes: NumPy's arrays, or a Parquet table that Embedding Atlas opens."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from etils import epath
from jaxtyping import Float

from instdisc_jax.data import paths
from instdisc_jax.data.spreadsheet import readable
from instdisc_jax.gallery import projection, thumbnails
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.neighbors import NEIGHBORS, others

_THUMBNAIL_BYTES = 3000


def write(gallery: Collection, path: epath.Path) -> None:
    """Writes the kind of file that the path's suffix names."""
    with paths.replacing(path) as file:
        if path.suffix.lower() == ".npz":
            ids, classes = np.array(gallery.ids), np.array(gallery.dataset.classes, str)
            labels = gallery.labels()
            np.savez(file, ids=ids, embeddings=gallery.embeddings, labels=labels, classes=classes)
        else:
            pq.write_table(_table(gallery, gallery.dataset.classes), file)


def _lists(x: Float[np.ndarray, "n k"]) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.arange(len(x) + 1) * x.shape[1], x.ravel())


def _table(gallery: Collection, classes: list[str]) -> pa.Table:
    count = len(gallery.ids)
    similarity, rows = others(gallery.embeddings, np.arange(count), NEIGHBORS)
    x, y = projection.project(gallery.embeddings, rows).T
    neighbors = [_lists(rows), _lists(np.maximum(1 - similarity, 0))]
    labels = [readable(classes[n]) if n >= 0 else None for n in gallery.labels().tolist()]
    table = {
        "id": list(map(readable, gallery.ids)),
        "label": pa.array(labels, pa.string()),
        "embedding": _lists(gallery.embeddings),
        "projection_x": x,
        "projection_y": y,
        "neighbors": pa.StructArray.from_arrays(neighbors, ["ids", "distances"]),
        "image": thumbnails.of(gallery, range(count), _THUMBNAIL_BYTES),
    }
    return pa.table(table)
