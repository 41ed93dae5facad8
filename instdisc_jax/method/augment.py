"""Random views of images, on the device."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, PRNGKeyArray, Scalar, UInt8

from instdisc_jax.method import axis, colour

Image = Float[Array, "S S C"]
Draw = Callable[[int], Float[Array, " K"]]  # Gives so many fresh numbers, uniform from 0 to 1.

Draws = TypeVar("Draws", Array, np.ndarray)

_CROP_TRIES = 10
CROP_DRAWS = 2 * _CROP_TRIES + 2
_DRAWS = 48  # Enough for one view with everything switched on.


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The config's `augment` keys, with all changes off by default."""

    image_size: int
    crop: bool = True  # False where the host has cropped already.
    views: int = 1
    min_area: float = 1.0
    flip: bool = False
    rotation: float = 0.0
    color_strength: float = 0.0
    hue_ratio: float = 1.0
    color_probability: float = 1.0
    grey_probability: float = 0.0
    grey_first: bool = True
    gamma: float = 0.0
    blur_probability: float = 0.0
    solarize_probability: float = 0.0
    max_area: float = 1.0

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Augmentation":
        """Returns the augmentation with those of the `values` that it has a field for."""
        return cls(**{x.name: values[x.name] for x in dataclasses.fields(cls) if x.name in values})

    def __call__(
        self, key: PRNGKeyArray, images: UInt8[Array, "b *V T T C"], axis_name: axis.Name = None
    ) -> Float[Array, "V b S S C"]:
        """Returns views. Draws depend on an image's place in the global batch, not its device."""
        size = len(images)
        images = images.reshape(size, -1, *images.shape[-3:]).swapaxes(0, 1)
        images = jnp.tile(images, (-(-self.views // len(images)), 1, 1, 1, 1))[: self.views]
        places = axis.device_number(axis_name) * size + jnp.arange(size)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, places)
        numbers = jax.vmap(lambda k: jax.random.uniform(k, (self.views, _DRAWS)), 0, 1)(keys)
        return jax.vmap(jax.vmap(lambda x, u: augment(self, x, u)))(images, numbers)


def multi_crop(*sizes: Augmentation) -> Callable[..., list[Float[Array, "V b S S C"]]]:
    """Returns an augmentation that gives the views of each of several sizes."""

    def views(key: PRNGKeyArray, *arguments: Any) -> list[Array]:
        keys = [key, *(jax.random.fold_in(key, 2**31 + n) for n in range(1, len(sizes)))]
        return [size(key, *arguments) for size, key in zip(sizes, keys, strict=True)]

    return views


def augment(
    a: Augmentation, pixels: UInt8[Array, "T T C"], numbers: Float[Array, " draws"]
) -> Image:
    def draw(count: int) -> Float[Array, " K"]:
        nonlocal numbers
        drawn, numbers = numbers[:count], numbers[count:]
        return drawn

    image = pixels.astype(jnp.float32) / 255
    if a.crop:
        image = crop(image, crop_box(draw(CROP_DRAWS), a.min_area, a.max_area), a.image_size)
    if a.flip:
        image = jnp.where(draw(1) < 0.5, image[:, ::-1], image)
    if a.rotation:
        image = rotate(image, math.radians(a.rotation) * (2 * draw(1)[0] - 1))
    image = _recolour(a, image, draw)
    if a.gamma:  # A CPU vectorises exp and log, but not a power.
        image = jnp.exp(jnp.log(jnp.maximum(image, 1e-6)) * jnp.exp(a.gamma * (2 * draw(1) - 1)))
    if a.blur_probability:  # Sigma is 0.1 to 2 pixels at 224, and in proportion at other sizes.
        sigma = (0.1 + 1.9 * draw(1)[0]) * a.image_size / 224
        image = jnp.where(draw(1) < a.blur_probability, blur(image, sigma), image)
    if a.solarize_probability:
        image = jnp.where((draw(1) < a.solarize_probability) & (image >= 0.5), 1 - image, image)
    return image


def _recolour(a: Augmentation, image: Image, draw: Draw) -> Image:
    grey = draw(1) < a.grey_probability

    def maybe_grey(x: colour.Planes) -> colour.Planes:
        return jnp.where(grey, colour.luma(x), x)

    planes = jnp.moveaxis(image, -1, 0)
    if a.grey_first:
        planes = maybe_grey(planes)
    if a.color_strength:
        limits = a.color_strength * jnp.array([1, 1, 1, a.hue_ratio])
        amounts = limits * (2 * draw(4) - 1) * (draw(1) < a.color_probability)
        planes = colour.jitter(planes, amounts, jnp.argsort(draw(4)))
    if not a.grey_first:
        planes = maybe_grey(planes)
    return jnp.moveaxis(planes, 0, -1)


def crop_box(
    draws: Draws, min_area: float, max_area: float = 1, height_to_width: float = 1
) -> Draws:
    """Returns top, left, height and width as shares, as torchvision's RandomResizedCrop draws them.

    It takes `CROP_DRAWS` uniform numbers: NumPy's on the host, or JAX's on the device.
    """
    xp = draws.__array_namespace__()
    area = min_area + (max_area - min_area) * draws[:_CROP_TRIES]
    aspect = (4 / 3) ** (2 * draws[_CROP_TRIES:-2] - 1) * height_to_width
    sizes = xp.sqrt(xp.stack([area / aspect, area * aspect], axis=1))
    fits = (sizes <= 1).all(axis=1)
    widest = xp.asarray([min(4 / 3 / height_to_width, 1), min(4 / 3 * height_to_width, 1)])
    size = xp.where(fits.any(), sizes[xp.argmax(fits)], widest)  # Else the largest central crop.
    return xp.concatenate([xp.where(fits.any(), draws[-2:], 0.5) * (1 - size), size])


def _filter(image: Image, rows: Float[Array, "S T"], columns: Float[Array, "S T"]) -> Image:
    """Applies a separable filter as two matrix products, which is quicker than a gather."""
    # With a sum here, XLA on a CPU would put the whole filter into one slow fusion.
    rows, columns = (w / (w @ jnp.ones((len(image), 1))) for w in (rows, columns))
    return jnp.einsum("jw,iwc->ijc", columns, jnp.einsum("ih,hwc->iwc", rows, image))


def crop(image: Image, box: Float[Array, "4"], size: int) -> Image:
    """Resizes the box bilinearly, with antialiasing."""
    side = len(image)

    def weights(start: Scalar, length: Scalar) -> Float[Array, "S T"]:
        stride = length * side / size
        centres = start * side + (jnp.arange(size) + 0.5) * stride
        distance = jnp.abs(centres[:, None] - (jnp.arange(side) + 0.5))
        return jnp.maximum(1 - distance / jnp.maximum(stride, 1), 0)

    return _filter(image, weights(box[0], box[2]), weights(box[1], box[3]))


def blur(image: Image, sigma: Scalar) -> Image:
    pixel = jnp.arange(len(image))
    weights = jnp.exp(-0.5 * jnp.square((pixel[:, None] - pixel) / sigma))
    return _filter(image, weights, weights)


def rotate(image: Image, angle: Scalar) -> Image:
    """Turns anticlockwise about the centre. Corners are mirrored, so they do not tell the angle."""
    centre = (len(image) - 1) / 2
    y, x = jnp.indices(image.shape[:2]) - centre
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    source = [centre + cos * y + sin * x, centre - sin * y + cos * x]
    return jax.vmap(lambda plane: map_coordinates(plane, source, 1, mode="mirror"), 2, 2)(image)
