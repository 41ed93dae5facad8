"""Presets. Each states only its differences from the defaults in `settings/keys.py`."""
