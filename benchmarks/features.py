"""The caching stage of benchmarks.pretrained: frozen features of seeded samples of three sets."""

import dataclasses
import io
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import instdisc_jax
from benchmarks.measuring import sized
from instdisc_jax.convert.importing import import_run
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Split
from instdisc_jax.models import encoder
from instdisc_jax.runs.snapshot import Snapshot

MODELS = {"dinov2": "hf:facebook/dinov2-small", "resnet18": "hf:timm/resnet18.a1_in1k"}
SIZES = {"clothes": (1000, 500), "steel": (600, 300), "cifar100": (700, 300)}  # Train, test.
SIZES = {name: sized(size, (32, 20)) for name, size in SIZES.items()}
_MOST_CLASSES, _BATCH = 20, 20


class Sample(NamedTuple):
    pictures: Split
    labels: np.ndarray  # Class names.
    split: np.ndarray  # "train" or "test"; the training pictures come first.


def sample(name: str, source: str) -> Sample:
    dataset, random = open_source(source), np.random.default_rng(0)
    every, (train, test) = dataset.whole(), SIZES[name]
    if name == "steel":  # One folder, in which a file's name begins with its class.
        labels = np.array([x.rsplit("_", 1)[0] for x in every.ids])
        rows = random.permutation(len(every))[: train + test]
    else:
        labels = np.array(dataset.classes)[every.labels()]
        kept = np.isin(labels, random.permutation(dataset.classes)[:_MOST_CLASSES])
        held_out = ~np.isin(list(every.ids), list(dataset.train.ids))
        parts = (kept & ~held_out, train), (kept & held_out, test)
        rows = np.concatenate([random.permutation(np.flatnonzero(x))[:n] for x, n in parts])
    return Sample(every.subset(rows), labels[rows], np.repeat(["train", "test"], [train, test]))


def second_views(found: Sample) -> Split:
    """Returns a seeded view of each training picture: cropped, mirrored and recoloured."""

    def read(row: int) -> np.ndarray:
        random, stored = np.random.default_rng(row), found.pictures.read(row)
        assert isinstance(stored, bytes)
        image = Image.open(io.BytesIO(stored)).convert("RGB")
        sides = np.array(image.size) * random.uniform(0.6, 1, 2)
        corner = (image.size - sides) * random.random(2)
        image = ImageOps.mirror(image.crop((*corner, *(corner + sides))))
        for change in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
            image = change(image).enhance(random.uniform(0.6, 1.4))
        if random.random() < 0.2:
            image = image.convert("L").convert("RGB")
        return np.asarray(image)[..., random.permutation(3)]

    return dataclasses.replace(found.pictures.subset(range(sum(found.split == "train"))), read=read)


def frozen(folder: Path, model: str) -> Snapshot:
    if not (folder / model).exists():
        changes = sized({}, {"data.image_size": 28})
        import_run(MODELS[model], str(folder / model), changes, None, None)
    return instdisc_jax.load(folder / model)


def cached(path: Path, run: Snapshot, pictures: Split, layer: str) -> np.ndarray:
    """Returns a layer's outputs on whole pictures, as `search` frames them, from `path` if it can.

    Each batch is appended to the file, so the work may be stopped and started again.
    """
    apply, framing = (
        encoder.build(run.architecture, training=False).apply,
        run.embedder(whole=True).framing,
    )
    forward = jax.jit(lambda weights, pixels: apply(*weights, pixels / 255)[0][layer])
    weights, shape = jax.device_put((run.params, run.stats)), (framing.size, framing.size, 3)
    like = jax.eval_shape(forward, weights, np.zeros((1, *shape), np.uint8))
    with path.open("ab") as file:
        done = file.tell() // (4 * like.size)
        file.truncate(done * 4 * like.size)
        for start in range(done, len(pictures), _BATCH):
            rows = range(len(pictures))[start : start + _BATCH]
            pixels = [np.broadcast_to(framing(Photo(pictures.read(x))), shape) for x in rows]
            file.write(np.asarray(forward(weights, np.stack(pixels))).tobytes())
            file.flush()
    return np.memmap(path, np.float32, "r").reshape(-1, *like.shape[1:])


def pooled(folder: Path, model: str, name: str, source: str) -> dict[str, np.ndarray]:
    """Returns the arrays in MODEL-SET.npz, which is written if need be."""
    path = folder / f"{model}-{name}.npz"
    if not path.exists():
        pictures, labels, split = sample(name, source)
        features = cached(path.with_suffix(".f32"), frozen(folder, model), pictures, "pooled")
        np.savez(path, features=features, labels=labels, ids=list(pictures.ids), split=split)
    return dict(np.load(path))
