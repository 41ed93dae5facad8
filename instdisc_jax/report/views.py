"""Augmented views of pictures, made by the code that trains."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Num

from instdisc_jax import devices
from instdisc_jax.data.crops import Framing
from instdisc_jax.data.split import Split
from instdisc_jax.method.step import images_of
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe


def augmented_views(
    settings: Settings, split: Split, count: int
) -> Num[np.ndarray, "n count H W C"]:
    """Returns `count` views of each picture: uint8, or bands as they were measured."""
    augment = dataclasses.replace(recipe.augmentations(settings)[0], views=1)
    size, channels = devices.round_up(len(split)), settings.data.channels
    framing = Framing(augment.image_size, aspect=augment.aspect, channels=channels)
    one_batch = {"train.batch_size": size, "augment.views": 1, "data.cache_dir": ""}
    one_batch["data.processes"] = 0
    batches = recipe.batches(settings.replace(one_batch), split, framing.shape[2])
    mapped = devices.pmap(lambda n, x: augment(jax.random.key(n), images_of(x), devices.AXIS)[0])
    result = np.zeros((len(split), count, *framing.shape), framing.dtype)
    for step, batch in enumerate(batches.between(0, count)):
        pixels = devices.joined(mapped(devices.replicate(np.int32(step)), batch))
        result[devices.joined(batch["index"]), step] = (
            pixels if channels else np.round(255 * pixels)
        )
    return result
