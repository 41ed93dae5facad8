"""Writes a run's encoder for other tools."""

import importlib.util

from etils import epath

from instdisc_jax.convert import instructions, tensor_files, torchvision
from instdisc_jax.data import paths
from instdisc_jax.errors import InputError
from instdisc_jax.jobs import classifier, inspector
from instdisc_jax.runs.snapshot import Snapshot


def export(
    run: Snapshot,
    format: str,
    path: epath.Path,
    head: classifier.Model | inspector.Model | None = None,
) -> str:
    """Writes the file, and returns a program that uses it on the same pixels as the run does."""
    if format == "torchvision":
        paths.write_atomic(path, tensor_files.encode(torchvision.state_dict(run), path.suffix))
        mirror = "readout" in run.stats and run.architecture.mirror
        has_fc = torchvision.has_fc(run)
        return instructions.for_torchvision(run.settings, str(path), has_fc, mirror)
    if format != "onnx":
        raise InputError(f"The format must be onnx or torchvision, not {format}.")
    if not importlib.util.find_spec("onnx"):
        raise InputError('ONNX needs the onnx extra: pip install ".[onnx]".')
    from instdisc_jax.convert import fitted, onnx

    if head:
        return fitted.export(run, head, path)
    model = onnx.to_model(run, instructions.for_onnx(run.settings, path.name))
    paths.write_atomic(path, model.SerializeToString())
    return instructions.for_onnx(run.settings, str(path))
