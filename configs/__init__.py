"""Presets. Each states only its differences from the defaults in `instdisc_jax/config.py`."""
