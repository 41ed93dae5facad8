"""kNN, the SVM and the softmax layer on given features, against independent answers."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from support import ROOT, unit

import instdisc_jax
from instdisc_jax import devices
from instdisc_jax.evaluate import cached, labelled, results, solver
from instdisc_jax.gallery import neighbors, voting

DEMO = np.load(ROOT / "instdisc_jax/data/fashion_mnist.npz")


def examples(split, count, scale=1.0):
    """Fashion-MNIST at a quarter of its size."""
    images = DEMO[f"{split}_images"][:count].reshape(count, 7, 4, 7, 4).mean((2, 4))
    values = np.float32(scale * images.reshape(count, -1))
    labels = np.int32(DEMO[f"{split}_labels"][:count])
    return labelled.Examples(devices.take_share(values), devices.take_share(labels, -1))


TRAIN, TEST = examples("train", 1501), examples("test", 2000)


def top1(kind, train=TRAIN, test=TEST, **options):
    return results.accuracy(cached.classify(kind, train, test, **options)[0], test.labels)["top1"]


@pytest.mark.parametrize("few_pairs", [0, 2**25], ids=["devices", "host"])
@pytest.mark.parametrize(("count", "k"), [(3, 10), (203, 200), (20_001, 7)])
def test_nearest_is_exact(count, k, few_pairs, monkeypatch):
    monkeypatch.setattr(neighbors, "_FEW_PAIRS", few_pairs)
    monkeypatch.setattr(neighbors, "_PIECE", 8 * 20_000 if few_pairs else 2**25)
    monkeypatch.setattr(neighbors, "_BLOCK", 200 if few_pairs else 2**16)
    rng = np.random.default_rng(0)
    gallery, queries = unit(rng, count, 8), unit(rng, 513, 8)
    similarity, rows = neighbors.nearest(3 * gallery, 2 * queries, k)
    scores = queries @ gallery.T
    np.testing.assert_allclose(similarity, -np.sort(-scores)[:, :k], atol=1e-5)
    np.testing.assert_allclose(similarity, np.take_along_axis(scores, rows, 1), atol=1e-5)
    assert all(len(set(row)) == min(k, count) for row in rows.tolist())


def test_the_index_finds_nearly_all_neighbours_and_only_those_wanted(monkeypatch, caplog):
    points, rows = np.float32(TEST.values[:2000]), np.arange(2000)
    similarity, exact = neighbors.others(points, rows, 10, rows % 4 > 0)
    monkeypatch.setattr(neighbors, "_MOST_EXACT_ON_CPU", 0)
    with caplog.at_level("INFO", "instdisc_jax"):
        near, found = neighbors.others(points, rows, 10, rows % 4 > 0)
    assert "Indexing" in caplog.text and (found % 4 > 0).all() and (found != rows[:, None]).all()
    assert (found[:, :, None] == exact[:, None]).any(1).mean() > 0.98
    np.testing.assert_allclose(near.mean(0), similarity.mean(0), atol=1e-3)


@pytest.mark.parametrize("unlabelled", [10, 250])
def test_leaving_one_out_is_the_vote_of_all_other_rows(unlabelled):
    points, labels = neighbors.unit(TEST.values[:300]), TEST.labels[:300].copy()
    labels[:unlabelled] = -1
    scores = np.where((labels >= 0) & ~np.eye(300, dtype=bool), points @ points.T, -np.inf)
    weights = np.exp(scores / 0.1) * (scores >= np.sort(scores)[:, -7, None])
    expected = (weights @ np.eye(10)[labels]).argmax(1)
    np.testing.assert_array_equal(voting.leave_one_out(points, labels, 7, 0.1)[:, 0], expected)


def test_the_default_k_is_small_for_few_labels_and_the_papers_for_its_data():
    assert [voting.default_k(n, 200) for n in (2, 100, 3068, 50_000, 10**6)] == [1, 5, 28, 200, 200]


def test_knn_predict_takes_any_class_ids_and_a_cold_temperature():
    gallery = np.float32([[1, 0], [0.8, 0.6], [0.6, 0.8], [1, 0.01]])
    labels, query = [7, 10**9, 10**9, -1], [[1, 0.01]]
    assert instdisc_jax.knn_predict(gallery, labels, query, temperature=1e-4).tolist() == [7]
    assert instdisc_jax.knn_predict(gallery, labels, query, temperature=10).tolist() == [10**9]
    with pytest.raises(instdisc_jax.InputError, match=r"\[4, 2\], \[3\]"):
        instdisc_jax.knn_predict(gallery, labels[:3], query)


@pytest.mark.parametrize("kind", ["svm", "linear"])
def test_weights_and_accuracy_match_scikit_learn(kind, monkeypatch):
    # Small limits, so that several chunks and the partial preconditioner are used.
    monkeypatch.setattr(solver, "_CHUNK", 100)
    monkeypatch.setattr(solver, "_RANK", 30)
    monkeypatch.setattr(solver, "_solver", functools.cache(solver._solver.__wrapped__))
    monkeypatch.setattr(
        solver, "_directions", devices.pmap(solver._directions.function.__wrapped__)
    )
    x, y, cs = np.float64(TRAIN.values[:1501]), TRAIN.labels[:1501], (0.1, 10.0)
    centre, scale = x.mean(0), np.sqrt(x.var(0).sum())
    data = cached.standardised(TRAIN)
    weights = solver.fit(kind, data, cs, 1501, 10)
    ranked = solver.rank(data._replace(values=devices.split(TEST.values)), weights)
    for n, c in enumerate(cs):
        model = (LinearSVC if kind == "svm" else LogisticRegression)(C=c, tol=1e-7, max_iter=5000)
        model.fit((x - centre) / scale, y)
        theirs = 100 * model.score((TEST.values - centre) / scale, TEST.labels)
        assert results.accuracy(ranked[:, n], TEST.labels)["top1"] == pytest.approx(theirs, abs=0.5)
        difference = devices.first(weights)[:-1, n] - model.coef_.T
        assert np.linalg.norm(difference) < 0.03 * np.linalg.norm(model.coef_)


@pytest.mark.parametrize("kind", ["svm", "linear"])
def test_scale_makes_no_difference_and_shuffled_labels_give_chance(kind, monkeypatch):
    monkeypatch.setattr(labelled, "_LEAST_HELD_OUT", 100)  # One held-out part, as in a large set.
    ranked, details = cached.classify(kind, TRAIN, TEST)
    plain = results.accuracy(ranked, TEST.labels)["top1"]
    assert plain > 70
    for scale in 0.01, 100:
        scaled = examples("train", 1501, scale), examples("test", 2000, scale)
        assert top1(kind, *scaled, cs=[details["c"]]) == pytest.approx(plain, abs=0.5)
    shuffled = np.r_[np.random.default_rng(0).permutation(TRAIN.labels[:1501]), TRAIN.labels[1501:]]
    assert top1(kind, TRAIN._replace(labels=shuffled)) == pytest.approx(10, abs=6)


@pytest.mark.parametrize("kind", ["svm", "linear"])
def test_few_examples_are_fitted_in_their_span_with_the_same_result(kind, monkeypatch):
    train, widths, fit = examples("train", 43), [], solver.fit
    monkeypatch.setattr(cached, "_CHUNK", 900)
    monkeypatch.setattr(solver, "fit", lambda *x: widths.append(x[1].values.shape[-1]) or fit(*x))
    narrow, _ = cached.classify(kind, train, TEST, cs=[1.0])
    monkeypatch.setattr(cached, "_FEW", 0)
    wide, _ = cached.classify(kind, train, TEST, cs=[1.0])
    assert widths == [44, 49] and (narrow[:, 0] == wide[:, 0]).mean() > 0.995


def test_a_long_fit_shows_its_progress_and_its_limit(monkeypatch, caplog):
    monkeypatch.setattr(solver, "_LINE_SECONDS", 0)
    monkeypatch.setattr(solver, "_MOST_PASSES", 10)
    with caplog.at_level("INFO", "instdisc_jax"):
        top1("svm")
    assert "pass 10 of at most 10" in caplog.text and "stopped at its limit" in caplog.text


def test_parts_are_seeded_and_balanced_and_leave_each_class_something():
    labels = np.int32([0] * 50 + [1] * 30 + [2] + [-1] * 3)
    assert np.bincount(labels[labelled.held_out(labels, 0)]).tolist() == [5, 3]
    chosen = [labelled.balanced(labels, 0.25, seed) for seed in (0, 0, 1)]
    assert np.bincount(labels[chosen[0]]).tolist() == [10, 10, 1]
    assert (chosen[0] == chosen[1]).all() and (chosen[0] != chosen[2]).any()
    assert labelled.balanced(labels, 1.0, 0).sum() == 81
    assert labelled.balanced(labels, 1e-6, 0).sum() == 3


def test_folds_hold_out_all_of_a_small_set_once_and_a_tenth_of_a_large_one():
    labels = np.int32([0] * 50 + [1] * 2 + [2] + [-1] * 3)
    folds = np.array(labelled.folds(labels, 0))
    assert folds.sum(0).tolist() == [1] * 52 + [0] * 4 and folds[:, 50:52].sum(1).max() == 1
    for count, sizes in (4000, [800] * 2), (20_000, [2000]):
        assert [x.sum() for x in labelled.folds(np.arange(count) % 4, 0)] == sizes
    assert labelled.folds(np.arange(5), 0) == []


def test_a_tie_goes_to_the_middle_setting():
    assert results.best(dict.fromkeys(cached.CS, 50.0)) == 10
    assert results.best({0.1: 60, 1: 70, 10: 70, 100: 70, 1000: 60}) == 10
    assert results.best({0.1: 71, 1: 70, 10: 70}) == 0.1


def test_c_is_well_chosen_from_100_labels():
    train = examples("train", 100)
    ranked, details = cached.classify("linear", train, TEST)
    tried = np.array(list(details["held_out_top1"].values()))
    assert np.allclose(tried, tried.round()) and (tried.round() % 5).any()  # Percent of all 100.
    best = max(top1("linear", train, cs=[c]) for c in cached.CS)
    assert results.accuracy(ranked, TEST.labels)["top1"] > best - 3


def test_a_class_without_a_vote_has_no_place_but_a_faint_vote_has():
    similarity, voters = np.float32([[1, 0, 0.5]]), np.int32([[3, 1, -1]])
    assert voting.vote(similarity, voters, 1e-4, 6).ranked.tolist() == [[3, 1, -1, -1, -1]]


def test_a_score_has_wilsons_interval_and_each_class():
    labels = np.int32([0] * 6 + [1] * 4 + [-1])
    result = results.score(np.int32([[0, 1]] * 8 + [[1, 0]] * 3), labels, ["a", "b"])
    assert (result["top1"], result["top5"], result["count"]) == (80, 100, 10)
    assert result["top1_interval"] == pytest.approx([49.02, 94.33], abs=0.01)
    assert result["per_class"] == {"a": {"top1": 100, "count": 6}, "b": {"top1": 50, "count": 4}}


def test_half_precision_features_give_the_same_accuracy():
    train, test = (x._replace(values=x.values.astype(jnp.bfloat16)) for x in (TRAIN, TEST))
    assert top1("svm", train, test, cs=[1.0]) == pytest.approx(top1("svm", cs=[1.0]), abs=0.5)


def test_the_features_are_never_copied_or_widened():
    values = np.zeros((devices.round_up(400_001), 256), jnp.bfloat16)
    labels = np.zeros(len(values), np.int32)
    centre, gain, penalties, weights = devices.replicate(
        (np.zeros(256, "f4"), np.float32(1), np.ones(2, "f4"), np.zeros((257, 2, 10), "f4"))
    )
    shards = labelled.Examples(values, labels).mapped()
    data = solver.Data(shards, devices.split(labels), centre, gain)
    search, directions = (
        solver._starter(20, 257)(data),
        (np.ones(256, "f4"), np.eye(256, dtype="f4")),
    )
    programs = [
        solver.standardise.compile(data),
        solver._directions.compile(data),
        solver._solver("svm", 10).compile(search, data, devices.replicate(directions), penalties),
        solver._best_five.compile(data, weights),
    ]
    for program in programs:
        assert program.memory_analysis().temp_size_in_bytes < 50_000 * 256
