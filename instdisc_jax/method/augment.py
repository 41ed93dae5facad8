"""Random views of images, on the device."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, Num, PRNGKeyArray, Scalar

from instdisc_jax.method import axis, colour

Image = Float[Array, "H W C"]
Draw = Callable[[int], Float[Array, " K"]]  # Gives so many fresh numbers, uniform from 0 to 1.

Draws = TypeVar("Draws", Array, np.ndarray)

_CROP_TRIES = 10
CROP_DRAWS = 2 * _CROP_TRIES + 2
_DRAWS = 48  # Enough for one view with everything switched on.


# The changes that suit only grey or RGB, from 0 to 1.
COLOUR_CHANGES = "color_strength", "grey_probability", "gamma", "solarize_probability"


def sides(height: int, aspect: float) -> tuple[int, int]:
    """Returns the height and the width."""
    return height, max(round(height * aspect), 1)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The config's `augment` keys, with all changes off by default.

    uint8 pixels are divided by 255. Other types keep their values, and may have any channels.
    """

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
    aspect: float = 1.0  # A view's width over its height, which is `image_size`.
    shift: float = 0.0

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Augmentation":
        """Returns the augmentation with those of the `values` that it has a field for."""
        return cls(**{x.name: values[x.name] for x in dataclasses.fields(cls) if x.name in values})

    def __call__(
        self, key: PRNGKeyArray, images: Num[Array, "b *V H W C"], axis_name: axis.Name = None
    ) -> Float[Array, "V b h w C"]:
        """Returns views. Draws depend on an image's place in the global batch, not its device."""
        size, is_bytes = len(images), images.dtype == np.uint8
        in_colour = images.shape[-1] in (1, 3) and (
            is_bytes or jnp.issubdtype(images, jnp.floating)
        )
        if not in_colour and (asked := [name for name in COLOUR_CHANGES if getattr(self, name)]):
            raise ValueError(
                f"{asked[0]} needs grey or RGB, in uint8 or floats from 0 to 1, not "
                f"{images.dtype} {list(images.shape[1:])}."
            )
        images = images.reshape(size, -1, *images.shape[-3:]).swapaxes(0, 1)
        images = jnp.tile(images, (-(-self.views // len(images)), 1, 1, 1, 1))[: self.views]
        keys = _image_keys(key, size, axis_name)
        numbers = jax.vmap(lambda k: jax.random.uniform(k, (self.views, _DRAWS)), 0, 1)(keys)
        # Measurements may differ only in digits that an accelerator's usual products drop.
        with contextlib.nullcontext() if is_bytes else jax.default_matmul_precision("highest"):
            return jax.vmap(jax.vmap(lambda x, u: augment(self, x, u)))(images, numbers)


def _image_keys(key: PRNGKeyArray, size: int, axis_name: axis.Name) -> PRNGKeyArray:
    """Returns a key for each of this device's images, by its place in the global batch."""
    places = axis.device_number(axis_name) * size + jnp.arange(size)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, places)


def followed_by(
    first: Callable[..., Any], change: Callable[[PRNGKeyArray, Image], Image]
) -> Callable[..., Any]:
    """Returns an augmentation that calls `change(key, view)` on each view that `first` gives."""

    def views(key: PRNGKeyArray, images: Array, axis_name: axis.Name = None) -> Any:
        sizes, structure = jax.tree.flatten(first(key, images, axis_name))
        for number, x in enumerate(sizes):
            keys = _image_keys(jax.random.fold_in(key, 2**32 - 1 - number), len(images), axis_name)
            keys = jax.vmap(jax.random.split, (0, None), 1)(keys, len(x))
            sizes[number] = jax.vmap(jax.vmap(change))(keys, x)
        return jax.tree.unflatten(structure, sizes)

    return views


def multi_crop(*sizes: Augmentation) -> Callable[..., list[Float[Array, "V b S S C"]]]:
    """Returns an augmentation that gives the views of each of several sizes."""

    def views(key: PRNGKeyArray, *arguments: Any) -> list[Array]:
        keys = [key, *(jax.random.fold_in(key, 2**31 + n) for n in range(1, len(sizes)))]
        return [size(key, *arguments) for size, key in zip(sizes, keys, strict=True)]

    return views


def augment(a: Augmentation, pixels: Num[Array, "H W C"], numbers: Float[Array, " draws"]) -> Image:
    def draw(count: int) -> Float[Array, " K"]:
        nonlocal numbers
        drawn, numbers = numbers[:count], numbers[count:]
        return drawn

    image = pixels.astype(jnp.float32)
    image = image / 255 if pixels.dtype == np.uint8 else image
    if a.crop:
        height_to_width = a.aspect * image.shape[0] / image.shape[1]
        box = crop_box(draw(CROP_DRAWS), a.min_area, a.max_area, height_to_width)
        image = crop(image, box, a.image_size, a.aspect)
    if a.shift:
        image = shift(image, a.shift, draw(2))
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
    if image.shape[-1] not in (1, 3):
        return image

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
    rows, columns = (w / (w @ jnp.ones((w.shape[1], 1))) for w in (rows, columns))
    return jnp.einsum("jw,iwc->ijc", columns, jnp.einsum("ih,hwc->iwc", rows, image))


def crop(image: Image, box: Float[Array, "4"], size: int, aspect: float = 1) -> Image:
    """Resizes the box bilinearly, with antialiasing."""

    def weights(start: Scalar, length: Scalar, side: int, size: int) -> Float[Array, "S T"]:
        stride = length * side / size
        centres = start * side + (jnp.arange(size) + 0.5) * stride
        distance = jnp.abs(centres[:, None] - (jnp.arange(side) + 0.5))
        return jnp.maximum(1 - distance / jnp.maximum(stride, 1), 0)

    wanted = sides(size, aspect)
    return _filter(image, *(weights(box[n], box[n + 2], image.shape[n], wanted[n]) for n in (0, 1)))


def shift(image: Image, share: float, draws: Float[Array, "2"]) -> Image:
    """Moves by whole pixels, up to a share of each side, and so blurs nothing. Edges mirror."""
    reach = np.round(share * np.array(image.shape[:2])).astype(int)
    padded = jnp.pad(image, [(n, n) for n in (*reach, 0)], "reflect")
    start = (draws * (2 * reach + 1)).astype(jnp.int32)
    return jax.lax.dynamic_slice(padded, (*start, 0), image.shape)


def blur(image: Image, sigma: Scalar) -> Image:
    pixels = map(jnp.arange, image.shape[:2])
    return _filter(image, *(jnp.exp(-0.5 * jnp.square((x[:, None] - x) / sigma)) for x in pixels))


def rotate(image: Image, angle: Scalar) -> Image:
    """Turns anticlockwise about the centre. Corners are mirrored, so they do not tell the angle."""
    centre = (np.array(image.shape[:2], np.float32) - 1)[:, None, None] / 2
    y, x = jnp.indices(image.shape[:2]) - centre
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    source = [centre[0] + cos * y + sin * x, centre[1] - sin * y + cos * x]
    return jax.vmap(lambda plane: map_coordinates(plane, source, 1, mode="mirror"), 2, 2)(image)
