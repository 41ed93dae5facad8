"""What a student keeps of its teacher, and how well the two agree. It needs no labels."""

import io
import time
import zipfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from instdisc_jax import devices
from instdisc_jax.data import paths
from instdisc_jax.data.split import Split
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import neighbors
from instdisc_jax.gallery.encoder import Encoder
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.runs.snapshot import Snapshot

_FILE = "teacher.npz"
_NEAREST = 10


class Teacher(NamedTuple):
    fingerprint: str  # Of its encoder.
    ids: Sequence[str]  # Of pictures that the student does not train on.
    embeddings: Float[np.ndarray, "n D"]  # The teacher's, of those.
    pictures_per_second: float


class Agreement(NamedTuple):
    """On the held-out pictures."""

    pictures: int
    cosine: float  # The mean, between the two embeddings of a picture.
    neighbors: int
    shared: float  # The share of the teacher's nearest rows in the bank that the student finds.
    pictures_per_second: float
    speedup: float

    def __str__(self) -> str:
        return (
            f"On {self.pictures} pictures that it did not train on, the student's cosine to its "
            f"teacher is {self.cosine:.2f}, and it finds {self.shared:.0%} of the teacher's "
            f"{self.neighbors} nearest pictures. It embeds {self.pictures_per_second:.0f} "
            f"pictures a second, {self.speedup:.3g} times as many as the teacher."
        )


def write(run: epath.Path, teacher: Teacher) -> None:
    np.savez(content := io.BytesIO(), **teacher._asdict())
    paths.write_atomic(run / _FILE, content.getvalue())


def read(run: Snapshot) -> Teacher:
    if not run.settings.teacher:
        raise InputError(f"{run.path} is no student: it was trained without --teacher.")
    try:
        stored = np.load(io.BytesIO((run.path / _FILE).read_bytes()))
        fingerprint, ids, embeddings, speed = (stored[name] for name in Teacher._fields)
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{run.path / _FILE} cannot be read ({error}).") from error
    return Teacher(str(fingerprint), ids.tolist(), embeddings, float(speed))


def require_taught(student: Snapshot, encoder: Encoder) -> None:
    """Refuses a student whose embeddings do not lie in this encoder's space."""
    if read(student).fingerprint != encoder.fingerprint:
        raise InputError(
            f"{student.path} learned from other weights than this gallery's. Its teacher was "
            f"{student.settings.teacher}; a model from elsewhere is kept in {student.path}/teacher."
        )


def pictures_per_second(embedder: Embedder, pictures: Split) -> float:
    """Times reading and embedding whole batches of the pictures, once that is compiled."""
    size = embedder.batch_size(len(pictures))
    pictures = pictures.subset(range(max(len(pictures) // size * size, 1)))
    embedder(np.zeros((size, *embedder.framing.shape), embedder.framing.dtype))
    start = time.perf_counter()
    embedder.features(pictures)
    return len(pictures) / (time.perf_counter() - start)


def measure(student: Snapshot, source: Split) -> Agreement:
    """`source` has the held-out pictures, among others."""
    teacher = read(student)
    if not teacher.ids:
        raise InputError("No picture was held out of training.")
    pictures = source.select(teacher.ids)
    ours, valid = (
        devices.from_all_hosts(x)[: len(pictures)] for x in student.encoder.features(pictures)
    )
    if not valid.any():
        raise InputError("The pictures that were held out of training are gone.")
    ours, theirs = ours[valid], teacher.embeddings[valid]
    k = min(_NEAREST, student.num_instances)
    found, wanted = (neighbors.nearest(student.bank, x, k)[1] for x in (ours, theirs))
    shared = (found[:, :, None] == wanted[:, None]).any(2).mean()
    speed = pictures_per_second(student.encoder, pictures.subset(np.flatnonzero(valid)))
    cosine, speedup = (ours * theirs).sum(1).mean(), speed / teacher.pictures_per_second
    return Agreement(len(ours), float(cosine), k, float(shared), speed, speedup)
