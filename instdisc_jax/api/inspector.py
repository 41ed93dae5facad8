"""A fitted inspector as programs get it: fit it, keep it, call it."""

import io
import logging
import os
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float
from PIL import Image

from instdisc_jax.data import paths
from instdisc_jax.data.split import Picture
from instdisc_jax.errors import InputError
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.jobs import fitted, heatmaps, inspector_fitting, layers
from instdisc_jax.jobs.inspector import Model

log = logging.getLogger(__name__)

FALSE_ALARMS = 0.05
_DRAWN_SIDE = 1024
_GOOD = re.compile(r"good|ok|normal|pass(ed)?|sound|(.*[ _-])?free|(no|non)[ _-]?defect\w*", re.I)


class Inspector:
    """Gives a row of id, score, nearest and passes for each picture, in their order.

    `good` has the pictures that it was fitted to. One of those is judged by the others.
    Near copies are each judged by themselves, since a flaw may be all that they differ by.
    """

    def __init__(
        self, model: Model, gallery_of: Callable[[Any], Any], good: Collection | None = None
    ):
        self.model, self._gallery_of, self._good = model, gallery_of, good
        self.threshold = model.threshold

    def _findings(self, gallery: Collection) -> Callable[[Any], np.ndarray]:
        """Returns what gives the records of `inspector.findings` for some rows."""
        stored = gallery.derive(self.model.derived)
        own = fitted.places(gallery.digests, self.model.digests)
        if not self._good:
            own[:] = -1

        def findings(rows: Any) -> np.ndarray:
            found, place = np.array(stored[rows]), own[rows]
            found[place >= 0] = self.model.held_out[place[place >= 0]]
            return found

        return findings

    def __call__(self, pictures: Any) -> list[dict[str, Any]]:
        gallery = self._gallery_of(pictures)
        findings, model, scores, nearest = self._findings(gallery), self.model, [], []
        for start in range(0, len(gallery.ids), 2**14):
            found = findings(slice(start, start + 2**14))
            scores += model.scores(found).tolist()
            nearest += found["nearest"].tolist()
        return [
            {
                "id": name,
                "score": round(x, 6),
                "nearest": model.ids[n],
                "passes": x <= self.threshold,
            }
            for name, x, n in zip(gallery.ids, scores, nearest, strict=True)
        ]

    def heatmaps(self, pictures: Any) -> Float[np.ndarray, "n H W"]:
        """Returns how strange each place is, on the scale of the score, as the encoder sees it."""
        self._require_patches()
        gallery = self._gallery_of(pictures)
        height, width, _ = gallery.encoder.framing.shape
        return self.model.heatmaps(self._findings(gallery)(slice(None))["patches"], height, width)

    def _require_patches(self) -> None:
        if not self.model.describer:
            raise InputError("Heat maps need an encoder with maps, and the good pictures at hand.")

    def drawer(self, gallery: Collection) -> Callable[[int, int], Picture]:
        """Returns what gives a row's picture under its heat map, at most so long."""
        self._require_patches()
        findings = self._findings(gallery)

        def drawn(row: int, long_side: int) -> Picture:
            picture = gallery.picture(row, long_side)
            (heat,) = self.model.heatmaps(findings([row])["patches"], *picture.shape[:2])
            return heatmaps.laid_over(picture, heat, self.threshold)

        return drawn

    def draw(self, pictures: Any, folder: str | os.PathLike[str]) -> None:
        """Writes each picture with its heat map as FOLDER/ID.heat.png."""
        gallery, taken = self._gallery_of(pictures), set[str]()
        drawn = self.drawer(gallery)
        for row, name in enumerate(gallery.ids):
            content, path = io.BytesIO(), PurePath(name)
            Image.fromarray(drawn(row, _DRAWN_SIDE)).save(content, "PNG", compress_level=1)
            # An id may be an absolute path, or lead upwards.
            inside = "/".join(x for x in path.parts if x not in ("..", path.anchor))
            taken.add(inside := f"{inside}.{row}" if inside in taken else inside)
            paths.write_atomic(paths.locate(folder) / f"{inside}.heat.png", content.getvalue())

    def describe(self, pictures: Any, rows: list[dict[str, Any]]) -> str:
        """Returns how many fail; and, if labels tell which are good, how right the verdicts are."""
        gallery, by_id = self._gallery_of(pictures), {row["id"]: row for row in rows}
        scores, passes = (
            np.array([by_id[x][key] for x in gallery.ids]) for key in ("score", "passes")
        )
        text = f"{np.sum(~passes)} of {len(passes)} fail, with scores above {self.threshold:.2f}."
        labels, classes = gallery.labels(), gallery.dataset.classes
        names = []
        if self._good:
            names = [PurePath(self._good.dataset.source).name, *self._good.dataset.classes]
        marked = [n for n, name in enumerate(classes) if name in names or _GOOD.fullmatch(name)]
        counted = np.isin(np.arange(len(labels)), np.unique(gallery.digests, return_index=True)[1])
        counted &= labels >= 0
        good, bad = counted & np.isin(labels, marked), counted & ~np.isin(labels, marked)
        if not (good.any() and bad.any()):
            return text + " To measure that, label the good ones good." * bool(bad.any())
        from sklearn.metrics import roc_auc_score

        return text + (
            f" Taking {', '.join(classes[n] for n in marked)} for good: AUROC "
            f"{roc_auc_score(bad[counted], scores[counted]):.3f}, "
            f"recall {np.mean(~passes[bad]):.1%} of {bad.sum()}, "
            f"false alarms {np.mean(~passes[good]):.1%} of {good.sum()}."
        )


def checked(false_alarms: float) -> float:
    if not 0 < false_alarms < 1:
        raise InputError(
            f"--false-alarms={false_alarms} must be a share between 0 and 1, as 0.05 is."
        )
    return false_alarms


def key_of(good: Collection) -> str:
    return fitted.checksum(good.encoder.fingerprint, np.sort(good.listed.digests))


def fit(gallery: Collection, whole: str, false_alarms: float, path: epath.Path | None) -> Model:
    """Returns the model of these good pictures, and keeps it at `path`.

    If the one that is there was fitted to the same pictures, only its threshold is set anew.
    """
    checked(false_alarms)
    key = key_of(gallery)
    stored = fitted.read_if_sound(path)
    # One that was fitted while the pictures were away has no patches.
    if stored.get("key") == key and (gallery.away or not stored["away"]):
        model = Model.of(stored)
    elif gallery.away:
        log.warning("Without the good pictures, only whole pictures are compared, and not patches.")
        model = inspector_fitting.fit(gallery, EMBEDDING, [])
    else:
        model = inspector_fitting.fit(gallery, whole, layers.patches(gallery.encoder))
    model = inspector_fitting.with_threshold(model, false_alarms)
    if stored.get("key") != key or stored["threshold"] != model.threshold:
        fitted.keep(
            path,
            gallery,
            model.values() | {"key": key, "away": not model.describer and gallery.away},
        )
    return model
