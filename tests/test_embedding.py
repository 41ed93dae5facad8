"""`run.embed`, as programs call it."""

import jax
import numpy as np
import pytest
from PIL import Image
from support import flags, scene

import instdisc_jax
from instdisc_jax.cli import runtime
from instdisc_jax.runs import embedding


@pytest.mark.parametrize(
    "picture",
    [scene(0), scene(0)[..., 0], scene(0)[..., :1], np.dstack([scene(0), scene(1)[..., 0]])],
    ids=["RGB", "grey", "one channel", "RGBA"],
)
def test_one_array_is_one_picture(trained, picture):
    run = instdisc_jax.load(trained)
    np.testing.assert_array_equal(run.embed(picture), run.embed([picture]))


def test_a_stack_of_grey_pictures_is_several_and_a_palette_image_has_its_colours(trained):
    run, image = instdisc_jax.load(trained), Image.fromarray(scene(0)).quantize()
    assert run.embed(np.stack([scene(n)[..., 0] for n in range(3)])).shape == (3, 32)
    np.testing.assert_array_equal(run.embed(image), run.embed(np.array(image.convert("RGB"))))


def test_training_on_one_array_is_refused(tmp_path):
    with pytest.raises(instdisc_jax.InputError, match="is one image"):
        instdisc_jax.train(instdisc_jax.preset("auto"), tmp_path / "run", scene(0))


def test_ten_batch_sizes_compile_at_most_three_programs(trained):
    run = instdisc_jax.load(trained)
    run.settings = run.settings.replace({"eval.batch_size": 64})
    embedding._forward.cache_clear()
    images = np.stack([scene(n, 16, 16) for n in range(130)])
    found = [run.embed(images[:count]) for count in (1, 2, 3, 5, 9, 17, 33, 64, 65, 130)]
    assert len(embedding._forward(run.architecture, ("embedding",), False)._compiled) == 3
    for some in found:
        np.testing.assert_allclose(some, found[-1][: len(some)], atol=1e-5)


def test_a_compile_cache_that_cannot_be_written_is_done_without(cli, tmp_path):
    (tmp_path / "file").touch()
    before = jax.config.values["jax_compilation_cache_dir"]
    try:
        jax.config.update("jax_compilation_cache_dir", str(tmp_path / "file/cache"))
        log = cli("synthetic:43", *flags({"model.dim": 0}), status=2).err
        assert "Cannot keep compiled programs" in log
        assert jax.config.values["jax_compilation_cache_dir"] is None
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
    assert runtime._cache(before) == before
