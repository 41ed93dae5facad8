"""Finds the run that a work directory holds, and the images that it was begun on."""

import logging

from etils import epath

from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.runs import checkpoint, layout

log = logging.getLogger(__name__)


def stored_run(path: epath.Path) -> layout.Manifest | None:
    """Returns the manifest of a run that has a checkpoint to resume from."""
    stored = layout.read_manifest(path) if (path / "run.json").exists() else None
    if not stored or not checkpoint.steps(path):
        return None
    if not stored.settings.data.source:
        raise InputError(f"{path} holds imported weights; give it as --init, with a new --workdir.")
    return stored


def same_images(split: Split, run: epath.Path) -> bool:
    """Returns whether the split has the run's ids in order, and most of its checksums."""
    stored = layout.read_manifest(run).fingerprint
    rows = list(map(int, stored)) if split.ids == layout.read_ids(run) else []
    found = split.checksums(rows)
    return 2 * len(found.items() & stored.items()) >= max(len(stored), 1)


def stored_split(dataset: Dataset, stored: layout.Manifest, path: epath.Path) -> Split:
    """Returns the run's images in the bank's order. A folder may have gained and lost files."""
    ids, listed = layout.read_ids(path), dataset.train
    split = dataset.with_ids(ids, stored.fingerprint)
    if split is None:
        raise InputError(
            f"{path} was trained on other data, the {len(ids)} images of "
            f"{stored.settings.data.source}. Choose another --workdir; --init={path} keeps the "
            "weights."
        )
    comparable = listed.ids != ids and stored.settings.data.fraction == 1
    if comparable and (added := len(set(listed.ids) - set(ids))):
        advice = f"To train on them, give --init={path} and another --workdir."
        log.warning("%d pictures were added after this run began. %s", added, advice)
    return split
