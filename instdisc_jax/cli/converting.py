"""The commands that exchange weights with other tools: `export` and `import`."""

import argparse
import importlib.util
import logging
from typing import Any

from instdisc_jax.cli.arguments import add_run, open_run, overrides
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("export", help="write the encoder for torchvision or as ONNX")
    add_run(parser)
    parser.add_argument("--format", choices=("torchvision", "onnx"), required=True)
    parser.add_argument("--out", metavar="FILE", required=True, help=".pth, .safetensors or .onnx")
    parser.set_defaults(command=_export)

    parser = commands.add_parser(
        "import",
        help="make a run of a pretrained ResNet, ViT or DINOv2",
        epilog="--config.data.KEY=VALUE sets image_size, eval_crop, mean, std or white_level.",
    )
    parser.add_argument(
        "checkpoint", metavar="MODEL", help="hf:OWNER/NAME, its folder, or a .pth or .safetensors"
    )
    parser.add_argument("--workdir", metavar="RUN", required=True)
    parser.add_argument("--prefix", help="of the keys, where the file holds several networks")
    parser.add_argument(
        "--head",
        choices=("keep", "drop"),
        help="the fc layer; by default it is kept if its outputs are 32, 64, 128, ... in number",
    )
    parser.set_defaults(command=_import, overrides={})


def _export(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import destination
    from instdisc_jax.convert import instructions, tensor_files, torchvision
    from instdisc_jax.data import paths

    run = open_run(options)
    if options.format == "onnx":
        path = destination(options.out, ".onnx")
        if not importlib.util.find_spec("onnx"):
            raise InputError('ONNX needs the onnx extra: pip install ".[onnx]".')
        from instdisc_jax.convert import onnx

        model = onnx.to_model(run, instructions.for_onnx(run.settings, path.name))
        content, program = model.SerializeToString(), instructions.for_onnx(run.settings, str(path))
    else:
        path = destination(options.out, ".pth", ".pt", ".bin", ".safetensors")
        content = tensor_files.encode(torchvision.state_dict(run), path.suffix)
        mirror = "readout" in run.stats and run.architecture.mirror
        has_fc = torchvision.has_fc(run)
        program = instructions.for_torchvision(run.settings, str(path), has_fc, mirror)
    paths.write_atomic(path, content)
    log.info("Wrote %s. This program uses it on the same pixels as the run does:", path)
    print(program, end="")


def _import(options: argparse.Namespace) -> None:
    from instdisc_jax.convert.importing import import_run

    import_run(
        options.checkpoint, options.workdir, overrides(options), options.prefix, options.head
    )
