"""Augmented views of pictures, made by the code that trains."""

import dataclasses

import jax
import numpy as np
from jaxtyping import UInt8
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.data.batches import Batches
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.method.step import images_of
from instdisc_jax.training import recipe


def of(config: ConfigDict, split: Split, count: int) -> UInt8[np.ndarray, "n count S S 3"]:
    augment = dataclasses.replace(recipe.augmentation(config), views=1)
    size, side = devices.round_up(len(split)), augment.image_size
    batches = Batches(split, augment, config.data.stored_size, 3, size, config.seed, Workers())
    mapped = devices.pmap(lambda n, x: augment(jax.random.key(n), images_of(x), devices.AXIS)[0])
    result = np.zeros((len(split), count, side, side, 3), np.uint8)
    for step, batch in enumerate(batches.between(0, count)):
        pixels = devices.joined(mapped(devices.replicate(np.int32(step)), batch))
        result[devices.joined(batch["index"]), step] = np.round(255 * pixels)
    return result
