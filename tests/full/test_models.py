"""Published models and the paper's checkpoints, against the code that they come from."""

import collections
import io
import pickle
import struct
import sys
import tarfile
import types

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from support import scene, write

import instdisc_jax
from instdisc_jax.convert import tensor_files


@pytest.fixture
def files(tmp_path):
    """Noisy, and of odd sizes, so that a crop that is one pixel out shows."""
    rng, sizes = np.random.default_rng(0), [(500, 375), (333, 501), (32, 32)]
    images = (
        scene(n, *x) // 2 + rng.integers(0, 128, (*x[::-1], 3), "u1") for n, x in enumerate(sizes)
    )
    return [write(tmp_path / f"{n}.jpg", image) for n, image in enumerate(images)]


def least_cosine(run, files, expected):
    expected = torch.nn.functional.normalize(expected.flatten(1)).numpy()
    return (instdisc_jax.load(run).embed(files) * expected).sum(1).min()


def by_timm(net, files):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    with torch.no_grad():
        return net.eval()(torch.stack([transform(Image.open(x)) for x in files]))


@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
    ],
)
def test_a_named_model_gives_pytorchs_features_of_the_same_files(cli, files, name):
    cli("import", f"hf:{name}", "--workdir=run")
    if name.startswith("timm"):
        expected = by_timm(timm.create_model(f"hf-hub:{name}", True, num_classes=0), files)
    else:
        from transformers import AutoImageProcessor, AutoModel

        pixels = AutoImageProcessor.from_pretrained(name)(
            [Image.open(x) for x in files], return_tensors="pt"
        )
        with torch.no_grad():
            found = AutoModel.from_pretrained(name)(**pixels)
        expected = found.pooler_output if "resnet" in name else found.last_hidden_state[:, 0]
    print(name, cosine := least_cosine("run", files, expected))
    assert cosine > 0.9999


@pytest.mark.parametrize("adapted", [False, True])
def test_the_programs_that_export_prints_give_the_runs_embeddings(cli, files, tmp_path, adapted):
    grey = np.random.default_rng(1).integers(0, 256, (200, 200, 1), "u1")
    files += [write(tmp_path / "grey.jpg", grey), write(tmp_path / "big.jpg", scene(9, 1500, 1100))]
    if adapted:
        for n in range(16):
            write(tmp_path / f"pictures/{n}.png", scene(n))
        cli("train", "pictures", "--init=hf:timm/resnet18.a1_in1k", "--workdir=run")
    else:
        cli("import", "hf:timm/resnet18.a1_in1k", "--workdir=run")
    expected = instdisc_jax.load("run").embed(files)
    for file in "net.onnx", "net.pth", "net.safetensors":
        kind, program = "onnx" if file == "net.onnx" else "torchvision", {}
        exec(cli("export", "run", f"--format={kind}", f"--out={file}").out, program)
        print(file, cosine := (program["embed"](files) * expected).sum(1).min())
        assert cosine > 0.9999


def test_timms_own_vit_imports_from_its_folder(cli, files):
    net = timm.create_model("vit_tiny_patch16_224", num_classes=0, init_values=0.5)
    timm.models._hub.save_for_hf(net, "model", safe_serialization=False)
    cli("import", "model", "--workdir=run")
    assert least_cosine("run", files, by_timm(net, files)) > 0.9999


def test_a_blurred_resnet_is_refused_even_as_a_bare_file(cli):
    torch.save(timm.create_model("resnetblur18").state_dict(), "net.pth")
    assert "blurred pooling" in cli("import", "net.pth", "--workdir=run", status=2).err


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_of_the_papers_kind_gives_its_network_and_bank(cli, monkeypatch, zipped):
    """As its CIFAR-10 script saves one: with a whole object, of a module that we do not have."""
    net = torchvision.models.resnet18(num_classes=128).eval()
    net.conv1, net.maxpool = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False), torch.nn.Identity()
    names = {
        k: k.replace("downsample", "shortcut").replace("fc.", "linear.") for k in net.state_dict()
    }
    weights = {f"module.{names[k]}": x for k, x in net.state_dict().items()}
    memory = type("NCEAverage", (torch.nn.Module,), {"__module__": "lib.NCEAverage"})()
    memory.register_buffer("memory", torch.nn.functional.normalize(torch.randn(128, 60)).T[7:])
    with monkeypatch.context() as patch:
        for name in "lib", "lib.NCEAverage":
            patch.setitem(sys.modules, name, types.SimpleNamespace(NCEAverage=type(memory)))
        content = {"net": weights, "lemniscate": memory, "acc": np.float64(0.8), "epoch": 199}
        torch.save(content, "ckpt.t7", pickle, 2, _use_new_zipfile_serialization=zipped)
    assert "its bank of 53 rows" in cli("import", "ckpt.t7", "--workdir=run").err
    run, images = instdisc_jax.load("run"), np.stack([scene(n, 32, 32) for n in range(2)])
    np.testing.assert_array_equal(run.bank, memory.memory)
    inputs = np.float32((images / 255 - run.config.data.mean) / run.config.data.std)
    expected = net(torch.tensor(inputs).permute(0, 3, 1, 2)).detach()
    assert least_cosine("run", images, expected) > 0.9999 and run.ids[-1] == "row/52"


def test_every_type_of_tensor_is_read(tmp_path):
    kinds = torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool
    content = {str(kind): torch.arange(6).reshape(2, 3).to(kind).T for kind in kinds}
    content["parameter"] = torch.nn.Parameter(torch.ones(2))
    torch.save(content, tmp_path / "all.pt")
    found, _ = tensor_files.read(tmp_path / "all.pt")
    for name, x in content.items():
        np.testing.assert_array_equal(found[name], x.detach().float())


@pytest.mark.filterwarnings("ignore")
def test_the_oldest_tar_format_is_read_as_pytorch_reads_it(tmp_path):
    class Parameter:
        def __reduce__(self):
            return torch.nn.Parameter, (Ellipsis,)

    class Pickler(pickle.Pickler):
        def persistent_id(self, x):
            return {id(Ellipsis): "20", id(NotImplemented): "21"}.get(id(x))

    def dumps(*items):
        return b"".join(x if isinstance(x, bytes) else pickle.dumps(x, 2) for x in items)

    content = io.BytesIO()
    Pickler(content, 2).dump(collections.OrderedDict(weight=Parameter(), mean=NotImplemented))
    storage = (10, "cpu", torch.FloatStorage), struct.pack("<q8f", 8, *range(8))
    weight = (20, 10, None), struct.pack("<i4x5q", 2, 2, 3, 1, 2, 1)  # Shape, strides, offset.
    mean = (21, 11, None), struct.pack("<i4x3q", 1, 2, 1, 1)  # In a view of that storage.
    parts = {"storages": dumps(1, *storage, [(11, 10, 4, 4)]), "tensors": dumps(2, *weight, *mean)}
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        for name, part in (parts | {"pickle": content.getvalue()}).items():
            (member := tarfile.TarInfo(name)).size = len(part)
            archive.addfile(member, io.BytesIO(part))
    found, _ = tensor_files.read(tmp_path / "old.pth")
    expected = torch.load(tmp_path / "old.pth", weights_only=False)
    assert {k: x.tolist() for k, x in found.items()} == {k: x.tolist() for k, x in expected.items()}
    assert found["weight"].tolist() == [[1, 3, 5], [2, 4, 6]]
