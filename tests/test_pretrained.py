"""Models from the Hub or a folder, and adapting them. `full/test_models.py` has the real ones."""

import http.server
import json
import shlex
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from safetensors.numpy import load_file, save_file
from support import CARD, PIXELS, assert_same, flags, scene, unit, write

import instdisc_jax
from instdisc_jax.convert import cards, importing
from instdisc_jax.convert.hub import weight_files
from instdisc_jax.gallery import neighbors
from instdisc_jax.runs import layout
from instdisc_jax.training import adapting, starting

BIT = {"image_processor_type": "BitImageProcessor"}
TIMM = {"architecture": "resnet18", "input_size": [3, 224, 224]}


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    """Serves the model as owner/name, on loopback."""

    class Files(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(model / path.rpartition("/")[2]) if path.startswith("/owner/name/") else ""

        def copyfile(self, source, output):
            if not (self.server.cut and self.path.endswith(".safetensors")):
                super().copyfile(source, output)

        def end_headers(self):
            known = self.path.startswith("/owner/name/")
            self.send_header("X-Error-Code", "EntryNotFound" if known else "RepoNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", self.path.encode().hex())
            super().end_headers()

    server = http.server.HTTPServer(("127.0.0.1", 0), Files)
    server.cut = False  # Whether to hang up in place of sending the weights.
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants,
        "HUGGINGFACE_CO_URL_TEMPLATE",
        address + "/{repo_id}/resolve/{revision}/{filename}",
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.shutdown()
    server.server_close()


def test_without_a_network_a_cached_model_works_and_another_is_named(cli, hub, monkeypatch):
    cli("import", "hf:owner/name", "--workdir=first")
    assert "Hub has no hf:owner/typo" in cli("import", "hf:owner/typo", "--workdir=x", status=2).err
    assert "must be hf:OWNER/NAME" in cli("import", "hf:a/b/c", "--workdir=x", status=2).err
    hub.shutdown()
    hub.server_close()
    assert instdisc_jax.import_run("hf:owner/name", "second").step == 0
    first, second = map(instdisc_jax.load, ("first", "second"))
    assert_same(first.params, second.params)
    data = first.config.data
    assert (data.image_size, data.eval_fit, data.eval_filter, data.std) == (
        16,
        "whole",
        "bilinear",
        (0.4,) * 3,
    )
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (
        "not in Hugging Face's cache"
        in cli("import", "hf:owner/other", "--workdir=x", status=2).err
    )


def test_a_cut_download_is_named_and_can_be_repeated(cli, hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # Between the client's own attempts.
    hub.cut = True
    said = cli("import", "hf:owner/name", "--workdir=run", status=2).err
    assert "download of model.safetensors from hf:owner/name failed" in said
    hub.cut = False
    cli("import", "hf:owner/name", "--workdir=run")


def test_offline_a_cached_model_with_only_bin_weights_is_found(hub, model, monkeypatch):
    (model / "pytorch_model.bin").write_bytes(b"weights")
    cached = hf_hub_download("owner/name", "pytorch_model.bin")  # As another library would.
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert list(map(str, weight_files("hf:owner/name"))) == [cached]


def test_sharded_weights_are_read_whole(cli, hub, model):
    expected, tensors = importing.read(str(model)).params, load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    places = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({k: x for k, x in tensors.items() if places[k] == file}, model / file)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_same(importing.read("hf:owner/name").params, expected)
    index = model / "model.safetensors.index.json"
    assert "holds a ViT; give its folder" in cli("import", index, "--workdir=x", status=2).err
    (model / "model-1.safetensors").unlink()
    assert "has no model-1.safetensors" in cli("import", model, "--workdir=x", status=2).err


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("config", CARD | {"model_type": "dinov2_with_registers"}, "dinov2_with_registers"),
        ("config", CARD | {"hidden_act": "quick_gelu"}, "hidden_act=quick_gelu"),
        ("config", CARD | {"num_attention_heads": 2}, "2 heads"),
        ("config", TIMM | {"architecture": "resnetblur18"}, "a resnetblur18"),
        ("config", TIMM | {"global_pool": "max"}, "global_pool=max"),
        ("config", TIMM | {"model_args": None}, "has no crop_pct"),
        ("config", "<html>", "cannot be read"),
        ("preprocessor_config", PIXELS | {"size": {"height": 8, "width": 9}}, "an input of"),
        ("preprocessor_config", PIXELS | {"resample": 1}, "resample=1"),
        ("preprocessor_config", PIXELS | {"size": {"longest_edge": 16}}, "an input of"),
        ("preprocessor_config", PIXELS | {"size": {"shortest_edge": 16}}, "no central crop"),
        ("preprocessor_config", PIXELS | BIT | {"do_center_crop": False}, "no central crop"),
        ("preprocessor_config", PIXELS | BIT, "a crop that is larger"),
    ],
)
def test_a_variant_that_we_would_compute_wrongly_is_refused(cli, model, name, content, words):
    (model / f"{name}.json").write_text(json.dumps(content))
    assert words in cli("import", model, "--workdir=run", status=2).err


@pytest.mark.parametrize(
    ("kind", "given", "framing"),
    [
        ("Bit", {"size": 256}, (224, 0.875, "floor", "bicubic")),
        ("ConvNext", {"size": {"shortest_edge": 224}}, (224, 0.875, "floor", "bicubic")),
        ("ConvNext", {"size": {"shortest_edge": 384}}, (384, 1, "whole", "bicubic")),
        ("DeiT", {"size": 224}, (224, 1, "whole", "bicubic")),
        ("ViT", {"size": [224, 224], "crop_pct": 0.9}, (224, 1, "whole", "bilinear")),
    ],
)
def test_what_a_preprocessors_file_leaves_out_is_as_its_class_has_it(kind, given, framing):
    preprocessor = PIXELS | given | {"image_processor_type": f"{kind}ImageProcessor"}
    data = cards.from_transformers("model", CARD, preprocessor)["data"]
    assert tuple(data[x] for x in ("image_size", "eval_crop", "eval_fit", "eval_filter")) == framing


def test_a_file_is_checked_against_the_config_beside_it(cli, model):
    command = "import", model / "model.safetensors", "--workdir=run"
    assert "give its folder" in cli(*command, status=2).err
    (model / "config.json").write_text(json.dumps(TIMM | {"architecture": "resnetblur50"}))
    assert "resnetblur50" in cli(*command, status=2).err
    (model / "config.json").write_text(json.dumps(CARD))
    (model / "model.safetensors").unlink()
    assert "has neither" in cli("import", model, "--workdir=run", status=2).err


def test_one_pass_gives_the_head_the_bank_and_the_gallery(cli, model, pictures, passes, tmp_path):
    folder = shutil.copytree(pictures, tmp_path / "pictures")
    (folder / "train/red/broken.png").write_bytes(b"")
    command = "train", folder, f"--init={model}", "--workdir=run", "--minutes=5"
    said = cli(*command).err
    assert "takes one pass" in said and "Fitted the head to 43 images" in said  # 31 are held out.
    assert "has finished" in cli(*command).err
    cli("search", "run", scene_file := write(tmp_path / "query.png", scene(0)))
    assert sum(passes) == 74 + 1 and len(list(Path("run/galleries/columns").iterdir())) == 2
    run, frozen = instdisc_jax.load("run"), importing.read(str(model))
    assert_same(run.params["backbone"], frozen.params["backbone"])
    assert list(layout.read_unreadable(run.path)) == ["train/red/broken.png"]
    gallery, row = run.gallery(), run.ids.index("train/red/broken.png")
    fresh = run.embed([folder / name for name in gallery.ids])
    np.testing.assert_allclose(gallery.embeddings, fresh, atol=1e-4)
    trained = [gallery.ids.index(name) for name in run.ids if name in gallery.ids]
    np.testing.assert_allclose(np.delete(run.bank, row, 0), fresh[trained], atol=1e-4)
    pooled = run.embed([folder / gallery.ids[row] for row in trained], "pooled")
    expected = neighbors.unit(pooled @ adapting.fit(pooled).matrix)
    np.testing.assert_allclose(fresh[trained] @ fresh[trained].T, expected @ expected.T, atol=1e-3)

    # From an adapted run, the head is fitted anew.
    cli("train", folder, "--init=run", "--workdir=half", "--config.data.fraction=0.5")
    half = instdisc_jax.load("half")
    assert not np.allclose(half.embed([scene_file]), run.embed([scene_file]), atol=0.01)
    assert "nothing to adapt" in cli("train", pictures, "--config=adapt", status=2).err
    untrained = "--init=run", "--config=auto", "--config.train.epochs=0"
    assert "above 0 with --init" in cli("train", pictures, *untrained, status=2).err


def test_an_adapted_run_of_format_2_resumes_its_steps_offline(cli, hub, pictures):
    command = "train", pictures, "--init=hf:owner/name", "--workdir=run"
    released = "--config.train.epochs=3", "--config.data.eval_filter=bilinear"  # As it chose.
    cli(*command, *released, "--config.data.image_size=24", "--config.train.stop_after_steps=1")
    manifest = json.loads((file := Path("run/run.json")).read_text())
    file.write_text(json.dumps(manifest | {"format_version": 2}))
    hub.shutdown()
    hub.server_close()
    assert "Resuming at step 1" in cli(*command).err
    done = instdisc_jax.load("run")
    assert (done.params["head"]["kernel"] != np.eye(64)).any()
    assert done.settings.data.eval_filter == "bilinear" and done.settings.model.epsilon == 1e-12


def grouped(rng, count):
    """Returns features and labels of six groups, under a shared part and strong nuisances."""
    labels, centres = np.arange(count) % 6, np.random.default_rng(1).standard_normal((6, 48))
    noise = rng.standard_normal((count, 48)) * np.r_[4, 4, np.full(46, 0.4)]
    return np.float32(2 + 0.5 * centres[labels] + noise), labels


def test_the_fit_brings_groups_together_and_can_keep_few_dimensions():
    features, labels = grouped(np.random.default_rng(0), 600)
    new, _ = grouped(np.random.default_rng(2), 600)

    def accuracy(x):  # Of the nearest class mean.
        x = neighbors.unit(x)
        means = neighbors.unit([x[labels == n].mean(0) for n in range(6)])
        return ((x @ means.T).argmax(1) == labels).mean()

    assert accuracy(new @ adapting.fit(features).matrix) > accuracy(new) + 0.02
    assert accuracy(new @ adapting.fit(features, 8).matrix[:, :8]) > 0.95


def test_a_collection_of_one_kind_still_tells_outsiders():
    rng = np.random.default_rng(0)
    normal, same, other = (x + rng.standard_normal((200, 96), "f4") for x in (2, 2, 1))
    matrix = adapting.fit(normal).matrix
    near, far = (neighbors.nearest(normal @ matrix, x @ matrix, 5)[0] for x in (same, other))
    assert near.mean(1).min() > far.mean(1).max()


@pytest.mark.parametrize(("kinds", "copies"), [(1, 1), (3, 1), (1, 50), (3, 20)])
def test_few_pictures_or_only_copies_give_a_head_that_loses_nothing(kinds, copies):
    features = np.repeat(1 + unit(np.random.default_rng(0), kinds, 8), copies, 0)
    assert np.linalg.cond(adapting.fit(features).matrix) < 5


def test_few_pictures_get_the_command_for_a_pretrained_start(cli, pictures, monkeypatch):
    monkeypatch.setattr(starting, "first_state", lambda *_: signal.raise_signal(signal.SIGINT))
    said = cli("train", pictures, *flags({"model.name": "auto"}), status=75).err
    assert f"instdisc train {shlex.quote(str(pictures))} --init=hf:" in said
    assert "--init" not in cli("train", pictures, *flags(), status=75).err
