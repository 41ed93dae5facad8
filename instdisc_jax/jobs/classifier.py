"""A fitted classifier: linear layers and the neighbours' vote, with calibrated probabilities."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int, UInt64

from instdisc_jax.gallery import neighbors, voting
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.derived import Derived
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.gallery.rows import Points, chosen
from instdisc_jax.jobs import fitted
from instdisc_jax.jobs.ridge import Layer

FAMILIAR_NEIGHBORS = 3
_FADING = 0.25  # Confidence is gone at this share beyond the reach.
_MOST_SCORES = 2**22  # Pictures times classes, at a time.


class Features(NamedTuple):
    """An output of the encoder, as it is or averaged over its grid."""

    output: str
    averaged: bool = False

    def of(self, x: Any) -> Any:
        return x.mean((1, 2)) if self.averaged else x.reshape(len(x), -1)

    def __str__(self) -> str:
        layer, _, side = self.output.partition("/")
        if not side:
            return f"the {layer}"
        return f"{layer}, averaged" if self.averaged else f"{layer} at {side} × {side}"


class Predictions(NamedTuple):
    labels: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"]
    familiar: Bool[np.ndarray, " n"]


class Voters(NamedTuple):
    embeddings: Float[np.ndarray, "n D"]
    labels: Int[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"]  # Their mean is 1.
    k: int
    temperature: float

    def ask(
        self, queries: Points, own: Int[np.ndarray, " Q"] | None = None
    ) -> Iterator[tuple[slice, Float[np.ndarray, "q K"], Float[np.ndarray, " q"]]]:
        """Yields slices of the queries with each class's share of the vote, and the distance to the
        nearest few. A query's `own` row, unless that is -1, takes no part.
        """
        classes, weights = self.labels.max() + 1, self.weights
        count = min(max(self.k, FAMILIAR_NEIGHBORS), len(self.labels) - 1)
        own = np.full(len(queries), -1) if own is None else own
        size = min(max(_MOST_SCORES // classes, 1), 2**16)
        for block in (slice(n, n + size) for n in range(0, len(queries), size)):
            similarity, rows = neighbors.nearest_but(
                self.embeddings, queries[block], count, own[block]
            )
            near = rows[:, : self.k]
            votes = voting.weights(similarity[:, : self.k], near, self.temperature) * weights[near]
            cells = np.arange(len(near))[:, None] * classes + self.labels[near]
            totals = np.bincount(cells.ravel(), votes.ravel(), len(near) * classes).reshape(
                -1, classes
            )
            shares = (totals / totals.sum(1, keepdims=True)).astype(np.float32)
            yield block, shares, 1 - similarity[:, :FAMILIAR_NEIGHBORS].mean(1)


def trust(distance: Any, reach: float, xp: Any = np) -> Any:
    """Beyond the `reach` of the examples, the probabilities fade to those of a guess."""
    return xp.minimum(xp.maximum(1 - (distance / reach - 1) / _FADING, 1e-3), 1)


def predictions(
    scores: Float[np.ndarray, "n K"], distance: Float[np.ndarray, " n"], reach: float
) -> Predictions:
    confidence = scipy.special.softmax(trust(distance, reach)[:, None] * scores, axis=1).max(1)
    return Predictions(scores.argmax(1), confidence, distance <= reach)


@dataclasses.dataclass(frozen=True)
class Model:
    classes: list[Any]
    summary: str  # What was chosen, and how accurate it should be.
    accuracy: list[float]  # Percent: expected, and the ends of its interval. Empty if unknown.
    layers: dict[Features, Layer]  # Their scores are added.
    voters: Voters
    vote_weight: float
    reach: float
    grids: list[str]  # All that were tried. Asking for the same needs no other compiled program.
    digests: UInt64[np.ndarray, " n"]  # Of the examples.
    held_out: Predictions  # For each example, by the others.

    def _grid_scores(self, outputs: Mapping[str, np.ndarray]) -> Float[np.ndarray, "n K"]:
        grids = ((x, layer) for x, layer in self.layers.items() if x.output != EMBEDDING)
        return np.sum([layer(x.of(outputs[x.output])) for x, layer in grids], 0)

    def derived(self, gallery: Collection) -> Points | None:
        """Returns the scores that need more than the embedding. One pass makes both."""
        if len(self.layers) == 1:
            return None
        name = f"scores {fitted.checksum(*(x for own in self.layers.values() for x in own))}"
        return gallery.derive(Derived(name, self.grids, self._grid_scores))

    def scores(self, queries: Points) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yields slices of the embeddings, the scores that need no more, and the distances."""
        for block, shares, distance in self.voters.ask(queries):
            linear = self.layers[Features(EMBEDDING)](queries[block])
            yield block, self.vote_weight * shares + linear, distance

    def predict(self, gallery: Collection, rows: Int[np.ndarray, " n"]) -> Predictions:
        more, parts = self.derived(gallery), []
        for block, scores, distance in self.scores(chosen(gallery.embeddings, rows)):
            scores += 0 if more is None else more[rows[block]]
            parts.append(predictions(scores, distance, self.reach))
        return Predictions(*map(np.concatenate, zip(*parts, strict=True)))

    def values(self) -> dict[str, Any]:
        """Returns arrays and plain values, by name."""
        values: dict[str, Any] = vars(self) | {"layers": list(self.layers)}
        for name in "voters", "held_out":
            values |= {f"{name} {k}": x for k, x in values.pop(name)._asdict().items()}
        for number, (matrix, bias) in enumerate(self.layers.values()):
            values |= {f"matrix {number}": matrix, f"bias {number}": bias}
        return values

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Model":
        layers = {
            Features(*features): Layer(values[f"matrix {n}"], values[f"bias {n}"])
            for n, features in enumerate(values["layers"])
        }
        voters = Voters(*(values[f"voters {name}"] for name in Voters._fields))
        held_out = Predictions(*(values[f"held_out {name}"] for name in Predictions._fields))
        given: dict[str, Any] = dict(values, layers=layers, voters=voters, held_out=held_out)
        return cls(*(given[field.name] for field in dataclasses.fields(cls)))
