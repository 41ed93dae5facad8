"""Writes the Python program with which an exported encoder gives the run's own embeddings.

Words such as "resize to 224" leave open the filter, the rounding and the order of the steps, and
each of these changes the features. So the instructions are code, which follows `data.crops.Framing`
and needs nothing of this package.
"""

from typing import Any

from instdisc_jax.convert.torchvision import pooled_width
from instdisc_jax.method.augment import sides

_OPEN = '''\
import io

import numpy as np
from PIL import Image, ImageCms, ImageOps
{imports}


def prepare(path):
    """Returns a picture as float32 [3, {size}, {width}], RGB from 0 to 1."""
    image = Image.open(path)
    if image.mode.startswith(("I", "F")):
        raise ValueError(f"Scale {{path}} to 8 bits first.")
{draft}\
    image = ImageOps.exif_transpose(image)
    alpha = image.convert("RGBA").getchannel("A")
    if profile := image.info.get("icc_profile"):
        image = image.convert({{b"GRAY": "L", b"CMYK": "CMYK"}}.get(profile[16:20], "RGB"))
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
    image = Image.composite(image.convert("RGB"), Image.new("RGB", image.size, "gray"), alpha)
{framing}\
    return np.float32(pixels).transpose(2, 0, 1) / 255
'''
_OPEN_BANDS = '''\
import numpy as np
{imports}


def prepare(path):
    """Returns a TIFF's bands, or an array [H, W, C], as float32 [{channels}, {size}, {width}]."""
    image = path if isinstance(path, np.ndarray) else tifffile.imread(path)
    image = np.atleast_3d(image).astype(np.float32)
    if image.shape[2] != {channels} == len(image):
        image = image.transpose(1, 2, 0)
    known = np.isfinite(image)
    means = image.sum((0, 1), where=known) / np.maximum(known.sum((0, 1)), 1)
    image = np.where(known, image, np.float32(means))
{framing}\
    shrinks = image.shape[0] > {size} or image.shape[1] > {width}
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    bands = image.transpose(2, 0, 1)[:{channels}]
    return np.stack([cv2.resize(x, ({width}, {size}), interpolation=method) for x in bands])
'''
_CENTRAL_BANDS = """\
    side = {crop} * min(image.shape[0], image.shape[1] / {aspect})
    height, width = max(round(side), 1), max(round(side * {aspect}), 1)
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    image = image[top : top + height, left : left + width]
"""
_DRAFT = "    image.draft(None, ({side}, {side}))  # Decodes a large JPEG at a smaller size.\n"
_CENTRE = """\
    side = {crop} * min(image.height, image.width / {aspect})
    height, width = max(round(side), 1), max(round(side * {aspect}), 1)
    top, left = (image.height - height) // 2, (image.width - width) // 2
    image = image.crop((left, top, left + width, top + height))
"""
_AREA = """\
    method = cv2.INTER_AREA if image.height > {size} or image.width > {width} else cv2.INTER_LINEAR
    pixels = cv2.resize(np.asarray(image), ({width}, {size}), interpolation=method)
"""
_SQUASH = "    pixels = image.resize(({size}, {size}), Image.Resampling.{filter})\n"
_RESIZE_AND_CROP = """\
    sides = [int({short} * n / min(image.size)) for n in image.size]
    left, top = ({rounding}((n - {size}) / 2) for n in sides)
    image = image.resize(sides, Image.Resampling.{filter})
    pixels = image.crop((left, top, left + {size}, top + {size}))
"""

_ONNX = '''

session = onnxruntime.InferenceSession({file!r})


def embed(paths):
    """Returns embeddings of unit length. The model's other output is "pooled"."""
    return session.run(["embedding"], {{"images": np.stack([prepare(x) for x in paths])}})[0]
'''
_TORCHVISION = '''

{network}
net.eval()


@torch.no_grad()
def embed(paths):
    """{returns}"""
    images = torch.from_numpy(np.stack([prepare(x) for x in paths]))
    images = torchvision.transforms.Normalize({mean}, {std})(images)
    return torch.nn.functional.normalize({output}).numpy()
'''


def prepare(data: Any, imports: list[str]) -> str:
    """Returns the imports and a function `prepare`, for a run with these `data` settings."""
    size, whole, draft = data.image_size, data.eval_fit == "whole", ""
    shape = {"size": size, "width": (width := sides(size, data.aspect)[1]), "aspect": data.aspect}
    if data.channels:
        imports, steps = ["cv2", "tifffile", *imports], "" if whole else _CENTRAL_BANDS
    elif data.eval_filter == "area":
        imports = ["cv2", *imports]
        draft = _DRAFT.format(
            side=round(2 * max(size, width) / (1 if whole else data.eval_crop), 3)
        )
        steps = _AREA if whole else _CENTRE + _AREA
    else:
        steps = _SQUASH if whole else _RESIZE_AND_CROP
    framing = steps.format(
        **shape,
        crop=data.eval_crop,
        short=int(size / data.eval_crop + 1e-6),
        rounding="round" if data.eval_fit == "round" else "int",
        filter=data.eval_filter.upper(),
    )
    lines = "\n".join(f"import {name}" for name in imports)
    text = _OPEN_BANDS if data.channels else _OPEN
    return text.format(**shape, channels=data.channels, imports=lines, draft=draft, framing=framing)


def for_onnx(settings: Any, file: str) -> str:
    """Returns a program whose `embed(paths)` uses the ONNX model in `file`."""
    return prepare(settings.data, ["onnxruntime"]) + _ONNX.format(file=file)


def for_torchvision(settings: Any, file: str, has_fc: bool, mirror: bool) -> str:
    """Returns a program whose `embed(paths)` uses the ResNet in `file`."""
    model, data, imports = settings.model, settings.data, ["torch", "torchvision"]
    classes = f"num_classes={model.dim}" if has_fc else ""
    lines = [f"net = torchvision.models.{model.name}({classes})"]
    if model.stem == "small":
        lines.append(f"net.conv1 = torch.nn.Conv2d({len(data.mean)}, 64, 3, padding=1, bias=False)")
        lines.append("net.maxpool = torch.nn.Identity()")
    elif data.channels:
        lines.append(f"net.conv1 = torch.nn.Conv2d({data.channels}, 64, 7, 2, 3, bias=False)")
    if model.stages < 4:
        lines += [f"net.layer{n} = torch.nn.Identity()" for n in range(model.stages + 1, 5)]
        lines.append(f"net.fc = torch.nn.Linear({pooled_width(model)}, net.fc.out_features)")
    safetensors = file.lower().endswith(".safetensors")
    load = "safetensors.torch.load_file" if safetensors else "torch.load"
    lines.append(f"net.load_state_dict({load}({file!r}))")
    if not has_fc:
        lines.append("net.fc = torch.nn.Identity()")
    returns = "Returns embeddings of unit length."
    if model.head == "mlp" and not has_fc:
        returns = "Returns pooled features of unit length: the file leaves out the run's MLP head."
    program = _TORCHVISION.format(
        network="\n".join(lines),
        returns=returns,
        mean=tuple(data.mean),
        std=tuple(data.std),
        output="net(images) + net(images.flip(3))" if mirror else "net(images)",
    )
    return prepare(data, ["safetensors.torch", *imports] if safetensors else imports) + program
