"""The losses, in Optax's manner. A score is a similarity divided by the temperature τ."""

from .additions import fresh_keys, soft_targets
from .base import Loss, batch_mean, logged, ramped, stateless, weighted_sum
from .paper import infonce, nce, nce_loss, parametric, proximal, softmax

__all__ = ["Loss", "batch_mean", "logged", "ramped", "stateless", "weighted_sum"]
__all__ += ["infonce", "nce", "nce_loss", "parametric", "proximal", "softmax"]
__all__ += ["fresh_keys", "soft_targets"]
