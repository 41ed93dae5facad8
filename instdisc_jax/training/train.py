"""Training from start to end: plan, start or resume, loop, and finish."""

import contextlib
import dataclasses
import logging
import math
import os
import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epath

from instdisc_jax import devices
from instdisc_jax.config import Config, flatten, refuse_code
from instdisc_jax.convert import importing
from instdisc_jax.data import loading, order, paths, readings
from instdisc_jax.data.sources import arrays, open_source
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError, Stopped
from instdisc_jax.evaluate import readout
from instdisc_jax.evaluate.monitor import Monitor
from instdisc_jax.method.step import State
from instdisc_jax.runs import checkpoint, code, hosts, layout
from instdisc_jax.runs.embedding import Features
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.settings.keys import AUTO, CODE, GIVEN, HUB, Settings, Values, is_outside
from instdisc_jax.settings.resolve import COLOURS, DataFacts, has_stem, resolve
from instdisc_jax.training import (
    adapting,
    budget,
    loop,
    per_image,
    recipe,
    resuming,
    signals,
    starting,
    teaching,
)

log = logging.getLogger(__name__)

SUGGESTED = "hf:facebook/dinov2-small"
_FEW = 20_000  # Pictures, below which that model is suggested.


def open_data(config: Config, path: epath.Path, data: Any = None) -> Dataset:
    """Returns the images from Python if there are any, and else those of `data.source`."""
    with hosts.together():
        if data is not None:
            dataset = arrays.open_arrays(data)
        else:
            stored = resuming.stored_run(path)
            own = stored.settings.data.source if stored else ""
            source = readings.remembered(config["data"]["source"], own), config["data"]["tfds_dir"]
            # A layout that is now found ambiguous must not stop a run that was begun on it.
            dataset = open_source(*source, strict=not stored)
    return dataset


@contextlib.contextmanager
def session(path: epath.Path) -> Iterator[None]:
    """Locks any stored run before it is read, and says on a signal which step is saved."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(signals.interrupting())
        with hosts.together():
            if devices.is_first_host():
                stack.enter_context(layout.lock(path))
        try:
            yield
        except KeyboardInterrupt:
            if not (kept := checkpoint.steps(path)):
                raise
            message = f"Saved step {kept[-1]} and stopped. Run the same command to go on."
            raise Stopped(message) from None


def train(
    dataset: Dataset,
    config: Config,
    path: epath.Path,
    trust_code: bool = False,
    time: budget.Time | None = None,
    objects: Values | None = None,
) -> bool:
    """Plans, starts or resumes, and loops, within a `session`. Returns whether the run finished.

    `objects` are parts from Python, by the config's key that names each.
    """
    time, objects = time or budget.Time(budget.clock(), 0), objects or {}
    # Plan. All wrong input is refused here, before anything is compiled or written.
    with hosts.together():
        given, machine = _located(flatten(config), dataset, path), recipe.this_machine()
        stored, teacher_size = resuming.stored_run(path), 0
        if given["teacher"] and not stored:
            given, teacher_size = teaching.plan(given, dataset.train, machine, trust_code)
        parent = None if stored else starting.parent(given["init"])
        if stored:
            split = resuming.stored_split(dataset, stored, path)
        else:
            split = _sampled(dataset.train, given)
        inherited, begun = (x.settings if x else None for x in (parent, stored))
        survey = loading.survey(split, _channels(given, begun or inherited, split))
        facts = DataFacts(len(split), survey.short_side, *survey[2:])
        given = code.with_own_keys(given, objects, begun)
        settings = resolve(given, facts, machine, inherited, begun)
        if not trust_code:  # With "auto", a model's name may have come from a stored run.
            named = [given[key] for key in CODE.values()]
            refuse_code(path if stored else settings.init, settings, named)
        settings = per_image.loaded(settings, objects, dataset.train, split, new_run=not stored)
        extras = per_image.checksums(settings, stored)
        shapes = recipe.state_shapes(settings, len(split))
        dataset, kept = dataset.with_white(settings.data.white_level), checkpoint.steps(path)
        split = dataclasses.replace(split, white_level=dataset.train.white_level)
    hosts.require_same_setup(settings, dataset)
    hosts.require_same({"the work directory": str(path), "its checkpoints": kept})

    with contextlib.ExitStack() as stack:
        with hosts.together():
            if devices.is_first_host():
                stack.enter_context(layout.claim(path))
                if not stored and checkpoint.steps(path):  # A new run had no directory to lock.
                    raise layout.in_use(path)

        # Start or resume.
        step = 0
        if stored:
            step, state = checkpoint.restore(path, shapes)
        else:
            taught = _taught(settings, path, dataset, split, teacher_size) if teacher_size else None
            if settings.train.minutes and settings.train.epochs:
                fit = budget.epochs(settings, split, survey.channels, *time)
                timed = resolve(given, facts, machine._replace(epochs_in_time=fit), inherited)
                settings = settings.replace(timed.flat())
            _announce(given, settings, len(split))
            state = starting.first_state(settings, path, dataset, split, parent, taught)
        if devices.is_first_host():
            fingerprint = stored.fingerprint if stored else split.checksums()
            layout.write_manifest(path, layout.Manifest(settings, len(split), fingerprint, extras))
            if not stored:
                layout.write_ids(path, split.ids)

        # Loop.
        last = recipe.total_steps(settings, len(split))
        steps = range(step, min(settings.train.stop_after_steps or last, last))
        monitor = Monitor(settings, dataset, split)
        state = loop.run(settings, path, split, survey.channels, monitor, state, steps)
        if (step := max(step, steps.stop)) < last:
            log.info("%s is saved at step %d of %d.", path, step, last)
            return False

        # Finish.
        unstepped = not (stored or steps)  # An adapter that is only fitted, or a control.
        if devices.on_any_host(unstepped or checkpoint.awaits_readout(path)):
            _save_with_readout(settings, path, split, step, state)
        log.info("%s has finished%s.", path, f" its {last} steps" if last else "")
    return True


def _taught(s: Settings, path: epath.Path, dataset: Dataset, split: Split, size: int) -> Features:
    """Returns the teacher's rows. A pretrained model is first adapted, in a run of its own."""
    spare = range(len(split), min(len(split) + teaching.MOST_HELD_OUT, len(dataset.train)))
    held_out, where = _drawn(dataset.train, spare, s.seed), s.teacher
    log.info(
        f"The teacher embeds {len(split)} of the {len(dataset.train)} images for the bank, and "
        f"{len(held_out)} to test the student."
    )
    if importing.is_model(s.teacher):
        where = str(path / teaching.FOLDER)
        train(dataset, teaching.adapting_config(s, size), path / teaching.FOLDER)
    teacher = Snapshot.load(where, trust_code=True)  # The plan has checked any code.
    adapting.store_gallery(teacher)
    return teaching.first_rows(teacher, path, dataset, split, held_out)


def _save_with_readout(
    s: Settings, path: epath.Path, split: Split, step: int, state: State
) -> None:
    state = state | readout.if_asked(s, (state["params"], state["stats"]), split)
    if devices.is_first_host():
        layout.write_unreadable(path, dict(split.unreadable))
    with signals.deferred(), checkpoint.Saver(path, s.checkpoint.keep) as saver:
        saver.save(step, state)


def _located(config: Values, dataset: Dataset, path: epath.Path) -> Values:
    """Returns the config with absolute paths, having checked that they suit each other."""
    if dataset.folder and str(dataset.folder) == str(path.resolve()):
        raise InputError(f"--workdir={path} is the picture folder; choose a folder inside it.")
    if paths.is_url(cache := config["data.cache_dir"]):
        raise InputError(f"data.cache_dir={cache} must be a folder on each host.")
    keys = [key for key in ("init", "teacher", "bank.init", "data.extras") if config[key]]
    located = {
        k: str(paths.locate(config[k])) for k in keys if not config[k].startswith((GIVEN, HUB))
    }
    return {**config, **located, "data.source": dataset.source}


def _channels(config: Values, origin: Settings | None, split: Split) -> int:
    """Returns how many bands to read: as the weights that the run starts from need, if any."""
    if origin:
        return origin.data.channels
    asked = config["data.channels"]
    return loading.usual_bands(split) if asked == AUTO else asked


def _sampled(split: Split, config: Values) -> Split:
    if (fraction := config["data.fraction"]) == AUTO:
        raise InputError("There is no teacher; give --teacher=RUN or --teacher=hf:OWNER/NAME.")
    if fraction == 1:
        return split
    places = range(math.ceil(fraction * len(split)))
    if len(places) < 2 <= len(split):
        raise InputError(
            f"data.fraction={fraction} leaves one of the {len(split)} images; it is the share to "
            "train on, such as 0.1 for a tenth, and must leave at least two."
        )
    return _drawn(split, places, config["seed"])


def _drawn(split: Split, places: range, seed: int) -> Split:
    """Returns the images at these places in an order that the seed draws."""
    return split.subset(np.sort(order.shuffled(np.array(places), len(split), seed, 2**32 - 1)))


def _announce(given: Values, settings: Settings, count: int) -> None:
    """Logs the automatic choices that matter to a user."""
    source, values = settings.data.source, settings.flat()
    if channels := settings.data.channels:
        dropped = any(values[key] != given[key] for key in COLOURS)
        log.info("Reading %d bands%s.", channels, ", with no changes of colour" if dropped else "")
    elif (
        os.path.isabs(source) and given["model.name"] == AUTO and not settings.init and count < _FEW
    ):
        log.info(
            f"{count} pictures are few to learn from nothing. A pretrained start should do "
            f"better: instdisc train {shlex.quote(source)} --init={SUGGESTED}"
        )
    minor = ["data.stored_size", "data.stored_fit", "data.processes"]
    minor += [
        "model.stages",
        "model.frozen_stages",
        "loss.bank_weight",
        "loss.batch_weight",
        "data.channels",
    ]
    minor += ["data.aspect"] if settings.data.aspect == 1 else []
    minor += [] if has_stem(settings.model.name) else ["model.stem"]
    chosen = [key for key in values if given.get(key) == AUTO and values[key] and key not in minor]
    if chosen and settings.train.epochs:
        log.info("Chose %s.", ", ".join(f"{key}={values[key]}" for key in chosen))
    weights, loss = recipe.loss_weights(settings), settings.loss
    if is_outside(loss.name) and (weights != {"bank": 1} or loss.ramp):
        terms = [f"{x:g} × {loss.name if name == 'bank' else name}" for name, x in weights.items()]
        ramp = f", with loss.ramp={loss.ramp:g}" if loss.ramp else ""
        log.warning("Your loss is not alone: training on %s%s.", " + ".join(terms), ramp)
