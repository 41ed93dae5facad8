"""The commands that exchange weights with other tools: `export` and `import`."""

import argparse
import logging
from typing import Any

from instdisc_jax.cli.arguments import add_run, open_run, overrides

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("export", help="write the encoder for torchvision or as ONNX")
    add_run(parser)
    parser.add_argument("--format", choices=("torchvision", "onnx"), required=True)
    parser.add_argument("--out", metavar="FILE", required=True, help=".pth, .safetensors or .onnx")
    parser.add_argument("--classifier", action="store_true", help="onnx: with the one last fitted")
    parser.add_argument("--inspector", action="store_true", help="onnx: with the one last fitted")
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

    run = open_run(options)
    suffixes = [".onnx"] if options.format == "onnx" else [".pth", ".pt", ".bin", ".safetensors"]
    path = destination(options.out, *suffixes)
    program = run.export(
        options.format, path, classifier=options.classifier, inspector=options.inspector
    )
    log.info("Wrote %s. This program uses it on the same pixels as the run does:", path)
    print(program, end="")


def _import(options: argparse.Namespace) -> None:
    from instdisc_jax.convert.importing import import_run

    import_run(
        options.checkpoint, options.workdir, overrides(options), options.prefix, options.head
    )
