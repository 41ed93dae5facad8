"""The linear SVM and the quick linear protocol: classifiers of features computed once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from instdisc_jax import devices
from instdisc_jax.evaluate import labelled, results, solver
from instdisc_jax.gallery import voting

CS = (0.1, 1.0, 10.0, 100.0, 1000.0)  # For standardised features.
_FEW = 1024  # Examples. Finding the span of more would take longer than it saves.
_CHUNK = 4096  # Examples that are widened to float32 at a time.


def standardised(train: labelled.Examples) -> solver.Data:
    """Returns the features with a centre and gain, so that one range of C suits any scale."""
    values, labels = train.mapped(), devices.split(devices.take_share(train.labels))
    identity = devices.replicate((np.zeros(values.shape[-1], np.float32), np.float32(1)))
    return solver.Data(values, labels, *solver.standardise(solver.Data(values, labels, *identity)))


def _in_span(
    train: labelled.Examples, test: labelled.Examples
) -> tuple[labelled.Examples, labelled.Examples]:
    """Returns both in an orthonormal basis of the training examples' span.

    The best weights under an L2 penalty lie in that span, so no score changes.
    """
    spanning = devices.from_all_hosts(train.values.astype(np.float32))
    # Hosts may round differently, so all take the first one's basis.
    basis = devices.from_all_hosts(np.linalg.qr(spanning.T)[0])[: spanning.shape[1]]

    def projected(examples: labelled.Examples) -> labelled.Examples:
        chunks = np.split(examples.values, range(_CHUNK, len(examples.values), _CHUNK))
        return examples._replace(values=np.vstack([x.astype(np.float32) @ basis for x in chunks]))

    return projected(train), projected(test)


def classify(
    kind: str,
    train: labelled.Examples,
    test: labelled.Examples,
    seed: int = 0,
    cs: Sequence[float] = CS,
) -> tuple[Int[np.ndarray, "Q 5"], dict[str, Any]]:
    """Chooses C by cross-validation in `train`, fits all of it, and ranks the classes of `test`."""
    if len(train.labels) < min(train.values.shape[1], _FEW):
        train, test = _in_span(train, test)
    classes, labels = voting.renumbered(train.labels)
    data, folds = standardised(train), labelled.folds(labels, seed)

    def fit(labels: Int[np.ndarray, " N"], cs: Sequence[float]) -> solver.Weights:
        chosen = data._replace(labels=devices.split(devices.take_share(labels)))
        return solver.fit(kind, chosen, cs, int((labels >= 0).sum()), len(classes))

    c, sweep = cs[len(cs) // 2], {}
    if len(cs) > 1 and folds:
        each = [solver.rank(data, fit(np.where(held, -1, labels), cs))[held] for held in folds]
        truth = np.concatenate([labels[held] for held in folds])
        sweep = results.sweep(cs, np.concatenate(each), truth)
        c = results.best(sweep)
    ranked = solver.rank(data._replace(values=test.mapped()), fit(labels, [c]))
    return classes[ranked[:, 0]], {"c": c, "held_out_top1": sweep}
