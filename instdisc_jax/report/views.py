"""Augmented views of pictures, made by the code that trains."""

import dataclasses

import jax
import numpy as np
from jaxtyping import UInt8

from instdisc_jax import devices
from instdisc_jax.data.split import Split
from instdisc_jax.method.step import images_of
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe


def augmented_views(
    settings: Settings, split: Split, count: int
) -> UInt8[np.ndarray, "n count S S 3"]:
    """Returns `count` views of each picture."""
    augment = dataclasses.replace(recipe.augmentations(settings)[0], views=1)
    size, side = devices.round_up(len(split)), augment.image_size
    one_batch = {"train.batch_size": size, "augment.views": 1, "data.cache_dir": ""}
    batches = recipe.batches(settings.replace(one_batch | {"data.processes": 0}), split, 3)
    mapped = devices.pmap(lambda n, x: augment(jax.random.key(n), images_of(x), devices.AXIS)[0])
    result = np.zeros((len(split), count, side, side, 3), np.uint8)
    for step, batch in enumerate(batches.between(0, count)):
        pixels = devices.joined(mapped(devices.replicate(np.int32(step)), batch))
        result[devices.joined(batch["index"]), step] = np.round(255 * pixels)
    return result
