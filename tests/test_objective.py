"""Each loss on four devices, against its formula in NumPy on one unsharded bank."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from stepping import PLAIN, step_once
from support import unit

from instdisc_jax import devices
from instdisc_jax.method import bank, hardware, losses, mixup, negatives

N, B, D, M = 203, 8, 6, 20
RNG = np.random.default_rng(0)
BANK, CLASSIFIER, FEATURES = unit(RNG, N, D), unit(RNG, N, D), unit(RNG, 3, B, D)
INDEX = np.int32([202, 0, 50, 51, 101, 153, 7, 152])  # On both sides of the shards' edges.
VALID = np.arange(B) != 4


def draws(shared):
    """The rows that step 0 of seed 0 draws for each image."""
    key = jax.random.split(jax.random.fold_in(jax.random.key(0), 0))[1]
    if shared:
        return np.tile(negatives.shared(key, M, N), (B, 1))
    rows, shards = np.zeros((B, M), int), devices.split(devices.take_share(BANK))
    parts = devices.pmap(lambda x: bank.Bank(x, N, devices.AXIS)._draw(key, B, M))(shards)
    for first, part in zip(*map(np.asarray, parts), strict=True):
        rows[:, first : first + part.shape[1]] = part
    return rows


def formula(features, drawn, log_z, o):
    table = np.float64(CLASSIFIER if o["name"] == "parametric" else BANK)
    losses = []
    for view, i in np.ndindex(features.shape[:2]):
        f, own, kept = features[view, i], BANK[INDEX[i]], drawn[i]
        scores = table @ f / o["temperature"]
        positive = scores[INDEX[i]]
        if o["name"] == "nce":
            p = np.exp(scores - log_z)
            h = p / (p + M / N)
            loss = -np.log(h[INDEX[i]]) - np.log(1 - h[kept]).sum()
        else:
            loss = logsumexp([positive, *scores[kept]] if o["name"] == "infonce" else scores)
            loss -= positive
        loss = o["bank_weight"] * loss + o["proximal"] * np.square(f - own).sum()
        if o["batch_weight"]:
            keys = np.delete(features, view, 0).mean(0) @ f / o["temperature"]
            counted = (np.arange(B) == i) | VALID
            loss += o["batch_weight"] * (logsumexp(keys[counted]) - keys[i])
        losses += [loss] * int(VALID[i])
    return np.mean(losses)


@pytest.mark.parametrize(
    ("views", "options"),
    [
        (1, {}),
        (1, {"shared_negatives": True, "z_momentum": 0.9, "proximal": 3.0}),
        (2, {"name": "infonce"}),
        (2, {"on_cpu": False}),
        (1, {"name": "softmax"}),
        (1, {"name": "parametric"}),
        (3, {"name": "infonce", "shared_negatives": True, "bank_weight": 0.5, "batch_weight": 1.0}),
        (2, {"name": "infonce", "shared_negatives": True, "batch_weight": 1.0}),
    ],
    ids=str,
)
def test_loss_gradient_and_bank_match_the_formula(views, options, monkeypatch):
    monkeypatch.setattr(bank, "_CHUNK", 20)  # So that a shard is several chunks, which overlap.
    four_strata = hardware.ACCELERATOR._replace(gathered_numbers=4 * B * D)  # Leaves a rest.
    monkeypatch.setattr(hardware, "ACCELERATOR", four_strata)
    options = dict(options)
    on_cpu = options.pop("on_cpu", True)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu" if on_cpu else "gpu")
    o, features = PLAIN | options, np.float64(FEATURES[:views])
    drawn, log_z = draws(o["shared_negatives"]), 9.0
    more = {"classifier": CLASSIFIER} if o["name"] == "parametric" else None
    result = step_once(BANK, features, INDEX, valid=VALID, log_z=log_z, more=more, **options)

    if o["z_momentum"] < 1:
        scores = np.take_along_axis(features[0] @ BANK.T, np.c_[INDEX, drawn], 1) / o["temperature"]
        log_z = np.log(0.9 * np.exp(log_z) + 0.1 * N * np.exp(scores[VALID]).mean())
    assert result["log_z"] == pytest.approx(log_z, abs=1e-5)
    assert result["loss"] == pytest.approx(formula(features, drawn, log_z, o), rel=1e-5)
    nudges = 1e-6 * np.eye(features.size).reshape(-1, *features.shape)
    up, down = (
        np.array([formula(features + s * x, drawn, log_z, o) for x in nudges]) for s in (1, -1)
    )
    np.testing.assert_allclose(result["gradient"].ravel(), (up - down) / 2e-6, atol=2e-5)

    expected, rows = BANK.copy(), BANK[INDEX] + features.mean(0)
    expected[INDEX[VALID]] = (rows / np.linalg.norm(rows, axis=1, keepdims=True))[VALID]
    np.testing.assert_allclose(result["bank"], expected, atol=1e-6)
    similarity = (features * BANK[INDEX]).sum(-1)[:, VALID].mean()
    assert result["bank_similarity"] == pytest.approx(similarity, abs=1e-6)


def test_a_step_that_is_not_finite_changes_nothing_and_is_counted():
    features = FEATURES[:1].copy()
    features[0, 7, 0] = np.nan
    result = step_once(BANK, features, INDEX)
    np.testing.assert_array_equal(result["bank"], BANK)
    np.testing.assert_array_equal(result["params"]["features"], features)
    assert (result["skipped"], result["step"], result["log_z"]) == (1, 1, -np.inf)


@pytest.mark.parametrize(
    ("num_instances", "num_negatives"), [(203, 20), (7, 20), (2**31 - 9, 4096)]
)
def test_every_row_is_drawn_equally_often_and_padding_never(num_instances, num_negatives):
    keys = jax.random.split(jax.random.key(0), 200_000 // num_negatives)
    rows = np.ravel(jax.vmap(lambda k: negatives.shared(k, num_negatives, num_instances))(keys))
    assert rows.min() >= 0 and rows.max() < num_instances
    counts = np.histogram(rows, min(num_instances, 203), (0, num_instances))[0]
    assert np.abs(counts - counts.mean()).max() < 4.5 * np.sqrt(counts.mean())


def test_each_image_draws_its_own_negatives_one_from_each_slice_of_the_rows():
    rows = draws(shared=False)
    assert len(np.unique(rows, axis=0)) == B
    assert (np.abs(rows + 0.5 - (np.arange(M) + 0.5) * N / M) <= N / M / 2 + 0.5).all()


@pytest.mark.parametrize("views", [1, 2])
def test_soft_targets_match_their_formula_and_pass_no_gradient_to_the_targets(views):
    features, rows = np.float64(FEATURES[:views]), np.float64(BANK[draws(shared=True)[0]])
    own = BANK[INDEX] + (features[::-1] if views == 2 else 0 * features)
    targets = softmax(own / np.linalg.norm(own, axis=-1, keepdims=True) @ rows.T / 0.05, -1)
    predicted = softmax(features @ rows.T / 0.1, -1)
    result = step_once(BANK, features, INDEX, valid=VALID, bank_weight=0.0, soft_weight=2.0)
    expected = -2 * (targets * np.log(predicted)).sum(-1)[:, VALID].mean()
    assert result["loss"] == pytest.approx(expected, rel=1e-5)
    gradient = 2 * (predicted - targets) @ rows / 0.1 * VALID[:, None] / (views * VALID.sum())
    np.testing.assert_allclose(result["gradient"], gradient, atol=2e-5)


def test_mixup_blends_views_and_rows_alike_across_the_devices_edges():
    def blended(x):
        shares = np.arange(B)[:, None] / B / 2
        return (1 - shares) * x + shares * np.roll(x, 1, 0)

    def apply(shard, index, images):
        views = mixup.mixed_views(lambda _, x, name: [x[None]], 0.5)(None, images, devices.AXIS)
        loss, rows = mixup.mixed_rows(losses.proximal(), 0.5), bank.Bank(shard, N, devices.AXIS)
        return views[0][0], loss.apply({}, None, images, index, rows)[0][None]

    given = devices.split((devices.take_share(BANK), INDEX, FEATURES[0]))
    views, values = map(devices.joined, devices.pmap(apply)(*given))
    np.testing.assert_allclose(views, blended(FEATURES[0]), atol=1e-6)
    targets = blended(BANK[INDEX]) / np.linalg.norm(blended(BANK[INDEX]), axis=1, keepdims=True)
    assert values.mean() == pytest.approx(np.square(FEATURES[0] - targets).sum(1).mean(), rel=1e-5)


def test_a_ramp_raises_the_gradient_by_steps_and_leaves_the_value_alone():
    linear = losses.stateless(lambda key, features, index, _: features)
    loss, rows, slopes = losses.ramped(linear, 4), bank.Bank(BANK, N), []
    state = loss.init(None, rows)
    for _ in range(6):
        apply = jax.value_and_grad(loss.apply, 2, has_aux=True)
        (value, state), gradient = apply(state, None, np.full(B, 3.0), INDEX, rows)
        slopes.append(float(gradient.sum()))
        assert value == 3
    assert slopes == [0, 0.25, 0.5, 0.75, 1, 1]
