"""A teacher's part in a new run: which pictures it sees, and the rows that it gives the bank."""

from typing import Any

import jax
import numpy as np
from etils import epath

from instdisc_jax import devices
from instdisc_jax.config import flatten, preset, refuse_code
from instdisc_jax.convert import importing
from instdisc_jax.data import loading
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.runs import agreement
from instdisc_jax.runs.embedding import Features
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.settings.keys import AUTO, Settings, Values
from instdisc_jax.settings.resolve import Machine, pictures_for_teacher

STUDENT = "hf:microsoft/resnet-18"  # The weights that a student starts from.
FOLDER = "teacher"  # In the student's run, for a model that is adapted to teach it.
MOST_HELD_OUT = 128
_HELD_OUT_SHARE = 0.1
_QUICK_SIZE = 112  # Whole patches of 8, 14 or 16 px.


def plan(config: Values, pictures: Split, machine: Machine, trust_code: bool) -> tuple[Values, int]:
    """Returns the config with what follows from its teacher, and the teacher's image size."""
    name, chosen = config["teacher"], dict[str, Any]()
    if importing.is_model(name):
        teacher = importing.read(name, {"data.white_level": config["data.white_level"]}).settings
        teacher = _sized_for(pictures, teacher, pictures_for_teacher(teacher, config, machine))
    else:
        teacher = Snapshot.load(name).settings
        if not trust_code:
            refuse_code(name, teacher)
    if config["bank.init"]:
        raise InputError("A teacher fills the bank; give it or bank.init, but not both.")
    for key, unset in ("model.dim", AUTO), ("data.channels", AUTO), ("data.white_level", 0):
        chosen[key] = teacher.flat()[key]
        if config[key] not in (unset, chosen[key]):
            raise InputError(f"--teacher={name} has {key}={chosen[key]}, not {config[key]}.")
    if config["data.fraction"] == AUTO:
        held_out = min(int(_HELD_OUT_SHARE * len(pictures)), MOST_HELD_OUT)
        count = min(len(pictures) - held_out, pictures_for_teacher(teacher, config, machine))
        chosen["data.fraction"] = 1.0 if count == len(pictures) else (count - 0.5) / len(pictures)
    if config["model.name"] == AUTO and not config["init"] and not teacher.data.channels:
        chosen["init"] = STUDENT
    return {**config, **chosen}, teacher.data.image_size


def _sized_for(pictures: Split, teacher: Settings, in_time: int) -> Settings:
    """Magnifies tiny pictures less, if the teacher would otherwise have no time for them all."""
    fits = teacher.data.image_size > _QUICK_SIZE and not _QUICK_SIZE % (teacher.model.patch or 16)
    if fits and in_time < len(pictures) and 2 * loading.survey(pictures).short_side <= _QUICK_SIZE:
        return teacher.replace({"data.image_size": _QUICK_SIZE})
    return teacher


def adapting_config(s: Settings, image_size: int) -> Values:
    """Returns the config that adapts a pretrained teacher to the student's pictures."""
    shared = ["seed", "data.source", "data.tfds_dir", "data.fraction", "data.white_level"]
    shared += ["data.workers", "data.processes", "eval.batch_size"]
    own = {"init": s.teacher, "data.image_size": image_size}
    return flatten(preset("adapt")) | {key: s.flat()[key] for key in shared} | own


def _embeddings(teacher: Snapshot, dataset: Dataset, split: Split, keep: bool) -> Features:
    """Returns this host's share. One host alone goes through the teacher's store."""
    if jax.process_count() > 1:
        return teacher.encoder.features(split)
    found = Collection(teacher.encoder, dataset, teacher.store, keep=keep).embeddings_of(split)
    return Features(*(devices.take_share(x) for x in found))


def first_rows(
    teacher: Snapshot, path: epath.Path, dataset: Dataset, split: Split, held_out: Split
) -> Features:
    """Returns this host's rows of the bank. Stores in the run what `agreement` will need."""
    keep = teacher.path == path / FOLDER  # Another run keeps nothing of our arrays.
    rows = _embeddings(teacher, dataset, split, keep)
    loading.require_most(split, devices.from_all_hosts(rows.valid))
    targets, speed = np.zeros((0, rows.values.shape[1]), np.float32), 0.0
    if len(held_out):
        values, valid = map(devices.from_all_hosts, _embeddings(teacher, dataset, held_out, keep))
        targets, held_out = values[valid], held_out.subset(np.flatnonzero(valid))
    if len(held_out):
        few = held_out.subset(range(min(len(held_out), teacher.encoder.loader.batch_size)))
        speed = agreement.pictures_per_second(teacher.encoder, few)
    if devices.is_first_host():
        kept = agreement.Teacher(teacher.encoder.fingerprint, held_out.ids, targets, speed)
        agreement.write(path, kept)
    return rows
