"""Against PyTorch, torchvision and timm's published weights."""

import os
import re

import jax
import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download
from support import finish, flags, scene, settings, small, spawn

import instdisc_jax
from instdisc_jax.config import updated
from instdisc_jax.convert import importing
from instdisc_jax.convert import torchvision as names
from instdisc_jax.method import augment, optim
from instdisc_jax.models import encoder
from instdisc_jax.runs.embedding import architecture
from instdisc_jax.training import teaching


def normalised(images, data):
    return torch.tensor(np.float32((images / 255 - data.mean) / data.std)).permute(0, 3, 1, 2)


def error(ours, theirs):
    return (np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max()


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_timm_weights_give_pytorchs_features_in_and_out(cli, name):
    file = hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    cli("import", file, "--workdir=run", "--config.data.eval_crop=1")
    run, images = instdisc_jax.load("run"), np.stack([scene(n, 224, 224) for n in range(4)])
    inputs = normalised(images, run.config.data)
    reference = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
    expected = reference(inputs).detach().numpy()
    errors = {"imported": error(run.embed(images, "pooled"), expected)}

    cli("export", "run", "--format=torchvision", "--out=net.pth")
    net = torchvision.models.get_model(name).eval()
    net.load_state_dict(torch.load("net.pth"), strict=True)
    net.fc = torch.nn.Identity()
    errors["torchvision"] = error(net(inputs).detach().numpy(), expected)

    cli("export", "run", "--format=onnx", "--out=net.onnx")
    pixels = {"images": np.float32(images.transpose(0, 3, 1, 2) / 255)}
    errors["onnx"] = error(onnxruntime.InferenceSession("net.onnx").run(None, pixels)[1], expected)
    print(errors)
    assert max(errors.values()) < 1e-4


def test_a_training_checkpoint_imports_with_its_head(cli):
    net = torchvision.models.resnet34(num_classes=128).eval()
    weights = {f"module.{name}": x for name, x in net.state_dict().items()}
    torch.save({"epoch": 3, "arch": "resnet34", "state_dict": weights}, "checkpoint.pth.tar")
    options = "--config.data.eval_crop=1", "--config.data.image_size=64"
    cli("import", "checkpoint.pth.tar", "--workdir=run", *options)
    run, images = instdisc_jax.load("run"), np.stack([scene(n, 64, 64) for n in range(2)])
    expected = torch.nn.functional.normalize(net(normalised(images, run.config.data)))
    assert error(run.embed(images), expected.detach().numpy()) < 1e-4
    cli("export", "run", "--format=torchvision", "--out=net.pth")
    net.load_state_dict(torch.load("net.pth"), strict=True)


def test_a_readout_is_exported_as_fc_with_a_program_that_mirrors(cli, pictures):
    changes = {"model.name": "resnet18", "model.readout": True, "train.epochs": 0}
    cli(pictures, "--workdir=run", *flags(changes | {"model.stem": "imagenet"}))
    files, program = sorted(pictures.glob("val/red/*")), {}
    exec(cli("export", "run", "--format=torchvision", "--out=net.pth").out, program)
    assert (program["embed"](files) * instdisc_jax.load("run").embed(files)).sum(1).min() > 0.99


def test_a_resnet_on_wide_bands_is_exported_with_its_own_stem(tmp_path):
    tiles = np.random.default_rng(0).normal(100, 5, (8, 32, 64, 5))
    changes = {"model.name": "resnet18", "model.stem": "imagenet", "model.head": "linear"}
    config = small(changes | {"data.image_size": 32, "train.epochs": 0})
    run, program = instdisc_jax.train(config, tmp_path / "run", tiles), {}
    exec(run.export("torchvision", tmp_path / "net.pth"), program)
    assert error(run.embed(tiles), program["embed"](tiles)) < 1e-4


def test_a_pickle_that_would_run_code_is_refused(cli, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesAFolder()}, "net.pth")
    assert "could run code" in cli("import", "net.pth", "--workdir=run", status=2).err
    assert not (tmp_path / "ran").exists()


def test_the_log_does_not_wait_for_pytorch_to_be_imported(tmp_path):
    program = f"""
import importlib.util, pathlib, sys
from instdisc_jax.runs import metrics
metrics.Writer(pathlib.Path({str(tmp_path)!r}), 0)
assert "torch" not in sys.modules and importlib.util.find_spec("torch")
"""
    finish(spawn(program=program))
    assert list(tmp_path.glob("tensorboard/events*"))


def test_two_steps_of_sgd_move_weights_and_batch_norm_as_in_pytorch():
    config = updated(instdisc_jax.preset("cifar10"), {"data.image_size": 16})
    apply, params, stats, _ = encoder.build(architecture(settings(config)), training=True)

    def as_theirs(*trees):
        leaves = [pair for tree in trees for pair in jax.tree.leaves_with_path(tree)]
        return {
            names.name_of(path): torch.tensor(names.to_torch_layout(np.array(x)))
            for path, x in leaves
        }

    net = torchvision.models.resnet18(num_classes=128)
    net.conv1, net.maxpool = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False), torch.nn.Identity()
    net.load_state_dict(as_theirs(params, stats))
    start = as_theirs(params, stats)
    theirs, ours = (
        torch.optim.SGD(net.parameters(), 1e-4, 0.9, 0, 0.5),
        optim.optimizer("sgd", 0.5, 0.9),
    )
    images, state = np.stack([scene(n, 16, 16) for n in range(8)]), ours.init(params)

    @jax.jit
    def step(params, stats, state):
        def loss(params):
            outputs, new_stats = apply(params, stats, np.float32(images / 255))
            return jax.numpy.trace(outputs["embedding"]), new_stats

        grads, stats = jax.grad(loss, has_aux=True)(params)
        updates, state = ours.update(grads, state, params)
        return jax.tree.map(lambda p, u: p + 1e-4 * u, params, updates), stats, state

    for _ in range(2):
        params, stats, state = step(params, stats, state)
        theirs.zero_grad()
        torch.nn.functional.normalize(net(normalised(images, config.data))).trace().backward()
        theirs.step()
    for name, value in as_theirs(params, stats).items():
        expected = net.state_dict()[name]
        assert (value - expected).norm() < 0.03 * (expected - start[name]).norm(), name


@pytest.mark.parametrize("shape", [(375, 500), (100, 1000)])
def test_crops_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    draw, image = torchvision.transforms.RandomResizedCrop.get_params, torch.empty(1, *shape)
    theirs = np.array([draw(image, (0.2, 1), (3 / 4, 4 / 3)) for _ in range(4000)]) / (shape * 2)
    numbers = np.random.default_rng(0).random((4000, augment.CROP_DRAWS))
    ours = np.array([augment.crop_box(row, 0.2, 1, shape[0] / shape[1]) for row in numbers])
    quantiles = (np.quantile(x, [0.1, 0.5, 0.9], axis=0) for x in (ours, theirs))
    np.testing.assert_allclose(*quantiles, atol=0.03)


def test_the_vision_transformer_computes_what_timms_does():
    config = updated(
        instdisc_jax.preset("imagenet"), {"model.name": "vit_tiny", "data.image_size": 32}
    )
    apply, params, stats, _ = encoder.build(architecture(settings(config)), training=False)
    net = timm.create_model("vit_tiny_patch16_224", img_size=32, num_classes=0).eval()
    theirs = {name: x.numpy() for name, x in net.state_dict().items()}
    theirs["pos_embed"][0, 0] += theirs["cls_token"][0, 0]
    kernel = theirs["patch_embed.proj.weight"].transpose(0, 2, 3, 1).reshape(192, -1)
    theirs |= {"embed.weight": kernel, "embed.bias": theirs["patch_embed.proj.bias"]}

    def take(path, ours):
        if path[0].key == "positions":
            return theirs["pos_embed"][0].copy()
        name = re.sub(r"(qkv|proj)", r"attn.\1", names.name_of(path)).replace(".fc", ".mlp.fc")
        return names.from_torch_layout(theirs[name])

    params["backbone"] = jax.tree.map_with_path(take, params["backbone"])
    theirs["pos_embed"][0, 0] -= theirs["cls_token"][0, 0]
    images = np.stack([scene(n, 32, 32) for n in range(2)])
    ours = jax.jit(apply)(params, stats, np.float32(images / 255))[0]["pooled"]
    assert error(ours, net(normalised(images, config.data)).detach().numpy()) < 1e-4


def test_a_student_from_real_weights_classifies_and_is_exported(cli, trained, pictures):
    short = "--config.train.epochs=1", "--config.data.image_size=32", "--config.optim.name=sgd"
    cli(pictures, f"--teacher={trained}", *short, "--config.optim.weight_decay=0.04")
    run, files = (
        instdisc_jax.load("runs/distill-pictures-from-trained"),
        [*pictures.glob("val/*/*")],
    )
    ours, first = run.params["backbone"], importing.read(teaching.STUDENT).params["backbone"]
    moved = {x for x in ours if not jax.tree.all(jax.tree.map(np.array_equal, ours[x], first[x]))}
    assert moved == {"layer2_0", "layer2_1", "layer3_0", "layer3_1"} and "layer4_0" not in ours
    for kind, file in ("torchvision", "net.pth"), ("onnx", "net.onnx"):
        exec(run.export(kind, file), program := {})
        assert error(run.embed(files), program["embed"](files)) < 1e-3
    rows = run.gallery().classifier()(files)
    assert (
        np.mean([x["label"] == file.parent.name for x, file in zip(rows, files, strict=True)]) > 0.9
    )
