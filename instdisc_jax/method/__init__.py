"""The method as pure functions of arrays and plain values. The names in `__all__` are public.

Shapes: N images in all; P devices; a global batch of B, of which a device has b; V views of each
image; D numbers in an embedding; M negatives.
"""

from instdisc_jax.method import losses
from instdisc_jax.method.arithmetic import normalize
from instdisc_jax.method.augment import Augmentation, followed_by, multi_crop
from instdisc_jax.method.bank import Bank
from instdisc_jax.method.losses import Loss
from instdisc_jax.method.step import init_state, train_step

__all__ = ["Augmentation", "Bank", "Loss", "init_state", "losses", "multi_crop", "normalize"]
__all__ += ["followed_by", "train_step"]
