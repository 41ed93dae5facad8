import colorsys
import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import scene, settings

from instdisc_jax.data import crops, order
from instdisc_jax.data.decode import Photo
from instdisc_jax.method import augment, colour
from instdisc_jax.training import recipe

PIXELS = scene(0, 12, 12)
NOTHING = dataclasses.replace(
    recipe.augmentations(settings({"data.image_size": 12, "data.stored_size": 0}))[0],
    flip=False,
    color_strength=0.0,
    grey_probability=0.0,
)


def views(count=400, **changes):
    changed = dataclasses.replace(NOTHING, **changes)
    numbers = jax.random.uniform(jax.random.key(0), (count, augment._DRAWS))
    return np.asarray(jax.jit(jax.vmap(lambda u: augment.augment(changed, PIXELS, u)))(numbers))


def share_equal(images, target):
    return np.mean(np.abs(images - target).max((1, 2, 3)) < 1e-3)


def test_jitter_matches_its_four_changes_made_one_by_one_in_every_order():
    amounts, luma = np.float32([0.3, -0.35, 0.4, 0.27]), np.array([0.2989, 0.587, 0.114])

    def turn(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((hue + amounts[3]) % 1, saturation, value)

    jitter = jax.jit(colour.jitter)
    for sequence in itertools.permutations(range(4)):
        x = PIXELS / 255
        for kind in sequence:
            other = [0, (x @ luma).mean(), (x @ luma)[..., None], None][kind]
            x = np.apply_along_axis(turn, 2, x) if kind == 3 else x + amounts[kind] * (x - other)
            x = x.clip(0, 1)
        planes = jitter(PIXELS.transpose(2, 0, 1) / 255, amounts, jnp.array(sequence))
        np.testing.assert_allclose(np.stack(planes, -1), x, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "target", "share"),
    [
        ({}, PIXELS / 255, 1.0),
        ({"flip": True}, PIXELS[:, ::-1] / 255, 0.5),
        ({"grey_probability": 0.2}, PIXELS @ [[0.2989], [0.587], [0.114]] / 255, 0.2),
        ({"solarize_probability": 0.3}, np.minimum(PIXELS, 255 - PIXELS) / 255, 0.3),
        ({"color_strength": 0.4, "color_probability": 0.8}, PIXELS / 255, 0.2),
        ({"crop": True, "min_area": 1.0}, PIXELS / 255, 1.0),
    ],
)
def test_each_change_happens_as_often_as_its_key_says(changes, target, share):
    assert share_equal(views(**changes), target) == pytest.approx(share, abs=0.07)


def test_everything_at_once_has_enough_random_numbers_and_stays_in_range():
    on = {"rotation": 30.0, "gamma": 0.5, "blur_probability": 0.5, "solarize_probability": 0.5}
    images = views(50, crop=True, flip=True, color_strength=0.8, grey_probability=0.2, **on)
    assert images.shape == (50, 12, 12, 3) and images.min() >= -1e-6 and images.max() <= 1 + 1e-6
    assert len(np.unique(images, axis=0)) == 50


def test_geometry():
    image = np.float32(PIXELS / 255)
    np.testing.assert_allclose(augment.rotate(image, np.pi / 2), np.rot90(image), atol=1e-5)
    box = jnp.array([0.25, 0.5, 0.5, 0.5])
    np.testing.assert_allclose(augment.crop(image, box, 6), image[3:9, 6:], atol=1e-5)
    dot = np.zeros((21, 21, 1), np.float32)
    dot[10, 10] = 1
    spread = np.asarray(augment.blur(dot, 1.5)).sum((1, 2))
    assert spread @ np.square(np.arange(21) - 10) == pytest.approx(1.5**2, rel=1e-2)


def test_host_and_device_crops_have_the_papers_areas_and_aspects():
    numbers = np.random.default_rng(0).random((2000, augment.CROP_DRAWS))
    on_host = np.array([augment.crop_box(row, 0.2) for row in numbers])
    np.testing.assert_allclose(
        jax.vmap(lambda row: augment.crop_box(row, 0.2))(numbers), on_host, atol=1e-5
    )
    top, left, tall, wide = np.array([augment.crop_box(x, 0.2, 1, 30 / 50) for x in numbers]).T
    assert (top + tall).max() <= 1 and (left + wide).max() <= 1
    assert (tall * wide).min() == pytest.approx(0.2, abs=0.01)
    aspect = wide * 50 / (tall * 30)
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)


def test_shrinking_a_large_photo_does_not_alias():
    stripes = np.tile(np.uint8([0, 255, 0]), (900, 300))[..., None]
    draws = np.random.default_rng(0).random((5, augment.CROP_DRAWS))
    for crop in [
        *crops.random_crops(Photo(stripes), 20, (0.2, 1), draws),
        crops.centre(Photo(stripes), 20),
    ]:
        assert np.abs(crop - 85.0).max() < 12


@pytest.mark.parametrize("size", [1, 2, 43, 1000, 50_001])
def test_each_epoch_is_a_new_permutation(size):
    first, second = (order.shuffled(np.arange(size), size, 0, epoch) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(size))
    if size >= 1000:
        pairs = (first, second), (first, np.arange(size)), (first[1:], first[:-1])
        assert max(abs(np.corrcoef(pair)[0, 1]) for pair in pairs) < 4 / np.sqrt(size)


def test_a_shift_moves_whole_pixels_every_way_and_a_whole_crop_blurs_nothing():
    image = np.random.default_rng(0).integers(0, 256, (8, 16, 1), np.uint8)
    shifting = augment.Augmentation(8, aspect=2, shift=0.125)
    views = 255 * np.asarray(shifting(jax.random.key(0), np.stack([image] * 200))[0])
    padded = np.pad(image, [(1, 1), (2, 2), (0, 0)], "reflect")
    expected = {padded[y : y + 8, x : x + 16].tobytes() for y in range(3) for x in range(5)}
    assert {np.uint8(x.round()).tobytes() for x in views} == expected
