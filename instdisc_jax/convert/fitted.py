"""A run's classifier or inspector, with its encoder, as one ONNX file."""

import dataclasses
import functools
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jaxtyping import Array, Float

from instdisc_jax.convert import instructions, onnx
from instdisc_jax.data import paths
from instdisc_jax.jobs import classifier, inspector, patches
from instdisc_jax.method import normalize
from instdisc_jax.models.encoder import Outputs
from instdisc_jax.runs.embedding import named_output
from instdisc_jax.runs.snapshot import Snapshot

_CLASSIFY = '''

session = onnxruntime.InferenceSession({file!r})
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])


def classify(paths):
    """Returns each picture's label, confidence, and whether it is familiar."""
    images = np.stack([prepare(x) for x in paths])
    probabilities, familiar = session.run(["probabilities", "familiar"], {{"images": images}})
    return [(classes[p.argmax()], float(p.max()), bool(f)) for p, f in zip(probabilities, familiar)]
'''
_INSPECT = '''

session = onnxruntime.InferenceSession({file!r})


def inspect(paths):
    """Returns the pictures' scores, whether they pass and, if the encoder has maps, heat maps."""
    return session.run(None, {{"images": np.stack([prepare(x) for x in paths])}})
'''


def _highest(x: Float[Array, "b n"], count: int) -> Float[Array, "b count"]:
    return jax.lax.top_k(x, min(count, x.shape[1]))[0]


def _classify(model: classifier.Model, output: Any) -> Outputs:
    """Does what `Model.predict` does."""
    voters = model.voters
    examples = voters.embeddings / np.linalg.norm(voters.embeddings, axis=1, keepdims=True)
    similarity = normalize(output("embedding")) @ examples.T
    nearest = _highest(similarity, voters.k)
    weights = jnp.exp((similarity - nearest[:, :1]) / voters.temperature)
    ballots = np.eye(len(model.classes), dtype="f4")[voters.labels] * voters.weights[:, None]
    votes = jnp.where(similarity >= nearest[:, -1:], weights, 0) @ ballots
    scores = model.vote_weight * votes / votes.sum(1, keepdims=True)
    for features, layer in model.layers.items():
        scores += normalize(features.of(output(features.output))) @ layer.matrix + layer.bias
    few = min(classifier.FAMILIAR_NEIGHBORS, len(examples) - 1)
    distance = 1 - _highest(similarity, few).mean(1)
    trusted = classifier.trust(distance, model.reach, jnp)[:, None] * scores
    return {"probabilities": jax.nn.softmax(trusted), "familiar": model.reach >= distance}


def _inspect(model: inspector.Model, size: tuple[int, int], output: Any) -> Outputs:
    """Does what `api.Inspector` does."""
    similarity = normalize(output(model.whole)) @ model.wholes.T
    whole, strangest, maps = 1 - _highest(similarity, inspector.NEIGHBORS).mean(1), None, {}
    if model.describer:
        described = model.describer({name: output(name) for name in model.describer.matrices})
        distances = patches.distances(described, model.bank, jnp)
        flat = distances.reshape(len(distances), -1)
        strangest = _highest(flat, inspector.strangest(flat.shape[1])).mean(1)
        maps["heatmap"] = jnp.asarray(model.heatmaps(distances, *size))
    score = model.combined(strangest, whole, jnp)
    return {"score": score, "passes": model.threshold >= score} | maps


def export(run: Snapshot, model: classifier.Model | inspector.Model, path: epath.Path) -> str:
    """Writes the file, and returns a program that uses it."""
    whole = dataclasses.replace(run.settings.data, eval_fit="whole", eval_filter="area")
    program, facts = instructions.prepare(whole, ["json", "onnxruntime"]), dict[str, Any]()
    if isinstance(model, classifier.Model):
        head, facts["classes"] = functools.partial(_classify, model), model.classes
        program += _CLASSIFY.format(file=str(path))
    else:
        head, facts["threshold"] = (
            functools.partial(_inspect, model, run.architecture.shape[:2]),
            model.threshold,
        )
        program += _INSPECT.format(file=str(path))
    made = onnx.to_model(
        run, program, lambda x: head(functools.partial(named_output, run.architecture, x))
    )
    for key, value in facts.items():
        made.metadata_props.add(key=key, value=json.dumps(value))
    paths.write_atomic(path, made.SerializeToString())
    return program
