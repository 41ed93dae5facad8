"""A run's settings: every key, the choices left to `auto`, and the checks."""
