"""Backbones and heads. The names in `__all__` are public."""

from instdisc_jax.models.backbones import NAMES, backbone

__all__ = ["NAMES", "backbone"]
