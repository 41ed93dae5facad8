"""Warns, once each, of problems that a run's metrics show."""

import logging
import math

from instdisc_jax.settings.keys import Settings

log = logging.getLogger(__name__)


class Health:
    def __init__(self, settings: Settings):
        loss = settings.loss
        self.cure = "Lower optim.learning_rate"
        if loss.name == "nce" and loss.z_momentum == 1:
            self.cure = "A frozen Z suits only the paper's data: set --config.loss.z_momentum=0.9"
        self._taught = bool(settings.teacher)  # Then the features are as alike as the teacher's.
        self._lowest_loss, self._warned = math.inf, set[str]()

    def check(self, step: int, values: dict[str, float]) -> None:
        loss, cure, warnings = values["loss"], self.cure, {}
        if values["skipped"]:
            warnings["skipped"] = (
                f"{values['skipped']:.0f} steps were skipped, because the loss or its gradient was "
                f"not finite. {cure}."
            )
        # Once the random bank has been replaced, a sound loss stays of one size or falls.
        if values["epoch"] >= 2 and loss > 3 * self._lowest_loss + 1:
            warnings["diverging"] = (
                f"The loss is diverging: it has risen from {self._lowest_loss:.3g} to {loss:.3g}. "
                f"{cure}."
            )
        self._lowest_loss = min(self._lowest_loss, loss)
        if step >= 20 and values["batch_similarity"] > 0.95 and not self._taught:
            warnings["collapsed"] = (
                "The features have collapsed: all images get nearly the same embedding. "
                f"{cure}, and check that the pictures differ."
            )
        if values["data_wait"] > 0.2 and step >= 20:
            warnings["starved"] = (
                f"The devices spend {values['data_wait']:.0%} of their time waiting for data. "
                "For large photos set --config.data.cache_dir; on a slow disk or bucket raise "
                "--config.data.workers."
            )
        for topic, warning in warnings.items():
            if topic not in self._warned:
                self._warned.add(topic)
                log.warning(warning)
