"""Linear classifiers with an L2 penalty, by L-BFGS over features shared out over the devices.

Shapes: F features, K classes, and S strengths of the penalty, solved side by side.
"""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PyTree, Shaped

from instdisc_jax import devices
from instdisc_jax.method.arithmetic import dot, unpack

log = logging.getLogger(__name__)

_CHUNK = 4096  # Examples at a time.
_RANK = 1024  # Directions of the features that the preconditioner evens out.
_MOST_PASSES, _PASSES_A_CALL = 500, 10
_LINE_SECONDS = 10
_TOLERANCE = 1e-5  # Of the expected gain of one more step, relative to the objective.
_LBFGS = optax.scale_by_lbfgs(memory_size=10)

Weights = Float[Array, "F+1 S K"]  # The last row is the bias.


class Data(NamedTuple):
    """Mapped. The classifier sees (values - centre) * gain."""

    values: Shaped[Array, "R F"]  # From `Examples.mapped`.
    labels: Int[Array, " R"]  # -1 for rows to leave out.
    centre: Float[Array, " F"]
    gain: Float[Array, ""]


def _features(data: Data, number: Any) -> tuple[Int[Array, ""], Float[Array, "r F"]]:
    """Where a chunk starts, and its features. The last chunk overlaps the one before."""
    size = min(_CHUNK, len(data.values))
    start = jnp.minimum(number * size, len(data.values) - size)
    x = unpack(lax.dynamic_slice_in_dim(data.values, start, size))
    return start, (x - data.centre) * data.gain


def _chunk(data: Data, number: Any) -> tuple[Float[Array, "r F"], Int[Array, " r"]]:
    """Leaves out the rows that the chunk before had."""
    start, x = _features(data, number)
    labels = lax.dynamic_slice_in_dim(data.labels, start, len(x))
    labels = jnp.where(start + jnp.arange(len(x)) >= number * len(x), labels, -1)
    return jnp.where(labels[:, None] >= 0, x, 0), labels


def _average(function: Callable[..., PyTree], data: Data) -> PyTree:
    """The mean over all examples, given a function that sums over a chunk of them."""

    def add(number: Any, sums: PyTree) -> PyTree:
        return optax.tree.add(sums, function(*_chunk(data, number)))

    zeros = optax.tree.zeros_like(jax.eval_shape(function, *_chunk(data, 0)))
    sums = lax.fori_loop(0, -(-len(data.values) // _CHUNK), add, zeros)
    sums, count = lax.psum((sums, (data.labels >= 0).sum()), devices.AXIS)
    return optax.tree.scale(1 / count, sums)


@devices.pmap
def standardise(data: Data) -> tuple[Float[Array, " F"], Float[Array, ""]]:
    """The centre and gain that give mean zero and a mean squared length of 1."""
    centre = _average(lambda x, _: x.sum(0), data)
    square = _average(lambda x, _: jnp.square(x).sum(), data._replace(centre=centre))
    return centre, jnp.where(square > 0, lax.rsqrt(square), 1)


@devices.pmap
def _directions(data: Data) -> tuple[Float[Array, " r"], Float[Array, "F r"]]:
    """The largest eigenvalues of the second moment, smallest first, and their vectors."""

    def moment_times(basis: Float[Array, "F r"]) -> Float[Array, "F r"]:
        return _average(lambda x, _: dot("nf,nr->fr", x, dot("nf,fr->nr", x, basis)), data)

    width = data.values.shape[1]
    basis = jnp.eye(width, min(width, _RANK))
    if width > _RANK:
        basis = jnp.linalg.qr(moment_times(jax.random.normal(jax.random.key(0), basis.shape)))[0]
    values, vectors = jnp.linalg.eigh(dot("fq,fr->qr", basis, moment_times(basis)))
    return jnp.maximum(values, 0), dot("fq,qr->fr", basis, vectors)


def _scores(x: Float[Array, "r F"], weights: Weights) -> Float[Array, "r S K"]:
    return dot("nf,fsk->nsk", x, weights[:-1]) + weights[-1]


def _squared_hinge(scores: Float[Array, "r S K"], hot: Float[Array, "r 1 K"]) -> Array:
    """Each class against the rest is a problem of its own: [r, S, K]."""
    return jnp.square(jax.nn.relu(1 - (2 * hot - 1) * scores))


def _cross_entropy(scores: Float[Array, "r S K"], hot: Float[Array, "r 1 K"]) -> Array:
    """The classes make one problem: [r, S, 1]."""
    return -(hot * jax.nn.log_softmax(scores)).sum(-1, keepdims=True)


class _Search(NamedTuple):
    """G independent problems, each with its own memory and step length."""

    point: Float[Array, "G n"]
    value: Float[Array, " G"]
    direction: Float[Array, "G n"]
    slope: Float[Array, " G"]  # How fast the value falls along the direction.
    length: Float[Array, " G"]
    memory: PyTree


def _advance(objective: Callable[[Array], tuple[Array, Array]], old: _Search) -> _Search:
    """One pass over the data. A problem takes its step, or halves it for the next pass."""
    point = old.point - old.length[:, None] * old.direction
    value, gradient = objective(point)
    direction, memory = jax.vmap(_LBFGS.update)(gradient, old.memory, point)
    slope = (gradient * direction).sum(1)
    taken = _Search(point, value, direction, slope, jnp.ones_like(value), memory)
    better = (value < old.value - 1e-4 * old.length * old.slope) & (slope >= 0)

    def choose(x: Array, y: Array) -> Array:
        return jnp.where(better.reshape(-1, *[1] * (x.ndim - 1)), x, y)

    return jax.tree.map(choose, taken, old._replace(length=old.length / 2))


@functools.cache
def _starter(problems: int, size: int) -> Callable[..., _Search]:
    def start(_: Data) -> _Search:
        point, ones = jnp.zeros((problems, size)), jnp.ones(problems)
        return _Search(point, jnp.inf * ones, point, ones, ones, jax.vmap(_LBFGS.init)(point))

    return devices.pmap(start)


def _solve(
    search: _Search,
    data: Data,
    directions: tuple[Float[Array, " r"], Float[Array, "F r"]],
    penalties: Float[Array, " S"],
    kind: str,
    num_classes: int,
) -> tuple[_Search, Weights, Array]:
    """A few passes towards the least mean loss + penalty / 2 · ‖weights‖², and whether more are
    needed. As in scikit-learn, only an SVM's bias counts among the weights.
    """
    svm, shape = kind == "svm", (len(penalties), num_classes, data.values.shape[1] + 1)
    loss = _squared_hinge if svm else _cross_entropy
    variances, vectors = directions
    # We search in coordinates in which the curvature is about 1 in every direction.
    scales = lax.rsqrt(jnp.r_[variances, 1][:, None] / num_classes + penalties)[..., None]

    def weights_at(point: Float[Array, "G n"]) -> Weights:
        u = point.reshape(shape).transpose(2, 0, 1)
        along = dot("fr,fsk->rsk", vectors, u[:-1]) * (scales[:-1] - scales[0])
        matrix = scales[0] * u[:-1] + dot("fr,rsk->fsk", vectors, along)
        return jnp.concatenate([matrix, scales[-1] * u[-1:]])

    def objective(point: Float[Array, "G n"]) -> tuple[Float[Array, " G"], Float[Array, "G n"]]:
        weights, to_point = jax.vjp(weights_at, point)

        def of_chunk(x: Float[Array, "r F"], labels: Int[Array, " r"]) -> tuple[Array, Weights]:
            hot, used = jax.nn.one_hot(labels, num_classes)[:, None], labels[:, None, None] >= 0
            sums, back = jax.vjp(lambda w: (used * loss(_scores(x, w), hot)).sum(0), weights)
            return sums, back(jnp.ones_like(sums))[0]

        value, gradient = _average(of_chunk, data)
        pull = penalties[:, None] * weights.at[-1].multiply(svm)
        value += (pull * weights / 2).sum(0).reshape(*value.shape, -1).sum(-1)
        return value.ravel(), to_point(gradient + pull)[0]

    def unfinished(search: _Search) -> Array:
        # A step that has been halved many times is lost in float32's rounding.
        gaining = (search.slope > _TOLERANCE * search.value) | jnp.isinf(search.value)
        return (gaining & (search.length > 1e-4)).any()

    _, search = lax.while_loop(
        lambda c: unfinished(c[1]) & (c[0] < _PASSES_A_CALL),
        lambda c: (c[0] + 1, _advance(objective, c[1])),
        (jnp.int32(0), search),
    )
    return search, weights_at(search.point), unfinished(search)


@functools.cache
def _solver(kind: str, num_classes: int) -> devices.Pmapped:
    return devices.pmap(functools.partial(_solve, kind=kind, num_classes=num_classes), donate=(0,))


def fit(kind: str, data: Data, cs: Sequence[float], count: int, num_classes: int) -> Weights:
    """Mapped weights of an "svm" or a "linear" softmax for each C, as scikit-learn defines C.

    `count` is the number of examples.
    """
    penalties = devices.replicate(1 / (count * np.array(cs, np.float32)))
    problems = len(cs) * (num_classes if kind == "svm" else 1)
    size = len(cs) * num_classes * (data.values.shape[-1] + 1) // problems
    search, directions = _starter(problems, size)(data), _directions(data)
    solve, told = _solver(kind, num_classes), time.monotonic()
    for passes in range(_PASSES_A_CALL, _MOST_PASSES + 1, _PASSES_A_CALL):
        search, weights, unfinished = solve(search, data, directions, penalties)
        if not devices.first(unfinished):
            return weights
        if time.monotonic() - told > _LINE_SECONDS:
            told = time.monotonic()
            log.info("Fitting for C = %s: pass %d of at most %d.", cs, passes, _MOST_PASSES)
    log.info("The solver stopped at its limit of %d passes, for C = %s.", _MOST_PASSES, cs)
    return weights


@devices.pmap
def _best_five(data: Data, weights: Weights) -> Int[Array, "R S 5"]:
    shape = (len(data.values), weights.shape[1], min(5, weights.shape[2]))

    def fill(number: Any, ranked: Int[Array, "R S 5"]) -> Int[Array, "R S 5"]:
        start, x = _features(data, number)
        best = lax.top_k(_scores(x, weights), shape[2])[1]
        return lax.dynamic_update_slice_in_dim(ranked, best, start, axis=0)

    return lax.fori_loop(0, -(-shape[0] // _CHUNK), fill, jnp.zeros(shape, jnp.int32))


def rank(data: Data, weights: Weights) -> Int[np.ndarray, "N S 5"]:
    """The five likeliest classes, or all if fewer, of every host's examples."""
    return devices.from_all_hosts(devices.joined(_best_five(data, weights)))
