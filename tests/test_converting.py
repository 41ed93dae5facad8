"""`export` and `import`, as far as they need no PyTorch."""

import collections
import pathlib
import pickle

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from hard import WIDE_GAMUT
from PIL import Image
from safetensors.numpy import load_file, save_file
from support import assert_same, flags, reported, scene, settings, small

import instdisc_jax
from instdisc_jax.convert import tensor_files
from instdisc_jax.convert.onnx import to_model
from instdisc_jax.data import paths
from instdisc_jax.data.decode import Photo
from instdisc_jax.models import encoder
from instdisc_jax.models.plain import PLANS
from instdisc_jax.models.resnet import RESNETS
from instdisc_jax.models.vit import VITS
from instdisc_jax.runs import checkpoint, layout
from instdisc_jax.runs.embedding import architecture


def make_run(path, changes):
    """An untrained run whose BatchNorm layers are far from doing nothing."""
    config, rng, path = small(changes), np.random.default_rng(0), paths.locate(path)
    model = encoder.build(architecture(stored := settings(config)), training=False)

    def vary(x):
        return x + rng.uniform(-0.3, 0.3, x.shape).astype(np.float32) if x.ndim == 1 else x

    layout.write_manifest(path, layout.Manifest(stored, 0, {}))
    with checkpoint.Saver(path, 1) as saver:
        saver.write(0, jax.tree.map(vary, {"params": model.params, "stats": model.stats}))
    return instdisc_jax.load(path, trust_code=True)


@pytest.mark.parametrize(
    "changes",
    [
        {"data.image_size": 44},
        {"model.name": "compact", "model.head": "none", "model.dim": 512},
        {"model.name": "swift_deep", "model.head": "adapter"},
        {"model.name": "resnet18", "model.stem": "small", "data.image_size": 20},
        {"model.name": "resnet50", "model.stem": "imagenet", "data.image_size": 40},
        {"model.name": "alexnet", "data.image_size": 70, "model.head": "linear"},
        {"model.name": "vit_tiny", "model.stem": "small", "data.image_size": 20},
        {"model.name": "outside:WithDropout"},
        {"model.name": "outside:Assorted"},
    ],
    ids=lambda changes: changes.get("model.name", "tiny"),
)
def test_onnx_gives_the_same_features_at_any_batch_size(cli, changes, monkeypatch):
    # Every kind of layer, but fewer of each. Programs are kept by the model's name and image size,
    # so no other test may have these pairs.
    monkeypatch.setitem(RESNETS, "resnet18", ((1, 1, 1, 1), False))
    monkeypatch.setitem(RESNETS, "resnet50", ((2, 1, 1, 1), True))
    monkeypatch.setitem(VITS, "vit_tiny", (192, 2))
    monkeypatch.setitem(PLANS, "alexnet", PLANS["alexnet"]._replace(dense=(64, 64)))
    run = make_run("run", changes)
    cli("export", "run", "--format=onnx", "--out=model.onnx", "--trust-code")
    onnx.checker.check_model("model.onnx", full_check=True)
    session, side = onnxruntime.InferenceSession("model.onnx"), run.config.data.image_size
    images = np.stack([scene(n, side, side) for n in range(3)])
    expected = run.embed(images)
    for count in 1, 3:
        inputs = {"images": np.float32(images[:count].transpose(0, 3, 1, 2) / 255)}
        np.testing.assert_allclose(
            session.run(["embedding"], inputs)[0], expected[:count], atol=1e-5
        )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet18", {"Conv": 20, "Relu": 17, "Transpose": 1}),
        # One division normalises the pixels, and each GELU has one.
        ("vit_tiny", {"LayerNormalization": 25, "Softmax": 12, "Div": 13, "Exp": 0, "Expand": 0}),
    ],
)
def test_onnx_has_the_operators_that_runtimes_are_quick_at(tmp_path, name, expected):
    run = make_run(tmp_path, {"model.name": name, "model.stem": "small", "model.head": "linear"})
    found = collections.Counter(node.op_type for node in to_model(run, "").graph.node)
    assert {kind: found[kind] for kind in expected} == expected and not found["Einsum"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Noisy, so that another filter or a crop that is one pixel out shows."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("photos")
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = {
        "enlarged.png": ("RGB", 11, 14, {}),
        "shrunk.jpg": ("RGB", 203, 150, {}),
        "wider_and_lower.png": ("RGB", 41, 12, {}),
        "grey.jpg": ("L", 13, 13, {}),
        "grey_shrunk.png": ("L", 37, 52, {}),
        "turned.jpg": ("RGB", 90, 71, {"exif": turned}),
        "wide_gamut.jpg": ("RGB", 20, 17, {"icc_profile": WIDE_GAMUT}),
        "transparent.png": ("RGBA", 29, 24, {}),
    }
    for name, (mode, width, height, options) in kinds.items():
        noise = Image.fromarray(rng.integers(0, 256, (height, width, 4), np.uint8))
        noise.convert(mode).save(folder / name, **options)
    return [folder / name for name in kinds]


@pytest.mark.parametrize(
    ("fit", "method"),
    [("whole", "area"), ("floor", "area"), ("whole", "bilinear")]
    + [("floor", "bicubic"), ("round", "bicubic")],
)
def test_the_printed_program_gives_the_runs_pixels_and_embeddings(cli, photos, fit, method):
    run = make_run(
        "run", {"data.eval_crop": 0.83, "data.eval_fit": fit, "data.eval_filter": method}
    )
    printed, program = cli("export", "run", "--format=onnx", "--out=it's.onnx").out, {}
    exec(printed, program)
    for path in photos:
        difference = 255 * program["prepare"](path).transpose(1, 2, 0)
        difference -= run.embedder().framing(Photo(path.read_bytes()))
        assert np.abs(difference).max() < 1.5, path.name
    assert (program["embed"](photos) * run.embed(photos)).sum(1).min() > 0.9999
    Image.new("I;16", (9, 9), 4000).save("deep.png")
    with pytest.raises(ValueError, match="to 8 bits"):
        program["prepare"]("deep.png")
    assert "def prepare(path)" in onnx.load("it's.onnx").doc_string


def test_an_operation_that_cannot_be_exported_is_named(cli):
    make_run("run", {"model.name": "outside:sorting"})
    command = "export", "run", "--format=onnx", "--out=model.onnx", "--trust-code"
    assert "uses sort" in cli(*command, status=2).err


@pytest.fixture
def exported(cli):
    run = make_run(
        "run", {"model.name": "resnet18", "model.stem": "imagenet", "model.head": "linear"}
    )
    cli("export", "run", "--format=torchvision", "--out=net.safetensors")
    return run, load_file("net.safetensors")


@pytest.mark.slow
def test_an_export_comes_back_whole_and_a_bare_backbone_works_everywhere(cli, exported, pictures):
    run, tensors = exported
    save_file({f"module.{name}": x for name, x in tensors.items()}, "wrapped.safetensors")
    cli("import", "wrapped.safetensors", "--workdir=back")
    back = instdisc_jax.load("back")
    assert_same((back.params, back.stats), (run.params, run.stats))
    assert "already holds a run" in cli("import", "net.safetensors", "--workdir=back", status=2).err

    cli("import", "net.safetensors", "--workdir=bare", "--head=drop", "--config.data.image_size=16")
    bare, query = instdisc_jax.load("bare"), pictures / "val/red/45.png"
    pooled = bare.embed([query], "pooled")
    np.testing.assert_allclose(bare.embed([query]), pooled / np.linalg.norm(pooled), atol=1e-6)
    assert bare.ids == [] and bare.bank.shape == (0, 512)
    assert "--data" in cli("eval", "bare", status=2).err
    assert cli("eval", "bare", f"--data={pictures}", "--json").json["count"] == 31
    assert "--gallery" in cli("search", "bare", query, status=2).err
    assert "1.000  val/red/45.png" in cli("search", "bare", query, f"--gallery={pictures}").out
    ((words, command),) = reported(cli, "bare", f"--gallery={pictures}")["verdict"]["advice"]
    assert words.startswith("Adapt it") and command.endswith("/bare")
    assert (
        "has model.name=resnet18" in cli("train", pictures, "--init=bare", *flags(), status=2).err
    )
    changes = {"model.name": "auto", "train.stop_after_steps": 1, "optim.learning_rate": 1e-12}
    # As a run that release 0.1.0 began, which learns its backbone too.
    cli("train", pictures, "--init=bare", "--config=auto", *flags(changes))
    assert "saved at step 1" in cli("train", pictures, "--init=bare", *flags(changes)).err
    tuned = instdisc_jax.load("runs/auto-pictures-from-bare")
    assert_same(tuned.params["backbone"], bare.params["backbone"], 1e-6)


def test_what_cannot_be_converted_is_refused_with_the_cause(cli, exported, trained, tmp_path):
    tensors = exported[1]
    cases = {
        "holds no ResNet": {"encoder.weight": tensors["fc.bias"]},
        "has no layer2.0.conv1.weight": tensors | {"layer2.0.conv1.weight": tensors["fc.bias"]},
        "has layer1.0.se.bias": tensors | {"layer1.0.se.bias": tensors["fc.bias"]},
        "--prefix": {f"{p}.layer1.0.conv1.weight": tensors["fc.bias"] for p in "qk"},
    }
    for words, content in cases.items():
        save_file(content, "odd.safetensors")
        assert words in cli("import", "odd.safetensors", "--workdir=odd", status=2).err
    (tmp_path / "odd.safetensors").write_text("<html>404</html>")
    assert "cannot be read" in cli("import", "odd.safetensors", "--workdir=odd", status=2).err
    assert not (tmp_path / "odd").exists()
    message = cli("export", trained, "--format=torchvision", "--out=x.pth", status=2).err
    assert "--format=onnx" in message


def test_paths_and_containers_beside_the_weights_are_passed_over(tmp_path):
    """In PyTorch's unzipped format, here with no tensors."""
    history = collections.defaultdict(list, loss=0.5)
    content = {"out": pathlib.PosixPath("runs"), "recent": collections.deque([1, 2], 5)}
    parts = 0, 0, {}, content | {"history": history, "epoch": 3}, []
    (tmp_path / "net.pth").write_bytes(b"".join(pickle.dumps(x, 2) for x in parts))
    assert tensor_files.read(tmp_path / "net.pth") == ({}, {"history.loss": 0.5, "epoch": 3})
